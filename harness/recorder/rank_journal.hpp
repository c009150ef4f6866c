#pragma once

#include <optional>

#include "record/journal.hpp"
#include "record/journal_claim.hpp"
#include "recorder/shared_folder.hpp"
#include "recorder/watch.hpp"

namespace lockstep {

/// One rank's journal, with its start, its stalls and its end.
class RankJournal {
 public:
  /// Opens the journal that an "open" or a "join" message describes.
  RankJournal(const Json& opening, Watch& watch);

  Journal& journal() { return *journal_; }

  /// Throws if a write has failed.
  void check() const;

  /// Writes where the script stands once it has stalled, and again that it has gone on.
  void note(StallClock::Change change, std::optional<std::int64_t> step);

  /// Without a "finish" message the script was killed or its recording ended early, and the journal is not
  /// packed. Gives a sentence for the user, if there is one.
  std::string close(const Json& finish, std::optional<std::int64_t> step);

  /// Removes it. `successor` is the "open" message of the one that takes its place, or null.
  void discard(const Json& successor);

 private:
  void write_position(RankPosition::Fate fate, std::optional<std::int64_t> step, int signal);

  SharedFolder folder_;
  std::optional<JournalClaim> claim_;
  std::optional<Journal> journal_;
  int rank_;
  std::string backend_;
  Watch& watch_;
};

}  // namespace lockstep
