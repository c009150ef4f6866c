#pragma once

#include "core/files.hpp"
#include "record/run.hpp"

namespace lockstep {

struct Loaded {
  std::vector<Run> runs;
  Names skipped;  ///< One message for each damaged file.
};

struct ReaderOptions {
  std::string nccl_op = {};         ///< The operation of those logs of nccl-tests that do not show theirs.
  bool step_tables = false;         ///< They hold no phases and no samples, so only predictions can use them.
  bool dead_logs = false;           ///< See dead_logs.hpp. They matter only to the verdict on a cluster.
  std::optional<Mesh> layout = {};  ///< Of users' scripts, from --layout.
};

/// "a Lockstep or MLBench result, or a ...", with every format.
std::string readable_formats();

/// Every run in the files, and in the folders searched recursively. Formats are recognised by content.
/// The runs have been through settle_attempts, so one that is found twice counts once.
Loaded load_runs(const std::vector<fs::path>& paths, const ReaderOptions& options = {});

}  // namespace lockstep
