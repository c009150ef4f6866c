// A cluster's figures beside their expectations, and its inventory.

#pragma once

#include "analyzer/analysis/acceptance/acceptance.hpp"
#include "analyzer/report/table.hpp"

namespace lockstep {

/// A row for each link, for each test of each worker, and for each collective.
Table figure_table(const ClusterCheck& check);

/// A row for each kind of test, about its worst figure.
Table test_summary_table(const ClusterCheck& check);

/// A row for each worker or, if they are many, for each that fails.
Table worker_share_table(const ClusterCheck& check);

/// A row for each value of each property, with the hosts that have it.
Table inventory_table(const ClusterCheck& check);

/// A row for each host, with its inventory and whether to drain it.
Table host_table(const ClusterCheck& check);

}  // namespace lockstep
