#include "core/home.hpp"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "core/error.hpp"

namespace lockstep {
namespace {

/// Empty if there is none. No name means the user who runs the program.
std::string home_of(const std::string& user) {
  const char* variable = std::getenv("HOME");
  if (user.empty() && variable != nullptr && *variable != '\0') return variable;
  const passwd* entry = user.empty() ? getpwuid(getuid()) : getpwnam(user.c_str());
  return entry == nullptr || entry->pw_dir == nullptr ? "" : entry->pw_dir;
}

std::string as_one_word(const std::string& text) {
  std::string quoted = "'";
  for (const char c : text) quoted += c == '\'' ? std::string(R"('"'"')") : std::string(1, c);
  return quoted + "'";
}

}  // namespace

std::string expand_home(const std::string& path) {
  if (!path.starts_with('~')) return path;
  const std::size_t end = std::min(path.find('/'), path.size());
  const std::string home = home_of(path.substr(1, end - 1));
  if (home.empty() && end == 1)
    throw InputError("cannot expand the ~ in '{}', since HOME is not set; give the whole path", path);
  if (home.empty()) return path;
  return (home == "/" && end < path.size() ? "" : home) + path.substr(end);
}

std::string expand_home_in_command(const std::string& command) {
  std::string expanded;
  char quote = 0;
  for (std::size_t at = 0; at < command.size(); ++at) {
    const char c = command[at];
    if (c == quote || (quote == 0 && (c == '"' || c == '\''))) quote = quote == 0 ? c : '\0';
    const bool begins_path = at == 0 || std::string_view(" \t\n=").find(command[at - 1]) != std::string::npos;
    if (c != '~' || quote != 0 || !begins_path) {
      expanded += c;
      continue;
    }
    const std::string prefix = command.substr(at, command.find_first_of("/ \t\n'\"", at) - at);
    expanded += as_one_word(expand_home(prefix));
    at += prefix.size() - 1;
  }
  return expanded;
}

}  // namespace lockstep
