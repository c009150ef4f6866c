#pragma once

#include "core/files.hpp"
#include "core/flags.hpp"
#include "core/names.hpp"
#include "sweep/launch_command.hpp"
#include "trainer/config/config.hpp"

namespace lockstep {

/// One launch of the harness.
struct PlannedCase {
  std::string name = {};
  std::string config = {};
  std::map<std::string, std::string> settings = {};  ///< As --set takes them.
  int workers = 1;
  fs::path folder = {};
  std::optional<double> limit_s = {};
  std::string suite = {};
  std::string date = {};
  fs::path harness = default_harness();

  /// Throws an InputError if the config or a setting is bad.
  Config load() const;

  /// Adds what a repeatable flag of KEY=VALUE gave, and --data.
  void set_from(const Flags& flags, const std::string& flag);
};

struct EarlierLaunch {
  bool is_current = false;
  std::string why_outdated = {};  ///< If one finished, but no longer stands for the case.
};

/// Starts cases under the user's launcher, and leaves a record of each whatever becomes of it.
class Launcher {
 public:
  static std::vector<Flag> flags();
  explicit Launcher(const Flags& flags);

  /// The user's OMP_NUM_THREADS, or else the threads for each worker that `most_workers` still have a
  /// processor for, so that all counts can have as many.
  int fixed_threads(int most_workers) const;

  /// Whether an earlier launch finished undisturbed with the same settings, model, data, build and machine.
  EarlierLaunch earlier_launch(const PlannedCase& planned) const;

  /// Launches a case again, twice at most, while other processes disturb it. Returns what went wrong; nothing
  /// if the case finished.
  std::string launch(const PlannedCase& planned) const;

 private:
  struct Outcome {
    std::string error = {};
    bool disturbed = false;
  };

  Outcome launch_once(const PlannedCase& planned) const;

  /// Checksums of what a case's times depend on beside its config and its files.
  Json circumstances(const PlannedCase& planned) const;

  LaunchCommand command_;
  std::string launcher_;  ///< What chooses the hosts: the flag's text, and the host file.
};

}  // namespace lockstep
