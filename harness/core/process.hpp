#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

constexpr int status_not_found = 127;

/// A program to run. No shell sees its arguments.
struct Command {
  std::vector<std::string> arguments;
  std::string input = {};
  std::optional<double> limit_s = {};

  /// If set, it gets the program's standard output and error instead of ours.
  std::function<void(std::string_view)> on_output = {};
};

struct Exit {
  int status = 0;  ///< 128 + n for signal n.
  bool timed_out = false;
};

/// Runs it in a process group of its own, which is ended at the limit, or when this process dies.
/// SIGINT, SIGTERM or SIGHUP to this process ends that group too. SIGUSR1 is forwarded to the program, which
/// may then take as long as it needs. Each is afterwards thrown as an Error with the signal's status.
Exit run_process(const Command& command);

/// The word as it is, or in single quotes if a shell would change it.
std::string shell_quoted(std::string_view word);

/// Words as a shell would part them, with quotes but no expansion.
std::vector<std::string> split_words(std::string_view text);

}  // namespace lockstep
