#pragma once

#include "analysis/baseline_choice.hpp"

namespace lockstep {

/// One case on both sides of a comparison. Either side may be empty. Each has its earliest run first.
struct Match {
  std::string name = {};
  RunList target = {};    ///< The attempts that count, finished or not.
  RunList baseline = {};  ///< As choose_baseline gives them.
  RunList before_window = {};
  bool is_new = false;  ///< Whether the baseline knows nothing of the case, not even a failed attempt.
};

struct Matching {
  std::vector<Match> matches;
  std::vector<LeftOut> left_out;
};

/// Pairs the cases of two sets of runs: by their name in a suite, then by equal settings, then by
/// model, back end, workers and method. If each side is one case, those two are a pair whatever they are.
Matching match_cases(const RunList& target, const RunList& baseline, const BaselineDates& dates, Maybe gate);

}  // namespace lockstep
