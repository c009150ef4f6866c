// The runs that a comparison does not use, and why.

#pragma once

#include "analyzer/analysis/cases.hpp"

namespace lockstep {

enum class Side : std::uint8_t { baseline, target };

enum class Omission : std::uint8_t {
  targets_own,
  superseded,
  other_suite,
  no_suite,
  not_pinned,
  later_date,
  unfinished,
  other_workload,
  other_settings,
  disturbed,
  before_accepted,      ///< A person has accepted a later date.
  not_accepted,         ///< See accepted_dates().
  outside_target_path,  ///< The target's date ran the case too, but the user did not ask about it.
  replaced,             ///< A sweep was run again into the same place with other settings.
  retired,              ///< The baseline's latest date did not run the case.
  former_settings,      ///< The case has other settings on the target's latest date.
};

struct OmissionReason {
  Omission kind = Omission::unfinished;
  std::vector<Difference> differences = {};  ///< From the target, for another workload or other settings.
};

struct LeftOut {
  Side side = Side::baseline;
  OmissionReason reason = {};
  RunList runs = {};
};

struct Omissions {
  std::vector<LeftOut> all;

  void add(const RunList& runs, Side side, const OmissionReason& reason) {
    if (!runs.empty()) all.push_back({side, reason, runs});
  }

  /// Takes the runs that are `unwanted` out of one side's, and notes why.
  void remove(RunList& runs, Side side, const OmissionReason& reason,
              const std::function<bool(const Run&)>& unwanted) {
    add(runs_where(runs, unwanted), side, reason);
    runs = runs_where(runs, std::not_fn(unwanted));
  }
};

}  // namespace lockstep
