// Work without random numbers and without atomic sums, which gives the same bits whenever one kind of device
// runs it. A device that computes wrongly, and reports no error, shows in the checksums.

#pragma once

#include <ATen/core/Tensor.h>

namespace lockstep {

/// A square fp32 matrix of values from -0.5 to 0.5. Busy bits draw far more power than zeros or ones do.
at::Tensor scattered_matrix(std::int64_t side, std::int64_t seed, c10::Device device);

/// A sum on the tensor's device that changes with any one of its bits.
at::Tensor sum_of_bits(const at::Tensor& tensor);

/// Trains two layers for a few steps, in fp32 and in `half` by turns. Gives sum_of_bits() of each layer after
/// each step. `flip_bit` plants the least fault there can be.
std::vector<at::Tensor> train_known_steps(std::int64_t width, at::ScalarType half, c10::Device device,
                                          bool flip_bit);

}  // namespace lockstep
