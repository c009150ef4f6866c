// The hardware that a ParallelJob runs on, and the way that its messages take.

#pragma once

#include "analyzer/simulator/network.hpp"
#include "catalog/backends.hpp"
#include "catalog/gpus.hpp"
#include "record/parallel_plan.hpp"

namespace lockstep {

/// One level of the network, where it was measured or stated. The rest comes from the GPU's data sheet.
struct KnownLink {
  std::optional<double> bytes_per_s = {};  ///< Between hosts, this is one GPU's part of its host's bandwidth.
  std::optional<double> latency_s = {};
};

struct KnownLinks {
  KnownLink within = {};
  KnownLink between = {};
};

/// What a collective asks of one GPU's links. The two levels carry their bytes at the same time.
struct Route {
  double within_bytes = 0;
  double between_bytes = 0;
  double hops = 0;
  bool leaves_host = false;  ///< Then the hops are those of the network.

  double seconds(const LinkModel& within, const LinkModel& between) const;
};

/// A group with several ranks on a host runs a ring through each of their network cards.
Route route_of(const std::string& backend, const Transmission& sent);

struct GpuCluster {
  const GpuSpec* gpu = nullptr;  ///< Null only for a rehearsal, which needs none.
  int per_host = 1;
  KnownLinks links = {};

  /// How many workers the faster links join. Below, such a set counts as a host.
  int domain() const;
  Route route(const ParallelJob& job, const PlannedMessage& message) const;
  LinkModel within() const;
  LinkModel between() const;

  /// In FLOP/s. For fp8 and fp4, `quantized` chooses between their peak and that of 16 bits. Throws an
  /// InputError if the GPU lacks the precision.
  double peak(const std::string& precision, bool quantized) const;
};

/// A rehearsal's step, from a replay of all its stages. `compute_s` is as in ParallelPlan::rehearsed_s().
Prediction rehearsal_step(const ParallelPlan& plan, double compute_s, int domain, const Network& network);

}  // namespace lockstep
