#include "trainer/workloads/language/sizes.hpp"

#include <algorithm>
#include <array>
#include <numeric>

#include "core/checksum.hpp"
#include "trainer/workloads/language/saved_shape.hpp"

namespace lockstep {
namespace {

void check_heads(const Config& config, const TransformerShape& shape) {
  const std::string key = config.transformer.heads ? "transformer.heads" : "transformer.width";
  if (shape.width % shape.heads != 0) {
    throw config.error(key,
                       fmt::format("the width, {}, must be a multiple of the number of heads, {}; change "
                                   "transformer.width or transformer.heads",
                                   shape.width, shape.heads));
  }
  if (!shape.groups_queries && shape.kv_heads != shape.heads) {
    throw config.error(
        "transformer.kv_heads",
        fmt::format("{} has no grouped queries; unset it, or choose a Llama such as llama-tiny",
                    config.model));
  }
  if (shape.heads % shape.kv_heads != 0) {
    throw config.error("transformer.kv_heads",
                       fmt::format("{} must divide the number of heads, {}", shape.kv_heads, shape.heads));
  }
  if (shape.rotary && shape.head_width() % 2 != 0) {
    throw config.error(key,
                       fmt::format("rotary positions turn pairs of values, so a head's width must be even, "
                                   "but {} / {} is {}; change transformer.width or transformer.heads",
                                   shape.width, shape.heads, shape.head_width()));
  }
}

std::array<double, 7> what_weights_hide(const TransformerShape& shape) {
  const auto& [factor, original_length, fewest_turns, most_turns] = shape.rotary_scaling;
  return {static_cast<double>(shape.heads),
          shape.norm_epsilon,
          shape.rotary_base,
          factor,
          original_length,
          fewest_turns,
          most_turns};
}

}  // namespace

LanguageSizes language_sizes(const Config& config) {
  const LanguageModelEntry& entry = *find_language_model(config.model);
  const TransformerShape& named = entry.shape;
  const TransformerConfig& given = config.transformer;
  TransformerShape shape = named;
  shape.layers = given.layers.value_or(named.layers);
  shape.heads = given.heads.value_or(named.heads);
  shape.width = given.width.value_or(named.width);
  shape.vocabulary = given.vocabulary.value_or(named.vocabulary);
  // These two keep the named model's proportions.
  shape.kv_heads = given.kv_heads.value_or(shape.heads / std::gcd(shape.heads, named.heads / named.kv_heads));
  shape.mlp_width = given.mlp_width.value_or(named.mlp_width * shape.width / named.width);
  shape.positions = given.positions.value_or(named.positions);
  const std::optional<TransformerShape> saved = saved_shape(config, shape);
  const std::string variant = saved && what_weights_hide(*saved) != what_weights_hide(shape)
                                  ? fmt::format("+{:08x}", crc32_of(what_weights_hide(*saved)))
                                  : "";
  shape = saved.value_or(shape);
  check_heads(config, shape);

  if (shape.rotary && given.positions) {
    throw config.error(
        "transformer.positions",
        fmt::format("{} has rotary positions, which suit any length; set train.sequence_length "
                    "instead",
                    config.model));
  }
  const std::int64_t length = config.train.sequence_length.value_or(shape.positions);
  if (shape.rotary || (entry.fits_data && !given.positions && !saved))
    shape.positions = std::max(shape.positions, length);
  if (length > shape.positions) {
    throw config.error("train.sequence_length",
                       fmt::format("{} is more than the {} positions of {}; lower it, or raise "
                                   "transformer.positions",
                                   length, shape.positions, config.model));
  }
  return {shape, length, entry.fits_data && !given.vocabulary && !saved, variant};
}

}  // namespace lockstep
