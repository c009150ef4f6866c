// The phases of Lockstep's own training step, which are MLBench's, and the metrics of image classification.
// The trainer declares them, and they stand in for the declaration that format 1 and other tools lack.

#pragma once

#include "record/schema.hpp"

namespace lockstep {

/// In the order of training_phases().
enum class Phase : std::uint8_t {
  batch_load,
  init,
  fwd_pass,
  comp_loss,
  backprop,
  agg,
  opt_step,
  comp_metrics,
  end
};

constexpr std::size_t index_of(Phase phase) { return static_cast<std::size_t>(phase); }

const std::vector<PhaseInfo>& training_phases();

/// The training phases, with the loss, `top1` and `top5`. A goal is on top-1 accuracy, in percent.
Schema image_classification_schema(std::optional<double> goal_percent = {});

/// The same without any phases, which is what MLBench and DAWNBench record. An epoch's metrics are the loss,
/// and then the two accuracies as fractions.
Schema untimed_image_schema();

/// The goal of that accuracy.
Goal accuracy_goal(double percent);

}  // namespace lockstep
