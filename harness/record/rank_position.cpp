#include "record/rank_position.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "core/error.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

constexpr std::array<std::string_view, 6> fate_names = {"dumped", "stalled",  "finished",
                                                        "failed", "let_down", "killed"};

constexpr double shortest_stall_s = 5;
constexpr double steps_in_a_stall = 3;
constexpr double dying_s = 2;  // A rank whose collective has timed out stirs once more, as it unwinds.

}  // namespace

Json position_event(const RankPosition& position) {
  Json event = {{"fate", fate_names.at(static_cast<std::size_t>(position.fate))},
                {"was_stalled", position.was_stalled},
                {"is_frozen", position.is_frozen},
                {"is_waiting", position.is_waiting},
                {"signal", position.signal},
                {"step", position.step ? Json(*position.step) : Json()},
                {"progress_unix_s", or_null(position.progress_unix_s)},
                {"unix_s", or_null(position.unix_s)},
                {"stack", position.stack}};
  for (const CallGroup& group : position.groups)
    event["groups"].push_back({group.name, group.description, group.ranks, group.issued});
  for (const IssuedKind& kind : position.kinds)
    event["kinds"].push_back({kind.group, kind.op, kind.arguments, kind.peers.to, kind.peers.from});
  for (const IssuedCall& call : position.calls) event["calls"].push_back({call.kind, call.number});
  return event;
}

RankPosition position_from_event(const Json& event, int workers, const std::string& place) {
  const auto damaged = [&] { return InputError("{}: its record of where the rank stood is damaged", place); };
  const auto whole = [&](const Json& value, double least, double limit) {
    const std::optional<double> number = as_number(value);
    if (!(number >= least && number < limit)) throw damaged();
    return static_cast<std::int64_t>(number.value_or(0));
  };
  const auto rank = [&](const Json& value, int least) {
    return static_cast<int>(whole(value, least, workers));
  };
  const auto rows = [&](const char* key, std::size_t width) -> const Json& {
    for (const Json& row : member(event, key)) {
      if (!row.is_array() || row.size() < width) throw damaged();
    }
    return member(event, key);
  };
  constexpr double greatest_count = 9e15;
  const auto* fate = std::ranges::find(fate_names, text_at(event, "fate"));
  if (fate == fate_names.end()) throw damaged();
  RankPosition position{.fate = static_cast<RankPosition::Fate>(fate - fate_names.begin()),
                        .was_stalled = member(event, "was_stalled") == true,
                        .is_frozen = member(event, "is_frozen") == true,
                        .is_waiting = member(event, "is_waiting") == true,
                        .progress_unix_s = number_at(event, "progress_unix_s"),
                        .unix_s = number_at(event, "unix_s")};
  position.signal = static_cast<int>(whole(member(event, "signal"), 0, 128));
  if (!member(event, "step").is_null()) position.step = whole(member(event, "step"), 0, greatest_count);
  for (const Json& frame : member(event, "stack")) position.stack.push_back(as_text(frame));
  for (const Json& row : rows("groups", 4)) {
    CallGroup& group = position.groups.emplace_back(as_text(row[0]), as_text(row[1]));
    for (const Json& each : row[2]) group.ranks.push_back(rank(each, 0));
    group.issued = whole(row[3], 0, greatest_count);
  }
  for (const Json& row : rows("kinds", 5)) {
    IssuedKind& kind =
        position.kinds.emplace_back(whole(row[0], 0, static_cast<double>(position.groups.size())));
    kind.op = as_text(row[1]);
    kind.arguments = as_text(row[2]);
    kind.peers = {rank(row[3], MessagePeers::none), rank(row[4], MessagePeers::none)};
  }
  for (const Json& row : rows("calls", 2)) {
    const std::int64_t kind = whole(row[0], 0, static_cast<double>(position.kinds.size()));
    position.calls.push_back({whole(row[1], 0, greatest_count), static_cast<std::uint32_t>(kind)});
  }
  return position;
}

bool add_frame(Names& stack, std::string_view file, std::int64_t line, std::string_view function) {
  constexpr std::size_t kept_frames = 24;
  constexpr std::size_t longest_name = 128;
  const bool is_ours = file.find("lockstep_bench/record/") != std::string_view::npos;
  if (!is_ours && !file.starts_with("<frozen") && !file.ends_with("/c10d_logger.py") &&
      !file.ends_with("torch/nn/modules/module.py"))
    stack.push_back(
        printable(fmt::format("{}:{} in {}", file.substr(file.rfind('/') + 1).substr(0, longest_name), line,
                              function.substr(0, longest_name))));
  return stack.size() < kept_frames && !(is_ours && function == "run_as_main");
}

// A job that has once come back from a pause, as from a checkpoint, may take half as long again next time.
// Its start-up says nothing of that.
StallClock::Change StallClock::look(double now_s, double progress, double steps) {
  if (steps != steps_) {
    if (steps_ >= 0 && steps > steps_ && !is_stalled_) step_s_ = (now_s - steps_s_) / (steps - steps_);
    steps_ = steps;
    steps_s_ = now_s;
  }
  const bool has_moved = std::exchange(progress_, progress) != progress;
  if (is_stalled_) {
    if (has_moved && !stirred_s_) stirred_s_ = now_s;
    if (!stirred_s_ || now_s - *stirred_s_ < dying_s) return Change::none;
    const double pause_s = *std::exchange(stirred_s_, std::nullopt) - std::exchange(progress_s_, now_s);
    if (steps_at_stall_ > 0) longest_pause_s_ = pause_s;
    is_stalled_ = false;
    return Change::resumed;
  }
  if (has_moved) progress_s_ = now_s;
  const double patience_s = std::max({shortest_stall_s, steps_in_a_stall * step_s_, 1.5 * longest_pause_s_});
  if (now_s - progress_s_ < patience_s) return Change::none;
  is_stalled_ = true;
  steps_at_stall_ = steps;
  return Change::stalled;
}

}  // namespace lockstep
