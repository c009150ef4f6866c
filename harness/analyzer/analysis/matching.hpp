#pragma once

#include "analyzer/analysis/baseline_choice.hpp"

namespace lockstep {

/// One case on both sides of a comparison. Either side may be empty. Each has its earliest run first.
struct Match {
  const Run* representative = nullptr;  ///< The run whose settings the case is named after.
  RunList target = {};                  ///< The attempts that count, finished or not.
  RunList baseline = {};                ///< As choose_baseline gives them.
  RunList since = {};                   ///< As in ChosenBaseline, like the next.
  DateNoise noise = {};
  bool is_new = false;  ///< Whether the baseline knows nothing of the case, not even a failed attempt.

  /// For a new case, the baseline's nearest run of the same workload and worker count, if it has one.
  const Run* same_workload = nullptr;
};

struct Matching {
  std::vector<Match> matches = {};  ///< Empty if no run of the baseline may be used; `left_out` says why.
  std::vector<LeftOut> left_out = {};
};

/// Pairs the cases of two sets of runs: by their name in a suite, then by equal settings, then by
/// model, back end, workers and method, the nearest workload first. If each side is one case, those two are a
/// pair whatever they are. `other_cases` are those that the target's suite ran on its date, but that the user
/// did not ask about.
Matching match_cases(const RunList& target, const RunList& baseline, const BaselineDates& dates,
                     std::optional<double> gate, const Names& other_cases);

// One side's runs of one case in a comparison, and the keys by which such cases are paired.

struct SideCase {
  RunList runs = {};                    ///< The earliest first.
  const Run* representative = nullptr;  ///< The latest that knows all its settings, if any does.
  std::string suite_key = {};
  SideCase* partner = nullptr;
  bool replaces_another = false;
};

/// Every setting but those that an upgrade changes, which are what a comparison is about.
std::string setup_key(const Run& run);

/// What was asked for, whichever machine ran it and whatever its model's and its data's files held.
std::string config_key(const Run& run);

/// Only the model, the back end, the worker count and the aggregation method.
std::string outline_key(const Run& run);

/// Whether a sweep outside a suite ran `later` into the place of `earlier`, as it does when a setting
/// changes.
bool reruns_in_place_of(const SideCase& later, const SideCase& earlier);

/// Less is nearer. The first part is distance_between(), and the second counts an injected delay too.
std::pair<std::array<std::size_t, 3>, std::size_t> case_distance(const SideCase& one, const SideCase& other);

}  // namespace lockstep
