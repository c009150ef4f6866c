#include "trainer/workloads/language/saved_shape.hpp"

#include <algorithm>
#include <cmath>

#include "core/files.hpp"
#include "core/json.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

/// A key that is absent has the default of the transformers library, which leaves such keys out.
class SavedConfig {
 public:
  SavedConfig(const Config& config, fs::path file)
      : config_(config), file_(std::move(file)), keys_(read_json(file_)) {}

  TransformerShape shape_of(TransformerShape shape) const {
    require("quantization_config", {});
    // Models since GPT-2 have rotary positions, and name their keys as Llama does.
    shape.rotary ? read_llama(shape) : read_gpt2(shape);
    if (shape.width % shape.heads != 0) refuse("the width", shape.width, "a multiple of the number of heads");
    return shape;
  }

 private:
  [[noreturn]] void refuse(std::string_view key, const Json& value, std::string_view wanted) const {
    throw InputError("{}: {} is {}, but {} can only have {}", file_.string(), key,
                     printable(dump_json(value).substr(0, 80)), config_.model, wanted);
  }

  void require(const char* key, const std::vector<Json>& allowed) const {
    const Json& value = member(keys_, key);
    if (!value.is_null() && std::ranges::count(allowed, value) == 0)
      refuse(key, value, allowed.empty() ? "none" : dump_json(allowed.front()));
  }

  double positive(const Json& object, const char* key, double usual) const {
    const Json& value = member(object, key);
    if (!value.is_null() && !(as_number(value) > 0)) refuse(key, value, "a positive number");
    return as_number(value).value_or(usual);
  }

  std::int64_t size(const char* key, std::int64_t usual, const char* own_key,
                    std::optional<std::int64_t> given) const {
    constexpr double largest = 1'048'576;
    const double value = positive(keys_, key, static_cast<double>(usual));
    if (value > largest || value != std::floor(value)) refuse(key, value, "a whole number up to 1,048,576");
    if (given && static_cast<double>(*given) != value) {
      throw config_.error(
          std::string("transformer.") + own_key,
          fmt::format("is {}, but {} has {} {}; unset it", *given, file_.string(), key, value));
    }
    return static_cast<std::int64_t>(value);
  }

  void read_gpt2(TransformerShape& shape) const {
    const TransformerConfig& given = config_.transformer;
    require("model_type", {shape.family});
    require("activation_function", {"gelu_new", "gelu_pytorch_tanh", "gelu_fast"});
    for (const char* key : {"scale_attn_weights", "tie_word_embeddings"}) require(key, {true});
    for (const char* key : {"scale_attn_by_inverse_layer_idx", "add_cross_attention"}) require(key, {false});
    shape.layers = size("n_layer", 12, "layers", given.layers);
    shape.heads = shape.kv_heads = size("n_head", 12, "heads", given.heads);
    shape.width = size("n_embd", 768, "width", given.width);
    shape.mlp_width = size("n_inner", 4 * shape.width, "mlp_width", given.mlp_width);
    shape.vocabulary = size("vocab_size", 50'257, "vocabulary", given.vocabulary);
    shape.positions = size("n_positions", 1024, "positions", given.positions);
    shape.norm_epsilon = positive(keys_, "layer_norm_epsilon", 1e-5);
  }

  void read_llama(TransformerShape& shape) const {
    const TransformerConfig& given = config_.transformer;
    require("model_type", {shape.family, "mistral"});
    require("hidden_act", {"silu", "swish"});
    for (const char* key : {"attention_bias", "mlp_bias"}) require(key, {false});
    shape.layers = size("num_hidden_layers", 32, "layers", given.layers);
    shape.heads = size("num_attention_heads", 32, "heads", given.heads);
    shape.kv_heads = size("num_key_value_heads", shape.heads, "kv_heads", given.kv_heads);
    shape.width = size("hidden_size", 4096, "width", given.width);
    shape.mlp_width = size("intermediate_size", 11'008, "mlp_width", given.mlp_width);
    shape.vocabulary = size("vocab_size", 32'000, "vocabulary", given.vocabulary);
    shape.tied = member(keys_, "tie_word_embeddings") == true;
    shape.norm_epsilon = positive(keys_, "rms_norm_eps", 1e-6);
    if (const Json& head = member(keys_, "head_dim"); !head.is_null() && head != shape.head_width())
      refuse("head_dim", head, "hidden_size / num_attention_heads");
    require("partial_rotary_factor", {1});
    require("attention_dropout", {0});
    const auto length = static_cast<double>(config_.train.sequence_length.value_or(shape.positions));
    if (positive(keys_, "sliding_window", length) < length)
      refuse("sliding_window", keys_["sliding_window"], "one of at least train.sequence_length");
    read_rotary_positions(shape);
  }

  /// transformers 5 moved rope_theta and rope_scaling into rope_parameters.
  void read_rotary_positions(TransformerShape& shape) const {
    const char* key = member(keys_, "rope_scaling").is_null() ? "rope_parameters" : "rope_scaling";
    const Json& rope = member(keys_, key);
    shape.rotary_base = positive(rope, "rope_theta", positive(keys_, "rope_theta", 10'000));
    if (positive(rope, "partial_rotary_factor", 1) != 1) refuse(key, rope, "a partial_rotary_factor of 1");
    const std::string type = text_at(rope, rope.contains("rope_type") ? "rope_type" : "type");
    if (type.empty() || type == "default") return;
    if (type != "linear" && type != "llama3")
      refuse(fmt::format("the type in {}", key), type, "default, linear or llama3");
    RotaryScaling& scaling = shape.rotary_scaling;
    scaling.factor = positive(rope, "factor", 1);
    if (type == "linear") return;
    scaling.original_length =
        positive(rope, "original_max_position_embeddings", positive(keys_, "max_position_embeddings", 2048));
    scaling.fewest_turns = positive(rope, "low_freq_factor", 1);
    scaling.most_turns = positive(rope, "high_freq_factor", 4);
    if (scaling.most_turns <= scaling.fewest_turns)
      refuse(key, rope, "a high_freq_factor above low_freq_factor");
  }

  const Config& config_;
  fs::path file_;
  Json keys_;
};

}  // namespace

std::optional<TransformerShape> saved_shape(const Config& config, TransformerShape named) {
  const fs::path weights = config.initial_weights;
  // Another file may just happen to lie beside a config.json.
  if (!fs::is_directory(weights) && !weights.filename().string().starts_with("model")) return std::nullopt;
  const fs::path file = (fs::is_directory(weights) ? weights : weights.parent_path()) / "config.json";
  if (!fs::is_regular_file(file)) return std::nullopt;
  return SavedConfig(config, file).shape_of(named);
}

}  // namespace lockstep
