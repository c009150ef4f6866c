#pragma once

#include "archive/run.hpp"
#include "core/files.hpp"

namespace lockstep {

struct Loaded {
  std::vector<Run> runs;
  Names skipped;  ///< One message for each damaged file.
};

/// Every run in the files, and in the folders searched recursively. Formats are recognised by content.
/// A run that is found twice, as journals and as an archive or in two copies, counts once.
Loaded load_runs(const std::vector<fs::path>& paths);

}  // namespace lockstep
