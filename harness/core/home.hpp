#pragma once

#include <string>

namespace lockstep {

/// Replaces a leading `~` or `~user` with that home folder. A shell does not do this after
/// `--output=`, within quotes or in a config. As in a shell, an unknown user's name stays as it is.
std::string expand_home(const std::string& path);

/// The same for each unquoted word of a command, such as `~/bin/mpirun --hostfile=~/hosts`.
std::string expand_home_in_command(const std::string& command);

}  // namespace lockstep
