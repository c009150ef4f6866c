// The verdict on a cluster in words, which `links`, the report and the end of an acceptance run share.

#pragma once

#include "analyzer/analysis/acceptance/acceptance.hpp"
#include "analyzer/report/charts.hpp"
#include "analyzer/report/table.hpp"

namespace lockstep {

struct Certificate {
  std::string verdict;  ///< One sentence that begins with PASS, FAIL or CANNOT TELL.
  Names causes;         ///< What is at fault, and what to check.
  Names details;
  Names not_tested;    ///< Clauses. Those that keep the cluster from passing come first.
  std::string tested;  ///< "4 hosts, 6 links on all 6 pairs of hosts, and 4 workers"
  std::string date;    ///< "2026-03-02 14:05 UTC", or nothing for logs that have no date.
  std::string limits;  ///< "at least 80 Gbit/s on every link, ...", or nothing.
};

Certificate certificate_of(const ClusterCheck& check);

/// The launch's path, or the name of the logs' folder.
std::string cluster_name(const ClusterCheck& check);

/// As a list that Slurm takes. Empty if there is none.
std::string drain_list(const Names& hosts);

/// What a row of `analyzer links` is about.
enum class AcceptanceRows : std::uint8_t { pair, figure, host };

/// Its lead and its status say whether every cluster passes, and it closes with the hosts to drain.
Table acceptance_table(const Acceptance& acceptance, AcceptanceRows rows = AcceptanceRows::pair);

// A cluster's figures beside their expectations, and its inventory.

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

/// The matrix of the links between hosts. `name` is what the report's chooser calls the run.
Chart link_chart(const ClusterCheck& check, const std::string& name);

}  // namespace lockstep
