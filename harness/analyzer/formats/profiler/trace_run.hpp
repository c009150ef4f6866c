// PyTorch profiler traces as runs. docs/input.md describes the rules for users.
//
//   event_stream -> events -> host_steps, gpu_queue, traced_collectives -> rank_trace     for each file
//   jobs -> gloo_groups -> job_steps -> trace_run, trace_warnings                           for all files

#pragma once

#include <set>
#include "analyzer/formats/profiler/rank_trace.hpp"
#include "record/run.hpp"

namespace lockstep {

// A trace has no job's id, so this tells jobs apart by their ranks, processes, steps and times.

namespace profiler {

/// The traces, by rank, that one job's ranks wrote for one turn of the profiler's schedule.
using Cycle = std::map<int, RankTrace*>;

/// In order of time.
using Job = std::vector<Cycle>;

/// Every trace is in one job, except for a copy of another in its folder, as when one was unzipped.
std::vector<Job> jobs_among(std::vector<RankTrace>& traces);

/// How long after the end of one trace the other begins. It is negative if they overlap.
double seconds_apart(const RankTrace& one, const RankTrace& other);

// Puts the steps of a job's traces on one clock and under one numbering, and serves them as a Timeline's
// tables.

/// One rank's steps over all the cycles, in seconds since the job's first event.
struct RankSteps {
  std::vector<TracedStep> steps = {};
  std::vector<ProcessGroup> groups = {{"world"}};
};

struct JobSteps {
  std::map<int, RankSteps> ranks = {};     ///< All have the same steps.
  std::size_t unshared = 0;                ///< Steps that were left out because some rank lacks them.
  std::set<std::int64_t> evaluating = {};  ///< The steps in which some rank evaluated.
  std::set<std::int64_t> damaged = {};     ///< Those of which some rank's trace has lost kernels.
  double start_unix_s = 0;
  std::size_t whole_steps = 0;  ///< In neither of those two.
  bool on_gpu = false;

  /// The rank whose GPU is without work the longest, and for what share of its steady steps.
  int most_starved_rank = 0;
  double starved_share = 0;

  /// All ranks meet in each step, so one GPU that waits for its host holds up the others.
  bool is_launch_bound() const { return starved_share >= 1.0 / 3 && has_whole_step(); }

  /// Whether some step lost no kernel, which would look like idle time.
  bool has_whole_step() const { return damaged.empty() || whole_steps > 0; }

  /// Step 0 is the first that the profiler ever saw, and bears the cost of starting it. A step with an
  /// evaluation in it is no steady one either, nor is a damaged one where others are whole.
  bool is_warmup(const TracedStep& step) const {
    if (whole_steps > 0 && damaged.contains(step.number)) return true;
    return (step.number == 0 && whole_steps > 1) || evaluating.contains(step.number);
  }
  std::size_t step_count() const { return ranks.begin()->second.steps.size(); }
};

/// Gives each call its group where Gloo does not say it, and clears RankTrace::groups_unknown if that
/// succeeds.
void find_gloo_groups(const Cycle& cycle);

/// Moves the steps out of the job's traces.
JobSteps join_steps(const Job& job);

/// Whether the ranks of each group ran the same kinds of collective in each step, in the same order.
bool collectives_agree(const JobSteps& job);

std::shared_ptr<const TableStore> tables_of(JobSteps job, const Schema& schema);

/// What the traces lack, and what the profiler did to them. `run` is complete but for its timeline.
std::vector<Warning> trace_warnings(const Run& run, const Job& job, const JobSteps& steps);

/// One run for each job that the traces are of.
std::vector<Run> runs_in_traces(std::vector<RankTrace> traces, const std::optional<Mesh>& layout = {});

}  // namespace profiler

}  // namespace lockstep
