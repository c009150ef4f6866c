// A test that dies before nccl-tests prints anything leaves a file that is empty, or holds only an error.
// Such a file is known by the logs beside it.

#pragma once

#include "core/files.hpp"
#include "record/run.hpp"

namespace lockstep {

/// Adds a failed test for each of the `unread` files that tells of a test's death, or that is named as the
/// logs among `runs` are and holds none. A test that lists no ranks gets the hosts that its file's name has
/// in the place of the other logs'. Gives the files that were taken.
Names add_dead_logs(std::vector<Run>& runs, const std::vector<fs::path>& unread);

}  // namespace lockstep
