// What should have been tested, and was not. Any of it keeps a cluster from passing.

#pragma once

#include "analyzer/analysis/acceptance/figures.hpp"

namespace lockstep {

/// Hosts that have the same cards left over.
struct UntestedCards {
  Names cards;
  bool is_certain = true;  ///< If not, some link could not tell which card it used.
  Names hosts = {};
};

/// A test that is usual in a survey, and the hosts or pairs that were not judged by it.
struct MissedTest {
  const Run* example = nullptr;
  std::vector<Names> by = {};
};

/// Every pair of hosts should have a log, unless they are more than this.
constexpr std::size_t most_hosts_for_all_pairs = 32;
constexpr std::size_t fewest_partners = 6;

struct Gaps {
  RunList unfinished = {};
  RunList partly_read = {};
  RunList on_unknown_hosts = {};
  std::vector<UntestedCards> untested_cards = {};
  bool paired_first_ranks_only = false;  ///< As the earliest archives did.
  std::vector<Names> pairs_without_log = {};
  Names thinly_linked_hosts = {};  ///< With too few partners, or cut off from the others by untested pairs.
  std::vector<MissedTest> missed_tests = {};
  Names hosts_without_health = {};
  bool lacks_standard = false;  ///< Whether some link or worker has no rating, no peer and no limit.

  /// Whether a limit is on something that was not measured.
  bool lacks_rate = false;
  bool lacks_latency = false;
  bool lacks_compute = false;

  bool any() const {
    return !unfinished.empty() || !partly_read.empty() || !on_unknown_hosts.empty() ||
           !untested_cards.empty() || paired_first_ranks_only || !pairs_without_log.empty() ||
           !thinly_linked_hosts.empty() || !missed_tests.empty() || !hosts_without_health.empty() ||
           lacks_standard || lacks_rate || lacks_latency || lacks_compute;
  }
};

Gaps gaps_of(const RunList& runs, const ClusterLinks& links, const std::vector<Figure>& figures,
             const AcceptanceLimits& limits);

}  // namespace lockstep
