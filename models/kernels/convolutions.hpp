#pragma once

#include <ATen/core/Tensor.h>

namespace lockstep {

/// One way to compute a convolution. All tensors are channels last.
struct ConvAlgorithm {
  bool (*applies)(const at::Tensor& input, const at::Tensor& weight, std::int64_t stride);
  at::Tensor (*forward)(const at::Tensor& input, const at::Tensor& weight, std::int64_t stride);
  at::Tensor (*input_gradient)(const at::Tensor& gradient, const at::Tensor& input, const at::Tensor& weight,
                               std::int64_t stride);
  at::Tensor (*weight_gradient)(const at::Tensor& gradient, const at::Tensor& input, const at::Tensor& weight,
                                std::int64_t stride);
};

/// For 3x3 kernels at stride 1, with a quarter of the multiplications.
ConvAlgorithm winograd_algorithm();

/// For other small kernels, as one matrix product for each image.
ConvAlgorithm patch_algorithm();

at::Tensor empty_channels_last(at::IntArrayRef shape);

/// Runs `work(first, end, part)` on `parts` even shares of a range, side by side. The shares depend on
/// nothing else, so sums that are kept by part repeat exactly.
void in_parts(std::int64_t count, std::int64_t parts,
              const std::function<void(std::int64_t, std::int64_t, std::int64_t)>& work);

}  // namespace lockstep
