#pragma once

#include "analysis/cases.hpp"

namespace lockstep {

/// One case on both sides of a comparison. Either side may be empty.
struct Match {
  std::string name;
  RunList target;
  RunList baseline;
};

/// Pairs the cases of two sets of runs: by their name in a suite, then by equal settings, then by
/// model, back end, workers and method. If each side is one case, those two are a pair whatever they are.
std::vector<Match> match_cases(const RunList& target, const RunList& baseline);

}  // namespace lockstep
