// Counts the tensors that operators.cpp keeps for the backward pass, and those that it makes on the way. All
// sizes are bytes for one token.

#include <algorithm>
#include <cmath>

#include "models/language/loss.hpp"
#include "models/language/operators.hpp"
#include "models/language/transformer.hpp"
#include "record/memory_need.hpp"

namespace lockstep {
namespace {

/// The residual stream and the norms are always in 32 bits.
constexpr std::int64_t stream_value_bytes = 4;

std::int64_t value_bytes(const TransformerPass& pass) { return pass.sixteen_bits ? 2 : stream_value_bytes; }

std::int64_t kept_by_block(const TransformerShape& shape, const TransformerPass& pass, bool on_cpu) {
  if (!shape.gated || pass.tuned)
    return std::llround(
        kept_by_fused_layer(shape, stream_value_bytes, static_cast<double>(value_bytes(pass))));
  const std::int64_t norm_inputs = 2 * shape.width * stream_value_bytes;
  // On the CPU, LibTorch's RMS norm also keeps its rows before their scaling, and SwiGLU keeps its SiLU. Keys
  // and values are repeated for each query head, and autocast copies a norm's output for each projection that
  // reads it.
  const std::int64_t norm_outputs = (pass.sixteen_bits ? 5 : 2) * shape.width;
  return (on_cpu ? 2 : 1) * norm_inputs +
         (norm_outputs + 4 * shape.width + 4 * shape.mlp_width) * value_bytes(pass);
}

/// The most that a block's backward pass adds, with its gradients, to what it has freed by then.
std::int64_t gradients_in_block(const TransformerShape& shape, const TransformerPass& pass) {
  const std::int64_t streams = shape.gated && !pass.tuned ? 4 : 2;
  return streams * shape.width * stream_value_bytes +
         (shape.gated ? 3 : 1) * shape.mlp_width * value_bytes(pass);
}

}  // namespace

double transformer_activation_bytes(const TransformerRequest& request, const TransformerPass& pass) {
  const TransformerShape& shape = request.shape;
  const std::int64_t block = kept_by_block(shape, pass, request.device.is_cpu());
  const std::int64_t stream = shape.width * stream_value_bytes;
  const std::int64_t columns = padded_vocabulary(shape.vocabulary, request.device);
  const std::int64_t kept =
      shape.layers * (request.checkpoints_activations ? stream : block) + columns * value_bytes(pass);
  const auto for_all_tokens = [&](std::int64_t bytes) {
    return static_cast<double>(pass.tokens) * static_cast<double>(bytes);
  };

  // Beside those, the most is needed either for the gradient of the loss or for that of the last block. In 16
  // bits, the padded head is the copy that autocast would make anyway.
  const std::int64_t padded_head = columns > shape.vocabulary && !pass.sixteen_bits ? columns * stream : 0;
  const double in_loss = for_all_tokens(2 * stream) + static_cast<double>(padded_head) +
                         token_loss_bytes(pass.tokens, columns, pass.sixteen_bits, request.device);
  const double in_block = for_all_tokens((request.checkpoints_activations ? block - stream : 0) +
                                         gradients_in_block(shape, pass));
  return for_all_tokens(kept) + std::max(in_loss, in_block);
}

}  // namespace lockstep
