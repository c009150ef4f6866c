#pragma once

#include "record/case_rule.hpp"

namespace lockstep {

/// What the user requires of a cluster.
struct AcceptanceLimits {
  std::optional<double> min_gbps = {};
  std::optional<double> max_latency_us = {};
  std::optional<double> min_gflops = {};
  std::optional<int> hosts = {};
  Names host_names = {};
  std::optional<int> gpus = {};  ///< Of each host or, if no host could have so many, of the cluster.

  bool any() const {
    return min_gbps || max_latency_us || min_gflops || hosts || !host_names.empty() || gpus;
  }
};

constexpr double usual_nightly_gate = 0.05;

/// The runs to report on, and how.
struct Study {
  RunList runs;
  RunList all = {};  ///< Those too that --where left out; baselines are sought among them.
  int baseline_workers = 1;
  Names phases = {};  ///< Narrows the whole that shares are taken of.
  std::map<std::string, std::string> custom_compute = {};
  std::map<std::string, std::string> custom_comm = {};
  AcceptanceLimits acceptance = {};
  double nightly_gate = usual_nightly_gate;  ///< The share by which a date's steps may be slower than before.
  Names skipped = {};                        ///< One message for each file that could not be read.

  /// The runs among which baselines and alternatives are sought.
  const RunList& candidates() const { return all.empty() ? runs : all; }
};

/// Runs that differ only in seed and start time.
struct Case {
  RunList repeats;

  const Run& first() const { return *repeats.front(); }

  /// The finished repeat with the middle time, which stands for the case; if none finished, the last.
  const Run& typical() const;

  /// The figure of each repeat that has it.
  std::vector<double> values(const std::function<std::optional<double>(const Run&)>& figure) const;
  std::optional<double> median(const std::function<std::optional<double>(const Run&)>& figure) const;
};

/// In the order of tables: by workload, back end, other settings and worker count.
std::vector<Case> cases_of(const RunList& runs);
RunList in_table_order(const RunList& runs);

RunList runs_where(const RunList& runs, const std::function<bool(const Run&)>& wanted);

/// Whether the run timed the phases of some training.
bool is_training(const Run& run);

/// Whether the run finished, and is the attempt at its case that counts.
bool is_result(const Run& run);
bool is_finished_training(const Run& run);

/// The aggregation method, with "+overlap" after it where that key is on.
std::string variant_of(const Run& run);

bool is_sharded(const Run& run);

/// Whether buckets were reduced beside backpropagation.
bool overlaps_communication(const Run& run);

/// Whether every rank holds the whole model, and one all-reduce after the backward pass sums the gradients.
bool is_plain_allreduce(const Run& run);

/// Whether the method changes the gradients, and the run has no goal on real data to show that it still
/// learns.
bool is_convergence_untested(const Run& run);

/// The time of a steady step or, for a source that records no steps, of a steady epoch.
std::optional<double> step_or_epoch_seconds(const Run& run);

/// Nothing if either is absent, or the quotient is not finite.
std::optional<double> divide(std::optional<double> top, std::optional<double> bottom);

}  // namespace lockstep
