// A test that dies before nccl-tests prints anything leaves a file that is empty, or holds only an error.
// Such a file is known by the logs beside it.

#pragma once

#include <string>
#include <string_view>
#include "core/files.hpp"
#include "record/run.hpp"

namespace lockstep {

/// Adds a failed test for each of the `unread` files that tells of a test's death, or that is named as the
/// logs among `runs` are and holds none. A test that lists no ranks gets the hosts that its file's name has
/// in the place of the other logs'. Gives the files that were taken.
Names add_dead_logs(std::vector<Run>& runs, const std::vector<fs::path>& unread);

// The lines in which nccl-tests, or what launched it, says that a test has died.

/// Whether nccl-tests itself reports an error in the line.
bool is_test_failure(std::string_view line);

/// What to quote of a line that is known to mean a test's death; empty for any other line. It ends before any
/// `=`, since a variable's value may be a secret.
std::string dead_test_error(std::string_view line);

/// Whether the text has any word for trouble. No list of errors is whole, so this is for a file that should
/// hold a test and does not.
bool hints_at_trouble(std::string_view text);

}  // namespace lockstep
