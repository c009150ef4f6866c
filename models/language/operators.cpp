#include "models/language/operators.hpp"

#include <ATen/ops/addmm.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/rms_norm.h>
#include <ATen/ops/scaled_dot_product_attention.h>
#include <ATen/ops/silu.h>

#include "models/kernels/transformer.hpp"

namespace lockstep {
namespace {

/// The result of the quickest build of a tuned kernel that applies. Undefined if none does.
template <class Kernel, class... Arguments>
at::Tensor try_tuned(bool tuned, Kernel kernel, const Arguments&... arguments) {
  if (!tuned) return {};
  for (const rows::Kernels* build : runnable_row_kernels()) {
    if (at::Tensor result = kernel(*build, arguments...); result.defined()) return result;
  }
  return {};
}

}  // namespace

std::int64_t padded_vocabulary(std::int64_t vocabulary, c10::Device device) {
  constexpr std::int64_t multiple = 64;
  return device.is_cpu() ? vocabulary : (vocabulary + multiple - 1) / multiple * multiple;
}

at::Tensor TransformerOperators::layer_norm(const at::Tensor& input, const at::Tensor& weight,
                                            const at::Tensor& bias) const {
  const RowNormCall call{weight, bias, /*centres=*/true, norm_epsilon};
  if (at::Tensor own = try_tuned(tuned, tuned_row_norm, input, call); own.defined()) return own;
  return at::layer_norm(input, {input.size(1)}, weight, bias, norm_epsilon);
}

at::Tensor TransformerOperators::rms_norm(const at::Tensor& input, const at::Tensor& weight) const {
  const RowNormCall call{weight, {}, /*centres=*/false, norm_epsilon};
  if (at::Tensor own = try_tuned(tuned, tuned_row_norm, input, call); own.defined()) return own;
  return at::rms_norm(input, {input.size(1)}, weight, norm_epsilon);
}

at::Tensor TransformerOperators::project(const at::Tensor& input, const at::Tensor& matrix,
                                         const at::Tensor& bias, const at::Tensor& residual) const {
  const bool gains = tuned && !has_quick_blas();
  if (at::Tensor own = try_tuned(gains, tuned_projection, input, matrix, bias, residual); own.defined())
    return own;
  const at::Tensor product = bias.defined() ? at::addmm(bias, input, matrix) : input.mm(matrix);
  return residual.defined() ? residual.add(product) : product;
}

at::Tensor TransformerOperators::logits(const at::Tensor& input, const at::Tensor& head) const {
  const std::int64_t padding = padded_vocabulary(head.size(0), head.device()) - head.size(0);
  return project(input, (padding == 0 ? head : at::cat({head, head.new_zeros({padding, head.size(1)})})).t());
}

at::Tensor TransformerOperators::gelu(const at::Tensor& input) const {
  if (at::Tensor own = try_tuned(tuned, tuned_gelu, input); own.defined()) return own;
  return at::gelu(input, "tanh");
}

at::Tensor TransformerOperators::swiglu(const at::Tensor& gate, const at::Tensor& up) const {
  if (at::Tensor own = try_tuned(tuned, tuned_swiglu, gate, up); own.defined()) return own;
  return at::silu(gate).mul(up);
}

at::Tensor TransformerOperators::attend(const at::Tensor& queries, const at::Tensor& keys,
                                        const at::Tensor& values) const {
  if (at::Tensor own = try_tuned(tuned, tuned_attention, std::vector{queries, keys, values}); own.defined())
    return own;
  // Not all of PyTorch's fused kernels take grouped queries, and its fallback stores every score.
  const std::int64_t group = queries.size(2) / keys.size(2);
  const auto for_each_query_head = [group](const at::Tensor& heads) {
    if (group == 1) return heads.transpose(1, 2);
    return heads.unsqueeze(3).expand({-1, -1, -1, group, -1}).flatten(2, 3).transpose(1, 2);
  };
  return at::scaled_dot_product_attention(queries.transpose(1, 2), for_each_query_head(keys),
                                          for_each_query_head(values), /*attn_mask=*/{}, /*dropout_p=*/0,
                                          /*is_causal=*/true)
      .transpose(1, 2)
      .reshape({queries.size(0) * queries.size(1), -1});
}

at::Tensor TransformerOperators::attend(const at::Tensor& packed) const {
  if (at::Tensor own = try_tuned(tuned, tuned_attention, packed); own.defined()) return own;
  const std::vector<at::Tensor> parts = packed.unbind(2);
  return attend(parts[0], parts[1], parts[2]);
}

at::Tensor TransformerOperators::rotate(const at::Tensor& heads, const at::Tensor& cosines,
                                        const at::Tensor& sines) const {
  if (at::Tensor own = try_tuned(tuned, tuned_rotation, heads, cosines, sines); own.defined()) return own;
  return heads.mul(cosines).add(heads.roll(heads.size(3) / 2, 3).mul(sines)).to(heads.scalar_type());
}

}  // namespace lockstep
