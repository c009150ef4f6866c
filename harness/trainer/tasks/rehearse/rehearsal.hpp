#pragma once

#include "record/step_log.hpp"
#include "trainer/comm/watchdog.hpp"
#include "trainer/tasks/rehearse/rehearsed_step.hpp"
#include "trainer/tasks/task_context.hpp"

namespace lockstep {

/// `task: rehearse`. It runs a planned step's collectives on the real network, with timed waits in place of
/// compute, and records its steps as training does.
class Rehearsal {
 public:
  /// Talks to no other rank, so that it may fail on one alone.
  explicit Rehearsal(const TaskContext& task);

  /// The "setup" event.
  Json describe() const { return step_->describe(); }

  std::optional<Stop> run();

 private:
  void measure_latency();
  void play(const std::vector<StepOperation>& operations);
  void pause(const RehearsedStep::Wait& wait);

  const TaskContext& task_;
  std::unique_ptr<RehearsedStep> step_;
  Schema schema_;
  at::Tensor buffer_;  ///< Zeros. All collectives use it, since a rank runs one at a time.
  StepLog log_;
  std::array<StepFacts, PhaseTimer::ring_steps> facts_;
  PhaseTimer timer_;
  Phase phase_ = Phase::batch_load;
  double overslept_s_ = 0;
};

}  // namespace lockstep
