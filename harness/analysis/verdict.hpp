#pragma once

#include "analysis/matching.hpp"

namespace lockstep {

/// The launches of a side that have figures to compare.
Case finished_case(const RunList& runs);

/// How the two sides' workloads differ; empty if their times may be divided.
std::string workload_difference(const Match& match);

/// The gate's columns for one case: verdict, change, low, high, phase, design, more_launches and reason.
Json case_verdict(const Match& match, double gate, double alpha);

}  // namespace lockstep
