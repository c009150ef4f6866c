#pragma once

#include <deque>
#include "analyzer/analysis/collectives.hpp"
#include "analyzer/analysis/prediction/evidence.hpp"
#include "analyzer/analysis/prediction/fitted_job.hpp"
#include "analyzer/simulator/lumped_network.hpp"
#include "analyzer/simulator/measured_network.hpp"
#include "analyzer/simulator/simulated_step.hpp"
#include "analyzer/simulator/table_fit.hpp"

namespace lockstep {

// Chooses which measurements stand for each level of the network.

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

bool shows_bandwidth(const MeasuredTransmissions& times);

/// Only the operations that a step may have. Sums of 16-bit values cost more on a CPU, and so count only for
/// a sweep that has no others. An empty `device` stands for any.
MeasuredTransmissions times_on_device(const Run& sweep, const std::string& device);

/// Sets the simulator up from one Evidence, of whichever kind.
class Predictor {
 public:
  explicit Predictor(Evidence evidence, StatedJob stated = {});

  const Evidence& evidence() const { return evidence_; }

  /// Only for a step table.
  const std::optional<TableFit>& table_fit() const { return table_; }

  /// Nothing if it cannot be predicted; the provenance then has a caveat that says why.
  std::optional<StepPrediction> predict(const JobRequest& request, const StatedLinks& links,
                                        Provenance& provenance) const;

  std::optional<SimulatedJob> job(const JobRequest& request, Provenance& provenance) const;

  /// Null if nothing is known of it. Without `use_sweeps`, it is the one that the training runs saw.
  std::shared_ptr<const Network> network(const SyncSettings& sync, const StatedLinks& links,
                                         bool use_sweeps = true) const;

  /// The request that a run of this workload answers.
  JobRequest request_of(const Run& run) const;

 private:
  /// Within a host, and between hosts.
  using Levels = std::array<LevelEvidence, 2>;

  Levels levels(const SyncSettings& sync, bool use_sweeps) const;
  void describe_link(const SyncSettings& sync, const StatedLinks& links, bool between_hosts,
                     Provenance& provenance) const;
  void note_unmeasured_sizes(const SimulatedStep& step, const SyncSettings& sync, const StatedLinks& links,
                             Provenance& provenance) const;
  void describe_lumped_link(bool between_hosts, Provenance& provenance) const;

  Evidence evidence_;
  StatedJob stated_;
  std::optional<TableFit> table_;
  std::shared_ptr<const LumpedNetwork> lumped_;
  Levels swept_;
  mutable std::deque<std::pair<SyncSettings, Levels>> trained_;
};

}  // namespace lockstep
