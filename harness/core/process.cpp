#include "core/process.hpp"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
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

constexpr int poll_ms = 20;

/// Once either is set, no further program starts.
std::atomic<int> ending_signal = 0;
std::atomic<int> checkpoint_requests = 0;

void catch_stop_signals() {
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    if (std::signal(number, [](int caught) { ending_signal = caught; }) == SIG_IGN)
      static_cast<void>(std::signal(number, SIG_IGN));
  }
  static_cast<void>(std::signal(SIGUSR1, [](int) { ++checkpoint_requests; }));
}

void throw_if_signalled() {
  const int asked = checkpoint_requests > 0 ? SIGUSR1 : 0;
  if (const int number = ending_signal != 0 ? ending_signal.load() : asked; number != 0)
    throw Error(exit_status::signal_base + number,
                fmt::format("stopped by signal {} ({})", number, strsignal(number)));
}

/// Gives a process group the grace to end, and then kills what is left. It is safe to call after fork().
void await_or_kill(pid_t group) {
  for (int waited_ms = 0; waited_ms < 1000 * ending_grace_s && kill(-group, 0) == 0; waited_ms += poll_ms)
    poll(nullptr, 0, poll_ms);
  kill(-group, SIGKILL);
}

/// A small process that ends a process group if this process dies, even by SIGKILL. The kernel's own
/// parent-death signal would reach only the launcher, and a launcher that is a script would not pass it on.
class OrphanGuard {
 public:
  explicit OrphanGuard(pid_t group) {
    std::array<int, 2> ends = {-1, -1};
    if (pipe2(ends.data(), O_CLOEXEC) == 0) guard_ = fork();
    if (guard_ == 0) watch(group, ends);
    const std::string problem = system_message();
    close(ends[0]);
    lifeline_ = ends[1];
    if (guard_ > 0) return;
    close(lifeline_);
    kill(-group, SIGKILL);
    throw RunError("cannot start a process: {}", problem);
  }
  OrphanGuard(const OrphanGuard&) = delete;
  OrphanGuard& operator=(const OrphanGuard&) = delete;
  ~OrphanGuard() {
    kill(guard_, SIGKILL);
    waitpid(guard_, nullptr, 0);
    close(lifeline_);
  }

 private:
  /// The guard keeps the launcher's output pipe open, or SIGPIPE might kill that before it has ended its
  /// ranks.
  [[noreturn]] static void watch(pid_t group, const std::array<int, 2>& ends) {
    setpgid(0, 0);  // A signal to our parent's whole group, or to its name, must spare the guard.
    prctl(PR_SET_NAME, "orphan-guard");
    for (const int unwanted : {ends[1], STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) close(unwanted);
    char byte = 0;
    while (read(ends[0], &byte, 1) != 0) {
    }
    kill(-group, SIGTERM);
    await_or_kill(group);
    _exit(0);
  }

  pid_t guard_ = -1;
  int lifeline_ = -1;  ///< Nothing is written to it: the guard waits for it to be closed.
};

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
  catch_stop_signals();
  throw_if_signalled();
  const std::optional<pid_t> child = spawn(command, writing.number());
  if (!child) return {status_not_found};
  const OrphanGuard guard(*child);
  const double began_s = monotonic_seconds();
  std::optional<double> ending_s;
  int forwarded = 0;
  int status = 0;
  while (waitpid(*child, &status, WNOHANG) == 0) {
    pass_output(reading.number(), command, poll_ms);
    // To the launcher alone, which tells its ranks. Its helpers, such as ssh, would die of it.
    if (const int requests = checkpoint_requests; std::exchange(forwarded, requests) != requests)
      kill(*child, SIGUSR1);
    const double now_s = monotonic_seconds();
    if (!ending_s && (ending_signal != 0 || (command.limit_s && now_s - began_s > *command.limit_s))) {
      ending_s = now_s;
      kill(-*child, SIGTERM);
    }
    if (ending_s && now_s - *ending_s > ending_grace_s) kill(-*child, SIGKILL);
  }
  // A launcher that is a script may have died of the signal, and left the real one running.
  if (forwarded > 0 && !ending_s) kill(-*child, SIGTERM);
  if (forwarded > 0 || ending_s) await_or_kill(*child);
  while (pass_output(reading.number(), command, 0)) {
  }
  throw_if_signalled();
  return {WIFSIGNALED(status) ? exit_status::signal_base + WTERMSIG(status) : WEXITSTATUS(status),
          ending_s.has_value()};
}

std::string shell_quoted(std::string_view word) {
  const auto is_plain = [](char c) {
    return std::isalnum(static_cast<unsigned char>(c)) != 0 ||
           std::string_view("_-+=.,/:").find(c) != std::string_view::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, is_plain)) return std::string(word);
  std::string quoted = "'";
  for (const char c : word) quoted += c == '\'' ? std::string(R"('"'"')") : std::string(1, c);
  return quoted + "'";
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
