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
};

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
    const Estimate estimate = estimate_mean(differences[rank]);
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
  return pace;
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
    for (std::size_t rank = 0; rank < by_rank.size(); ++rank)
      by_rank[rank].push_back(fitful[rank].clear && !steady[rank].clear ? fitful[rank] : steady[rank]);
  }
  for (std::size_t peer = 0; peer < peers.size(); ++peer)
    paces[peers[peer]].emplace(pace_from(run, run.ranks[peers[peer]], by_rank[peer])).own_work_s =
        own_work_s[peer];
}

}  // namespace

Paces judge_ranks(const Run& run, const StepNumbers& steps) {
  Paces paces(run.ranks.size());
  if (run.ranks.empty() || !run.times_communication()) return paces;
  for (const std::vector<std::size_t>& peers : run.peers()) judge_peers(run, steps, peers, paces);
  return paces;
}

}  // namespace lockstep
