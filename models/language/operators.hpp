#pragma once

#include <ATen/core/Tensor.h>

namespace lockstep {

/// A GPU's quickest matrix kernels need aligned rows, so there the logits get further columns, up to a
/// multiple of 64. No parameter stands behind those, so the model and its files are the same on every device.
std::int64_t padded_vocabulary(std::int64_t vocabulary, c10::Device device);

/// The operators of a transformer, on matrices with a row for each token. A bias may be undefined.
struct TransformerOperators {
  bool tuned = false;  ///< Whether Lockstep's own kernels are used where they apply.
  double norm_epsilon = 0;

  at::Tensor layer_norm(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& bias) const;
  at::Tensor rms_norm(const at::Tensor& input, const at::Tensor& weight) const;

  /// input @ matrix + bias + residual, where the matrix is [in, out].
  at::Tensor project(const at::Tensor& input, const at::Tensor& matrix, const at::Tensor& bias = {},
                     const at::Tensor& residual = {}) const;

  /// input @ head.t(), where the head is [vocabulary, in]. The result has padded_vocabulary() columns.
  at::Tensor logits(const at::Tensor& input, const at::Tensor& head) const;

  /// With the tanh approximation.
  at::Tensor gelu(const at::Tensor& input) const;

  /// silu(gate) * up.
  at::Tensor swiglu(const at::Tensor& gate, const at::Tensor& up) const;

  /// Causal attention on [sequences, length, heads, head width]; keys and values may have fewer heads.
  at::Tensor attend(const at::Tensor& queries, const at::Tensor& keys, const at::Tensor& values) const;

  /// The same on [sequences, length, 3, heads, head width], which holds all three.
  at::Tensor attend(const at::Tensor& packed) const;

  /// Turns [sequences, length, heads, head width] by tables of [length, 1, head width]. Element i of a head
  /// pairs with element i + head width / 2, and the first half of each row of `sines` is negated.
  at::Tensor rotate(const at::Tensor& heads, const at::Tensor& cosines, const at::Tensor& sines) const;
};

}  // namespace lockstep
