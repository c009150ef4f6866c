// GPT-2 (Radford et al., 2019), without dropout. As in Hugging Face's files, its matrices are [in, out].

#include <ATen/ops/embedding.h>
#include <fmt/format.h>

#include "models/language/builder.hpp"
#include "models/language/operators.hpp"

namespace lockstep {
namespace {

/// Places in a block's weights.
enum Gpt2Weight : std::uint8_t {
  ln_1,
  ln_1_bias,
  c_attn,
  c_attn_bias,
  attn_c_proj,
  attn_c_proj_bias,
  ln_2,
  ln_2_bias,
  c_fc,
  c_fc_bias,
  mlp_c_proj,
  mlp_c_proj_bias
};

BlockWeights gpt2_block_weights(TransformerBuilder& b, std::int64_t layer) {
  const std::string block = fmt::format("transformer.h.{}.", layer);
  const std::int64_t width = b.shape().width;
  const std::int64_t mlp_width = b.shape().mlp_width;
  return {b.ones(block + "ln_1.weight", width),
          b.bias(block + "ln_1.bias", width),
          b.matrix(block + "attn.c_attn.weight", width, 3 * width),
          b.bias(block + "attn.c_attn.bias", 3 * width),
          b.output_matrix(block + "attn.c_proj.weight", width, width),
          b.bias(block + "attn.c_proj.bias", width),
          b.ones(block + "ln_2.weight", width),
          b.bias(block + "ln_2.bias", width),
          b.matrix(block + "mlp.c_fc.weight", width, mlp_width),
          b.bias(block + "mlp.c_fc.bias", mlp_width),
          b.output_matrix(block + "mlp.c_proj.weight", mlp_width, width),
          b.bias(block + "mlp.c_proj.bias", width)};
}

BlockFunction gpt2_block(const TransformerShape& shape) {
  return [heads = shape.heads, epsilon = shape.norm_epsilon](const at::Tensor& input, const BlockWeights& w,
                                                             bool tuned) {
    const TransformerOperators ops{tuned, epsilon};
    at::Tensor stream = input.flatten(0, 1);
    const at::Tensor packed =
        ops.project(ops.layer_norm(stream, w[ln_1], w[ln_1_bias]), w[c_attn], w[c_attn_bias])
            .view({input.size(0), input.size(1), 3, heads, -1});
    stream = ops.project(ops.attend(packed), w[attn_c_proj], w[attn_c_proj_bias], stream);
    const at::Tensor hidden =
        ops.gelu(ops.project(ops.layer_norm(stream, w[ln_2], w[ln_2_bias]), w[c_fc], w[c_fc_bias]));
    return ops.project(hidden, w[mlp_c_proj], w[mlp_c_proj_bias], stream).view(input.sizes());
  };
}

}  // namespace

void build_gpt2(TransformerBuilder& b) {
  const TransformerShape& shape = b.shape();
  const at::Tensor embedding = b.matrix("transformer.wte.weight", shape.vocabulary, shape.width);
  const at::Tensor positions = b.matrix("transformer.wpe.weight", shape.positions, shape.width);
  b.add_block([embedding, positions](const at::Tensor& tokens, const Pass&) {
    return at::embedding(embedding, tokens).add(positions.narrow(0, 0, tokens.size(1)));
  });
  for (std::int64_t layer = 0; layer < shape.layers; ++layer)
    b.add_transformer_block(gpt2_block(shape), gpt2_block_weights(b, layer));
  const at::Tensor norm = b.ones("transformer.ln_f.weight", shape.width);
  const at::Tensor norm_bias = b.bias("transformer.ln_f.bias", shape.width);
  b.add_block(
      [embedding, norm, norm_bias, epsilon = shape.norm_epsilon](const at::Tensor& input, const Pass& pass) {
        const TransformerOperators ops{pass.tuned, epsilon};
        return ops.logits(ops.layer_norm(input.flatten(0, 1), norm, norm_bias), embedding)
            .view({input.size(0), input.size(1), -1});
      });
}

}  // namespace lockstep
