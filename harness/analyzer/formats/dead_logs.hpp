// A test that dies before nccl-tests prints anything leaves a file that is empty, or holds only an error.
// Such a file is known by the logs beside it.

#pragma once

#include "core/files.hpp"
#include "record/run.hpp"

namespace lockstep {

/// Adds a failed test for each of the `unread` files that is named as the logs among `runs` are, or that has
/// their ending and is empty or tells of an error. Its hosts are those that its name gives in the place of
/// the others'. A test that died before it listed its ranks gets its hosts likewise. Gives the files that
/// were taken.
Names add_dead_logs(std::vector<Run>& runs, const std::vector<fs::path>& unread);

}  // namespace lockstep
