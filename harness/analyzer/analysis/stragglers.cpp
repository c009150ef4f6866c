#include "analyzer/analysis/stragglers.hpp"

#include <algorithm>
#include <cmath>

#include "analyzer/analysis/inference.hpp"
#include "analyzer/analysis/own_work.hpp"
#include "core/parallel.hpp"
#include "core/stats.hpp"

namespace lockstep {
namespace {

// Steps that follow each other are not independent, so the test is on blocks of them.
constexpr std::size_t block_count = 12;
constexpr std::size_t fewest_blocks = 4;
// PyTorch's examples profile three steps. The test keeps its level, so those show only a very even excess.
constexpr std::size_t fewest_profiled_blocks = 3;
constexpr double false_alarm_rate = 0.02;
constexpr double least_excess_share = 0.05;
// Where hosts set the pace, nothing absorbs a slow one's excess, so less of it matters.
constexpr double least_launch_bound_excess_share = 0.02;
constexpr double least_spreads = 3;

/// By rank and block.
using Blocks = std::vector<std::vector<double>>;

/// One phase, or all together. Medians resist a hiccup, and means see a stall that comes now and then.
struct Measure {
  Blocks medians;
  Blocks means;

  void set_rank(std::size_t rank, const std::vector<double>& values) {
    const std::size_t blocks = std::min(block_count, values.size());
    for (std::size_t block = 0; block < blocks; ++block) {
      const std::size_t first = values.size() * block / blocks;
      const auto part = std::span(values).subspan(first, values.size() * (block + 1) / blocks - first);
      medians[rank].push_back(median({part.begin(), part.end()}));
      means[rank].push_back(mean(part));
    }
  }
};

/// Each phase of a rank's own work, and last their sum.
PhaseSeries own_work_and_sum(const Run& run, const Worker& worker, const std::vector<std::int64_t>& steps) {
  PhaseSeries work =
      run.has_steps() ? own_work_in_steps(run, worker, steps) : own_work_in_epochs(run, worker);
  std::vector<double> total(work.front().size());
  for (const std::vector<double>& phase : work)
    std::ranges::transform(total, phase, total.begin(), std::plus());
  work.push_back(std::move(total));
  return work;
}

/// Each value less the median of the other ranks' in that block.
Blocks excesses(Blocks blocks) {
  for (std::size_t block = 0; block < blocks.front().size(); ++block) {
    std::vector<double> sorted;
    for (const std::vector<double>& rank : blocks) sorted.push_back(rank.at(block));
    std::ranges::sort(sorted);
    const std::size_t others = sorted.size() - 1;
    for (std::vector<double>& rank : blocks) {
      const auto own =
          static_cast<std::size_t>(std::ranges::lower_bound(sorted, rank[block]) - sorted.begin());
      const auto other = [&](std::size_t place) { return sorted[place < own ? place : place + 1]; };
      rank[block] -= (other((others - 1) / 2) + other(others / 2)) / 2;
    }
  }
  return blocks;
}

struct Excess {
  double seconds = 0;
  bool clear = false;
  bool fitful = false;
};

/// In a short run a block is a step or two, and one long pause of any rank would drown a steady excess.
std::vector<double> without_pauses(std::vector<double> values) {
  constexpr double most_distances = 12;  // Eight standard deviations.
  if (values.size() < block_count) return values;
  const double middle = median(values);
  std::vector<double> distances;
  for (const double value : values) distances.push_back(std::abs(value - middle));
  const double reach = most_distances * median(distances);
  for (double& value : values) value = std::clamp(value, middle - reach, middle + reach);
  return values;
}

/// Clear means beyond the noise between blocks, beyond the spread between ranks, and large enough to matter.
std::vector<Excess> judge_blocks(const Blocks& blocks, double floor_s, double alpha) {
  const Blocks differences = excesses(blocks);
  std::vector<double> typical;
  std::vector<double> distances;
  for (const std::vector<double>& rank : differences) {
    typical.push_back(median(rank));
    distances.push_back(std::abs(typical.back()));
  }
  const double spread_s = blocks.size() > 3 ? 1.4826 * median(distances) : 0;
  const double needed_s = std::max(floor_s, least_spreads * spread_s);
  std::vector<Excess> result;
  for (std::size_t rank = 0; rank < blocks.size(); ++rank) {
    const Estimate estimate = estimate_mean(without_pauses(differences[rank]));
    result.push_back({typical[rank], typical[rank] >= needed_s && estimate.value > estimate.margin(alpha)});
  }
  return result;
}

/// The parts of the compute that a slower processor would all slow down: the forward and the backward pass
/// or, in a run that does not declare them, each compute phase that grows with the batch.
std::vector<std::vector<std::size_t>> compute_parts(const Schema& schema) {
  std::vector<std::vector<std::size_t>> passes(2);
  std::vector<std::vector<std::size_t>> each_alone;
  for (const std::size_t phase : schema.phases_with(PhaseRole::compute)) {
    const PhaseInfo& info = schema.phases[phase];
    if (info.pass != ModelPass::none) passes[info.pass == ModelPass::forward ? 0 : 1].push_back(phase);
    if (info.per_sample) each_alone.push_back({phase});
  }
  return passes[0].empty() || passes[1].empty() ? each_alone : passes;
}

Pace pace_from(const Run& run, const Worker& worker, const std::vector<Excess>& excess) {
  const auto phases = std::span(excess).first(run.schema.phases.size());
  const auto worst = std::ranges::max_element(
      phases, {}, [](const Excess& each) { return std::pair(each.clear, each.seconds); });
  Pace pace{.total_excess_s = excess.back().seconds};
  // Time that a rank loses in one phase and regains in another holds nobody up.
  pace.straggler = excess.back().clear || (worst->clear && pace.total_excess_s > worst->seconds / 2);
  if (!pace.straggler) return pace;
  pace.slow_phase = static_cast<std::size_t>(worst - phases.begin());
  const auto slowdown = [&](const std::vector<std::size_t>& some) {
    double excess_s = 0;
    for (const std::size_t phase : some) excess_s += phases[phase].seconds;
    const double seconds = worker.steady.seconds_in(some);
    return seconds > 0 ? excess_s * worker.steady.steps / seconds : 0;
  };
  const std::vector<std::vector<std::size_t>> parts = compute_parts(run.schema);
  pace.uniform = parts.size() > 1 && std::ranges::all_of(parts, [&](const std::vector<std::size_t>& part) {
                   return slowdown(part) > 0.6 * slowdown({pace.slow_phase});
                 });
  // Where no one phase is slow enough to count, the excess is spread over several.
  pace.excess_s = pace.uniform ? std::max(pace.total_excess_s, worst->seconds) : worst->seconds;
  pace.spread = !pace.uniform && !worst->clear;
  if (pace.spread) pace.excess_s = pace.total_excess_s;
  pace.fitful = (pace.spread ? excess.back() : *worst).fitful;
  return pace;
}

/// By peer, a measure of the work that it is given: the tokens routed to its experts, its FLOPs, or its
/// samples and their length.
std::vector<double> loads_of(const Run& run, const StepNumbers& steps, const std::vector<std::size_t>& peers,
                             bool are_stages) {
  std::vector<double> loads(peers.size());
  const bool has_experts = run.mesh()[Axis::expert] > 1;
  for_each_in_parallel(peers.size(), [&](std::size_t peer) {
    const Worker& worker = run.ranks[peers[peer]];
    if (!has_experts) loads[peer] = are_stages ? worker.step_flops : worker.load;
    if (!has_experts) return;
    for (const Collective& call : run.timeline().collectives(worker.rank, among(steps)))
      loads[peer] += call.op == Op::all_to_all ? call.bytes : 0;
  });
  // Half of all those bytes are the ranks' own tokens, on their way back.
  const double own = has_experts ? mean(loads) / 2 : 0;
  for (double& load : loads) load -= own;
  return loads;
}

/// Clears a rank whose excess its work accounts for.
void allow_for_load(const Run& run, const StepNumbers& steps, const std::vector<std::size_t>& peers,
                    Paces& paces) {
  constexpr double least_load_ratio = 1.05;
  constexpr double unseen_stage_share = 0.15;  // Stages with the same layers still differ, as by the loss.
  if (std::ranges::none_of(peers, [&](std::size_t peer) { return paces[peer]->straggler; })) return;
  const bool are_stages =
      run.ranks[peers.front()].place[Axis::pipeline] != run.ranks[peers.back()].place[Axis::pipeline];
  const std::vector<double> loads = loads_of(run, steps, peers, are_stages);
  for (std::size_t peer = 0; peer < peers.size(); ++peer) {
    Pace& pace = *paces[peers[peer]];
    if (!pace.straggler) continue;
    std::vector<double> others = loads;
    others.erase(others.begin() + static_cast<std::ptrdiff_t>(peer));
    const double ratio = median(others) > 0 ? loads[peer] / median(others) : 1;
    const double usual_s = pace.own_work_s - pace.total_excess_s;
    const PhaseRole role = run.schema.phases[pace.slow_phase].role;
    const double allowed_share =
        (ratio >= least_load_ratio && role == PhaseRole::compute ? 1.2 * (ratio - 1) : 0) +
        (are_stages ? unseen_stage_share : 0);
    // Only the first and the last stage need to load anything.
    const bool loads_alone =
        are_stages && role == PhaseRole::data && std::ranges::any_of(peers, [&](std::size_t other) {
          return run.ranks[other].steady.phases[pace.slow_phase].seconds == 0;
        });
    pace.against_stages = are_stages;
    if (!loads_alone && (allowed_share == 0 || pace.total_excess_s > allowed_share * usual_s)) continue;
    pace.straggler = false;
    pace.overloaded = !are_stages;
  }
}

/// What is left of each value after its rank's mean and its step's.
Blocks interactions(Blocks values) {
  for (std::vector<double>& rank : values) {
    const double centre = mean(rank);
    for (double& value : rank) value -= centre;
  }
  for (std::size_t step = 0; step < values.front().size(); ++step) {
    double centre = 0;
    for (const std::vector<double>& rank : values) centre += rank[step] / static_cast<double>(values.size());
    for (std::vector<double>& rank : values) rank[step] -= centre;
  }
  return values;
}

/// Of each value of `one` with the value of `other` that is `lag` steps later.
double sum_of_products(const Blocks& one, const Blocks& other, std::size_t lag = 0) {
  double total = 0;
  for (std::size_t rank = 0; rank < one.size(); ++rank) {
    for (std::size_t step = 0; step + lag < one[rank].size(); ++step)
      total += one[rank][step] * other[rank][step + lag];
  }
  return total;
}

bool work_varies_among(const Run& run, const StepNumbers& steps, const std::vector<std::size_t>& peers) {
  constexpr double least_correlation = 0.6;
  constexpr double least_deviation_share = 0.05;
  const std::vector<std::vector<std::size_t>> parts = compute_parts(run.schema);
  if (parts.size() != 2 || peers.size() < 2 || steps.size() < fewest_blocks) return false;
  std::array<Blocks, 2> passes = {Blocks(peers.size(), std::vector<double>(steps.size())),
                                  Blocks(peers.size(), std::vector<double>(steps.size()))};
  double whole_s = 0;
  for (std::size_t peer = 0; peer < peers.size(); ++peer) {
    const PhaseSeries work = own_work_in_steps(run, run.ranks[peers[peer]], steps);
    for (const std::size_t pass : {0, 1}) {
      std::vector<double>& own = passes.at(pass)[peer];
      for (const std::size_t phase : parts[pass])
        std::ranges::transform(own, work[phase], own.begin(), std::plus());
      whole_s += mean(own) / static_cast<double>(peers.size());
    }
  }
  const Blocks forward = interactions(passes[0]);
  const Blocks backward = interactions(passes[1]);
  const auto freedom = static_cast<double>((peers.size() - 1) * (steps.size() - 1));
  const double shared = sum_of_products(forward, backward);
  const double correlation =
      shared / std::sqrt(sum_of_products(forward, forward) * sum_of_products(backward, backward));
  return correlation > std::max(least_correlation,
                                least_spreads / std::sqrt(freedom + least_spreads * least_spreads)) &&
         2 * std::sqrt(shared / freedom) > least_deviation_share * whole_s &&
         sum_of_products(backward, forward, 1) < shared / 2;
}

void judge_peers(const Run& run, const StepNumbers& steps, const std::vector<std::size_t>& peers,
                 Paces& paces) {
  const std::size_t fewest = run.is_profiled() ? fewest_profiled_blocks : fewest_blocks;
  const std::size_t epochs = run.ranks.front().epochs.size();
  const auto has_other_epochs = [&](const Worker& worker) { return worker.epochs.size() != epochs; };
  if (peers.size() < 2 ||
      (run.has_steps() ? steps.size() < fewest
                       : epochs <= fewest || std::ranges::any_of(run.ranks, has_other_epochs)))
    return;
  std::vector<Measure> measures(run.schema.phases.size() + 1, {Blocks(peers.size()), Blocks(peers.size())});
  std::vector<double> own_work_s(peers.size());
  for_each_in_parallel(peers.size(), [&](std::size_t peer) {
    const Worker& worker = run.ranks[peers[peer]];
    const PhaseSeries work = own_work_and_sum(run, worker, steps);
    own_work_s[peer] = mean(work.back());
    if (!std::isfinite(own_work_s[peer]))
      throw InputError("{}: rank {} has times that are not numbers", run.path, worker.rank);
    for (std::size_t at = 0; at < work.size(); ++at) measures[at].set_rank(peer, work[at]);
  });
  // Of the whole step, collectives included. Ranks that share processors spend nearly all of it waiting.
  const double floor_s =
      (run.training().launch_bound ? least_launch_bound_excess_share : least_excess_share) *
      (run.has_steps() ? run.step_s : run.epoch_s).value_or(0);
  const double alpha = false_alarm_rate / static_cast<double>(2 * measures.size() * run.ranks.size());
  std::vector<std::vector<Excess>> by_rank(peers.size());
  for (const Measure& measure : measures) {
    const std::vector<Excess> steady = judge_blocks(measure.medians, floor_s, alpha);
    const std::vector<Excess> fitful = judge_blocks(measure.means, floor_s, alpha);
    for (std::size_t rank = 0; rank < by_rank.size(); ++rank) {
      Excess& excess =
          by_rank[rank].emplace_back(fitful[rank].clear && !steady[rank].clear ? fitful[rank] : steady[rank]);
      excess.fitful = steady[rank].seconds < excess.seconds / 2;
    }
  }
  for (std::size_t peer = 0; peer < peers.size(); ++peer)
    paces[peers[peer]].emplace(pace_from(run, run.ranks[peers[peer]], by_rank[peer])).own_work_s =
        own_work_s[peer];
  if (run.is_users_script()) allow_for_load(run, steps, peers, paces);
}

}  // namespace

Paces judge_ranks(const Run& run, const StepNumbers& steps) {
  Paces paces(run.ranks.size());
  if (run.ranks.empty() || !run.times_communication() || run.has(Flaw::unknown_layout)) return paces;
  for (const std::vector<std::size_t>& peers : run.peers()) judge_peers(run, steps, peers, paces);
  return paces;
}

bool work_varies_between_peers(const Run& run, const StepNumbers& steps) {
  constexpr std::size_t most_steps = 256;
  const StepNumbers some(steps.begin(),
                         steps.begin() + static_cast<std::ptrdiff_t>(std::min(steps.size(), most_steps)));
  return std::ranges::any_of(run.peers(), [&](const std::vector<std::size_t>& peers) {
    return work_varies_among(run, some, peers);
  });
}

}  // namespace lockstep
