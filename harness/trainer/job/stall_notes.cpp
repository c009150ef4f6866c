#include "trainer/job/stall_notes.hpp"

#include "core/time.hpp"

namespace lockstep {

StallNotes::StallNotes(Watchdog& watchdog, Journal& journal) : watchdog_(watchdog), journal_(journal) {
  constexpr double look_s = 0.25;
  look();
  looks_.emplace(look_s, [this] { look(); });
}

void StallNotes::look() {
  const std::scoped_lock lock(mutex_);
  if (has_ended_) return;
  const RankPosition position = watchdog_.position();
  const auto steps = static_cast<double>(position.step.value_or(0));
  double progress = steps;
  for (const CallGroup& group : position.groups) progress += static_cast<double>(group.issued);
  const StallClock::Change change = clock_.look(unix_seconds(), progress, steps);
  if (change == StallClock::Change::stalled) write(RankPosition::Fate::stalled, 0);
  if (change == StallClock::Change::resumed) journal_.event("moving", Json::object());
}

void StallNotes::note_end(RankPosition::Fate fate, int signal) {
  const std::scoped_lock lock(mutex_);
  has_ended_ = true;
  if (fate != RankPosition::Fate::finished) write(fate, signal);
}

void StallNotes::write(RankPosition::Fate fate, int signal) {
  RankPosition position = watchdog_.position();
  position.fate = fate;
  position.signal = signal;
  position.was_stalled = clock_.is_stalled();
  position.progress_unix_s = clock_.progress_s();
  position.unix_s = unix_seconds();
  journal_.event("position", position_event(position));
}

}  // namespace lockstep
