#include "launch/pairing.hpp"

#include <map>
#include <set>

namespace lockstep {

std::vector<std::vector<RankPair>> link_rounds(const std::vector<Seat>& seats) {
  std::set<std::string> hosts;
  std::vector<int> firsts;
  for (std::size_t rank = 0; rank < seats.size(); ++rank) {
    if (hosts.insert(seats[rank].host_id).second) firsts.push_back(static_cast<int>(rank));
  }
  if (firsts.size() == 1 && seats.size() > 1) firsts.push_back(1);
  // For a given a + b, each host has one partner.
  std::vector<std::vector<RankPair>> rounds(firsts.size());
  for (std::size_t a = 0; a < firsts.size(); ++a) {
    for (std::size_t b = a + 1; b < firsts.size(); ++b)
      rounds[(a + b) % firsts.size()].emplace_back(firsts[a], firsts[b]);
  }
  return rounds;
}

std::vector<std::vector<int>> machine_turns(const std::vector<Seat>& seats) {
  std::map<std::string, std::size_t> seen;
  std::vector<std::vector<int>> turns;
  for (std::size_t rank = 0; rank < seats.size(); ++rank) {
    const std::size_t turn = seen[seats[rank].machine_id]++;
    if (turn == turns.size()) turns.emplace_back();
    turns[turn].push_back(static_cast<int>(rank));
  }
  return turns;
}

}  // namespace lockstep
