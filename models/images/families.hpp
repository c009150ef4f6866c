#pragma once

#include "models/images/layers.hpp"

namespace lockstep {

#define IMAGE_FAMILY(entries) std::vector<ModelEntry> entries();
#include "models/images/families.def"
#undef IMAGE_FAMILY

/// Completes a residual block: the norm that ends `branch`, the shortcut, their sum and the ReLU.
Layer residual_block(Builder& builder, const Layer& branch, std::int64_t& channels, std::int64_t out,
                     std::int64_t stride);

/// A stem of 16 channels and three stages of pre-activation blocks.
Layer preact_network(Builder& builder, int blocks, std::int64_t width, bool bottleneck);

}  // namespace lockstep
