#pragma once

#include "trainer/tasks/collectives/trial_log.hpp"

namespace lockstep {

/// Times each worker's copies to and from its host, and then soaks it in matrix products and memory copies.
/// All along, it records checksums of work that must give the same bits on every worker of one kind.
std::optional<Stop> run_worker_trials(const TaskContext& task, TrialLog& log);

}  // namespace lockstep
