#include "analyzer/analysis/workers.hpp"

#include <algorithm>

#include "analyzer/analysis/measured_steps.hpp"
#include "analyzer/analysis/queues.hpp"
#include "core/stats.hpp"

namespace lockstep {
namespace {

/// Each needs a replay of its own, so only the slowest get a price.
constexpr std::size_t priced_stragglers = 16;

void add_replays(const Run& run, const Paces& paces, const MeetingsByChannel& channels, RunRanks& compared) {
  std::vector<std::size_t> slow;
  for (std::size_t at = 0; at < paces.size(); ++at) {
    if (paces[at] && paces[at]->straggler) slow.push_back(at);
  }
  const bool has_stages = run.mesh()[Axis::pipeline] > 1;
  if (slow.empty() && !has_stages) return;
  // A GPU that waits for its host would not get through its records any sooner.
  const bool hosts_set_pace =
      a_host_sets_the_pace(run) ||
      !run.timeline().steps(run.ranks.front().rank, {.issuing = true}).issuing_s.empty();
  std::optional<MeasuredSteps> steps;
  if (run.training().detail == Detail::timeline && !hosts_set_pace)
    steps = MeasuredSteps::of_timeline(run, compared.steps, channels);
  if (!steps && has_stages) return;
  if (!steps) steps = MeasuredSteps::of_means(run, paces);
  compared.unchanged_s = steps->unchanged_s();
  if (has_stages) compared.even_s = steps->even_s();
  const MeasuredSteps::Gain gain = steps->gain_by_mending(slow);
  compared.straggler_wait_s = std::max(0.0, gain.step_s - gain.work_s);
  std::ranges::stable_sort(slow, std::greater(), [&](std::size_t at) { return paces[at]->total_excess_s; });
  for (const std::size_t at : std::span(slow).first(std::min(slow.size(), priced_stragglers)))
    compared.ranks[at].cost_s = (slow.size() == 1 ? gain : steps->gain_by_mending({at})).step_s;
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
