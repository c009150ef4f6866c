#include "analyzer/analysis/acceptance/links.hpp"

#include <algorithm>
#include <set>

#include "core/hostlist.hpp"
#include "core/stats.hpp"

namespace lockstep {
namespace {

/// A limit may cut through links that are all alike. So a cause is named only for links this far behind
/// others.
constexpr double far_behind = 0.85;

/// Cards are the nodes, and the links that were found good or slow the edges.
class CauseFinder {
 public:
  explicit CauseFinder(const std::vector<MeasuredLink>& links) {
    std::map<NetworkCard, std::size_t> numbers;
    const auto number_of = [&](const NetworkCard& card) {
      const auto [found, is_new] = numbers.emplace(card, nodes_.size());
      if (is_new) nodes_.push_back({card});
      return found->second;
    };
    for (const MeasuredLink& link : links) {
      if (!link.rate || link.outcome == Outcome::unproven || link.is_within_host()) continue;
      const Edge edge{{number_of(link.cards[0]), number_of(link.cards[1])},
                      link.gbps() / link.expectation.of_peers.value_or(1),
                      link.is_slow(),
                      link.is_slow()};
      for (const std::size_t end : {0, 1})
        nodes_[edge.ends.at(end)].edges[edge.ends.at(1 - end)] = edges_.size();
      edges_.push_back(edge);
    }
  }

  LinkCauses find() {
    if (std::ranges::none_of(edges_, &Edge::slow)) return {};
    LinkCauses causes;
    causes.slow_rails = slow_rails();
    causes.splits = splits();
    causes.suspects = suspects();
    causes.unexplained = std::ranges::count_if(edges_, &Edge::unexplained);
    return causes;
  }

 private:
  struct Edge {
    std::array<std::size_t, 2> ends;
    double share;  ///< Of its peers' rate, since tests of several kinds may stand for the links.
    bool slow;
    bool unexplained;
  };
  struct Node {
    NetworkCard card;
    std::map<std::size_t, std::size_t> edges = {};  ///< By the node at the other end.
  };

  const std::string& rail_of(const Edge& edge) const { return nodes_[edge.ends[0]].card.name; }

  /// A second network that is slow by design looks like this, and so does a faulty switch.
  Names slow_rails() {
    std::map<std::string, std::vector<Edge*>> by_rail;
    for (Edge& edge : edges_) by_rail[rail_of(edge)].push_back(&edge);
    if (std::ranges::all_of(edges_, &Edge::slow)) return {};
    Names rails;
    for (const auto& [name, edges] : by_rail) {
      if (name.empty() || edges.size() < 3 || !std::ranges::all_of(edges, &Edge::slow)) continue;
      rails.push_back(name);
      for (Edge* edge : edges) edge->unexplained = false;
    }
    return rails;
  }

  /// One good link does not join two groups if its ends disagree about most of the partners that they share.
  bool joins_its_ends(const Edge& edge) const {
    if (edge.slow) return false;
    int shared = 0;
    int disputed = 0;
    const std::map<std::size_t, std::size_t>& theirs = nodes_[edge.ends[1]].edges;
    for (const auto& [partner, own] : nodes_[edge.ends[0]].edges) {
      const auto other = theirs.find(partner);
      if (other == theirs.end()) continue;
      ++shared;
      disputed += edges_[own].slow != edges_[other->second].slow ? 1 : 0;
    }
    return shared < 3 || 2 * disputed <= shared;
  }

  /// For each node, the first of those that good links join it to.
  std::vector<std::size_t> groups_by_good_links() const {
    std::vector<std::size_t> groups(nodes_.size(), nodes_.size());
    for (std::size_t first = 0; first < nodes_.size(); ++first) {
      if (groups[first] < first) continue;
      groups[first] = first;
      for (std::vector<std::size_t> unvisited = {first}; !unvisited.empty();) {
        const Node& node = nodes_[unvisited.back()];
        unvisited.pop_back();
        for (const auto& [partner, edge] : node.edges) {
          if (groups[partner] <= first || !joins_its_ends(edges_[edge])) continue;
          groups[partner] = first;
          unvisited.push_back(partner);
        }
      }
    }
    return groups;
  }

