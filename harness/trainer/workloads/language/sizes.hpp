#pragma once

#include "catalog/models.hpp"
#include "trainer/config/config.hpp"

namespace lockstep {

struct LanguageSizes {
  TransformerShape shape;
  std::int64_t sequence_length = 0;
  bool data_chooses_vocabulary = false;
  std::string variant =
      {};  ///< Tells apart models with the same weights whose config.json makes them compute otherwise.
};

/// The named model's sizes, changed by the keys of `transformer` or by the initial weights' config.json.
/// Throws if they do not fit together.
LanguageSizes language_sizes(const Config& config);

}  // namespace lockstep
