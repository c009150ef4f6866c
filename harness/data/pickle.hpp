#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

struct PickledBatch {
  std::string_view pixels;  ///< Points into the file's bytes.
  std::vector<std::int64_t> labels;
};

/// Reads a pickled dict with a NumPy byte array under "data" and a list under `labels_key`.
/// Nothing is called or imported: an instruction or a name that such a file does not need is refused.
PickledBatch parse_pickled_batch(std::string_view bytes, std::string_view labels_key,
                                 const std::string& place);

}  // namespace lockstep
