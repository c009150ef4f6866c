// The dates that a case is judged against. They change only when it gets faster, or a person accepts a
// slowdown.

#pragma once

#include "analyzer/analysis/cases.hpp"
#include "analyzer/analysis/gate.hpp"

namespace lockstep {

/// A speed-up that lasts for this many dates in a row is no luck.
constexpr std::size_t dates_of_a_speedup = 3;

/// `history` has launches of one setup. The baseline is its first `window` dates, less those that are out of
/// line with the ones before. It starts afresh wherever `dates_of_a_speedup` are all clearly faster than it.
Names accepted_dates(const std::vector<Timing>& history, int window, double gate);

}  // namespace lockstep
