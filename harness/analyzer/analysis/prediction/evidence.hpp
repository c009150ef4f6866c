#pragma once

#include "analyzer/analysis/prediction/run_profile.hpp"

namespace lockstep {

/// Why nothing is predicted from a run.
enum class Unusable : std::uint8_t {
  unfinished,  ///< Or it was run again.
  distorted,   ///< It is oversubscribed, injected or of a debug build.
  no_steady_time,
  communication_not_timed,
  unknown_layout,
  pipeline_not_replayed,
  sweep_without_use,  ///< No job here has its back end and device, and messages of a known size.
};

/// Nothing for a sound training run, row of a step table or collective sweep.
std::optional<Unusable> why_unusable(const Run& run);

/// The runs of one workload and back end that predictions may rest on. They may differ in their batch.
class Evidence {
 public:
  /// `sample` says which workload it is. It is one of `training`, unless there are none.
  Evidence(const Run& sample, const RunList& training, RunList sweeps);

  const Run& sample() const { return *sample_; }
  const std::vector<const RunProfile*>& profiles() const { return profiles_; }
  RunList training() const;
  const RunList& sweeps() const { return sweeps_; }

  Evidence without(const std::function<bool(const Run&)>& unwanted) const;

  /// Whether the batch is that of all workers together, and whether the runs showed that or its opposite.
  bool strong() const { return strong_.value_or(false); }
  bool knows_scaling() const { return strong_.has_value(); }

  bool is_step_table() const { return sample_->times_only_whole_steps(); }
  bool knows_bytes() const;

  /// The settings that change what a step costs, and in which the training runs differ.
  Names unlike_settings() const;

  /// Of any run of this workload.
  const RunProfile& profile(const Run& run) const;

 private:
  void take(const RunList& training);

  const Run* sample_;
  RunList sweeps_;
  std::optional<bool> strong_;
  std::vector<const RunProfile*> profiles_;

  /// Reading a timeline is slow, so all that is made by without() shares what was read.
  std::shared_ptr<std::map<std::pair<const Run*, bool>, RunProfile>> known_;
};

/// The usable sweeps of collectives among `runs`.
RunList sweeps_among(const RunList& runs);

/// One for each workload, back end, machine and thread count among the usable runs.
std::vector<Evidence> gather_evidence(const RunList& runs);

/// Equal for the runs of one Evidence.
std::string evidence_key(const Run& run);

}  // namespace lockstep
