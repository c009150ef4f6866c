// The verdict on a cluster, from an acceptance run or from logs of collective tests.

#pragma once

#include "analyzer/analysis/acceptance/coverage.hpp"
#include "analyzer/analysis/acceptance/inventory.hpp"
#include "analyzer/analysis/cases.hpp"
#include "analyzer/analysis/gate.hpp"
#include "record/run.hpp"

namespace lockstep {

// Finds the workers that compute wrongly, from their checksums of the same work.

struct Corruption {
  std::size_t compared = 0;                  ///< The workers that have checksums.
  std::vector<const Worker*> wrong = {};     ///< They differ from themselves, or from most of their kind.
  std::vector<const Worker*> disputed = {};  ///< They differ from each other, and none has a majority.
  std::vector<const Worker*> alone = {};  ///< The only ones of their kind, and so compared with themselves.

  bool found() const { return !wrong.empty() || !disputed.empty(); }
};

Corruption find_corruption(const Run& run);

// Which of the expected hosts and GPUs were there, and stayed alive.

/// A rank whose silence ended a launch.
struct LostRank {
  int rank = 0;
  std::string host = {};  ///< Empty if it never connected.
  std::string error = {};
  bool is_certain = false;  ///< If not, the one host that accuses it may have been cut off itself.
};

/// A host whose every test died, beside partners that finished others.
struct DeadHost {
  std::string host;
  std::size_t tests = 0;
};

struct Attendance {
  std::optional<LostRank> lost = {};
  std::vector<DeadHost> dead = {};
  Names missing_hosts = {};
  Names unlisted_hosts = {};  ///< Which took part, and are not among those that the user named.
  int hosts_short = 0;        ///< Of the number that the user expects.
  Names lacking_gpus = {};    ///< Hosts with fewer GPUs than each should have.
  int gpus_short = 0;         ///< Of the whole cluster's number.
  Names with_idle_gpus = {};  ///< Hosts that have, or should have, a GPU that no worker tested.

  bool fails() const {
    return lost || !dead.empty() || !missing_hosts.empty() || hosts_short > 0 || !lacking_gpus.empty() ||
           gpus_short > 0;
  }
};

Attendance attendance_of(const RunList& runs, const AcceptanceLimits& limits);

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
