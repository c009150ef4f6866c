#pragma once

#include "record/summary.hpp"

namespace lockstep {

/// Sets Run::disturbed, with its warning, if other processes took more than a tenth of the processor time
/// that a launch of the harness wanted. docs/timing.md has the rule. `ranks` are in the order of Run::ranks.
void check_for_disturbance(Run& run, const std::vector<const WorkerSummary*>& ranks);

}  // namespace lockstep
