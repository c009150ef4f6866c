#include "catalog/model_shapes.hpp"

#include <algorithm>
#include <cmath>

#include "core/files.hpp"
#include "core/json.hpp"
#include "core/names.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

/// What a config.json does not say of its `model_type`, since the transformers library knows it.
struct ModelType {
  std::string_view name = {};
  bool gated = true;
  bool tied = false;   ///< Unless the file says otherwise.
  int full_every = 0;  ///< Of so many layers one attends to all, and the others to a sliding window.
  bool learns_positions = false;
};

constexpr auto model_types = std::to_array<ModelType>({
    {"llama"},
    {"mistral"},
    {"mixtral"},
    {"qwen2"},
    {"qwen2_moe"},
    {"qwen3"},
    {"qwen3_moe"},
    {"olmo"},
    {"olmo2"},
    {"olmo3"},
    {"olmoe"},
    {"phi3"},
    {"phimoe"},
    {"granite"},
    {"granitemoe"},
    {"glm4"},
    {"glm4_moe"},
    {"gpt_oss"},
    {"deepseek_v2"},
    {"deepseek_v3"},
    {"kimi_k2"},
    {.name = "smollm3", .tied = true},
    {.name = "cohere", .tied = true},
    {.name = "gemma", .tied = true},
    {.name = "gemma2", .tied = true, .full_every = 2},
    {.name = "gemma3_text", .tied = true, .full_every = 6},
    {.name = "gpt_neox", .gated = false},
    {.name = "gptj", .gated = false},
    {.name = "phi", .gated = false},
    {.name = "nemotron", .gated = false},
    {.name = "starcoder2", .gated = false, .tied = true},
    {.name = "gpt2", .gated = false, .tied = true, .learns_positions = true},
    {.name = "opt", .gated = false, .tied = true, .learns_positions = true},
});

class ModelConfig {
 public:
  ModelConfig(Json keys, std::string place) : keys_(std::move(keys)), place_(std::move(place)) {}

  TransformerShape shape() const {
    const std::string type_name = text_at(keys_, "model_type");
    const auto* type = std::ranges::find(model_types, type_name, &ModelType::name);
    if (type == model_types.end()) {
      throw InputError("{}: {}, and so its layers are not known. These types are: {}", place_,
                       type_name.empty()
                           ? "it has no model_type"
                           : fmt::format("its model_type is '{}'", printable(type_name.substr(0, 40))),
                       join(names_of(model_types)));
    }
    TransformerShape shape;
    shape.layers = needed({"num_hidden_layers", "n_layer"});
    shape.heads = needed({"num_attention_heads", "n_head"});
    shape.kv_heads = size({"num_key_value_heads"}).value_or(shape.heads);
    shape.width = needed({"hidden_size", "n_embd"});
    shape.mlp_width = type->gated
                          ? needed({"intermediate_size"})
                          : size({"intermediate_size", "n_inner", "ffn_dim"}).value_or(4 * shape.width);
    shape.vocabulary = needed({"vocab_size"});
    shape.positions = size({"max_position_embeddings", "n_positions"}).value_or(0);
    shape.stated_head_width = size({"head_dim"}).value_or(0);
    const Json& tied = member(keys_, "tie_word_embeddings");
    shape.tied = tied.is_null() ? type->tied : tied == true;
    shape.gated = type->gated;
    shape.rotary = !type->learns_positions;
    shape.biases = !type->gated && type->name != "nemotron";
    read_experts(shape);
    read_latent_attention(shape);
    read_window(shape, *type);
    if (const std::string problem = shape_problem(shape); !problem.empty())
      throw InputError("{}: {}", place_, problem);
    return shape;
  }

 private:
  using Keys = std::initializer_list<const char*>;

  /// The first of the keys that is there and not 0.
  std::optional<std::int64_t> size(Keys keys) const {
    for (const char* key : keys) {
      if (member(keys_, key).is_null()) continue;
      const double value = number_at(keys_, key).value_or(-1);
      if (value < 0 || value > 1 << 24 || value != std::floor(value))
        throw InputError("{}: {} is not a whole number up to 16,777,216", place_, key);
      if (value > 0) return static_cast<std::int64_t>(value);
    }
    return std::nullopt;
  }

  std::int64_t needed(Keys keys) const {
    if (const std::optional<std::int64_t> value = size(keys)) return *value;
    throw InputError("{}: has no {}", place_, *keys.begin());
  }

  void read_experts(TransformerShape& shape) const {
    shape.experts = size({"num_local_experts", "num_experts", "n_routed_experts"}).value_or(0);
    if (shape.experts == 0) return;
    const std::int64_t dense_width = shape.mlp_width;
    shape.experts_per_token = needed({"num_experts_per_tok", "experts_per_token"});
    shape.mlp_width = size({"moe_intermediate_size"}).value_or(dense_width);
    const std::int64_t first = size({"first_k_dense_replace"}).value_or(0);
    const std::int64_t sparse =
        (shape.layers - first) / size({"decoder_sparse_step", "moe_layer_freq"}).value_or(1) -
        static_cast<std::int64_t>(member(keys_, "mlp_only_layers").size());
    shape.dense_layers = shape.layers - sparse;
    const std::int64_t shared = size({"shared_expert_intermediate_size"})
                                    .value_or(size({"n_shared_experts"}).value_or(0) * shape.mlp_width);
    shape.shared_mlp_width = std::llround((static_cast<double>(sparse) * static_cast<double>(shared) +
                                           static_cast<double>(shape.dense_layers * dense_width)) /
                                          static_cast<double>(shape.layers));
  }

