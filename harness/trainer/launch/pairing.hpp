#pragma once

#include "core/names.hpp"
#include "trainer/launch/placement.hpp"

namespace lockstep {

/// Each host's ranks. Hosts are in the order of their first ranks.
std::vector<std::vector<int>> ranks_by_host(const std::vector<RankHardware>& rank_hardware);

/// Two ranks that time the link between their hosts.
struct LinkTurn {
  int first;  ///< On the earlier host.
  int second;
  std::size_t pass = 0;           ///< How often their hosts have been paired before.
  bool ranks_met_before = false;  ///< Whether this pass is there only for the sake of more cards.
};

/// Rounds in which no host appears twice, since its ranks may share a card. Two hosts meet in several passes:
/// their first ranks, their second ranks, and so on, until every rank has had a turn and there have been
/// `least_passes`. On one host it is ranks 0 and 1.
///
/// Unless `all_pairs` is set, a pass has at most eight rounds however many hosts there are. A host then meets
/// the two beside it, which often share its switch, and about six that are spread over the cluster.
std::vector<std::vector<LinkTurn>> link_rounds(const std::vector<RankHardware>& rank_hardware,
                                               std::size_t least_passes, bool all_pairs);

/// Groups of ranks, each in rising order, in which no two share anything. `shared` names what each rank uses.
using Turns = std::vector<std::vector<int>>;
Turns turns_at(const Names& shared);

}  // namespace lockstep
