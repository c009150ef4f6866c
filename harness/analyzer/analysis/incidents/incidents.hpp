// What went wrong in a job, and what it cost. docs/incidents.md has the rules.

#pragma once

#include "analyzer/analysis/cases.hpp"

namespace lockstep {

/// A call that a rank did or did not make. `kind` and `group` point into some rank's RankPosition.
struct NamedCall {
  const IssuedKind* kind = nullptr;
  const CallGroup* group = nullptr;
  std::int64_t number = 0;
  int rank = 0;  ///< Whose record it is from.
};

/// A rank that is to blame for the end of a job, and why.
struct Culprit {
  enum class Reason : std::uint8_t {
    failed,
    killed,
    silent,  ///< It left no record of where it stood.
    frozen,
    never_came,
    left_early,
    gpu_stuck,  ///< It issued the call, but its GPU did not get through it.
    other_call,
    deadlocked,
  };

  int rank = 0;
  Reason reason = Reason::silent;
  std::optional<NamedCall> awaited = {};  ///< The call in which others wait for it.
  std::optional<NamedCall> own = {};      ///< The one that it made in its place.
};

struct Incident {
  enum class Kind : std::uint8_t { hang, crash, mismatch, slow_spell, pause, restart };

  /// Of a spell or a pause. `phase` is a rank's own work in that phase, with nothing more known of it.
  enum class Cause : std::uint8_t {
    unknown,
    phase,
    loading,
    garbage_collection,
    checkpoint,
    evaluation,
    network
  };

  const Run* run = nullptr;
  Kind kind = Kind::hang;
  std::vector<int> ranks = {};  ///< Those to blame, in order. Empty if none is known, or if all were alike.
  std::optional<std::int64_t> first_step = {};
  std::optional<std::int64_t> last_step = {};
  std::optional<double> lost_s = {};
  std::optional<double> began_unix_s = {};

  Cause cause = Cause::unknown;
  std::optional<std::size_t> phase = {};
  double own_s = 0;  ///< How much longer the average rank worked. The rest of `lost_s` it waited.

  std::vector<Culprit> culprits = {};
  std::optional<NamedCall> stuck_in = {};  ///< Without culprits: a call that all its members have entered.

  double downtime_s = 0;  ///< Of a restart, as is the next. The rest of `lost_s` is the new start-up.
  std::optional<double> repeated_steps = {};

  bool ends_the_job() const { return kind <= Kind::mismatch; }
};

/// Steps that were timed together, as those between two lines of a log are.
struct TimedSteps {
  std::int64_t first = 0;
  std::int64_t last = 0;
  double step_s = 0;
  bool is_steady = true;
  double start_s = 0;  ///< Since Course::began_unix_s.

  double count() const { return static_cast<double>(last - first + 1); }
};

struct Slowdowns {
  std::vector<TimedSteps> steps = {};
  std::optional<double> usual_step_s = {};  ///< The mean of the steady steps outside all incidents.
  std::vector<Incident> incidents = {};     ///< Spells and pauses, in order.
};

/// For any run. One without steps has none. It is worked out once for a run with a timeline.
std::shared_ptr<const Slowdowns> slowdowns_of(const Run& run);

/// The hang, crash or mismatch that ended or holds up a run.
std::optional<Incident> fatal_incident(const Run& run);

/// A job's wall time, from its first launch to its end or until now.
struct Goodput {
  double wall_s = 0;
  double useful_s = 0;
  double repeated_s = 0;
  double start_up_s = 0;
  double checkpoints_s = 0;
  double evaluation_s = 0;
  double incidents_s = 0;
  double downtime_s = 0;

  /// What no other part holds.
  double other_s() const {
    return wall_s - useful_s - repeated_s - start_up_s - checkpoints_s - evaluation_s - incidents_s -
           downtime_s;
  }
  std::optional<double> share() const { return divide(useful_s, wall_s); }
};

struct JobHistory {
  RunList attempts;                      ///< In order.
  std::vector<Incident> incidents = {};  ///< The costliest first.
  std::optional<Goodput> goodput = {};
  double kept_steps = 0;  ///< Those of the attempts before the last that did not have to be done again.

  /// The incident that ended or holds up its last attempt, or null.
  const Incident* ending() const;
};

/// The costliest first, and before them an ending whose cost is unknown.
void sort_by_cost(std::vector<Incident>& incidents);

/// The attempts of each job among the runs that train or may have.
std::vector<RunList> attempts_by_job(const RunList& runs);
JobHistory history_of_job(const RunList& attempts);
std::vector<JobHistory> diagnose(const Study& study);

}  // namespace lockstep
