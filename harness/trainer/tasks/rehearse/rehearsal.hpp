#pragma once

#include "record/step_log.hpp"
#include "trainer/comm/watchdog.hpp"
#include "trainer/strategies/subgroups.hpp"
#include "trainer/tasks/rehearse/rehearsed_job.hpp"
#include "trainer/tasks/task_context.hpp"

namespace lockstep {

/// `task: rehearse`. It runs a Plan's collectives on the real network, with timed waits in place of compute,
/// and records its steps as training does.
class Rehearsal {
 public:
  /// Talks to no other rank, so that it may fail on one alone.
  explicit Rehearsal(const TaskContext& task);

  /// The "setup" event.
  Json describe() const;

  std::optional<Stop> run();

 private:
  void measure_latency();
  void play(const StepGraph& graph, const std::vector<PlannedCollective>& collectives);
  void pause(Work work, double share);
  void send(const PlannedCollective& collective);
  Operation operation_for(const PlannedCollective& collective, const Communicator& group) const;

  const TaskContext& task_;
  RehearsedJob job_;
  Plan plan_;
  Subgroups groups_;
  at::Tensor buffer_;  ///< Zeros. All collectives use it, since a rank runs one at a time.
  StepLog log_;
  std::array<StepFacts, PhaseTimer::ring_steps> facts_;
  PhaseTimer timer_;
  Phase phase_ = Phase::batch_load;
  double overslept_s_ = 0;
};

}  // namespace lockstep
