#pragma once

#include "analyzer/analysis/cases.hpp"
#include "analyzer/analysis/prediction/misfit.hpp"
#include "analyzer/analysis/prediction/predictor.hpp"
#include "analyzer/analysis/prediction/scenarios.hpp"

namespace lockstep {

/// The path of the run that stands for a job that was only stated in numbers.
constexpr const char* stated_job_path = "stated numbers";

// Tests the simulator: each measured case is predicted from the other runs.

/// Times are of a step or, for a run without steps, of an epoch. Errors are fractions of the measured time.
struct HeldOutCase {
  const Run* run = nullptr;  ///< The case's first repeat.
  double measured_s = 0;
  Prediction predicted = {};
  double error = 0;
  std::optional<double> error_own_compute = {};  ///< With the case's own compute, which tests the link alone.

  bool within_interval() const { return predicted.low_s <= measured_s && measured_s <= predicted.high_s; }
};

struct HeldOut {
  RunList candidates = {};  ///< The usable runs that the cases were sought among.
  std::vector<HeldOutCase> cases = {};
  std::vector<std::pair<const Run*, Unusable>> unusable = {};
};

/// The runs that nothing is predicted from, and why.
std::vector<std::pair<const Run*, Unusable>> unusable_runs(const RunList& runs);

/// Cases that --where left out are candidates too, which is how to hold out more than one at a time.
RunList held_out_candidates(const Study& study);

/// A case is predicted without any run on its own cluster or, in a step table, on its own number of hosts.
std::vector<HeldOutCase> held_out_cases(const Evidence& evidence, const RunList& candidates);
HeldOut hold_out(const Study& study);

/// The greatest bandwidth at which a lossy method beats plain aggregation, overlapped or not.
struct BreakEven {
  int workers = 0;
  double gbps = 0;  ///< 0 if it never does.
  bool at_any_bandwidth = false;
};

/// Nothing for a lossless method, or one whose encoding was not measured.
std::optional<BreakEven> break_even(const Predictor& predictor, const JobRequest& request, StatedLinks links);

struct PredictedPoint {
  Cluster cluster = {};
  std::optional<double> batch = {};    ///< Each worker's.
  StepPrediction time = {};            ///< Of a step or, if the evidence has no steps, of an epoch.
  std::optional<double> speedup = {};  ///< In throughput. Absent if nothing shows one worker's step.
  std::optional<double> speedup_low = {};
  std::optional<double> speedup_high = {};
  std::optional<double> measured_s = {};

  /// A worker's parameters, gradients and Adam's state. Absent where a run is known to have held as much.
  std::optional<double> state_gib = {};
};

/// One job on one network, at each worker count.
struct PredictedLine {
  std::optional<double> stated_gbps = {};
  std::optional<int> efficiency_limit = {};  ///< The fewest workers with which efficiency is too low.
  std::vector<PredictedPoint> points = {};
  bool stays_efficient = false;  ///< Without this or a limit, some worker count could not be predicted.
};

struct MethodForecast {
  SyncSettings sync;
  std::optional<double> batch = {};  ///< As `train.batch_size`, if there are forecasts for several.
  bool was_run = false;
  bool convergence_untested = false;
  std::optional<BreakEven> break_even = {};
  std::vector<PredictedLine> lines = {};
};

/// The predictions for one workload, back end, machine and thread count.
struct Forecast {
  const Run* run = nullptr;                  ///< One of the runs that it rests on.
  std::vector<MethodForecast> methods = {};  ///< For a list of cases, one for each.
  std::vector<Misfit> misfits = {};          ///< What they concern is not among the methods.
  Provenance provenance = {};
  bool knows_bytes = true;     ///< If not, no link or size can be stated for it.
  Names unlike_settings = {};  ///< Settings that change what a step costs, and in which those runs differ.
  std::vector<HeldOutCase> held_out = {};
  const GpuSpec* gpu = nullptr;  ///< The stated one, or else that of the runs.

  /// Whether its state alone is too much for that GPU or, without one, for any.
  bool is_too_large(const PredictedPoint& point) const {
    return point.state_gib > (gpu == nullptr ? gpu_with_most_memory() : *gpu).memory_gib;
  }
};

struct Predictions {
  std::optional<double> efficiency = {};  ///< The threshold of the efficiency limits, if they were sought.
  std::vector<Forecast> forecasts = {};
  RunList candidates = {};  ///< For holding out.
  RunList used = {};
  std::vector<std::pair<const Run*, Unusable>> unusable = {};
  std::vector<std::shared_ptr<const Run>> stated_runs = {};  ///< What stands for a job that is only stated.

  bool predicts_anything() const;
};

/// Throws an InputError for a question that the runs cannot bear on, such as another bandwidth for runs that
/// record no bytes.
Predictions predict_scaling(const Study& study, const Scenarios& scenarios);

}  // namespace lockstep
