#pragma once

#include "analyzer/analysis/speedup_baselines.hpp"

namespace lockstep {

/// One case against its baseline. Each measured figure is the median over the case's repeats.
struct CaseSpeedup {
  RunList repeats;
  Basis basis = Basis::throughput;
  std::optional<NoBaseline> no_baseline = {};
  std::vector<Difference> unlike = {};  ///< See unlike_settings().
  bool sharded_baseline = false;
  bool convergence_untested = false;  ///< A lossy method, without a goal on real data.

  std::optional<double> total_s = {};
  std::optional<double> total_s_min = {};
  std::optional<double> total_s_max = {};
  std::optional<double> compute_s = {};
  std::optional<double> comm_s = {};
  std::optional<double> step_s = {};
  std::optional<double> samples_per_s = {};
  std::optional<double> epochs_to_target = {};
  std::optional<double> sent_bytes = {};         ///< By one rank in one step.
  std::optional<double> compression_ratio = {};  ///< Against a plain all-reduce of the gradients.
  std::optional<double> final_accuracy = {};

  std::optional<double> speedup = {};
  std::optional<double> speedup_min = {};  ///< Of the slowest repeat, if there are several.
  std::optional<double> speedup_max = {};
  std::optional<double> compute_speedup = {};
  std::optional<double> throughput_speedup = {};
  std::optional<double> efficiency = {};

  RunList baseline = {};

  const Run* run() const { return repeats.front(); }
};

struct Speedups {
  RunList offered;               ///< All the study's runs, whether they finished or not.
  RunList finished;              ///< Those that the cases are made of.
  RunList other_baselines = {};  ///< Baseline runs that are not among those, since --where left them out.
  std::vector<CaseSpeedup> cases = {};
  int baseline_workers = 1;
};

Speedups speedups_of(const Study& study);

}  // namespace lockstep
