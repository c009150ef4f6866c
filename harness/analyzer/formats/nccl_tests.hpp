#pragma once

#include "core/files.hpp"
#include "record/run.hpp"

namespace lockstep {

/// Both lists are empty for a file that is not from nccl-tests.
struct NcclTestRuns {
  std::vector<Run> runs = {};  ///< One for each test in the file.
  Names problems = {};         ///< One message for each test that could not be read.
  bool is_json = false;
};

/// Reads the text that nccl-tests prints, or the JSON that its -J writes. `given_op` is the user's --op, for
/// the tests that do not show their operation; it may be empty. Throws if the whole file is unusable.
NcclTestRuns parse_nccl_tests(std::string_view text, const fs::path& path, const std::string& given_op);

/// Our name for what the user gave to --op, such as `alltoall_perf`. Empty stays empty.
std::string checked_nccl_op(const std::string& given);

}  // namespace lockstep
