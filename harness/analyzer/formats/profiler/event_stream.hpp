// Reads Chrome's trace format, plain or gzipped, a batch of events at a time.

#pragma once

#include <simdjson.h>
#include <functional>
#include <string>
#include <string_view>
#include "core/files.hpp"
#include "core/json.hpp"

namespace lockstep {

namespace profiler {

/// Whether the file begins as a trace of PyTorch's profiler does, and not as some other tool's.
bool looks_like_profiler_trace(const fs::path& path);

/// Calls `on_event` for each event in the file's order, and returns the members beside `traceEvents`.
/// Nothing if the file has no list of events. Throws an InputError if it is cut short or is not JSON.
std::optional<Json> stream_events(const fs::path& path,
                                  const std::function<void(simdjson::dom::object)>& on_event);

/// PyTorch prints its traces without a JSON library, and some releases write values that JSON forbids. This
/// mends those that have only one reading: in a string, a stray backslash, a control character or a byte
/// that is not UTF-8; and elsewhere `nan`, `inf`, a member without a value, or a comma before a bracket.
std::string repaired_json(std::string_view text);

}  // namespace profiler

}  // namespace lockstep
