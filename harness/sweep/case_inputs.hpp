// The files that a case reads, which its config names but does not hold.

#pragma once

#include "core/files.hpp"
#include "core/json.hpp"
#include "core/names.hpp"

namespace lockstep {

/// {"model": CHECKSUM, "data.path": CHECKSUM}, for those of the two settings that name a file or a folder on
/// this host. Each is read once in a process. `case_folder` is left out, since results may lie within the
/// data.
Json input_checksums(const Json& settings, const fs::path& case_folder);

std::string file_checksum(const fs::path& file);

/// The settings whose files are not on this host, so that no change in them would show.
Names unseen_inputs(const Json& settings, const fs::path& case_folder);

/// The settings whose files are not those that a sweep's record was made with.
Names changed_inputs(const Json& record, const Json& settings, const fs::path& case_folder);

}  // namespace lockstep
