// The built-in models, as far as they can be described without LibTorch.

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

/// Slows rotary positions, to stretch them over longer sequences. Llama 3.1 slows only the pairs of values
/// that make few turns within the length that it was first trained on.
struct RotaryScaling {
  double factor = 1;
  double original_length = 0;  ///< 0 slows all pairs alike.
  double fewest_turns = 1;     ///< Up to here a pair is slowed by the whole factor.
  double most_turns = 4;       ///< From here on it is left as it is.
};

/// All that decides what a decoder-only transformer computes.
struct TransformerShape {
  std::string_view family = {};  ///< Says which function builds it; see transformers.def.
  std::int64_t layers = 0;
  std::int64_t heads = 0;
  std::int64_t kv_heads = 0;  ///< Each serves heads / kv_heads query heads.
  std::int64_t width = 0;
  std::int64_t mlp_width = 0;
  std::int64_t vocabulary = 0;
  std::int64_t positions = 0;  ///< The usual sequence length, and without `rotary` also the longest.
  bool biases = false;
  bool tied = false;            ///< Whether the head's matrix is the embedding's.
  bool gated = false;           ///< Whether the MLP has three matrices, as with SwiGLU.
  bool rotary = false;          ///< Otherwise it learns a table of positions.
  bool groups_queries = false;  ///< Whether `kv_heads` may be fewer than `heads`.
  double rotary_base = 10'000;
  RotaryScaling rotary_scaling = {};
  double norm_epsilon = 1e-5;

  // Only planning knows the rest. No model that the harness trains has any of it.
  std::int64_t stated_head_width = 0;  ///< 0 for width / heads.
  std::int64_t experts = 0;            ///< If there are any, `mlp_width` is that of one.
  std::int64_t experts_per_token = 0;
  std::int64_t dense_layers = 0;          ///< Those that have no experts, in a model that has some.
  std::int64_t shared_mlp_width = 0;      ///< Of shared experts and dense layers, as a mean over the layers.
  std::int64_t attention_parameters = 0;  ///< Of a layer, where latent attention has fewer than usual.
  std::int64_t window = 0;                ///< How far back the `windowed_layers` attend.
  std::int64_t windowed_layers = 0;

  std::int64_t head_width() const { return stated_head_width > 0 ? stated_head_width : width / heads; }
  std::int64_t query_width() const { return heads * head_width(); }
  std::int64_t kv_width() const { return kv_heads * head_width(); }

  std::int64_t attention_elements() const;
  std::int64_t mlp_elements(std::int64_t inner_width) const { return (gated ? 3 : 2) * width * inner_width; }

  // These are means over the layers.

  /// The width of the MLPs that every token passes, and that of the experts which it is sent to.
  std::int64_t dense_width() const { return experts > 0 ? shared_mlp_width : mlp_width; }
  double routed_width() const {
    return expert_layer_share() * static_cast<double>(experts_per_token * mlp_width);
  }
  double expert_layer_share() const;

  /// How many keys a query meets in a sequence, if the causal mask saved nothing.
  double attended(std::int64_t length) const;

  std::int64_t parameters() const;

  /// For one sequence, two for each multiply-add. As in PyTorch's counter, the causal mask saves nothing.
  double forward_flops(std::int64_t length) const;
};

struct LanguageModelEntry {
  std::string name = {};
  TransformerShape shape = {};
  bool fits_data =
      false;  ///< It has no tokenizer of its own, so its vocabulary and positions follow the data.
};

const std::vector<LanguageModelEntry>& language_model_table();

/// Null if there is none of that name.
const LanguageModelEntry* find_language_model(const std::string& name);

struct ModelFacts {
  std::string family = {};
  std::optional<double> parameters = {};
  std::optional<double> forward_flops = {};  ///< For one sample.
};

/// For ten classes, or the usual sequence length. All are absent for a name that is not known.
ModelFacts facts_of_model(const std::string& name);

}  // namespace lockstep
