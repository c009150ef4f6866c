// The rates of a cluster's workers and of its collectives, each with what it is held to.

#pragma once

#include "analyzer/analysis/acceptance/links.hpp"

namespace lockstep {

struct Figure {
  /// A product is in GFLOP/s, and a collective of several hosts in Gbit/s. The others are in GB/s.
  enum class Test : std::uint8_t { product, memory, to_device, to_host, host_collective, cluster_collective };
  /// The rates over the first quarter of a soak, and over the last.
  struct SoakEnds {
    double start;
    double end;
  };

  const Run* run = nullptr;
  Test test = Test::product;
  std::string variant = {};  ///< A product's data type, or a collective's operation.
  Names hosts = {};
  std::optional<int> rank = {};  ///< For one worker's.
  double rate = 0;
  std::optional<SoakEnds> soak = {};
  std::string kind = {};  ///< Equal for peers.

  Expectation expectation = {};
  Outcome outcome = Outcome::unjudged;
  /// The share of its early rate that it ended at, if that is too little.
  std::optional<double> faded_to = {};

  bool fails() const { return outcome == Outcome::slow || faded_to.has_value(); }
};

/// Each worker is held to its GPU's data sheet, to its peers, and to its own start.
std::vector<Figure> worker_figures(const Run& run, std::optional<double> min_gflops);

/// A collective within a host is held to NVLink's rate, one across hosts to their links, and both to their
/// peers.
std::vector<Figure> collective_figures(const RunList& runs, const ClusterLinks& links,
                                       std::optional<double> min_gbps);

/// Requires of each figure that has peers a share of their usual_rate(). Then judges all.
void judge_beside_peers(std::vector<Figure>& figures,
                        const std::function<double(const Figure&)>& least_share);

}  // namespace lockstep
