// Which of the baseline's runs a comparison uses.

#pragma once

#include "analyzer/analysis/cases.hpp"
#include "analyzer/analysis/gate.hpp"

namespace lockstep {

// The runs that a comparison does not use, and why.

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

struct BaselineDates {
  int window = 7;     ///< The most dates that a baseline has.
  Names pinned = {};  ///< If any are given, these count in place of the window.
};

/// Less the target's own runs, superseded attempts, other suites, and dates that are later or not pinned.
/// It may be empty.
RunList usable_baseline(const RunList& target, RunList baseline, const BaselineDates& dates,
                        Omissions& omissions);

struct ChosenBaseline {
  RunList runs = {};  ///< Finished, alike in what a step costs, and the earliest first.
  RunList since =
      {};  ///< The case's runs between the last of those and the target, with the nearest settings.
  DateNoise noise = {};
};

/// Chooses among the baseline's runs of one case: the accepted dates (see accepted_dates.hpp) since the last
/// one that a person marked. They are of another workload only if no run has the target's.
ChosenBaseline choose_baseline(const RunList& target, RunList candidates, const BaselineDates& dates,
                               std::optional<double> gate, Omissions& omissions);

/// What a comparison names as differing: every setting but the software, the tags and an archive's folder.
std::vector<Difference> compared_differences(const Run& one, const Run& other);

/// The keys in which the workloads differ, if that forbids a verdict. In a suite, it does not where they
/// change only how the same batch is computed, as `precision` does: a slowdown that comes with those needs
/// accepting.
Names incomparable_keys(const std::vector<Difference>& unlike, const Run& target);

/// Less is nearer: differences in the workload, then in what a step costs, and then in the rest.
std::array<std::size_t, 3> distance_between(const Run& one, const Run& other);

/// The runs that have a positive figure; by default the steady time of a step or, without steps, of an epoch.
std::vector<Timing> timings_of(const RunList& runs,
                               const std::function<std::optional<double>(const Run&)>& figure = nullptr);

/// Each once, in order.
Names dates_of(const RunList& runs);

/// By date, and then by start time.
void sort_by_time(RunList& runs);

}  // namespace lockstep
