// What one run measured, in the simulator's terms.

#pragma once

#include "analyzer/simulator/network_level.hpp"
#include "analyzer/simulator/simulated_job.hpp"
#include "record/run.hpp"

namespace lockstep {

// Reads off a run's timeline which collectives its steps have, and how long they took.

struct ObservedTraffic {
  std::vector<ObservedCall> calls = {};
  MeasuredTransmissions times = {};

  /// If not, each call's `bytes` are its share of `transfer_s`, and there are no `times`.
  bool knows_bytes = true;
  double transfer_s = 0;  ///< Of all the collectives of a step, the hidden ones too.
};

/// A source that does not name its hosts counts as having one for each worker.
Cluster cluster_of(const Run& run);

/// Whether the run has each collective's time.
bool records_collectives(const Run& run);

/// From the first rank's steady steps. The run must record its collectives.
ObservedTraffic observe_traffic(const Run& run);

/// For a run that counts no steps, a "step" is an epoch under strong scaling, and otherwise a pass of one
/// worker over the whole training set. Either way it holds the same number of real steps on any cluster.
struct RunProfile {
  const Run* run = nullptr;
  Cluster cluster = {};
  double step_s = 0;
  SyncSettings sync = {};
  JobCompute compute = {};          ///< The mean over ranks. A row of a step table has only the batch.
  std::vector<double> jitter = {};  ///< A rank's own work in a step less the usual, as a share of that.
  double running_share = 1;  ///< On the CPU, the share of its passes in which a worker had a processor.
  bool has_straggler = false;
  int most_workers = 0;  ///< See SimulatedJob.
  std::optional<PlanInputs> plan = {};
  ObservedTraffic traffic = {};  ///< Without records of collectives, one call of an unknown size.
};

/// The run must have measured_seconds(). `strong` says that its batch is that of all workers together.
RunProfile profile_of(const Run& run, bool strong);

bool counts_steps(const Run& run);

/// A steady step or, for a run that counts none, a steady epoch.
std::optional<double> measured_seconds(const Run& run);

/// How many of those make a step of a RunProfile, with this many workers.
double epochs_in_step(const Run& run, int workers, bool strong);

/// A rehearsal's batch is only a label, since its waits do not follow it.
bool knows_batch(const Run& run);

/// `train.batch_size`, or 1 if that is unknown.
double batch_setting(const Run& run);

/// With all the settings that the run had, whether its method reads them or not.
SyncSettings sync_of(const Run& run);

}  // namespace lockstep
