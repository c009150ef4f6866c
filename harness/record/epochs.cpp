// Joins the ranks' epochs and evaluations into the rows of a Run.

#include <algorithm>
#include <cmath>

#include "record/summary.hpp"

namespace lockstep {
namespace {

Epoch training_epoch(const Run& run, std::size_t index) {
  const std::vector<std::size_t> loading = run.schema.phases_with(PhaseRole::data);
  Epoch epoch{.mode = Mode::train, .epoch = run.ranks.front().epochs[index].epoch};
  double samples = 0;
  std::vector<double> sums(run.schema.metrics.size());
  for (const Worker& worker : run.ranks) {
    if (index >= worker.epochs.size()) continue;
    const Totals& own = worker.epochs[index];
    epoch.duration_s = std::max(epoch.duration_s.value_or(0), own.seconds);
    epoch.batch_s = std::max(epoch.batch_s.value_or(0), own.seconds - own.seconds_in(loading));
    if (!run.counts(worker)) continue;
    samples += own.samples;
    for (std::size_t metric = 0; metric < sums.size(); ++metric)
      sums[metric] += own.metrics[metric].value_or(NAN);
  }
  epoch.samples = samples;
  for (const double sum : sums)
    epoch.metrics.push_back(samples > 0 && std::isfinite(sum) ? std::optional(sum / samples) : std::nullopt);
  return epoch;
}

/// With what its record says alone.
Epoch evaluation_row(const EvaluationRecord& record, double epoch) {
  Epoch test{Mode::test, epoch, record.samples, record.metrics, record.seconds, record.batch_s};
  if (record.samples == 0) test.samples.reset();  // A recorded script's ranks know only their own.
  if (record.step > 0 || record.trained_s) test.step = record.step;
  return test;
}

/// An evaluation that was made before its epoch had ended, with the training of all ranks up to it.
Epoch evaluation_within_epoch(const Run& run, std::size_t index, double epoch) {
  Epoch test = evaluation_row(run.ranks.front().evaluations[index], epoch);
  test.within_epoch = true;
  for (const Worker& worker : run.ranks) {
    if (index >= worker.evaluations.size()) continue;
    test.train_s = std::max(test.train_s, worker.evaluations[index].trained_s);
    if (run.counts(worker))
      test.trained_samples = test.trained_samples.value_or(0) + worker.evaluations[index].trained_samples;
  }
  return test;
}

/// A run is evaluated where it ends. If it is then resumed with a later end, an unbroken run would lack that
/// evaluation, unless one was due there anyway.
bool was_only_for_an_earlier_end(const Run& run, const EvaluationRecord& record) {
  const std::optional<double> every = number_at(run.recorded.config, "train.evaluate_every_steps");
  const bool was_due = every && std::fmod(static_cast<double>(record.step), *every) == 0;
  return record.ends_earlier_launch && !was_due;
}

/// A resharded run's earlier epochs had another number of steps, which `step_shift` makes up for.
void add_progress(const Run& run, double step_shift, std::vector<Epoch>& rows) {
  const double steps = run.setup.steps_per_epoch.value_or(0);
  for (Epoch& row : rows) {
    if (!row.step || steps <= 0) continue;
    const double progress = (static_cast<double>(*row.step) + step_shift) / steps;
    if (progress >= row.epoch - 1 && progress <= row.epoch) row.progress = progress;
  }
}

}  // namespace

std::vector<Epoch> epochs_of(const Run& run, const WorkerSummary& first_rank) {
  const Worker& first = run.ranks.front();
  std::vector<Epoch> rows;
  std::vector<double> trained_s(run.ranks.size());
  double samples = 0;
  double first_ranks_samples = 0;
  double elapsed_s = -first_rank.first_step_s();
  std::size_t next = 0;
  for (std::size_t index = 0; index < first.epochs.size(); ++index) {
    const double began_s = std::ranges::max(trained_s);
    for (std::size_t rank = 0; rank < run.ranks.size(); ++rank) {
      if (index < run.ranks[rank].epochs.size()) trained_s[rank] += run.ranks[rank].epochs[index].seconds;
    }
    Epoch train = training_epoch(run, index);
    samples += train.samples.value_or(0);
    first_ranks_samples += first.epochs[index].samples;

    // Where the record does not say when evaluations were made, the last one stands at the epoch's end.
    const EvaluationRecord* at_end = nullptr;
    for (; next < first.evaluations.size() && first.evaluations[next].epoch <= train.epoch; ++next) {
      const EvaluationRecord& record = first.evaluations[next];
      if (!record.trained_s || record.trained_samples >= first_ranks_samples) {
        at_end = &record;
      } else if (!was_only_for_an_earlier_end(run, record)) {
        Epoch& test = rows.emplace_back(evaluation_within_epoch(run, next, train.epoch));
        elapsed_s += record.seconds.value_or(0);
        test.elapsed_s = std::max(0.0, elapsed_s + test.train_s.value_or(0) - began_s);
      }
    }
    train.train_s = std::ranges::max(trained_s);
    train.elapsed_s = elapsed_s += train.duration_s.value_or(0);
    rows.push_back(train);
    if (at_end == nullptr) continue;
    Epoch& test = rows.emplace_back(evaluation_row(*at_end, train.epoch));
    test.elapsed_s = elapsed_s += at_end->seconds.value_or(0);
    test.train_s = train.train_s;
    test.trained_samples = samples;
  }
  add_progress(run, number_at(first_rank.last("setup"), "step_shift").value_or(0), rows);
  return rows;
}

}  // namespace lockstep
