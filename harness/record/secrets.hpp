// Results get passed around, and no list of what secrets look like is complete. So text that comes from a
// user's job is kept only where it is known to be harmless, and the rest is replaced by a digest, which still
// tells cases apart. Each function leaves its own result as it is, so readers apply them again, for the files
// of releases that did not.

#pragma once

#include "core/json.hpp"

namespace lockstep {

/// "#1f0c9a7e".
std::string digest_of(std::string_view text);

/// Keeps the names of flags, numbers of up to five significant digits, and words such as `adamw` or `bf16`.
std::string without_secrets(std::string_view command_line);

/// The same for a setting of unknown meaning, at any depth.
Json value_without_secrets(const Json& value);

/// For an error of ours, which quotes the values that it refuses. Addresses go too.
std::string error_without_secrets(std::string_view error);

/// For an event of a journal: a recorded script's arguments, and the text of its exception.
void remove_secrets(Json& event);

/// For a sweep's record of a case, whose config may be one that did not load.
void remove_secrets_from_case(Json& record);

}  // namespace lockstep
