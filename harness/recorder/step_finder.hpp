#pragma once

#include <optional>
#include <set>
#include <span>
#include <vector>

#include "recorder/evaluations.hpp"
#include "recorder/phase_tracker.hpp"

namespace lockstep {

/// Takes what a StepFinder has found, in the order in which it happened.
class StepSink {
 public:
  virtual ~StepSink() = default;

  /// A step lasts from its first mark until `end`. One that `lost_collectives` to an evaluation that follows
  /// it may have other collectives than the same step on a rank that does not evaluate.
  virtual void step(std::span<const Mark> marks, const Instant& end, bool lost_collectives) = 0;
  virtual void evaluation(std::span<const Mark> marks, const Instant& end) = 0;

  /// The `test_metric` marks since the last step.
  virtual void test_results(std::span<const Mark> marks) = 0;

  /// Backward passes stand in for steps, since no optimizer was seen.
  virtual void optimizer_unseen() = 0;
};

/// Cuts a script's marks into steps and evaluations. A step is all that leads to one update by each
/// optimizer, and what follows until the next one begins. What a mark belonged to often shows only at the
/// next backward pass, so a step is delivered during the one after it.
class StepFinder {
 public:
  explicit StepFinder(StepSink& sink) : sink_(sink) {}

  void add(const Mark& mark);

  /// Delivers the last whole step, which ends with its update, and an evaluation after it.
  void finish();

 private:
  void settle();
  std::size_t with_messages_before(std::size_t start) const;
  void note_update(double optimizer);
  void drop_setup();
  void deliver_step(std::size_t end, std::size_t logged_until = 0);
  void cut_out(MarkRange evaluation);
  void deliver_test_results();
  void count_backward_passes_as_steps();

  StepSink& sink_;
  PhaseTracker tracker_;
  std::vector<Mark> marks_;  ///< Those of the present step, and all since.
  std::vector<Mark> test_results_;
  std::size_t settled_ = 0;   ///< The marks before this place are known to be training.
  std::set<double> updated_;  ///< The optimizers that have made their update in this step.
  std::size_t updated_at_ = 0;

  /// Where a model was called after an update, without a new batch. That begins a step if the same optimizer
  /// updates again, and is part of this one if another does, as in a GAN.
  std::optional<std::size_t> possible_start_;
  std::size_t passes_ = 0;  ///< Since the last update.
  bool began_ = false;
  bool finished_ = false;
  bool passes_are_steps_ = false;
};

}  // namespace lockstep
