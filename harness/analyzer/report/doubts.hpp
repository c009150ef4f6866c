// An answer claims no more than the evidence under it.

#pragma once

#include "analyzer/analysis/cases.hpp"
#include "analyzer/report/table.hpp"

namespace lockstep {

/// What an answer asserts. Each rests on all that those before it rest on.
enum class Claim : std::uint8_t {
  speed,    ///< How fast whole steps are.
  phases,   ///< Where a step's time goes.
  kernels,  ///< What the GPUs did over a whole trace.
};

/// Why the runs cannot bear the claim, as "3 steps ...". Empty if they can.
std::string doubt_about(const RunList& runs, Claim claim);

/// Begins the lead with "Cannot tell" and the reason, if there is one. `runs` are those that it rests on.
void open_with_doubts(Table& table, const RunList& runs, Claim claim);

/// The runs with the most workers, which an answer about several runs opens with.
RunList largest_runs(const RunList& runs);

}  // namespace lockstep
