// Finds the workers that compute wrongly, from their checksums of the same work.

#pragma once

#include "record/run.hpp"

namespace lockstep {

struct Corruption {
  std::size_t compared = 0;                  ///< The workers that have checksums.
  std::vector<const Worker*> wrong = {};     ///< They differ from themselves, or from most of their kind.
  std::vector<const Worker*> disputed = {};  ///< They differ from each other, and none has a majority.
  std::vector<const Worker*> alone = {};  ///< The only ones of their kind, and so compared with themselves.

  bool found() const { return !wrong.empty() || !disputed.empty(); }
};

Corruption find_corruption(const Run& run);

}  // namespace lockstep
