#pragma once

#include "trainer/tasks/task_context.hpp"

namespace lockstep {

/// Runs `task: collectives`: the tests of each worker, the links between hosts, and the sweep of collectives.
std::optional<Stop> run_trials(const TaskContext& task);

}  // namespace lockstep
