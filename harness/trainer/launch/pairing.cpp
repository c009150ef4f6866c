#include "trainer/launch/pairing.hpp"

#include <cmath>
#include <map>
#include <numbers>
#include <set>

namespace lockstep {
namespace {

using HostRound = std::vector<std::pair<std::size_t, std::size_t>>;

/// Among the pairs whose numbers have one sum, modulo the hosts, each host has one partner.
HostRound pairs_with_sum(std::size_t sum, std::size_t hosts, std::size_t least_distance) {
  HostRound pairs;
  for (std::size_t a = 0; a < hosts; ++a) {
    if (const std::size_t b = (sum + hosts - a) % hosts; b >= a + least_distance) pairs.emplace_back(a, b);
  }
  return pairs;
}

std::vector<HostRound> host_rounds(std::size_t hosts, bool all_pairs) {
  constexpr std::size_t most_rounds = 8;
  std::vector<HostRound> rounds;
  if (all_pairs || hosts <= most_rounds) {
    for (std::size_t sum = 0; sum < hosts; ++sum) rounds.push_back(pairs_with_sum(sum, hosts, 1));
    return rounds;
  }
  rounds.resize(2);
  for (std::size_t a = 0; a + 1 < hosts; ++a) rounds[a % 2].emplace_back(a, a + 1);
  // Steps of the golden ratio spread the sums evenly, and line up with no size of rack.
  std::set<std::size_t> sums;
  for (double place = 0; rounds.size() < most_rounds; place = std::fmod(place + std::numbers::phi, 1)) {
    const auto sum = static_cast<std::size_t>(place * static_cast<double>(hosts));
    if (sums.insert(sum).second) rounds.push_back(pairs_with_sum(sum, hosts, 2));
  }
  return rounds;
}

}  // namespace

std::vector<std::vector<int>> ranks_by_host(const std::vector<RankHardware>& rank_hardware) {
  std::map<std::string, std::size_t> places;
  std::vector<std::vector<int>> hosts;
  for (std::size_t rank = 0; rank < rank_hardware.size(); ++rank) {
    const auto [place, fresh] = places.emplace(rank_hardware[rank].host_id, hosts.size());
    if (fresh) hosts.emplace_back();
    hosts[place->second].push_back(static_cast<int>(rank));
  }
  return hosts;
}

std::vector<std::vector<LinkTurn>> link_rounds(const std::vector<RankHardware>& rank_hardware,
                                               std::size_t least_passes, bool all_pairs) {
  std::vector<std::vector<int>> hosts = ranks_by_host(rank_hardware);
  if (hosts.size() == 1 && rank_hardware.size() > 1) hosts = {{0}, {1}};
  const std::vector<HostRound> pairings = host_rounds(hosts.size(), all_pairs);
  std::vector<std::vector<LinkTurn>> rounds;
  for (std::size_t at = 0; at < pairings.size(); ++at) {
    for (const auto& [a, b] : pairings[at]) {
      const std::size_t most_ranks = std::max(hosts[a].size(), hosts[b].size());
      for (std::size_t pass = 0; pass < std::max(most_ranks, least_passes); ++pass) {
        const std::size_t round = pass * pairings.size() + at;
        rounds.resize(std::max(rounds.size(), round + 1));
        // Ranks of equal place on their hosts are paired, since NCCL sends through the card at the receiver's
        // place, which is then the sender's own.
        rounds[round].push_back(
            {hosts[a][pass % hosts[a].size()], hosts[b][pass % hosts[b].size()], pass, pass >= most_ranks});
      }
    }
  }
  std::erase_if(rounds, [](const std::vector<LinkTurn>& round) { return round.empty(); });
  return rounds;
}

Turns turns_at(const Names& shared) {
  std::map<std::string, std::size_t> seen;
  Turns turns;
  for (std::size_t rank = 0; rank < shared.size(); ++rank) {
    const std::size_t turn = seen[shared[rank]]++;
    if (turn == turns.size()) turns.emplace_back();
    turns[turn].push_back(static_cast<int>(rank));
  }
  return turns;
}

}  // namespace lockstep
