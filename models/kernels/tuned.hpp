#pragma once

#include <ATen/core/Tensor.h>

namespace lockstep {

// Lockstep's own CPU kernels, for fp32 channels-last tensors. Each function gives an undefined tensor
// where it does not apply, and the caller then takes LibTorch's operator.

/// Whether this processor can run them.
bool has_tuned_kernels();
bool suits_tuned_kernels(const at::Tensor& images);

/// A convolution without bias or groups, padded by half its kernel.
at::Tensor tuned_conv(const at::Tensor& input, const at::Tensor& weight, std::int64_t stride);

struct NormCall {
  at::Tensor weight;
  at::Tensor bias;
  at::Tensor running_mean;
  at::Tensor running_variance;
  bool learns;  ///< Whether it takes the batch's statistics, and updates the running ones.
  bool relu;
  double momentum;
  double epsilon;
};

/// Batch norm, the residual if there is one, and ReLU, in two passes over memory each way.
at::Tensor tuned_norm(const at::Tensor& input, const at::Tensor& residual, const NormCall& call);

}  // namespace lockstep
