// The sentences on incidents, which `diagnose`, `workers`, `explain` and the report share.

#pragma once

#include "analyzer/analysis/incidents/incidents.hpp"

namespace lockstep {

std::string_view name_of(Incident::Kind kind);
std::string_view name_of(Incident::Cause cause);

/// Those of the ranks to blame that are known, each once.
Names hosts_to_blame(const Incident& incident);

/// What happened, when, to whom, and what it cost. One or two sentences.
std::string describe_incident(const Incident& incident);

/// What to do about it. Empty if the sentence above says all.
std::string remedy_for(const Incident& incident);

/// The run's costliest spell or series of pauses, and where to find the rest. Empty without any.
std::string describe_worst_slowdown(const Run& run);

/// The same for some incidents, which must be spells and pauses: a sentence for each cause, the costliest
/// first.
Names describe_slowdowns(const std::vector<Incident>& incidents);

/// A sentence for each Python stack, with the ranks that have it. The rarest come first.
Names describe_stacks(const Run& run);

/// "rank 3", "ranks 0 to 7 and 9".
std::string ranks_text(const std::vector<int>& ranks);

}  // namespace lockstep
