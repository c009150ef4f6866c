// The simulator. It replays the slowest worker's step under each thing that is uncertain.

#pragma once

#include "analyzer/simulator/network.hpp"
#include "analyzer/simulator/simulated_job.hpp"

namespace lockstep {

// Lays a job out on a cluster: the steps that it takes in turn, with every collective's place on the network.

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

/// What an interval's width comes from.
enum class Doubt : std::uint8_t { launches, batch, jitter, network };

struct StepPrediction : Prediction {
  Doubt largest_doubt = Doubt::launches;
  std::optional<LinkModel> link = {};  ///< Of the largest collective among those that span the most hosts.
};

class SimulatedStep {
 public:
  /// `batch` is each worker's. `job` must outlive this. Throws an InputError if its settings do not fit the
  /// cluster.
  SimulatedStep(const SimulatedJob& job, Cluster cluster, double batch);

  StepPrediction on(const Network& network) const;

  /// The same without an interval, which is several times quicker.
  double seconds_on(const Network& network) const;

  const std::vector<Transmission>& transmissions() const { return graphs_.transmissions; }

 private:
  /// One setting of all that is uncertain.
  struct Conditions {
    double pace = 1;  ///< Scales all compute.
    double fixed_share = 0;
    double jitter = 0;
    std::vector<double> transmissions_s = {};
  };

  double seconds(const Conditions& conditions) const;
  std::optional<LinkModel> link_on(const Network& network) const;

  const SimulatedJob& job_;
  Cluster cluster_;
  double batch_ratio_;
  JobGraphs graphs_;
  double jitter_;
};

}  // namespace lockstep
