#pragma once

#include "record/planned_step.hpp"
#include "trainer/tasks/task_context.hpp"

namespace lockstep {

/// One rank's part in what a Rehearsal plays.
class RehearsedStep {
 public:
  struct Wait {
    Work work = Work::forward;
    double seconds = 0;
  };

  virtual ~RehearsedStep() = default;

  /// The "setup" event.
  virtual Json describe() const = 0;

  /// Adds the mesh, and this rank's place and groups.
  virtual Schema declared_in(Schema schema) const = 0;

  /// Of this rank's replica.
  virtual double samples() const = 0;
  virtual double buffer_bytes() const = 0;

  /// Every rank calls this once, before the first step. Nothing else here talks to other ranks, but send().
  virtual void connect() = 0;

  /// The operations of a step. The two functions below take those of the latest call.
  virtual const std::vector<StepOperation>& begin(std::int64_t step) = 0;
  virtual Wait wait_for(const StepOperation& work) const = 0;
  virtual void send(const StepOperation& collective, const at::Tensor& buffer) const = 0;
};

/// Both throw an InputError that names the key. The first follows a Plan, and the second `rehearse.model`.
std::unique_ptr<RehearsedStep> data_parallel_step(const TaskContext& task);
std::unique_ptr<RehearsedStep> layout_step(const TaskContext& task);

/// A collective on the first `count` values. An exchange and an all-to-all receive into those after them.
Operation operation_on(const at::Tensor& values, std::int64_t count, Op op, const Communicator& group);

}  // namespace lockstep
