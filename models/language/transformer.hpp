#pragma once

#include "catalog/models.hpp"
#include "models/model.hpp"

namespace lockstep {

struct TransformerRequest {
  TransformerShape shape;
  c10::Device device = c10::kCPU;
  std::int64_t seed = 0;
  bool checkpoints_activations =
      false;  ///< Each block keeps only its input, and runs again for its gradient.
};

/// A model from tokens, [sequences, length], to logits, [sequences, length, padded_vocabulary()]. Its
/// parameters are placeholders, with the names and layouts of Hugging Face's GPT2LMHeadModel or
/// LlamaForCausalLM.
Model make_transformer(const TransformerRequest& request);

struct TransformerPass {
  std::int64_t tokens = 0;
  bool sixteen_bits = false;
  bool tuned = false;
};

/// The most memory that a training pass takes, with its cross-entropy loss, beside the parameters, their
/// 16-bit copies and their gradients.
double transformer_activation_bytes(const TransformerRequest& request, const TransformerPass& pass);

}  // namespace lockstep
