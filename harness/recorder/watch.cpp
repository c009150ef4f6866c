#include "recorder/watch.hpp"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <ctime>
#include <ranges>

#include "core/error.hpp"
#include "core/files.hpp"
#include "core/text.hpp"
#include "core/time.hpp"
#include "trainer/launch/launcher.hpp"

namespace lockstep {
namespace {

// The shared memory: four numbers and a ring of each call's route and bytes, then the routes as lines of
// JSON, then room for a stack.
enum Shared : std::uint8_t { calls_made, updates_made, training_thread, has_given_up, ring_start };
constexpr std::int64_t ring_calls = 16'384;
constexpr std::size_t shared_numbers = ring_start + 2 * ring_calls;
constexpr std::size_t routes_start = sizeof(double) * shared_numbers;
constexpr std::size_t routes_bytes = 4 << 20;
constexpr off_t stack_start = routes_start + routes_bytes;

constexpr std::size_t kept_calls = 1024;

int stack_signal() { return SIGRTMAX - 2; }

std::string read_at(int file, off_t start, std::size_t count) {
  std::string bytes(count, '\0');
  bytes.resize(std::max<ssize_t>(0, pread(file, bytes.data(), count, start)));
  return bytes;
}

/// Whether the script has left our signal's handler in place. Without one, the signal would end it.
bool catches_stack_signal(int process) {
  for (const std::string& line : split(read_start(fmt::format("/proc/{}/status", process), 1 << 14), '\n')) {
    if (line.starts_with("SigCgt:"))
      return ((std::stoull(line.substr(7), nullptr, 16) >> (stack_signal() - 1U)) & 1U) != 0;
  }
  return false;
}

/// The fields of /proc/PID/stat from the third on.
Names process_status(std::int64_t process) {
  const std::string line = read_start(fmt::format("/proc/{}/stat", process), 4096);
  return line.empty() ? Names() : split(trim(line.substr(line.rfind(')') + 1)), ' ');
}

std::optional<double> start_of_launcher(int process) {
  constexpr std::size_t parent = 1;
  constexpr std::size_t start_ticks = 19;
  Names status = process_status(process);
  if (status.size() > parent && process_variable("TORCHELASTIC_RESTART_COUNT") == "0")
    status = process_status(parse_integer(status[parent]).value_or(0));
  const std::optional<double> ticks =
      status.size() > start_ticks ? parse_number(status[start_ticks]) : std::nullopt;
  timespec up{};
  if (!ticks || clock_gettime(CLOCK_BOOTTIME, &up) != 0) return std::nullopt;
  const double up_s = static_cast<double>(up.tv_sec) + static_cast<double>(up.tv_nsec) / 1e9;
  return unix_seconds() - up_s + *ticks / static_cast<double>(sysconf(_SC_CLK_TCK));
}

}  // namespace

Watch::Watch(int process, int helper, int memory, int bell)
    : process_(process),
      helper_(helper),
      memory_(memory),
      bell_(bell),
      launcher_unix_s_(start_of_launcher(process)) {
  void* start = mmap(nullptr, routes_start, PROT_READ, MAP_SHARED, memory, 0);
  if (start == MAP_FAILED) throw RunError("cannot share memory with the script: {}", system_message());
  numbers_ = {static_cast<volatile double*>(start), shared_numbers};
}

Watch::~Watch() { munmap(const_cast<double*>(numbers_.data()), routes_start); }

double Watch::updates() const { return numbers_[updates_made]; }

void Watch::read_routes() {
  const std::string added =
      read_at(memory_, static_cast<off_t>(routes_start + route_bytes_), routes_bytes - route_bytes_);
  const std::string_view whole = std::string_view(added).substr(0, added.find('\0'));
  for (const std::string& line : split(whole.substr(0, whole.rfind('\n') + 1), '\n')) {
    if (line.empty()) continue;
    route_bytes_ += line.size() + 1;
    const Json& route = routes_.emplace_back(parse_json(line, "a route"));
    channels_.push_back(
        fmt::format("{} {} {}", text_at(route, "group"), text_at(route, "to"), text_at(route, "from")));
  }
}

void Watch::keep_up() {
  const auto made = static_cast<std::int64_t>(numbers_[calls_made]);
  if (made > calls_read_) called_s_ = unix_seconds();
  lost_count_ = lost_count_ || made - calls_read_ > ring_calls;
  for (; calls_read_ < made && !lost_count_; ++calls_read_) {
    const auto slot = static_cast<std::size_t>(ring_start + 2 * (calls_read_ % ring_calls));
    const auto route = static_cast<std::size_t>(numbers_[slot]);
    if (route >= routes_.size()) read_routes();
    lost_count_ = route >= routes_.size();
    if (!lost_count_) calls_.push_back({route, numbers_[slot + 1], ++issued_[channels_[route]]});
    if (calls_.size() > kept_calls) calls_.pop_front();
  }
}

StallClock::Change Watch::look(double frames, double steps) {
  keep_up();
  const StallClock::Change change =
      clock_.look(unix_seconds(), frames + numbers_[calls_made] + updates(), steps);
  if (change == StallClock::Change::resumed) seen_ = {};
  if (change != StallClock::Change::stalled) return change;
  const Names status = process_status(process_);
  seen_.is_frozen = !status.empty() && (status.front() == "T" || status.front() == "t");
  if (!seen_.is_frozen) ask_for_stack();
  return change;
}

// The helper thread takes the interpreter lock, under which it is safe to read the other threads' frames. If
// it cannot get the lock, those frames are not changing, and its signal handler reads them without it.
void Watch::ask_for_stack() {
  const auto answered = [this] {
    for (int tries = 0; tries < 20 && lseek(memory_, 0, SEEK_CUR) == stack_start; ++tries)
      sleep_seconds(0.05);
    sleep_seconds(0.05);
    return lseek(memory_, 0, SEEK_CUR) > stack_start;
  };
  lseek(memory_, stack_start, SEEK_SET);
  if (write(bell_, "?", 1) != 1) return;
  if (!answered() && catches_stack_signal(process_)) {
    syscall(SYS_tgkill, process_, helper_, stack_signal());
    answered();
  }
  take_stack(read_at(memory_, stack_start, lseek(memory_, 0, SEEK_CUR) - stack_start));
}

// Python's faulthandler writes a line such as `Thread 0x00007f01 (most recent call first):`, and under it
// `File "/a/b.py", line 3 in f` for each frame.
void Watch::take_stack(const std::string& dump) {
  const std::size_t thread =
      dump.find(fmt::format("0x{:016x}", static_cast<std::uint64_t>(numbers_[training_thread])));
  if (thread == std::string::npos) return;
  bool is_innermost = true;
  for (const std::string& line : split(dump.substr(thread), '\n') | std::views::drop(1)) {
    const std::size_t end = line.rfind("\", line ");
    if (!line.starts_with("File \"") || end == std::string::npos) break;
    const fs::path file = line.substr(6, end - 6);
    const std::string folder = file.parent_path();
    const bool is_ours = folder.ends_with("lockstep_bench/record");
    if (std::exchange(is_innermost, false))
      seen_.is_waiting = (is_ours && file.stem() != "loop" && file.stem() != "models") ||
                         folder.find("torch/distributed") != std::string::npos ||
                         line.ends_with("_run_backward");
    const std::string_view place = std::string_view(line).substr(end + 8);
    const std::size_t in = std::min(place.find(" in "), place.size());
    if (!add_frame(seen_.stack, file.string(), parse_integer(place.substr(0, in)).value_or(0),
                   place.substr(std::min(in + 4, place.size()))))
      break;
  }
}

void Watch::note_silence() {
  constexpr std::size_t flags = 6;
  constexpr std::size_t exit_code = 49;
  constexpr std::uint64_t exiting = 4;  // Linux sets PF_EXITING before it closes a process's files.
  constexpr std::int64_t signals = 128;
  has_lost_sight_ = numbers_[has_given_up] != 0;
  const Names status = process_status(process_);
  if (status.size() <= exit_code) return;
  if (status.front() != "Z" && (std::stoull(status[flags]) & exiting) == 0) has_lost_sight_ = true;
  seen_.signal = static_cast<int>(parse_integer(status[exit_code]).value_or(0) % signals);
}

RankPosition Watch::position(RankPosition::Fate fate, int rank) {
  keep_up();
  RankPosition position = seen_;
  position.fate = fate;
  position.was_stalled = clock_.is_stalled() && fate != RankPosition::Fate::finished;
  if (clock_.progress_s() > 0) position.progress_unix_s = clock_.progress_s();
  if (fate == RankPosition::Fate::let_down) position.progress_unix_s = called_s_;
  position.unix_s = unix_seconds();
  if (lost_count_) return position;
  std::map<std::string, std::size_t> groups;
  for (std::size_t at = 0; at < routes_.size(); ++at) {
    const Json& route = routes_[at];
    const int to = route.at("to");
    const int from = route.at("from");
    if (!groups.try_emplace(channels_[at], position.groups.size()).second) continue;
    CallGroup& group = position.groups.emplace_back(text_at(route, "group"), text_at(route, "description"));
    group.ranks = route.at("ranks").get<std::vector<int>>();
    group.issued = issued_[channels_[at]];
    if (to == from) continue;
    group.ranks = to == MessagePeers::none ? std::vector{from, rank} : std::vector{rank, to};
    group.name += fmt::format(" from {} to {}", group.ranks[0], group.ranks[1]);
  }
  // A rank that has finished is only ever asked how far it got.
  std::map<IssuedKind, std::uint32_t> kinds;
  for (const Call& call : fate == RankPosition::Fate::finished ? std::deque<Call>() : calls_) {
    const Json& route = routes_[call.route];
    IssuedKind kind{groups.at(channels_[call.route]), text_at(route, "op")};
    kind.peers = {route.at("to"), route.at("from")};
    if (kind.is_message()) kind.op = kind.peers.to == MessagePeers::none ? "recv" : "send";
    if (kind.op == "all_reduce" && call.bytes == 0) kind.op = "barrier";
    if (kind.op == "all_reduce" || kind.op == "reduce_scatter")
      kind.arguments = fmt::format("{:.0f} bytes", call.bytes);
    const auto [known, is_new] = kinds.try_emplace(kind, position.kinds.size());
    if (is_new) position.kinds.push_back(kind);
    position.calls.push_back({call.number, known->second});
  }
  return position;
}

}  // namespace lockstep
