#pragma once

#include <optional>
#include <span>

#include "recorder/rank_journal.hpp"
#include "recorder/script_log.hpp"

namespace lockstep {

/// One rank's record of a script. lockstep_bench/record/recording.py sends what this takes.
class Recording {
 public:
  /// How many numbers make up a mark: its kind, its three times, and its three values.
  static constexpr std::size_t mark_width = 7;

  /// Opens the journal that the "open" message describes.
  Recording(const Json& opening, Watch& watch);

  /// A "name" or a "route" that later marks refer to, a "pause", or a "warning".
  void take_message(const Json& message);
  void take_marks(std::span<const double> numbers);

  void look_for_stall();

  /// Writes what is left, and then does as RankJournal::close.
  std::string close(const Json& finish);

 private:
  void add_name(const Json& message);

  RankJournal file_;
  ScriptLog log_;
  StepFinder finder_;
  int workers_;
  Watch& watch_;
  double frames_ = 0;

  /// By the number of a name, its place among the schema's phases or metrics, if it has one.
  std::vector<std::optional<std::size_t>> places_;
};

}  // namespace lockstep
