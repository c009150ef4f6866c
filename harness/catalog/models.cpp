#include "catalog/models.hpp"

#include <algorithm>

#include "core/json.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

LanguageModelEntry gpt2_like(int layers, int heads, int width) {
  return {.shape = {.layers = layers,
                    .heads = heads,
                    .kv_heads = heads,
                    .width = width,
                    .mlp_width = std::int64_t{4} * width,
                    .vocabulary = 50'257,
                    .positions = 1024,
                    .biases = true,
                    .tied = true}};
}

LanguageModelEntry llama_like(int layers, int heads, int kv_heads, int width, int mlp_width, int vocabulary,
                              int positions, double rotary_base, bool tied = false) {
  return {.shape = {.layers = layers,
                    .heads = heads,
                    .kv_heads = kv_heads,
                    .width = width,
                    .mlp_width = mlp_width,
                    .vocabulary = vocabulary,
                    .positions = positions,
                    .tied = tied,
                    .gated = true,
                    .rotary = true,
                    .groups_queries = true,
                    .rotary_base = rotary_base}};
}

/// Until the data say otherwise, it has the sizes for Shakespeare's characters.
LanguageModelEntry fitting_data(LanguageModelEntry entry) {
  entry.shape.vocabulary = 65;
  entry.shape.positions = 64;
  entry.shape.biases = false;
  entry.fits_data = true;
  return entry;
}

LanguageModelEntry named_transformer(std::string name, std::string_view family, LanguageModelEntry entry) {
  entry.name = std::move(name);
  entry.shape.family = family;
  return entry;
}

}  // namespace

std::int64_t TransformerShape::attention_elements() const {
  return attention_parameters > 0 ? attention_parameters : 2 * width * (query_width() + kv_width());
}

double TransformerShape::expert_layer_share() const {
  return experts > 0 ? 1 - static_cast<double>(dense_layers) / static_cast<double>(layers) : 0;
}

double TransformerShape::attended(std::int64_t length) const {
  const auto all = static_cast<double>(length);
  const double beyond = window > 0 ? std::max(0.0, all - static_cast<double>(window)) : 0;
  return all - beyond * beyond / all * static_cast<double>(windowed_layers) / static_cast<double>(layers);
}

std::int64_t TransformerShape::parameters() const {
  const std::int64_t norm = (biases ? 2 : 1) * width;
  const std::int64_t block_biases = biases ? 3 * width + 2 * kv_width() + (gated ? 2 : 1) * mlp_width : 0;
  const std::int64_t embeddings = ((tied ? 1 : 2) * vocabulary + (rotary ? 0 : positions)) * width;
  const std::int64_t routed = (layers - dense_layers) * experts * (mlp_elements(mlp_width) + width);
  return embeddings + routed + norm +
         layers * (attention_elements() + mlp_elements(dense_width()) + block_biases + 2 * norm);
}

double TransformerShape::forward_flops(std::int64_t length) const {
  const double block = static_cast<double>(attention_elements() + mlp_elements(dense_width())) +
                       static_cast<double>(mlp_elements(1)) * routed_width() +
                       2 * attended(length) * static_cast<double>(query_width());
  return 2 * static_cast<double>(length) *
         (static_cast<double>(layers) * block + static_cast<double>(vocabulary * width));
}

const std::vector<LanguageModelEntry>& language_model_table() {
  static const std::vector<LanguageModelEntry> table = {
#define TRANSFORMER(name, family, entry) named_transformer(name, #family, entry),
#include "catalog/transformers.def"
#undef TRANSFORMER
  };
  return table;
}

const LanguageModelEntry* find_language_model(const std::string& name) {
  const auto entry = std::ranges::find(language_model_table(), name, &LanguageModelEntry::name);
  return entry == language_model_table().end() ? nullptr : &*entry;
}

ModelFacts facts_of_model(const std::string& name) {
  static const Json images = Json::parse(
#include "image_models.json.inc"
  );
  if (const LanguageModelEntry* entry = find_language_model(lower(name))) {
    const TransformerShape& shape = entry->shape;
    return {std::string(shape.family), shape.parameters(), shape.forward_flops(shape.positions)};
  }
  const Json& counts = member(images.at("models"), lower(name));
  return counts.is_null() ? ModelFacts() : ModelFacts{counts[0], as_number(counts[1]), as_number(counts[2])};
}

}  // namespace lockstep
