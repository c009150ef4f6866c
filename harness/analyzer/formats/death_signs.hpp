// The lines in which nccl-tests, or what launched it, says that a test has died.

#pragma once

#include <string>
#include <string_view>

namespace lockstep {

/// Whether nccl-tests itself reports an error in the line.
bool is_test_failure(std::string_view line);

/// What to quote of a line that is known to mean a test's death; empty for any other line. It ends before any
/// `=`, since a variable's value may be a secret.
std::string dead_test_error(std::string_view line);

/// Whether the text has any word for trouble. No list of errors is whole, so this is for a file that should
/// hold a test and does not.
bool hints_at_trouble(std::string_view text);

}  // namespace lockstep
