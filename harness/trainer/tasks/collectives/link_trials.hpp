#pragma once

#include "trainer/tasks/collectives/trial_log.hpp"

namespace lockstep {

/// Times messages each way between pairs of hosts, for each of their ranks and network cards, and records
/// which cards they went through. Throws on every rank, at the end, if a message arrived with wrong values.
std::optional<Stop> run_link_trials(const TaskContext& task, TrialLog& log);

}  // namespace lockstep
