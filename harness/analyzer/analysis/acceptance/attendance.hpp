// Which of the expected hosts and GPUs were there, and stayed alive.

#pragma once

#include "analyzer/analysis/cases.hpp"

namespace lockstep {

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

}  // namespace lockstep
