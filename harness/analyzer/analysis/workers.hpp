#pragma once

#include "analyzer/analysis/cases.hpp"
#include "analyzer/analysis/stragglers.hpp"
#include "analyzer/analysis/waiting.hpp"

namespace lockstep {

/// One rank's steady step. A run that records only epochs has `epoch_s` in place of the times of a step.
struct RankFigures {
  const Run* run = nullptr;
  const Worker* worker = nullptr;
  std::optional<double> step_s = {};
  std::optional<double> epoch_s = {};
  std::optional<double> wait_s = {};
  std::optional<double> transfer_s = {};
  std::optional<double> hidden_s = {};  ///< Absent if no collective ran beside other work.
  std::optional<double> gpu_idle_s =
      {};  ///< In a launch-bound run, the time in which the GPU waits for any host.
  std::optional<Pace> pace = {};
  std::optional<double> cost_s = {};  ///< See Straggler.
  std::map<std::string_view, Waiting::Split> by_axis = {};

  bool is_straggler() const { return pace && pace->straggler; }
};

/// What replays of a run's steps show. All times are of one step.
struct Replays {
  double unchanged_s = 0;

  /// How much shorter a step gets. Each is absent where the run cannot have that fault, or does not.
  std::optional<double> equal_work_gain_s = {};
  std::optional<double> even_stages_gain_s = {};  ///< On top of that.
  std::optional<double> even_s =
      {};  ///< A pipeline's step with both, and with each collective's median transfer.

  /// The average rank's idle time that goes as each cause is mended in turn, in this order.
  double straggler_s = 0;
  double work_imbalance_s = 0;
  double stage_imbalance_s = 0;  ///< This and the rest are only for a pipeline.
  double transfer_s = 0;
  double bubble_s = 0;

  double messages_s = 0;  ///< How much of the step the transfers between stages take.
  int heaviest_stage = 0;
  double heaviest_stage_ratio = 1;  ///< Its compute over that of the mean of the other stages.
};

struct RunRanks {
  const Run* run = nullptr;
  std::vector<RankFigures> ranks = {};
  std::vector<Straggler> stragglers = {};
  bool judged = false;     ///< Whether the records could show a straggler.
  StepNumbers steps = {};  ///< The steady ones that all ranks recorded.
  std::optional<Waiting> waiting = {};

  std::optional<Replays> replays = {};  ///< Only for a run with a straggler, unequal work or a pipeline.
};

/// It reads every rank's steps, so it is worked out once for a run, and all commands share it.
const RunRanks& compare_ranks(const Run& run);

/// For each training run, in table order.
std::vector<RunRanks> compare_ranks(const Study& study);

}  // namespace lockstep
