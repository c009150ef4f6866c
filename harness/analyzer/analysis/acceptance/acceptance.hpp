// The verdict on a cluster, from an acceptance run or from logs of collective tests.

#pragma once

#include "analyzer/analysis/acceptance/attendance.hpp"
#include "analyzer/analysis/acceptance/corruption.hpp"
#include "analyzer/analysis/acceptance/coverage.hpp"
#include "analyzer/analysis/acceptance/inventory.hpp"
#include "analyzer/analysis/gate.hpp"

namespace lockstep {

struct ClusterCheck {
  RunList runs = {};  ///< One launch of ours, or any number of tests.
  AcceptanceLimits limits = {};
  Names hosts = {};
  Attendance attendance = {};
  std::vector<InventoryEntry> inventory = {};
  ClusterLinks links = {};
  std::vector<Figure> figures = {};
  Corruption corruption = {};
  std::vector<const Worker*> faulty_gpus = {};  ///< By NVML's word.
  RunList with_wrong_values = {};
  Gaps gaps = {};
  Names unreadable = {};  ///< Why files were skipped. Any of them may have been a test of this cluster.

  std::size_t possible_pairs() const { return hosts.size() * (hosts.size() - 1) / 2; }
  bool is_of_logs() const { return is_collective_test(*runs.front()); }

  /// `regression` stands for a cluster that fails. It passes only if all that was expected was tested, and
  /// good.
  Verdict verdict() const;

  /// Those with a fault of their own. A fault of the fabric, or one that every host has, is mended elsewhere.
  Names hosts_to_drain() const;
};

struct Acceptance {
  std::vector<ClusterCheck> clusters = {};

  /// The worst cluster's. Without one, it cannot tell.
  Verdict verdict() const;
};

/// An attempt that was run again is left out.
Acceptance check_clusters(const RunList& attempts, const AcceptanceLimits& limits = {},
                          const Names& unreadable = {});

}  // namespace lockstep
