#pragma once

#include "record/run.hpp"

namespace lockstep {

/// How one rank's own work, which is its step less its time in collectives, stands against its peers'.
/// In a run that records only epochs, the times are for an epoch.
struct Pace {
  bool straggler = false;
  bool uniform = false;        ///< Slower in all its compute, as a throttled card is.
  bool spread = false;         ///< Slower in the sum of its phases, but not clearly in any one.
  bool fitful = false;         ///< Most of its excess is in stalls that come now and then.
  std::size_t slow_phase = 0;  ///< For a straggler, a place in the schema's phases.
  double excess_s = 0;         ///< In a step: in the slow phase or, if uniform or spread, in all.
  double total_excess_s = 0;
  double own_work_s = 0;    ///< The mean.
  bool overloaded = false;  ///< It is slower, but no more than its greater share of the work accounts for.
  bool against_stages = false;  ///< Its peers are other stages with the same layers.
};

/// A finding: this rank is steadily slower than its peers.
struct Straggler {
  const Run* run = nullptr;
  const Worker* worker = nullptr;
  Pace pace;
  std::optional<double> cost_s = {};  ///< How much shorter a step would be if it alone were as fast as they.
};

/// By place in run.ranks. A rank has none if it has no peers or too few steps, or if communication was not
/// timed apart, since a rank that waits then looks as slow as the one that it waits for.
using Paces = std::vector<std::optional<Pace>>;
Paces judge_ranks(const Run& run, const StepNumbers& steps);

/// Whether peers get unequal work from step to step. A long sequence slows a rank in both passes of its step
/// and not in the next. Jitter strikes one pass, and a slow spell lasts.
bool work_varies_between_peers(const Run& run, const StepNumbers& steps);

}  // namespace lockstep