  /// Queries, keys and values are made through narrow layers. A head's keys are wider than its values.
  void read_latent_attention(TransformerShape& shape) const {
    const std::optional<std::int64_t> latent = size({"kv_lora_rank"});
    if (!latent) return;
    const std::int64_t rotary = needed({"qk_rope_head_dim"});
    const std::int64_t key = needed({"qk_nope_head_dim"}) + rotary;
    const std::int64_t value = needed({"v_head_dim"});
    if (std::max({shape.heads, key, value}) > 1 << 14)
      throw InputError("{}: its heads are too large", place_);
    const std::optional<std::int64_t> query = size({"q_lora_rank"});
    shape.kv_heads = shape.heads;
    shape.stated_head_width = (key + value) / 2;
    shape.attention_parameters =
        (query ? *query * (shape.width + shape.heads * key) : shape.width * shape.heads * key) +
        shape.width * (*latent + rotary) + *latent * shape.heads * (key - rotary + value) +
        shape.heads * value * shape.width;
  }

  void read_window(TransformerShape& shape, const ModelType& type) const {
    const std::optional<std::int64_t> window = size({"sliding_window"});
    if (!window || member(keys_, "use_sliding_window") == false) return;
    shape.window = *window;
    const std::int64_t full_every = size({"sliding_window_pattern"}).value_or(type.full_every);
    const std::int64_t full =
        full_every > 0 ? shape.layers / full_every : size({"max_window_layers"}).value_or(0);
    const Json& kinds = member(keys_, "layer_types");
    shape.windowed_layers = kinds.is_array() ? std::count(kinds.begin(), kinds.end(), "sliding_attention")
                                             : std::max<std::int64_t>(0, shape.layers - full);
  }

  Json keys_;
  std::string place_;
};

}  // namespace

const std::vector<NamedShape>& known_shapes() {
  static const std::vector<NamedShape> shapes = [] {
    const Json file = Json::parse(
#include "large_models.json.inc"
    );
    std::vector<NamedShape> all;
    for (const LanguageModelEntry& entry : language_model_table()) all.push_back({entry.name, entry.shape});
    for (const auto& each : file.at("models").items())
      all.push_back({each.key(), ModelConfig(each.value(), "large_models.json").shape()});
    return all;
  }();
  return shapes;
}

const NamedShape* shape_called(std::string_view name) {
  std::string bare = bare_name(name);
  // Llama 3.1 and 3.3 have the shapes of Llama 3.
  for (const char* later : {"llama318b", "llama3170b", "llama3370b", "llama31405b"}) {
    if (bare == later) bare.erase(std::string_view("llama3").size(), 1);
  }
  const auto found =
      std::ranges::find(known_shapes(), bare, [](const NamedShape& each) { return bare_name(each.name); });
  return found == known_shapes().end() ? nullptr : &*found;
}

NamedShape shape_named(const std::string& name_or_path) {
  std::error_code ignored;
  fs::path file = name_or_path;
  if (fs::is_regular_file(file / "config.json", ignored)) file /= "config.json";
  if (!fs::is_regular_file(file, ignored) && lower(file.extension().string()) != ".json") {
    if (const NamedShape* known = shape_called(name_or_path)) return *known;
    throw InputError("unknown model '{}'. Give its config.json, or name one of {}",
                     printable(name_or_path.substr(0, 80)), join(names_of(known_shapes())));
  }
  const fs::path whole = fs::absolute(file).lexically_normal();
  const fs::path name = whole.filename() == "config.json" ? whole.parent_path().filename() : whole.stem();
  const TransformerShape shape = ModelConfig(read_json(file), file.string()).shape();
  return {printable(name.string()), shape};
}

std::string shape_problem(const TransformerShape& shape) {
  if (shape.layers > 4096) return "a model may have up to 4,096 layers";
  if (shape.stated_head_width == 0 && shape.width % shape.heads != 0)
    return fmt::format("the width {} is not a multiple of the {} heads", shape.width, shape.heads);
  if (shape.heads % shape.kv_heads != 0)
    return fmt::format("the {} heads are not a multiple of the {} key-value heads", shape.heads,
                       shape.kv_heads);
  if (shape.experts_per_token > shape.experts || (shape.experts > 0 && shape.experts_per_token == 0))
    return fmt::format("a token cannot go to {} of {} experts", shape.experts_per_token, shape.experts);
  if (std::max(shape.dense_layers, shape.windowed_layers) > shape.layers)
    return "it has more dense or windowed layers than layers";
  const auto real = [](std::int64_t size) { return static_cast<double>(size); };
  const double across = real(shape.experts + 1) * real(shape.mlp_width) + real(shape.shared_mlp_width) +
                        real(shape.heads) * real(shape.head_width());
  const double most =
      real(shape.layers) * (4 * real(shape.width) * across + real(shape.attention_parameters));
  return most > 1e16 ? "it has too many parameters to plan for" : "";
}

}  // namespace lockstep
