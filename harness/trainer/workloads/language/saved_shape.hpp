#pragma once

#include "catalog/models.hpp"
#include "trainer/config/config.hpp"

namespace lockstep {

/// The shape that Hugging Face's config.json beside the initial weights describes, if there is one. Throws an
/// InputError that names a key which the model cannot obey, or which `transformer.*` contradicts.
std::optional<TransformerShape> saved_shape(const Config& config, TransformerShape named);

}  // namespace lockstep
