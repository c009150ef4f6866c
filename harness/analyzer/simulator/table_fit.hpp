// Fits the simulator to a step table, which gives whole steps and none of their parts.

#pragma once

#include <functional>
#include <vector>
#include "analyzer/simulator/lumped_network.hpp"
#include "analyzer/simulator/simulated_job.hpp"

namespace lockstep {

using Residuals = std::function<std::vector<double>(const std::vector<double>& parameters)>;

/// The parameters near `start` with the least sum of squared residuals, by Levenberg and Marquardt. It is
/// meant for a dozen parameters, each on a scale of about 1.
std::vector<double> least_squares(const Residuals& residuals, std::vector<double> start);

struct TimedStep {
  Cluster cluster;
  double batch = 0;  ///< Each worker's.
  double step_s = 0;
  std::optional<double> sync_s = {};
};

struct TableFit {
  SimulatedJob job;
  LumpedNetwork network;
  std::vector<double> errors =
      {};                  ///< For each row, by what share the greater of it and its fit exceeds the other.
  double batch_trend = 0;  ///< The power of the batch size with which the rows stray from the fit.
  int most_hosts = 1;

  /// The job, with the doubt about its whole step that hosts beyond the measured ones add.
  SimulatedJob job_on(int hosts) const;
};

/// The job is taken to reduce its gradients in equal buckets beside the backward pass, as DDP does. The fit
/// finds a fixed and a per-sample cost, the jitter, how much of the step can hide collectives, and their cost
/// on each number of hosts. `rows` must not be empty.
TableFit fit_step_table(const std::vector<TimedStep>& rows);

}  // namespace lockstep
