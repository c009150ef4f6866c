// Chooses which measurements stand for each level of the network.

#pragma once

#include "analyzer/analysis/collectives.hpp"
#include "analyzer/analysis/prediction/evidence.hpp"
#include "analyzer/simulator/lumped_network.hpp"
#include "analyzer/simulator/measured_network.hpp"

namespace lockstep {

struct LevelEvidence {
  MeasuredNetwork::Level level = {};  ///< Null if nothing measured it.
  RunList runs = {};
};

/// From the sweeps, on the job's device. Those of its own machine go before others.
LevelEvidence swept_level(const Evidence& evidence, bool between_hosts);

/// From the collectives of training runs: those with the settings `sync` if there are any, and else those
/// that had the processor to themselves, which overlapped ones do not. Leave `sync` out for a job whose
/// messages have other sizes than the runs' had.
LevelEvidence trained_level(const Evidence& evidence, const std::optional<SyncSettings>& sync,
                            bool between_hosts);

/// For runs that know no bytes.
LumpedNetwork lumped_network(const Evidence& evidence);

/// A sweep's median time for each size of one kind.
MeasuredTransmissions swept_times(const Run& sweep, const CurveKind& kind, const Curve& curve);

}  // namespace lockstep
