#pragma once

#include "launch/placement.hpp"

namespace lockstep {

using RankPair = std::pair<int, int>;

/// Every pair of hosts once, by their first ranks, in rounds in which no host appears twice.
/// On one host it is ranks 0 and 1.
std::vector<std::vector<RankPair>> link_rounds(const std::vector<Seat>& seats);

/// Groups of ranks in which no two share a machine.
std::vector<std::vector<int>> machine_turns(const std::vector<Seat>& seats);

}  // namespace lockstep
