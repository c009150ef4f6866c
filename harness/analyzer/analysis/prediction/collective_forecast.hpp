// Extrapolates sweeps of collectives to more workers.

#pragma once

#include "analyzer/analysis/collectives.hpp"
#include "analyzer/simulator/transmission.hpp"

namespace lockstep {

struct PredictedCollective {
  const Run* run = nullptr;  ///< The sweep with the most workers that it follows from.
  CurveKind kind = {};
  Cluster cluster = {};
  double bytes = 0;
  Prediction time = {};
};

struct CollectiveForecast {
  /// The sweep on the most hosts does not follow from the smaller ones, so nothing is predicted from them.
  struct Refusal {
    const Run* run = nullptr;
    std::string op;
    double error = 0;
  };

  std::vector<PredictedCollective> predicted = {};
  std::vector<Refusal> refusals = {};
  RunList single_host = {};  ///< Sweeps within one host that had to stand for a network between hosts.
  RunList unpredicted = {};  ///< Sweeps whose series has no other worker count on the level that is needed.
};

/// Sweeps that differ only in their workers and hosts are one series. A worker count is never predicted from
/// its own sweep. Without `per_host`, hosts are as full as in the series' largest sweep.
CollectiveForecast forecast_collectives(const RunList& runs, const std::vector<int>& workers,
                                        std::optional<int> per_host);

}  // namespace lockstep
