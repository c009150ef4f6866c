// Finds the steps and their phases on the host's clock.

#pragma once

#include "analyzer/formats/profiler/events.hpp"

namespace lockstep::profiler {

/// The places in trace_schema().
enum class TracePhase : std::uint8_t { load, forward, backward, communication, optimizer, other };
constexpr std::size_t trace_phase_count = 6;

struct Visit {
  Period time;
  TracePhase phase = TracePhase::other;
};

struct HostStep {
  std::int64_t number = 0;
  Period time = {};
  std::vector<Visit> visits = {};  ///< They tile the step. None is to the communication phase.
  bool evaluates = false;  ///< Whether it fetched several batches more than others that it did not train on.
  std::int64_t batches = 0;  ///< That it asked a loader for.
  std::int64_t backward_passes = 0;
};

/// What showed where one step ends and the next begins.
enum class StepMarks : std::uint8_t { none, profiler_step, optimizer, loader, backward };

struct HostSteps {
  std::vector<HostStep> steps = {};  ///< In order. Their numbers rise.
  StepMarks marks = StepMarks::none;
  std::optional<std::int64_t> unfinished = {};  ///< A last step with some work, which was left out.
  std::int64_t process = 0;
  double passes_in_a_step = 0;        ///< The median number of backward passes.
  std::size_t parameter_tensors = 0;  ///< The most gradients that one backward pass stored.

  /// When the training threads ran an operator or the data loader, and so did not wait for a collective.
  Periods busy = {};

  const HostStep* step_at(double time) const;
};

HostSteps find_host_steps(const TraceEvents& events, const std::string& place);

}  // namespace lockstep::profiler
