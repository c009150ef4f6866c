#pragma once

#include "analyzer/analysis/acceptance/acceptance.hpp"
#include "analyzer/report/table.hpp"

namespace lockstep {

/// What a row of `analyzer links` is about.
enum class AcceptanceRows : std::uint8_t { pair, figure, host };

/// Its lead and its status say whether every cluster passes, and it closes with the hosts to drain.
Table acceptance_table(const Acceptance& acceptance, AcceptanceRows rows = AcceptanceRows::pair);

}  // namespace lockstep
