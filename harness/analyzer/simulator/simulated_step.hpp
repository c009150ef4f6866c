// The simulator. It replays the slowest worker's step under each thing that is uncertain.

#pragma once

#include "analyzer/simulator/job_graphs.hpp"
#include "analyzer/simulator/network.hpp"

namespace lockstep {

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
