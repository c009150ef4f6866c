// Which layouts of a job fit, how fast each is, and what would make that surer.

#pragma once

#include "analyzer/analysis/planning/layout_evidence.hpp"
#include "record/memory_need.hpp"

namespace lockstep {

struct LayoutForecast : PlacedJob {
  StepEstimate step = {};
  MemoryNeed memory = {};
  bool fits = false;
  std::optional<double> measured_s = {};  ///< Of a listed case. It is only set beside the estimate.

  double memory_gib() const { return memory.bytes() / 0x1p30; }
  int hosts() const { return cluster_of(job.workers, cluster.per_host).hosts; }
};

/// The model's FLOPs, counted as the analyzer's `mfu` counts them, over the GPUs' peak without quantization.
double mfu_of(const PlacedJob& placed, double step_s);

/// A run to measure, and the factors by which the estimate's interval reaches either way.
struct NextRun {
  ParallelJob job = {};
  double reach_now = 1;
  double reach_after = 1;
};

struct ListedLayouts {
  std::vector<LayoutForecast> cases = {};
  bool unfused_attention = false;
  std::optional<std::size_t> most_telling = {};  ///< The case whose measurement would narrow the others most.
};

/// `rows` have a Setup::job.
ListedLayouts forecast_layouts(const LayoutEvidence& evidence, const std::vector<Run>& rows);

using LayoutTest = std::function<bool(const ParallelJob&)>;

/// What is left out here or in the StatedCluster is that of the measured jobs, if they agree on it.
struct PlanQuestion {
  std::vector<int> workers = {};
  std::optional<std::int64_t> global_batch = {};
  std::optional<std::string> precision = {};
  LayoutTest wanted = {};  ///< Empty for all layouts.
};

/// A count of workers on which no layout fits.
struct NoFit {
  int workers = 0;
  std::optional<LayoutForecast> leanest = {};  ///< Absent if no layout is valid at all.
  std::optional<int> enough_workers = {};      ///< About the fewest on which one fits.
};

struct TrainingPlan {
  PlacedJob asked = {};                      ///< With no layout yet.
  std::vector<LayoutForecast> layouts = {};  ///< Those that fit, the fastest first.
  std::vector<NoFit> no_fits = {};
  bool is_narrowed = false;  ///< Whether only some layouts were wanted.
  bool unfused_attention = false;
  /// No length was stated, measured, or known from the model's training.
  bool length_is_models_limit = false;

  // Of the first layout.
  StepParts parts = {};
  std::vector<NextRun> next_runs =
      {};                  ///< The layout itself, and then a smaller one if that tells nearly as much.
  std::size_t rivals = 0;  ///< The others on as many workers that cannot be told from it.

  std::vector<ExpectedStep> judged = {};  ///< Measured jobs of this model, and rehearsals.
};

/// Throws an InputError that names the flag for what is neither stated nor measured.
TrainingPlan plan_layouts(const LayoutEvidence& evidence, const PlanQuestion& question);

/// Every layout worth trying of the job's model, sequence length and precision. docs/methods.md has the
/// rules.
void for_each_layout(ParallelJob job, std::int64_t global_batch,
                     const std::function<void(const ParallelJob&)>& visit);

}  // namespace lockstep
