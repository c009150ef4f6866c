// The one rule for what a case is, which attempt at it counts, and which runs may be set against each other.
// Every command and the sweep ask here. docs/methods.md describes it for users.

#pragma once

#include "record/key_roles.hpp"
#include "record/run.hpp"

namespace lockstep {

/// Values as text, by key. A null is left out, so an archive from before a key was added equals a run that
/// leaves the key unset. 300 and 300.0 are one value.
using Settings = std::map<std::string, std::string>;
Settings settings_in(const Json& object);

/// Empty if the key is not set.
std::string value_in(const Settings& settings, const std::string& key);

/// All that tells the run's case from another, with its source, back end and workers.
Settings settings_of(const Run& run);

/// Text that is equal for equal settings.
std::string key_of(const Settings& settings);
Settings without_roles(Settings settings, Roles roles);

/// Runs with one case key are repeats: they differ only in seed and start time.
std::string case_key(const Run& run);

/// A speedup may divide only runs with one workload key.
std::string workload_key(const Run& run);

struct Difference {
  std::string key;
  std::string value;  ///< Empty if it is not set.
  std::string other_value;
};

/// A model or a dataset that only has another name, with the same checksum, is no difference.
std::vector<Difference> differences(const Settings& one, const Settings& other);
std::vector<Difference> with_roles(std::vector<Difference> all, Roles roles);

/// "train.batch_size 64 against 32, threads unset against 2".
std::string describe(const std::vector<Difference>& all);
Names keys_in(const std::vector<Difference>& all);

constexpr const char* accepted_mark = "ACCEPTED";

/// Equal for every copy of one launch's results, whatever its path.
std::string launch_id(const Run& run);

/// Turns all that a search found into one Run for each attempt:
/// - Copies of a launch, and its journals beside its archive, count once.
/// - A sweep's record gives `suite`, `date` and `case` to the launch that it started, and to the earlier
///   attempts that lie in its folder. It stays as a Run only if its launch left nothing.
/// - An attempt that was run again, or was disturbed beside one that was not, gets Attempt::superseded_by.
/// - A run under a folder with the file `accepted_mark` gets Attempt::accepted.
/// - A run outside a suite gets the `date` (UTC) on which its series of launches began.
std::vector<Run> settle_attempts(std::vector<Run> found);

bool is_superseded(const Run& run);

/// Whether the run ended before its first step, and so may not know its model's and its data's checksums.
bool never_started(const Run& run);

/// Of one case's attempts that count, the one that keeps the case from having finished: a failed one before
/// one that was cut off. Null if all finished.
const Run* unfinished_attempt(const RunList& attempts);

}  // namespace lockstep
