#pragma once

#include "core/files.hpp"
#include "core/flags.hpp"
#include "core/names.hpp"

namespace lockstep {

/// The harness beside this program. In the wheel it is the entry point, which finds PyTorch's libraries.
fs::path default_harness();

/// The command that starts a number of workers: the user's --launcher, or else one that this machine has.
class LaunchCommand {
 public:
  /// Reads --launcher and --hostfile.
  explicit LaunchCommand(const Flags& flags);

  /// Whether all workers are known to run on this host.
  bool local() const { return local_; }

  /// The words that go before the harness's own, such as `mpirun -n 4 --bind-to none`.
  Names words(int workers) const;

 private:
  Names template_;  ///< With "{n}" for the worker count. Empty for srun within a Slurm allocation.
  bool local_ = false;
};

}  // namespace lockstep
