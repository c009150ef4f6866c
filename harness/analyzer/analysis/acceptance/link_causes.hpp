// Finds what the slow links have in common.

#pragma once

#include "analyzer/analysis/acceptance/measured_links.hpp"

namespace lockstep {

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

}  // namespace lockstep
