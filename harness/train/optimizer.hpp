#pragma once

#include "aggregate/flat_parameters.hpp"

namespace lockstep {

/// SGD, Adam or AdamW, as one fused call on the flat buffers.
class Optimizer {
 public:
  Optimizer(OptimizerConfig config, const FlatParameters& flat);

  /// Does nothing where `skip` holds 1. The device decides that, so the host need not wait.
  void step(double rate, const std::optional<at::Tensor>& skip);

  const NamedTensors& state() const { return state_; }

 private:
  void step_sgd(double rate, const std::optional<at::Tensor>& skip);
  void step_adam(double rate, const std::optional<at::Tensor>& skip);

  OptimizerConfig config_;
  at::Tensor parameters_;
  at::Tensor gradients_;
  NamedTensors state_;
};

}  // namespace lockstep
