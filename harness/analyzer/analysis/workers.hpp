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

  bool is_straggler() const { return pace && pace->straggler; }
};

struct RunRanks {
  const Run* run = nullptr;
  std::vector<RankFigures> ranks = {};
  std::vector<Straggler> stragglers = {};
  bool judged = false;     ///< Whether the records could show a straggler.
  StepNumbers steps = {};  ///< The steady ones that all ranks recorded.
  std::optional<Waiting> waiting = {};

  /// Steps as the replay gives them. A run is replayed only if it has a straggler or a pipeline.
  std::optional<double> unchanged_s = {};
  std::optional<double> even_s = {};  ///< Only for a pipeline.
  double straggler_wait_s = 0;        ///< What the average rank would wait less, with all stragglers mended.
};

/// It reads every rank's steps, so it is worked out once for a run, and all commands share it.
const RunRanks& compare_ranks(const Run& run);

/// For each training run, in table order.
std::vector<RunRanks> compare_ranks(const Study& study);

}  // namespace lockstep
