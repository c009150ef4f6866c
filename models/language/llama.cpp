// Llama's shape (Touvron et al., 2023): RMS norm, rotary positions, SwiGLU and grouped queries. As in Hugging
// Face's files, its matrices are [out, in].

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/embedding.h>
#include <ATen/ops/pow.h>
#include <fmt/format.h>

#include <numbers>

#include "models/language/builder.hpp"
#include "models/language/operators.hpp"

namespace lockstep {
namespace {

/// Places in a block's weights.
enum LlamaWeight : std::uint8_t {
  input_norm,
  q_proj,
  k_proj,
  v_proj,
  o_proj,
  post_attention_norm,
  gate_proj,
  up_proj,
  down_proj
};

/// The tables that TransformerOperators::rotate takes. All blocks share them, and the first pass makes them.
class RotaryTables {
 public:
  explicit RotaryTables(const TransformerShape& shape)
      : head_width_(shape.head_width()), base_(shape.rotary_base), scaling_(shape.rotary_scaling) {}

  /// The cosines and the sines.
  std::pair<at::Tensor, at::Tensor> up_to(std::int64_t length, c10::Device device) {
    if (!cosines_.defined() || cosines_.size(0) < length) {
      const at::TensorOptions floats = at::device(device).dtype(at::kFloat);
      const at::Tensor exponents = at::arange(0, head_width_, 2, floats).div(head_width_);
      const at::Tensor angles =
          at::arange(length, floats).view({length, 1, 1}).mul(scaled(at::pow(base_, exponents).reciprocal()));
      cosines_ = at::cat({angles.cos(), angles.cos()}, 2);
      sines_ = at::cat({angles.sin().neg(), angles.sin()}, 2);
    }
    return {cosines_.narrow(0, 0, length), sines_.narrow(0, 0, length)};
  }

 private:
  at::Tensor scaled(const at::Tensor& frequencies) const {
    if (scaling_.factor == 1) return frequencies;
    const at::Tensor turns = frequencies.mul(scaling_.original_length / (2 * std::numbers::pi));
    const at::Tensor kept =
        turns.sub(scaling_.fewest_turns).div(scaling_.most_turns - scaling_.fewest_turns).clamp(0, 1);
    return frequencies.div(scaling_.factor).lerp(frequencies, kept);
  }

  std::int64_t head_width_;
  double base_;
  RotaryScaling scaling_;
  at::Tensor cosines_;
  at::Tensor sines_;
};

BlockWeights llama_block_weights(TransformerBuilder& b, std::int64_t layer) {
  const std::string block = fmt::format("model.layers.{}.", layer);
  const TransformerShape& shape = b.shape();
  return {b.ones(block + "input_layernorm.weight", shape.width),
          b.matrix(block + "self_attn.q_proj.weight", shape.width, shape.width),
          b.matrix(block + "self_attn.k_proj.weight", shape.kv_width(), shape.width),
          b.matrix(block + "self_attn.v_proj.weight", shape.kv_width(), shape.width),
          b.output_matrix(block + "self_attn.o_proj.weight", shape.width, shape.width),
          b.ones(block + "post_attention_layernorm.weight", shape.width),
          b.matrix(block + "mlp.gate_proj.weight", shape.mlp_width, shape.width),
          b.matrix(block + "mlp.up_proj.weight", shape.mlp_width, shape.width),
          b.output_matrix(block + "mlp.down_proj.weight", shape.width, shape.mlp_width)};
}

BlockFunction llama_block(const TransformerShape& shape) {
  return [head_width = shape.head_width(), epsilon = shape.norm_epsilon,
          tables = std::make_shared<RotaryTables>(shape)](const at::Tensor& input, const BlockWeights& w,
                                                          bool tuned) {
    const TransformerOperators ops{tuned, epsilon};
    const auto [cosines, sines] = tables->up_to(input.size(1), input.device());
    at::Tensor stream = input.flatten(0, 1);
    at::Tensor normed = ops.rms_norm(stream, w[input_norm]);
    const auto heads_of = [&](LlamaWeight matrix) {
      return ops.project(normed, w[matrix].t()).view({input.size(0), input.size(1), -1, head_width});
    };
    // One by one, since the order of these calls is the order in which their gradients are added up.
    const at::Tensor queries = ops.rotate(heads_of(q_proj), cosines, sines);
    const at::Tensor keys = ops.rotate(heads_of(k_proj), cosines, sines);
    stream = ops.project(ops.attend(queries, keys, heads_of(v_proj)), w[o_proj].t(), /*bias=*/{}, stream);
    normed = ops.rms_norm(stream, w[post_attention_norm]);
    const at::Tensor gate = ops.project(normed, w[gate_proj].t());
    const at::Tensor hidden = ops.swiglu(gate, ops.project(normed, w[up_proj].t()));
    return ops.project(hidden, w[down_proj].t(), /*bias=*/{}, stream).view(input.sizes());
  };
}

}  // namespace

void build_llama(TransformerBuilder& b) {
  const TransformerShape& shape = b.shape();
  const at::Tensor embedding = b.matrix("model.embed_tokens.weight", shape.vocabulary, shape.width);
  b.add_block(
      [embedding](const at::Tensor& tokens, const Pass&) { return at::embedding(embedding, tokens); });
  const BlockFunction block = llama_block(shape);
  for (std::int64_t layer = 0; layer < shape.layers; ++layer)
    b.add_transformer_block(block, llama_block_weights(b, layer));
  const at::Tensor norm = b.ones("model.norm.weight", shape.width);
  const at::Tensor head = shape.tied ? embedding : b.matrix("lm_head.weight", shape.vocabulary, shape.width);
  b.add_block([norm, head, epsilon = shape.norm_epsilon](const at::Tensor& input, const Pass& pass) {
    const TransformerOperators ops{pass.tuned, epsilon};
    return ops.logits(ops.rms_norm(input.flatten(0, 1), norm), head).view({input.size(0), input.size(1), -1});
  });
}

}  // namespace lockstep
