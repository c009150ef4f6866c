#pragma once

#include "analyzer/analysis/cases.hpp"

namespace lockstep {

/// The backward pass takes twice the FLOPs of the forward pass.
constexpr double training_flops_per_forward = 3;

/// What follows from a run's record, beside what the Run holds itself.
struct RunFigures {
  const Run* run = nullptr;
  std::optional<double> epochs = {};
  std::optional<double> work_per_s = {};  ///< In the schema's unit of work, such as tokens.
  std::optional<double> flops_per_s = {};
  std::optional<double> peak_tflops = {};  ///< Of one worker.
  std::optional<double> mfu = {};          ///< The model's FLOP/s over the peak of all workers.
  std::optional<double> cost_usd = {};     ///< Of reaching the goal or, without a goal, of the whole run.
  std::optional<double> peak_memory_mb = {};
  std::optional<double> peak_gpu_mb = {};
  std::optional<double> memory_estimate_mb = {};

  /// What the estimate is of: the GPU's peak or, on the CPU, the process's peak beyond an idle one.
  std::optional<double> training_memory_mb = {};
};

RunFigures figures_of(const Run& run);

/// The same with the last losses, for which some sources' files must be read again.
struct ListedRun : RunFigures {
  std::optional<double> last_train_loss = {};
  std::optional<double> last_test_loss = {};
  std::optional<double> goodput = {};  ///< Of its whole job.
};

struct RunListing {
  RunList runs;
  std::vector<ListedRun> rows = {};  ///< In table order.
};

RunListing list_runs(const Study& study);

struct ListedEpoch {
  const Run* run = nullptr;
  const Epoch* epoch = nullptr;
  std::optional<double> throughput = {};        ///< Samples a second.
  std::optional<double> batch_throughput = {};  ///< The same without the time between batches.
};

struct EpochListing {
  RunList runs;  ///< Those that have epochs.
  std::vector<ListedEpoch> rows = {};
};

EpochListing list_epochs(const Study& study);

}  // namespace lockstep
