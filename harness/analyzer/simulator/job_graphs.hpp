// Lays a job out on a cluster: the steps that it takes in turn, with every collective's place on the network.

#pragma once

#include "analyzer/simulator/simulated_job.hpp"

namespace lockstep {

/// The `subject` of work is a Work, and that of a collective a place in `transmissions`. An `amount` is a
/// share of that. All ranks are alike, so each graph has only one.
struct JobGraphs {
  std::vector<std::pair<double, StepGraph>> steps = {};  ///< Each kind of step, after its share of the steps.
  std::vector<Transmission> transmissions = {};          ///< Each distinct one, once.
  double share_of_update = 1;
  int awaited = 1;      ///< How many workers the slowest of which holds a worker up.
  double meetings = 1;  ///< The share of the steps in which they meet.

  /// The mean step with this work, where each of the transmissions takes its `transmissions_s`.
  double step_s(const StepWork& work, const std::vector<double>& transmissions_s) const;
};

/// Throws an InputError if the job's settings do not fit the cluster.
JobGraphs graphs_on(const SimulatedJob& job, Cluster cluster);

}  // namespace lockstep
