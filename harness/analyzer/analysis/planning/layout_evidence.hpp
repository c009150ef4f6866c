// What the runs at hand show of a cluster, for a plan on it.

#pragma once

#include "analyzer/analysis/prediction/evidence.hpp"
#include "analyzer/simulator/calibration.hpp"
#include "analyzer/simulator/measured_network.hpp"

namespace lockstep {

/// What the user says of the cluster and the job. It also fills in what a run does not record.
struct StatedCluster {
  const GpuSpec* gpu = nullptr;
  std::optional<int> per_host = {};
  StatedLinks links = {};
  std::optional<NamedShape> model = {};
  std::optional<std::int64_t> sequence_length = {};
};

struct MeasuredJob : TimedJob {
  const Run* run = nullptr;

  bool out_of_memory() const { return run->as<StepTableRow>().out_of_memory; }
};

/// Why a run says nothing about a plan.
enum class NoEvidence : std::uint8_t {
  no_result,
  distorted,
  not_on_gpus,
  unknown_gpu,
  other_gpu,
  unknown_model,
  unknown_layout
};

/// A measured step, and what was to be expected of it without that measurement.
struct ExpectedStep {
  const Run* run = nullptr;
  PlacedJob placed = {};
  std::optional<Prediction> expected =
      {};  ///< Absent for a rehearsal on a network of which nothing else is known.
};

class LayoutEvidence {
 public:
  /// Throws an InputError for a table's row whose GPU is not known, or a step that is faster than its GPUs'
  /// peak.
  LayoutEvidence(const RunList& runs, StatedCluster stated);

  const StatedCluster& stated() const { return stated_; }
  const std::vector<MeasuredJob>& jobs() const { return jobs_; }
  const RunList& link_runs() const { return link_runs_; }
  const KnownLinks& links() const { return links_; }
  const std::vector<std::pair<const Run*, NoEvidence>>& unused() const { return unused_; }

  /// Throws as the constructor does.
  PlacedJob placed(const Run& row) const;
  GpuCluster cluster(const GpuSpec* gpu, std::optional<int> per_host) const;

  /// Whether the same job on the same GPUs is known to have fitted in memory, or not to.
  std::optional<bool> fitted(const PlacedJob& placed) const;

  /// The usual measured step over what the priors give for it. 1 without any.
  double slowness() const;

  Calibration calibration(const std::function<bool(const MeasuredJob&)>& left_out = {}) const;

  /// Its repeats are left out too.
  ExpectedStep expected(const MeasuredJob& job) const;

  /// Each from its own waits, on the links that the other runs of its back end measured.
  std::vector<ExpectedStep> expected_rehearsals() const;

  /// All jobs, a few folds at a time, and the rehearsals.
  std::vector<ExpectedStep> held_out() const;

 private:
  const GpuSpec* gpu_of(const Run& run) const;
  std::optional<NoEvidence> take(const Run& run);
  std::variant<ParallelJob, NoEvidence> job_of(const Run& run) const;
  KnownLinks known_links() const;

  StatedCluster stated_;
  RunList sound_;
  std::vector<MeasuredJob> jobs_;
  std::map<std::string, bool> fitted_;
  RunList link_runs_;
  KnownLinks links_;
  std::vector<std::pair<const Run*, NoEvidence>> unused_;
};

/// Equal for the same job in the same layout on the same GPUs, whatever its name.
std::string job_key(const PlacedJob& placed);

/// Whether the run's collectives show what its links can do. Those of a user's job wait on its compute.
bool times_links(const Run& run);

/// `domain` is how many workers the faster links join, if that is more than a host's.
KnownLinks fitted_links(const RunList& runs, std::optional<int> domain);

/// What a rehearsal should have met, by the `others`' collectives, or else by its GPUs' data sheet. Nothing
/// if a link that it needs is not known.
std::optional<MeasuredNetwork> network_for(const Run& rehearsal, const GpuCluster& cluster,
                                           const RunList& others, StatedLinks stated);

}  // namespace lockstep
