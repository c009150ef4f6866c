// What one worker needs on its device. The harness refuses by it, and the analyzer plans by it.

#pragma once

#include "record/parallel_job.hpp"
#include "record/plan.hpp"

namespace lockstep {

/// What decides a worker's memory beside its parameters.
struct MemoryFactors {
  int optimizer_buffers = 0;  ///< 2 for Adam, 1 for SGD with momentum.
  bool tied = false;          ///< Whether the first tensor is also the output layer's.
  double activation_bytes = 0;
  double library_bytes = 0;
  bool copies_state = false;  ///< Whether an unsharded checkpoint is put together in the same memory.
};

/// An estimate of what one worker needs on its device, beyond what it holds before training is set up.
struct MemoryNeed {
  double state_bytes = 0;    ///< Parameters, gradients, and the state of the optimizer and the method.
  double working_bytes = 0;  ///< The most that a pass adds: activations, gathered blocks and temporaries.

  double bytes() const { return state_bytes + working_bytes; }
};

MemoryNeed memory_need(const Plan& plan, const MemoryFactors& factors);

/// The parameters, gradients and Adam's state alone, for a model of which only the size is known.
double state_bytes(double gradient_bytes, const ShardingSettings& sharding, int workers);

/// Of the stage that needs the most, with Adam, and with what CUDA, NCCL and the allocator take.
MemoryNeed memory_need(const ParallelJob& job, bool unfused_attention = false);

/// What a layer with fused kernels keeps of each token for its backward pass, if nothing is split or
/// recomputed.
double kept_by_fused_layer(const TransformerShape& shape, double stream_value_bytes, double value_bytes);

}  // namespace lockstep
