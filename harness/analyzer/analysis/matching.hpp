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

}  // namespace lockstep
