#pragma once

#include <mutex>

#include "record/journal.hpp"
#include "trainer/comm/watchdog.hpp"

namespace lockstep {

/// Writes into the journal where this rank stands: when it stalls, and when it ends before its time.
class StallNotes {
 public:
  StallNotes(Watchdog& watchdog, Journal& journal);

  void note_end(RankPosition::Fate fate, int signal = 0);

 private:
  void look();
  void write(RankPosition::Fate fate, int signal);

  Watchdog& watchdog_;
  Journal& journal_;
  std::mutex mutex_;
  StallClock clock_;
  bool has_ended_ = false;
  std::optional<Periodic> looks_;
};

}  // namespace lockstep