  std::vector<FabricSplit> splits() {
    const std::vector<std::size_t> groups = groups_by_good_links();
    std::map<std::size_t, std::set<std::string, NaturalOrder>> members;
    for (std::size_t node = 0; node < nodes_.size(); ++node)
      members[groups[node]].insert(nodes_[node].card.host);
    std::map<std::string, std::vector<Edge*>> crossing;
    std::vector<double> good_shares;
    for (Edge& edge : edges_) {
      const std::size_t a = groups[edge.ends[0]];
      const std::size_t b = groups[edge.ends[1]];
      if (!edge.slow) good_shares.push_back(edge.share);
      if (edge.unexplained && a != b && members[a].size() > 1 && members[b].size() > 1)
        crossing[rail_of(edge)].push_back(&edge);
    }
    std::vector<FabricSplit> found;
    for (const auto& [rail, edges] : crossing) {
      std::vector<double> shares;
      std::set<Names> sides;
      for (const Edge* edge : edges) {
        shares.push_back(edge->share);
        for (const std::size_t end : edge->ends)
          sides.emplace(members[groups[end]].begin(), members[groups[end]].end());
      }
      if (edges.size() < 3 || median(shares) >= far_behind * median(good_shares)) continue;
      for (Edge* edge : edges) edge->unexplained = false;
      const std::vector<Names> hosts(sides.begin(), sides.end());
      auto split = std::ranges::find(found, hosts, &FabricSplit::groups);
      if (split == found.end()) split = found.insert(split, {hosts});
      if (!rail.empty()) split->cards.push_back(rail);
      split->slow_links += edges.size();
    }
    return found;
  }

  std::vector<double> unexplained_shares(const Node& node) const {
    std::vector<double> shares;
    for (const auto& [partner, edge] : node.edges) {
      if (edges_[edge].unexplained) shares.push_back(edges_[edge].share);
    }
    return shares;
  }

  /// The usual rate, over the node's partners, of the best that each reaches.
  double partners_share(const Node& node) const {
    std::vector<double> best;
    for (const auto& [partner, unused] : node.edges) {
      double& share = best.emplace_back();
      for (const auto& [other, edge] : nodes_[partner].edges) share = std::max(share, edges_[edge].share);
    }
    return usual_rate(best, far_behind);
  }

  /// The card with the most slow links goes first, so that its partners are not blamed for them.
  std::vector<SuspectHost> suspects() {
    std::vector<std::tuple<std::ptrdiff_t, double, std::size_t>> order;
    for (std::size_t node = 0; node < nodes_.size(); ++node) {
      if (const std::vector<double> shares = unexplained_shares(nodes_[node]); !shares.empty())
        order.emplace_back(-std::ssize(shares), median(shares), node);
    }
    std::ranges::sort(order);
    const auto all = static_cast<std::size_t>(std::ranges::count_if(edges_, &Edge::unexplained));
    std::map<std::string, SuspectHost, NaturalOrder> by_host;
    for (const auto& [count, share, number] : order) {
      const Node& node = nodes_[number];
      const std::vector<double> shares = unexplained_shares(node);
      const auto slow = static_cast<std::size_t>(-count);
      if (shares.size() < 2 || (2 * slow < node.edges.size() && shares.size() < all) ||
          median(shares) >= far_behind * partners_share(node))
        continue;
      SuspectHost& suspect = by_host.try_emplace(node.card.host, SuspectHost{node.card.host}).first->second;
      if (!node.card.name.empty()) suspect.cards.push_back(node.card.name);
      suspect.links += node.edges.size();
      for (const auto& [partner, edge] : node.edges) {
        suspect.slow_links += edges_[edge].slow ? 1 : 0;
        edges_[edge].unexplained = false;
      }
    }
    std::vector<SuspectHost> found;
    for (auto& [host, suspect] : by_host) {
      std::ranges::sort(suspect.cards);
      found.push_back(std::move(suspect));
    }
    return found;
  }

  std::vector<Node> nodes_;
  std::vector<Edge> edges_;
};

}  // namespace

LinkCauses causes_of(const std::vector<MeasuredLink>& links) { return CauseFinder(links).find(); }

}  // namespace lockstep
