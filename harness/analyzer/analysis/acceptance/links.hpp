// Judges the links between a cluster's hosts.

#pragma once

#include "analyzer/analysis/acceptance/measured_links.hpp"
#include "analyzer/analysis/cases.hpp"

namespace lockstep {

// Finds what the slow links have in common.

/// A host whose slow links are far behind what their other ends reach elsewhere.
struct SuspectHost {
  std::string host;
  Names cards = {};       ///< Those of its cards that are to blame, where they have names.
  std::size_t links = 0;  ///< Of those cards.
  std::size_t slow_links = 0;
};

/// Groups of hosts whose links are good within each group, and slow between them.
struct FabricSplit {
  std::vector<Names> groups;
  Names cards = {};  ///< The rails on which it is so, where cards have names.
  std::size_t slow_links = 0;
};

struct LinkCauses {
  Names slow_rails = {};  ///< Names of cards that are slow on every host, where others are not.
  std::vector<FabricSplit> splits = {};
  std::vector<SuspectHost> suspects = {};
  std::size_t unexplained = 0;  ///< The slow links that none of those accounts for.
};

LinkCauses causes_of(const std::vector<MeasuredLink>& links);

/// What one TCP connection can be held to, whatever its card could carry.
constexpr double one_connection_gbps = 10;

/// A pair of hosts is described by its worst link, since a collective goes at the pace of that one.
struct HostPair {
  MeasuredLink worst;
  std::array<std::optional<double>, 2> least_gbps_from = {};  ///< Over all the pair's links.
  std::size_t measurements = 0;
  Status status = Status::complete;  ///< The worst of the runs that measured it.
  bool wrong_values = false;
  std::optional<double> greatest_latency_s = {};  ///< One way, over all the pair's links.
  bool late = false;                              ///< Whether that is beyond the user's limit.
};

struct CardSummary {
  NetworkCard card = {};
  double best_gbps = 0;
  std::size_t links = 0;
  std::size_t slow_links = 0;
};

struct ClusterLinks {
  /// One for each two cards, the slowest first. Of several measurements, a slow one stands, or else a good
  /// one.
  std::vector<MeasuredLink> links = {};
  std::vector<MeasuredLink> measurements = {};  ///< All that say something of their link.
  std::vector<HostPair> pairs = {};
  std::vector<CardSummary> cards = {};
  LinkCauses causes = {};

  std::vector<const MeasuredLink*> with(Outcome outcome) const;
};

/// Without a limit, a link is held to its cards' rate, to its peers, and to the best that it reached itself.
ClusterLinks judge_links(const RunList& runs, const AcceptanceLimits& limits);

/// Whether a slow link was fast enough for part of the time, or much faster at smaller sizes.
bool flaps(const MeasuredLink& link);
bool collapses(const MeasuredLink& link);

}  // namespace lockstep
