// lockstep-journal: the half of the recorder that turns a script's marks into a journal and an archive.
//
// It is a process of its own, so that no library of ours is loaded beside PyTorch's, no fault of ours can end
// the training, and a script that is killed still has its last steps written. Its standard input is a socket
// to the script. A frame there is a 32-bit kind, a 32-bit length, and either marks or a message in JSON. The
// only reply is one line before the end: "note: TEXT" or "error: TEXT".

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <functional>

#include "core/error.hpp"
#include "core/version.hpp"
#include "recorder/recording.hpp"

namespace lockstep {
namespace {

/// lockstep_bench/record/writer.py passes the same word.
constexpr std::string_view protocol = "--marks-3";
constexpr std::uint32_t marks_frame = 0;

/// Calls `meanwhile` while nothing comes.
bool receive(void* bytes, std::size_t count, const std::function<void()>& meanwhile) {
  constexpr int look_ms = 100;
  for (std::span left(static_cast<char*>(bytes), count); !left.empty();) {
    pollfd input{STDIN_FILENO, POLLIN, 0};
    if (poll(&input, 1, look_ms) < 1) {
      meanwhile();
      continue;
    }
    const ssize_t got = read(STDIN_FILENO, left.data(), left.size());
    if (got <= 0) return false;
    left = left.subspan(got);
  }
  return true;
}

/// The journal opens when the script has shown its phases, in its second step. Before that, one is written
/// only if the script stalls or ends badly.
class StartUp {
 public:
  explicit StartUp(Watch& watch) : watch_(watch) {}

  void join(const Json& message) { joined_ = message; }

  void look_for_stall() {
    if (joined_.is_null()) return watch_.keep_up();
    const StallClock::Change change = watch_.look(0, 0);
    if (change != StallClock::Change::none) file().note(change, step());
  }

  /// `opening` is null if the script has ended without training.
  void end(const Json& opening) {
    if (file_) file_->discard(opening);
  }

  std::string close(const Json& finish) {
    if (!joined_.is_null() && text_at(finish, "status") != "complete") return file().close(finish, step());
    end({});
    return "";
  }

 private:
  RankJournal& file() { return file_ ? *file_ : file_.emplace(joined_, watch_); }

  /// Two updates may be two steps, or one step of two optimizers.
  std::optional<std::int64_t> step() const {
    const auto updates = static_cast<std::int64_t>(watch_.updates());
    return updates > 1 ? std::nullopt : std::optional(updates);
  }

  Watch& watch_;
  Json joined_;
  std::optional<RankJournal> file_;
};

std::string serve(Watch& watch) {
  StartUp start_up(watch);
  std::optional<Recording> recording;
  std::array<std::uint32_t, 2> head{};
  std::string body;
  std::vector<double> numbers;
  const auto look = [&] { recording ? recording->look_for_stall() : start_up.look_for_stall(); };
  const auto close = [&](const Json& finish) {
    return recording ? recording->close(finish) : start_up.close(finish);
  };
  while (receive(head.data(), sizeof head, look)) {
    body.resize(head[1]);
    if (!receive(body.data(), body.size(), look)) break;
    if (head[0] == marks_frame) {
      numbers.resize(body.size() / sizeof(double));
      std::memcpy(numbers.data(), body.data(), numbers.size() * sizeof(double));
      recording.value().take_marks(numbers);
      continue;
    }
    const Json message = parse_json(body, "the script's message");
    if (text_at(message, "message") == "finish") return close(message);
    if (recording) {
      recording->take_message(message);
    } else if (text_at(message, "message") == "join") {
      start_up.join(message);
    } else {
      start_up.end(message);
      recording.emplace(message, watch);
    }
  }
  watch.note_silence();
  return close({});
}

void reply(const std::string& line) { send(STDIN_FILENO, line.data(), line.size(), MSG_NOSIGNAL); }

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) {
  using namespace lockstep;
  if (argc != 6 || argv[1] != protocol) {
    fmt::print(stderr, "lockstep-journal is started by python -m lockstep_bench.record of Lockstep {}\n",
               version());
    return exit_status::bad_input;
  }
  // A script must not find a child that it never started. A signal to the whole job is for the script to
  // handle, and this process ends when the script has.
  for (const int number : {SIGTERM, SIGINT, SIGHUP, SIGUSR1, SIGUSR2, SIGXFSZ, SIGPIPE})
    static_cast<void>(std::signal(number, SIG_IGN));
  if (const pid_t child = fork(); child != 0) return child > 0 ? exit_status::done : exit_status::failed;
  setsid();
  try {
    Watch watch(std::stoi(argv[2]), std::stoi(argv[3]), std::stoi(argv[4]), std::stoi(argv[5]));
    reply("note: " + serve(watch));
    return exit_status::done;
  } catch (const std::exception& error) {
    reply(fmt::format("error: {}", error.what()));
    return exit_status::failed;
  }
}
