// On a GPU a step has two lengths: the time that the host needs to issue it, and the time that the GPU needs
// to run it. Waiting for NCCL does not block a host, so the faster hosts run ahead, their GPUs' phases
// shrink, and the slack lands in the communication phase. Read as they are, the GPU's times then blame the
// wrong rank and the network.

#pragma once

#include "analyzer/analysis/own_work.hpp"
#include "record/run.hpp"

namespace lockstep {

/// Finds which queue bounds each rank, and fills Worker::queues and Run::launch_bound. In a launch-bound run,
/// a rank whose host is the slower has its steady totals, and so Run::phase_s, rewritten with the host's
/// times, and the rest of its step becomes its wait. Every later analysis so judges a rank by what bounds it.
/// In any other run the GPUs' times are what the step is made of, and stay. Does nothing to a run without
/// host clocks.
void account_for_both_queues(Run& run);

/// Whether the run is launch-bound, or a GPU waits for its data loader in most steps.
bool a_host_sets_the_pace(const Run& run);

/// How much longer the steady steps' compute would take without communication, because the hosts are slower
/// than the GPUs and now issue their work while the GPUs are in collectives. It is the mean over ranks.
double hidden_host_compute_seconds(const Run& run);

/// What the GPUs need for a steady step, by phase and as the mean over ranks. Empty if that is unknown.
std::vector<double> gpu_busy_seconds(const Run& run);

/// The time that the slowest host needs to issue a step.
std::optional<double> slowest_host_seconds(const Run& run);

// A GPU works through a queue that its host fills. This follows, for one rank, how far the host is ahead.

/// One rank's steady steps, as seen from both ends of its queue.
struct QueueHistory {
  std::vector<std::int64_t> numbers = {};

  /// For each step, whether the GPU spent a good part of it level with the host, and so waiting for it.
  std::vector<bool> paced = {};

  /// The same for its compute alone, which leaves out a wait for the data loader.
  std::vector<bool> starved = {};

  /// The host's time to issue each phase, without its waits for the GPU. Empty if the two cannot be told
  /// apart.
  PhaseSeries host_work_s = {};

  /// By phase, the GPU's time in those visits that were wholly queued before it began them, which hold no
  /// idle time. Where there are too few, those serve in which the GPU was behind at both ends; failing that,
  /// it is empty. Time in collectives is left out.
  PhaseSeries busy_s = {};

  /// By phase, the GPU's shortest visit, which its work cannot be much longer than.
  std::vector<double> shortest_s = {};
};

/// Nothing for a rank without a host clock of its own, or without steady steps.
std::optional<QueueHistory> queue_history(const Run& run, const Worker& worker);

}  // namespace lockstep
