#pragma once

#include "record/journal.hpp"
#include "record/step_times.hpp"
#include "record/worker.hpp"

namespace lockstep {

/// What a step did, beside how long it took.
struct StepFacts {
  double step = 0;
  double epoch = 0;
  double samples = 0;
  bool warmup = false;
  double learning_rate = 0;
  std::vector<double> metric_sums = {};  ///< One for each of the schema's metrics, over the step's samples.
  std::vector<double> counted = {};      ///< One for each of the log's further columns.
};

/// Declares a rank's schema, and writes its "steps", "intervals" and "collectives" tables; see
/// docs/archive-format.md.
class StepLog {
 public:
  /// Times are recorded less `origin_s`. A device with a clock of its own has host times beside them.
  /// `counted` names further columns of the steps.
  StepLog(Journal& journal, Schema schema, double origin_s, bool asynchronous, const Names& counted = {});

  void append(const StepFacts& facts, const StepTimes& times);

  /// Records an evaluation after `step` steps. Each vector holds a sum over samples for each metric: `all`
  /// over every rank's samples and `own` over this rank's.
  struct Evaluated {
    std::int64_t epoch = 0;
    std::int64_t step = 0;
    double began_s = 0;  ///< On the monotonic clock.
    double seconds = 0;
    double batch_s = 0;
    double samples = 0;
    std::vector<double> all = {};
    double own_samples = 0;
    std::vector<double> own = {};
  };
  void append(const Evaluated& evaluation);

 private:
  std::size_t append_intervals(double step, const StepTimes& times);

  Journal& journal_;
  Schema schema_;
  double origin_s_;
  bool asynchronous_;
  std::vector<std::size_t> counted_;  ///< Those whose name no phase or metric has taken.
  std::size_t steps_ = 0;
  std::size_t intervals_ = 0;
  std::size_t collectives_ = 0;
  std::vector<double> row_;
};

/// Reads an "evaluation" event back.
EvaluationRecord evaluation_from_event(const Json& event, const Schema& schema);

}  // namespace lockstep
