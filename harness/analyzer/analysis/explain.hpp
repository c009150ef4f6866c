#pragma once

#include <variant>
#include "analyzer/analysis/choice.hpp"
#include "analyzer/analysis/incidents/incidents.hpp"
#include "analyzer/analysis/speedup_baselines.hpp"
#include "analyzer/analysis/stragglers.hpp"
#include "analyzer/analysis/tried_settings.hpp"

namespace lockstep {

/// Why a run took longer than ideal scaling gives; docs/explaining.md defines each.
enum class Cause : std::uint8_t {
  // These take a share of every steady step.
  checkpoints,
  communication_unsplit,
  compute,
  data_loading,
  encoding,
  fixed_cost,
  incidents,
  launch_bound,
  pipeline_bubble,
  stage_imbalance,
  transfer,
  waiting_jitter,
  waiting_straggler,
  work_imbalance,
  // These belong to the run as a whole.
  extra_epochs,
  restarts,
  warm_up,
  residual,
};

/// For a rank's own work in a phase, which leaves out its time in collectives.
Cause cause_of_phase(const PhaseInfo& phase);

/// Where a run's time went, by cause.
struct Account {
  double work = 0;  ///< Samples or, where none are counted, all ranks' steps or else epochs.
  std::map<Cause, double> pace = {};  ///< Steady seconds for a unit of work.
  double warmup_s = 0;                ///< What the first steps took beyond that pace.
  double restarts_s = 0;              ///< What the earlier attempts of its job lost.
  double total_s = 0;
  std::optional<Straggler> straggler = {};  ///< The one that the others wait for longest.
  /// The part of the compute and the fixed cost that stragglers take beyond their peers.
  std::map<Cause, double> stragglers_pace = {};

  /// Whether some of the compute and the fixed cost is a host's time to issue the work. If so, `gpu_pace` is
  /// what the GPUs need for those two, where the records show it.
  bool host_bound = false;
  std::optional<std::map<Cause, double>> gpu_pace = {};
  bool host_sets_pace = false;  ///< Also true where the GPUs wait only for their data loaders.

  double starved_pace = 0;  ///< The part of those two in which single kernels show the GPUs idle.

  double pace_of(Cause cause) const;  ///< 0 for a cause that the run does not have.
  double whole_pace() const;
};

bool counts_samples(const Run& run);

/// Nothing for a run without steady steps.
std::optional<Account> account_for(const Run& run);

/// Adds the earlier attempts of the run's job: the steps that they kept, and the time that they lost.
void add_earlier_attempts(const JobHistory& job, Account& account);

/// Leaves out the steps after the goal was met, for a run that did not end there.
Account account_until_goal(const Run& run, Account account);

struct LostTime {
  Cause cause = Cause::residual;
  double seconds = 0;  ///< Negative for time that was gained.
};

/// The distance from ideal scaling, and the causes that add up to it.
struct Gap {
  double ideal_s = 0;
  double gap_s = 0;
  std::vector<LostTime> causes = {};
};

/// Adds the part of the gap that its causes so far leave unexplained, so that they sum to it.
void add_residual(Gap& gap);

/// `scale` is the baseline's workers over the run's. With `to_goal`, needing more work is a cause too.
Gap explain_gap(const Account& run, const Account& baseline, double scale, bool to_goal);

/// For a run without a baseline. The ideal is its own compute and fixed cost, with nothing to wait for and
/// no rank slower than its peers.
Gap gap_to_own_work(const Account& run);

/// The cause that lost a run the most time, with the evidence for it.
struct LargestCause {
  LostTime lost;
  double share_of_step = 0;  ///< Of the run's own steady step.
  double slowdown = 0;       ///< A worker's time in this cause for a sample, over the baseline's.
  std::optional<Straggler> straggler = {};  ///< Only one that was slow in most of the repeats.
  /// For waiting_straggler: the cause that has the straggler's own excess, if `lost` includes that.
  std::optional<Cause> with_own = {};
};

/// Another case with the same workload and workers, the winner of `choice`, is clearly faster than `own`.
struct FasterRival {
  const Choice* choice = nullptr;
  const Contender* own = nullptr;
};

/// One case's distance from ideal scaling. Times are medians over its repeats, and the residual makes them
/// add up.
struct Explanation {
  const Run* run = nullptr;       ///< The typical repeat.
  const Run* baseline = nullptr;  ///< Null for a user's job that is set against its own work.
  Basis basis = Basis::throughput;
  std::vector<Difference> unlike = {};  ///< See unlike_settings().
  std::size_t repeats = 1;
  double total_s = 0;
  Gap gap = {};
  std::optional<LargestCause> largest = {};  ///< Absent if no cause lost much.
  std::optional<LostTime> gain = {};         ///< A cause that won back a good part of what that one lost.
  std::optional<Straggler> straggler = {};   ///< Without a baseline, whatever the largest cause is.

  TriedSettings tried = {};
  std::optional<FasterRival> faster_rival = {};

  /// Whether the case as a whole fell short of the ideal by enough to speak of.
  bool lost_time() const;
};

/// A finding: a baseline spends much of its time in a phase that trains nothing. That time is divided among
/// the workers too, so the speedups say less about training than they seem to.
struct OddBaseline {
  const Run* run = nullptr;
  const PhaseInfo* phase = nullptr;
  double share = 0;
};

/// A finding: the run or its baseline has no steady steps to compare.
struct NoSteadySteps {
  const Run* run = nullptr;
};

/// A finding: a user's job without a baseline, whose own work cannot be told from its communication, or any
/// whose layout is unknown.
struct UntimedCommunication {
  const Run* run = nullptr;
};

/// A finding: one back end reached the goal sooner than another, but in fewer and slower epochs, so it won by
/// luck or by tuning.
struct WonByEpochs {
  const Run* run = nullptr;
  const Run* loser = nullptr;
};

struct Explanations {
  RunList offered;   ///< The study's runs, but for unfinished ones that count in an explanation.
  RunList finished;  ///< Those that could be explained, or serve as baselines.
  std::vector<std::variant<Explanation, NoBaseline, NoSteadySteps, UntimedCommunication>> outcomes =
      {};  ///< In table order.
  std::vector<WonByEpochs> wins_by_epochs = {};
  std::vector<OddBaseline> odd_baselines = {};
  std::shared_ptr<const Choices> choices = {};  ///< What the explanations' `choice` points into.
};

/// A run with one worker has no scaling to explain, and is left out unless it is of a user's script.
Explanations explain_scaling(const Study& study);

}  // namespace lockstep
