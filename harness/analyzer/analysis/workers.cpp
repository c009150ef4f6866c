#include "analyzer/analysis/workers.hpp"

#include <algorithm>
#include <utility>

#include "analyzer/analysis/measured_steps.hpp"
#include "analyzer/analysis/queues.hpp"
#include "core/stats.hpp"

namespace lockstep {
namespace {

/// Each needs a replay of its own, so only the slowest get a price.
constexpr std::size_t priced_stragglers = 16;

/// A straggler's time is its host's, so it does not count toward its stage's.
void find_heaviest_stage(const Run& run, const Paces& paces, Replays& replays) {
  std::vector<double> stages_s(run.mesh()[Axis::pipeline]);
  for (std::size_t at = 0; at < run.ranks.size(); ++at) {
    const Totals& steady = run.ranks[at].steady;
    const bool is_slow = paces[at] && paces[at]->straggler &&
                         run.schema.phases[paces[at]->slow_phase].role == PhaseRole::compute;
    stages_s.at(run.ranks[at].place[Axis::pipeline]) +=
        steady.seconds_in(run.schema.phases_with(PhaseRole::compute)) / steady.steps -
        (is_slow ? paces[at]->total_excess_s : 0);
  }
  const auto heaviest = std::ranges::max_element(stages_s);
  replays.heaviest_stage = static_cast<int>(heaviest - stages_s.begin());
  replays.heaviest_stage_ratio =
      divide(*heaviest * static_cast<double>(stages_s.size() - 1), sum(stages_s) - *heaviest).value_or(1);
}

Replays replays_of(const MeasuredSteps& steps, const std::vector<std::size_t>& slow, bool has_stages,
                   bool has_unequal_work) {
  using Transfers = MeasuredSteps::Change::Transfers;
  MeasuredSteps::Change change;
  MeasuredSteps::Outcome last = steps.with(change);
  Replays replays{last.step_s};
  const auto idle_time_gone = [&] {
    const double before_s = std::exchange(last, steps.with(change)).idle_s();
    return std::max(0.0, before_s - last.idle_s());
  };
  change.mended = slow;
  if (!slow.empty()) replays.straggler_s = idle_time_gone();
  double before_s = last.step_s;
  change.even_work = true;
  if (has_stages || has_unequal_work) replays.work_imbalance_s = idle_time_gone();  // Or else it is jitter.
  if (has_unequal_work) replays.equal_work_gain_s = before_s - last.step_s;
  if (!has_stages) return replays;
  before_s = last.step_s;
  change.even_stages = true;
  replays.stage_imbalance_s = idle_time_gone();
  replays.even_stages_gain_s = before_s - last.step_s;
  change.transfers = Transfers::free;
  replays.transfer_s = idle_time_gone();
  replays.bubble_s = std::max(0.0, last.idle_s());
  replays.even_s = steps.with({.even_stages = true, .even_work = true, .transfers = Transfers::usual}).step_s;
  replays.messages_s = replays.unchanged_s - steps.with({.transfers = Transfers::free_messages}).step_s;
  return replays;
}

void add_replays(const Run& run, const Paces& paces, const MeetingsByChannel& channels, RunRanks& compared) {
  std::vector<std::size_t> slow;
  bool has_unequal_work = false;
  for (std::size_t at = 0; at < paces.size(); ++at) {
    if (paces[at] && paces[at]->straggler) slow.push_back(at);
    has_unequal_work = has_unequal_work || (paces[at] && paces[at]->overloaded);
  }
  // The harness gives every rank the same work.
  has_unequal_work = has_unequal_work || (run.is_users_script() && compared.judged &&
                                          work_varies_between_peers(run, compared.steps));
  const bool has_stages = run.mesh()[Axis::pipeline] > 1;
  if (slow.empty() && !has_stages && !has_unequal_work) return;
  // A GPU that waits for its host would not get through its records any sooner.
  const bool hosts_set_pace =
      a_host_sets_the_pace(run) ||
      !run.timeline().steps(run.ranks.front().rank, {.issuing = true}).issuing_s.empty();
  std::optional<MeasuredSteps> steps;
  if (run.training().detail == Detail::timeline && (!hosts_set_pace || has_stages))
    steps = MeasuredSteps::of_timeline(run, compared.steps, channels);
  if (!steps && has_stages) return;
  if (!steps) steps = MeasuredSteps::of_means(run, paces);
  Replays& replays = compared.replays.emplace(replays_of(*steps, slow, has_stages, has_unequal_work));
  if (has_stages) find_heaviest_stage(run, paces, replays);
  std::ranges::stable_sort(slow, std::greater(), [&](std::size_t at) { return paces[at]->total_excess_s; });
  for (const std::size_t at : std::span(slow).first(std::min(slow.size(), priced_stragglers)))
    compared.ranks[at].cost_s = std::max(0.0, replays.unchanged_s - steps->with({.mended = {at}}).step_s);
}

RunRanks compared_ranks(const Run& run) {
  RunRanks compared{.run = &run, .steps = common_steady_steps(run)};
  MeetingsByChannel channels;
  const std::optional<Waiting>& waiting = compared.waiting = split_waiting(run, compared.steps, channels);
  const Paces paces = judge_ranks(run, compared.steps);
  for (std::size_t at = 0; at < run.ranks.size(); ++at) {
    const Worker& worker = run.ranks[at];
    const Totals& steady = worker.steady;
    RankFigures rank{.run = &run, .worker = &worker, .pace = paces[at]};
    (run.has_steps() ? rank.step_s : rank.epoch_s) = divide(steady.seconds, steady.steps);
    if (waiting) {
      rank.wait_s = waiting->wait_s[at];
      rank.transfer_s = waiting->rank_transfer_s[at];
      if (!waiting->by_axis.empty()) rank.by_axis = waiting->by_axis[at];
    }
    if (steady.communication && steady.communication->hidden_s > 0)
      rank.hidden_s = divide(steady.communication->hidden_s, steady.steps);
    if (run.training().launch_bound && rank.transfer_s && !worker.queues->busy_s.empty())
      rank.gpu_idle_s =
          std::max(0.0, steady.seconds / steady.steps - sum(worker.queues->busy_s) - *rank.transfer_s);
    compared.judged = compared.judged || rank.pace;
    compared.ranks.push_back(rank);
  }
  if (waiting) add_replays(run, paces, channels, compared);
  for (const RankFigures& rank : compared.ranks) {
    if (rank.is_straggler()) compared.stragglers.push_back({&run, rank.worker, *rank.pace, rank.cost_s});
  }
  return compared;
}

}  // namespace

const RunRanks& compare_ranks(const Run& run) {
  std::shared_ptr<const RunRanks>& kept = std::get<Training>(run.kind).compared;
  if (!kept || kept->run != &run) kept = std::make_shared<RunRanks>(compared_ranks(run));
  return *kept;
}

std::vector<RunRanks> compare_ranks(const Study& study) {
  std::vector<RunRanks> compared;
  for (const Run* run : in_table_order(runs_where(study.runs, is_training)))
    compared.push_back(compare_ranks(*run));
  return compared;
}

}  // namespace lockstep
