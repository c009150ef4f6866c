// How a file stores its tokens.

#pragma once

#include <optional>

#include "core/files.hpp"

namespace lockstep {

struct TokenFormat {
  std::size_t header_bytes = 0;
  std::optional<std::size_t> token_bytes = {};  ///< Nothing if neither a header nor the values show it.
};

/// Reads the header of NumPy or llm.c, or Megatron's index beside the file. Without one, the values decide.
/// Throws an InputError for a file that is cut short or holds something else.
TokenFormat token_format(const fs::path& file, std::string_view bytes);

}  // namespace lockstep
