// lockstep-journal: the half of the recorder that turns a script's marks into a journal and an archive.
//
// It is a process of its own, so that no library of ours is loaded beside PyTorch's, no fault of ours can end
// the training, and a script that is killed still has its last steps written. Its standard input is a socket
// to the script. A frame there is a 32-bit kind, a 32-bit length, and either marks or a message in JSON. The
// only reply is one line before the end: "note: TEXT" or "error: TEXT".

#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <cstring>

#include "core/error.hpp"
#include "core/version.hpp"
#include "recorder/recording.hpp"

namespace lockstep {
namespace {

/// lockstep_bench/record/writer.py passes the same word.
constexpr std::string_view protocol = "--marks-2";
constexpr std::uint32_t marks_frame = 0;

bool receive(void* bytes, std::size_t count) { return std::fread(bytes, 1, count, stdin) == count; }

std::string serve() {
  std::optional<Recording> recording;
  std::array<std::uint32_t, 2> head{};
  std::string body;
  std::vector<double> numbers;
  while (receive(head.data(), sizeof head)) {
    body.resize(head[1]);
    if (!receive(body.data(), body.size())) break;
    if (head[0] == marks_frame) {
      numbers.resize(body.size() / sizeof(double));
      std::memcpy(numbers.data(), body.data(), numbers.size() * sizeof(double));
      recording.value().take_marks(numbers);
      continue;
    }
    const Json message = parse_json(body, "the script's message");
    if (text_at(message, "message") == "finish") return recording.value().close(message);
    if (recording) {
      recording->take_message(message);
    } else {
      recording.emplace(message);
    }
  }
  return recording ? recording->close({}) : "";
}

void reply(const std::string& line) { send(STDIN_FILENO, line.data(), line.size(), MSG_NOSIGNAL); }

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) {
  using namespace lockstep;
  if (argc != 2 || argv[1] != protocol) {
    fmt::print(stderr, "lockstep-journal is started by python -m lockstep_bench.record of Lockstep {}\n",
               version());
    return exit_status::bad_input;
  }
  // A script must not find a child that it never started. A signal to the whole job is for the script to
  // handle, and this process ends when the script has.
  for (const int number : {SIGTERM, SIGINT, SIGHUP, SIGUSR1, SIGUSR2, SIGXFSZ})
    static_cast<void>(std::signal(number, SIG_IGN));
  if (const pid_t child = fork(); child != 0) return child > 0 ? exit_status::done : exit_status::failed;
  setsid();
  try {
    reply("note: " + serve());
    return exit_status::done;
  } catch (const std::exception& error) {
    reply(fmt::format("error: {}", error.what()));
    return exit_status::failed;
  }
}
