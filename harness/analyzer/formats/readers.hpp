#pragma once

#include "record/run.hpp"
#include "record/zip.hpp"

namespace lockstep {

// Each reader gives nothing for what is not in its format, and throws for what is, but is damaged.

std::optional<Run> read_lockstep(const fs::path& path);
std::optional<Run> read_case_record(const fs::path& path);
std::optional<Run> read_mlbench(const Members& members);
std::optional<Run> read_dawnbench_run(const fs::path& path);
std::optional<Run> read_dawnbench_entry(const fs::path& path);
std::optional<Run> read_fairchem(const fs::path& path);

/// A JSON file, if the start of it holds `word` in any letter case.
std::optional<Json> json_with(const fs::path& path, std::string_view word);

/// The member whose name is `key` but for case and punctuation, or null.
const Json& loose_member(const Json& object, std::string_view key);

}  // namespace lockstep
