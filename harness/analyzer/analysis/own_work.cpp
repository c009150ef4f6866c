#include "analyzer/analysis/own_work.hpp"

#include <algorithm>

#include "analyzer/analysis/queues.hpp"

namespace lockstep {
namespace {

/// By phase and row: how long collectives were running during the rank's visits to a communication phase.
PhaseSeries seconds_beside_collectives(const Run& run, const Worker& worker, const Steps& steps) {
  PhaseSeries seconds(run.schema.phases.size(), std::vector<double>(steps.size()));
  std::vector<Interval> visits = run.timeline().intervals(worker.rank);
  std::erase_if(visits, [&](const Interval& visit) {
    return run.schema.phases[visit.phase].role != PhaseRole::communication;
  });
  std::ranges::stable_sort(visits, {}, &Interval::step);
  for (const Collective& call : run.timeline().collectives(worker.rank)) {
    const std::optional<std::size_t> row = steps.row_of(call.step);
    if (!row) continue;
    for (const Interval& visit : std::ranges::equal_range(visits, call.step, {}, &Interval::step)) {
      seconds[visit.phase][*row] +=
          std::max(0.0, std::min(call.end_s, visit.end_s) - std::max(call.start_s, visit.start_s));
    }
  }
  return seconds;
}

PhaseSeries in_these_steps(PhaseSeries by_row, const Steps& steps, const StepNumbers& numbers) {
  std::vector<std::size_t> rows;
  for (const std::int64_t number : numbers) rows.push_back(steps.row_of(number).value());
  for (std::vector<double>& phase : by_row) {
    for (std::size_t at = 0; at < rows.size(); ++at) phase[at] = phase[rows[at]];
    phase.resize(rows.size());
  }
  return by_row;
}

}  // namespace

PhaseSeries own_work_in_steps(const Run& run, const Worker& worker,
                              const std::vector<std::int64_t>& numbers) {
  if (worker.on_host_clock()) {
    QueueHistory history = queue_history(run, worker).value();
    return in_these_steps(std::move(history.host_work_s), {history.numbers}, numbers);
  }
  Steps steps = run.timeline().steps(worker.rank, {.phases = true, .exposed = true, .issuing = true});
  if (!steps.issuing_s.empty()) return in_these_steps(steps.issuing_s, steps, numbers);
  const std::vector<std::size_t> communicating = run.schema.phases_with(PhaseRole::communication);
  // A step records one exposed time. Several communication phases share it by when the collectives ran or,
  // where the order within a step is not known, by their lengths.
  const PhaseSeries beside = communicating.size() > 1 && run.training().detail == Detail::timeline
                                 ? seconds_beside_collectives(run, worker, steps)
                                 : PhaseSeries();
  for (std::size_t row = 0; row < steps.size(); ++row) {
    const auto whole_s = [&](const PhaseSeries& seconds) {
      double total = 0;
      for (const std::size_t phase : communicating) total += seconds[phase][row];
      return total;
    };
    const PhaseSeries& weights = !beside.empty() && whole_s(beside) > 0 ? beside : steps.phase_s;
    const double total_s = whole_s(weights);
    for (const std::size_t phase : communicating) {
      const double part = total_s > 0 ? weights[phase][row] / total_s : 0;
      double& seconds = steps.phase_s[phase][row];
      seconds -= steps.exposed_s.empty() ? seconds : part * steps.exposed_s[row];
    }
  }
  return in_these_steps(std::move(steps.phase_s), steps, numbers);
}

PhaseSeries own_work_in_epochs(const Run& run, const Worker& worker) {
  PhaseSeries work(run.schema.phases.size());
  for (std::size_t phase = 0; phase < work.size(); ++phase) {
    const bool communicates = run.schema.phases[phase].role == PhaseRole::communication;
    for (std::size_t at = 1; at < worker.epochs.size(); ++at)
      work[phase].push_back(communicates ? 0 : worker.epochs[at].phases.at(phase).seconds);
  }
  return work;
}

}  // namespace lockstep
