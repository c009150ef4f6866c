// The parts of fatal_incident that set the ranks' calls against each other.

#pragma once

#include "analyzer/analysis/incidents/incidents.hpp"

namespace lockstep {

/// Each fills in the culprits, or `stuck_in`, and is false if it finds nothing. `has_stopped` says that the
/// job is known not to be moving.
bool find_mismatch(const Run& run, Incident& incident);
bool follow_waits(const Run& run, bool has_stopped, Incident& incident);

NamedCall named(const Worker& worker, const IssuedCall& call);

/// The calls just before `end` that a rank has made in the same order before. One that has just left out a
/// call, or changed one, has few.
struct Habit {
  std::size_t length = 0;
  std::size_t next = 0;  ///< The place of the call that followed them then.
};
Habit habit_before(const RankPosition& position, std::size_t end);

/// Of ranks with their habits' lengths, those that stand out, or else all. Where at least half of them make a
/// call for the first time, and the others `may_have_left_out` that call, it is those others.
std::vector<int> breakers_of_habit(const std::map<int, std::size_t>& lengths, bool may_have_left_out);

}  // namespace lockstep
