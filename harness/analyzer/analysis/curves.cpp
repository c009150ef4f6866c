#include "analyzer/analysis/curves.hpp"

#include <algorithm>

#include "analyzer/analysis/cases.hpp"
#include "core/stats.hpp"

namespace lockstep {
namespace {

/// The part of the training that a run covers, in epochs. A record may begin after the first.
struct EpochSpan {
  double begin = 0;
  double end = 1;

  double at(double part, double whole) const { return begin + (end - begin) * part / whole; }
};

EpochSpan epoch_span(const Run& run, const Steps& steps) {
  EpochSpan span{.end = run.epochs.empty() ? 1 : run.epochs.back().epoch};
  if (steps.epoch.empty() || steps.epoch.front() < 1) return span;
  span.begin = steps.epoch.front() - 1;
  const double per_epoch = run.setup.steps_per_epoch.value_or(0);
  if (per_epoch <= 0) return span;
  // A resharded run may begin within an epoch, and its evaluations say where.
  for (const Epoch& test : run.epochs) {
    if (!test.progress || !test.step || !run.has(Flaw::resharded)) continue;
    const auto position = [&](std::int64_t step) {
      return *test.progress + static_cast<double>(step - *test.step) / per_epoch;
    };
    return {position(steps.number.front()), position(steps.number.back() + 1)};
  }
  // The last epoch may have been cut short, and some of its steps may not be recorded.
  const auto first_of_last = std::ranges::find(steps.epoch, steps.epoch.back()) - steps.epoch.begin();
  const auto last_steps = static_cast<double>(steps.number.back() - steps.number[first_of_last] + 1);
  span.end = ((steps.epoch.back() - 1) * per_epoch + std::min(last_steps, per_epoch)) / per_epoch;
  return span;
}

/// The rows from `first` up to `end`.
struct Stretch {
  std::size_t first;
  std::size_t end;

  double total(const std::vector<double>& values) const {
    return sum(std::span(values).subspan(first, end - first));
  }
};

std::vector<Stretch> stretches_of(std::size_t rows, std::size_t most) {
  std::vector<Stretch> stretches(std::min(rows, most));
  for (std::size_t at = 0; at < stretches.size(); ++at)
    stretches[at] = {rows * at / stretches.size(), rows * (at + 1) / stretches.size()};
  return stretches;
}

/// `steps` are the first rank's. The others' are matched to them by their numbers.
CurvePoints step_curve(const Run& run, const Steps& steps, std::size_t loss, const EpochSpan& span,
                       std::size_t most) {
  std::vector<double> losses(steps.size());
  std::vector<double> samples(steps.size());
  const auto add_rank = [&](const Steps& own) {
    for (std::size_t own_row = 0; own_row < own.size(); ++own_row) {
      if (const std::optional<std::size_t> row = steps.row_of(own.number[own_row])) {
        losses[*row] += own.metrics.at(loss).at(own_row);
        samples[*row] += own.samples.at(own_row);
      }
    }
  };
  add_rank(steps);
  for (const Worker& worker : std::span(run.ranks).subspan(1))
    add_rank(run.timeline().steps(worker.rank, {.progress = true, .metrics = true}));

  const auto steps_up_to = [&](std::size_t end) {
    return static_cast<double>(steps.number[end - 1] - steps.number.front() + 1);
  };
  CurvePoints points;
  double train_s = 0;
  for (const Stretch& stretch : stretches_of(steps.size(), most)) {
    for (const std::vector<double>& phase_s : steps.phase_s) train_s += stretch.total(phase_s);
    points.push_back({span.at(steps_up_to(stretch.end), steps_up_to(steps.size())),
                      divide(stretch.total(losses), stretch.total(samples)), train_s});
  }
  return points;
}

CurvePoints epoch_curve(const Run& run, Mode mode, const EpochSpan& span, std::size_t most) {
  std::vector<const Epoch*> epochs;
  for (const Epoch& epoch : run.epochs) {
    if (epoch.mode == mode) epochs.push_back(&epoch);
  }
  const std::optional<std::size_t> loss = run.schema.metric_with(MetricRole::loss);
  CurvePoints points;
  for (std::size_t at = 0; at < epochs.size(); ++at) {
    if ((epochs.size() - 1 - at) % (1 + epochs.size() / most) != 0) continue;
    const Epoch& epoch = *epochs[at];
    points.push_back({std::min(epoch.position(), span.end), epoch.metric(loss), epoch.train_s, &epoch});
  }
  return points;
}

CurvePoints sampled_curve(const std::vector<double>& losses, const EpochSpan& span, std::size_t most) {
  CurvePoints points;
  for (const Stretch& stretch : stretches_of(losses.size(), most)) {
    points.push_back({span.at(static_cast<double>(stretch.end), static_cast<double>(losses.size())),
                      stretch.total(losses) / static_cast<double>(stretch.end - stretch.first)});
  }
  return points;
}

}  // namespace

LearningCurves learning_curves(const Run& run, const CurveSizes& most) {
  const std::optional<std::size_t> loss = run.schema.metric_with(MetricRole::loss);
  const Steps steps =
      run.has_steps()
          ? run.timeline().steps(run.ranks.front().rank, {.progress = true, .phases = true, .metrics = true})
          : Steps();
  const EpochSpan span = epoch_span(run, steps);
  LearningCurves curves{.test = epoch_curve(run, Mode::test, span, most.test)};
  if (run.has_steps()) {
    if (loss) curves.train = step_curve(run, steps, *loss, span, most.train);
  } else if (run.training().sampled_losses) {
    const Losses sampled = run.training().sampled_losses();
    curves.train = sampled_curve(sampled.train, span, most.train);
    curves.sampled_train = sampled_curve(sampled.train, span, most.sampled);
    curves.sampled_test = sampled_curve(sampled.test, span, most.sampled);
  } else {
    curves.train = epoch_curve(run, Mode::train, span, most.train);
  }
  return curves;
}

}  // namespace lockstep
