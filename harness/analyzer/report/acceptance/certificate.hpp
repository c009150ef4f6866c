// The verdict on a cluster in words, which `links`, the report and the end of an acceptance run share.

#pragma once

#include "analyzer/analysis/acceptance/acceptance.hpp"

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

}  // namespace lockstep
