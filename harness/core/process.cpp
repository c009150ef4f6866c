#include "core/process.hpp"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstring>

#include "core/error.hpp"
#include "core/files.hpp"
#include "core/time.hpp"

namespace lockstep {
namespace {

/// How long a launcher gets to end its ranks before it is killed.
constexpr double ending_grace_s = 8;

std::atomic<int> interruption = 0;

class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {
    if (number < 0) throw RunError("cannot start a process: {}", system_message());
  }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { close(number_); }

  int number() const { return number_; }

 private:
  int number_;
};

std::optional<pid_t> spawn(const Command& command, int output) {
  const Descriptor input(memfd_create("input", MFD_CLOEXEC));
  if (pwrite(input.number(), command.input.data(), command.input.size(), 0) != std::ssize(command.input))
    throw RunError("cannot start a process: {}", system_message());
  std::vector<char*> words(command.arguments.size() + 1);
  for (std::size_t at = 0; at < command.arguments.size(); ++at)
    words[at] = const_cast<char*>(command.arguments[at].c_str());
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, input.number(), STDIN_FILENO);
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) {
    if (command.on_output) posix_spawn_file_actions_adddup2(&actions, output, stream);
  }
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  pid_t child = 0;
  const int failure = posix_spawnp(&child, words[0], &actions, &attributes, words.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  return failure == 0 ? std::optional(child) : std::nullopt;
}

/// Returns whether there was any.
bool pass_output(int from, const Command& command, int wait_ms) {
  pollfd readable{from, POLLIN, 0};
  std::array<char, 4096> bytes{};
  const ssize_t count = poll(&readable, 1, wait_ms) > 0 ? read(from, bytes.data(), bytes.size()) : 0;
  if (count > 0) command.on_output({bytes.data(), static_cast<std::size_t>(count)});
  return count > 0;
}

}  // namespace

Exit run_process(const Command& command) {
  std::array<int, 2> ends = {-1, -1};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw RunError("cannot start a process: {}", system_message());
  const Descriptor reading(ends[0]);
  const Descriptor writing(ends[1]);
  const std::optional<pid_t> child = spawn(command, writing.number());
  if (!child) return {status_not_found};
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    if (std::signal(number, [](int caught) { interruption = caught; }) == SIG_IGN)
      static_cast<void>(std::signal(number, SIG_IGN));
  }
  const double began_s = steady_seconds();
  std::optional<double> ending_s;
  int status = 0;
  while (waitpid(*child, &status, WNOHANG) == 0) {
    pass_output(reading.number(), command, 20);
    const double now_s = steady_seconds();
    if (!ending_s && (interruption != 0 || (command.limit_s && now_s - began_s > *command.limit_s))) {
      ending_s = now_s;
      kill(-*child, SIGTERM);
    }
    if (ending_s && now_s - *ending_s > ending_grace_s) kill(-*child, SIGKILL);
  }
  if (ending_s) kill(-*child, SIGKILL);
  while (pass_output(reading.number(), command, 0)) {
  }
  if (const int number = interruption; number != 0)
    throw Error(exit_status::signal_base + number,
                fmt::format("stopped by signal {} ({})", number, strsignal(number)));
  return {WIFSIGNALED(status) ? exit_status::signal_base + WTERMSIG(status) : WEXITSTATUS(status),
          ending_s.has_value()};
}

std::vector<std::string> split_words(std::string_view text) {
  std::vector<std::string> words;
  bool in_word = false;
  char quote = 0;
  for (const char c : text) {
    if (quote == 0 && (c == ' ' || c == '\t' || c == '\n')) {
      in_word = false;
      continue;
    }
    if (!std::exchange(in_word, true)) words.emplace_back();
    if (c == quote || (quote == 0 && (c == '"' || c == '\''))) {
      quote = quote == 0 ? c : '\0';
    } else {
      words.back() += c;
    }
  }
  if (quote != 0) throw InputError("a quote is never closed in: {}", text);
  return words;
}

}  // namespace lockstep
