#include "analyzer/formats/profiler/trace_run.hpp"

#include <algorithm>
#include <cmath>

#include "core/text.hpp"

namespace lockstep::profiler {
namespace {

using Traces = std::vector<const RankTrace*>;
using Warnings = std::vector<Warning>;

/// With fewer steady steps than this, only a very large and even excess is significant.
constexpr double steps_to_judge_ranks = 8;

/// "0, 2 to 5, 7", of the first few stretches.
std::string missing_ranks_text(const Run& run) {
  constexpr std::size_t most_stretches = 6;
  Names stretches;
  int next = 0;
  const auto add_until = [&](int end) {
    if (end > next)
      stretches.push_back(end == next + 1 ? std::to_string(next) : fmt::format("{} to {}", next, end - 1));
    next = end + 1;
  };
  for (const Worker& worker : run.ranks) add_until(worker.rank);
  add_until(run.workers);
  if (stretches.size() > most_stretches) {
    stretches.resize(most_stretches);
    stretches.emplace_back("and more");
  }
  return join(stretches);
}

void warn_of_ranks(const Run& run, const Job& job, Warnings& warnings) {
  const RankTrace& first = *job.front().begin()->second;
  if (!first.rank) {
    warnings.push_back(
        {Flaw::unknown_rank,
         "the trace has collectives but no distributedInfo, so its rank and the number of ranks "
         "are unknown, and it is shown alone as rank 0; a name such as rank3.json gives the rank"});
  } else if (run.workers == 0) {
    warnings.push_back(
        {Flaw::unknown_workers,
         fmt::format("the traces do not say how many ranks the job had, so some may be missing{}",
                     first.rank_is_from_name ? "; their ranks are from the files' names" : "")});
  } else if (std::ssize(run.ranks) < run.workers) {
    warnings.push_back(
        {Flaw::missing_ranks,
         fmt::format("only {} of {} ranks' traces are here (missing: {}), so the figures are of "
                     "those alone, and waiting cannot be told from transfer",
                     run.ranks.size(), run.workers, missing_ranks_text(run))});
  }
  double apart_s = 0;
  for (const Cycle& cycle : job) {
    for (const auto& [rank, trace] : cycle)
      apart_s = std::max(apart_s, seconds_apart(*trace, *cycle.begin()->second));
  }
  if (apart_s > 0) {
    warnings.push_back(
        {Flaw::clocks_apart,
         fmt::format("by their own clocks the ranks' traces lie up to {} s apart. They are taken as "
                     "one job on hosts whose clocks differ; if they are not, give each job a folder",
                     rough(apart_s))});
  }
}

void warn_of_steps(const Run& run, const Traces& traces, const JobSteps& steps, Warnings& warnings) {
  if (steps.unshared > 0) {
    warnings.push_back(
        {Flaw::unshared_steps, fmt::format("{} left out, which not all of the ranks traced",
                                           count_of(static_cast<std::int64_t>(steps.unshared), "step"))});
  }
  if (!steps.evaluating.empty()) {
    warnings.push_back({Flaw::evaluation,
                        fmt::format("{} fetched batches that were not trained on, as an evaluation does, and "
                                    "so counted as warm-up",
                                    count_of(std::ssize(steps.evaluating), "step"))});
  }
  if (!steps.damaged.empty()) {
    std::int64_t lost = 0;
    for (const auto& [rank, own] : steps.ranks) {
      for (const TracedStep& step : own.steps) lost += static_cast<std::int64_t>(step.lost_kernels);
    }
    warnings.push_back(
        {steps.has_whole_step() ? Flaw::lost_events : Flaw::no_whole_step,
         fmt::format("the profiler lost or mistimed {} in {} of {}, which looks like idle time; {}",
                     count_of(lost, "kernel"), steps.damaged.size(),
                     count_of(static_cast<std::int64_t>(steps.step_count()), "step"),
                     steps.has_whole_step() ? "`shares`, `workers` and `explain` use only the other steps"
                                            : "profile fewer steps at a time")});
  }
  if (!run.step_s) {
    warnings.push_back({Flaw::no_steps,
                        "no training step was found, so only `analyzer kernels` has figures; profile with "
                        "ProfilerActivity.CPU and a schedule, and call the profiler's step() in the loop"});
    return;
  }
  if (const StepMarks marks = traces.front()->marks; marks != StepMarks::profiler_step) {
    const char* boundary = marks == StepMarks::optimizer  ? "each step of the optimizer"
                           : marks == StepMarks::backward ? "each backward pass"
                                                          : "each request for a batch";
    warnings.push_back(
        {Flaw::inferred_steps, fmt::format("the traces have no ProfilerStep, so a step is taken to end "
                                           "with {}; a schedule makes the profiler mark them",
                                           boundary)});
  }
  for (const RankTrace* trace : traces) {
    if (!trace->unfinished_step) continue;
    warnings.push_back(
        {Flaw::unfinished_step,
         fmt::format("step {} is left out, since the profiler stopped within it", *trace->unfinished_step)});
    break;
  }
  if (const double count = run.ranks.front().steady.steps; count < steps_to_judge_ranks) {
    warnings.push_back(
        {Flaw::few_steps,
         fmt::format("the figures rest on {}, so they may not be typical{}; profile "
                     "at least {}",
                     count_of(static_cast<std::int64_t>(count), "step"),
                     run.workers == 1 ? "" : " and a slow rank can go unnoticed", steps_to_judge_ranks)});
  }
}

void warn_of_communication(const Run& run, const Traces& traces, const JobSteps& steps, Warnings& warnings) {
  const auto in_any = [&](bool RankTrace::* flag) { return std::ranges::any_of(traces, flag); };
  if (in_any(&RankTrace::lacks_kernels)) {
    warnings.push_back(
        {Flaw::no_gpu_events,
         "the job ran on GPUs, but a trace has no kernels, so its phases are the host's times and "
         "communication is not timed; profile with ProfilerActivity.CUDA too"});
  } else if (!run.times_communication()) {
    warnings.push_back(
        {Flaw::no_collectives, "the traced steps hold no collective, so communication is not timed"});
  } else if (in_any(&RankTrace::groups_unknown)) {
    warnings.push_back(
        {Flaw::unknown_groups,
         "the job has sub-groups, but the traces do not say which ranks each collective joined, so "
         "waiting cannot be told from transfer"});
  } else if (!collectives_agree(steps)) {
    warnings.push_back(
        {Flaw::unmatched_collectives,
         "the ranks' traces do not hold the same collectives in each step, so waiting cannot be "
         "told from transfer"});
  }
  const auto has_size = [](const Collective& call) { return !std::isnan(call.bytes); };
  if (!std::ranges::all_of(steps.ranks.begin()->second.steps, [&](const TracedStep& step) {
        return std::ranges::all_of(step.collectives, has_size);
      })) {
    warnings.push_back({Flaw::unknown_sizes,
                        "the traces do not give every collective's bytes; record_shapes=True adds them"});
  }
}

void warn_of_phases(const JobSteps& steps, Warnings& warnings) {
  const auto has_a_pass = [](const TracedStep& step) {
    return step.host_s[static_cast<std::size_t>(TracePhase::forward)] > 0 ||
           step.host_s[static_cast<std::size_t>(TracePhase::backward)] > 0;
  };
  if (std::ranges::none_of(steps.ranks.begin()->second.steps, has_a_pass)) {
    warnings.push_back({Flaw::no_passes,
                        "the steps show no forward or backward pass. If the model ran on a thread that was "
                        "not profiled, then the time in collectives may have been hidden behind it"});
  }
  if (!steps.is_launch_bound()) return;
  warnings.push_back(
      {Flaw::launch_bound,
       fmt::format("rank {}'s GPU has no work from its host in {:.0f}% of a step, apart from data "
                   "loading and collectives, and the phases hold that time; check the step without "
                   "the profiler, then try a larger batch, torch.compile or CUDA graphs",
                   steps.most_starved_rank, 100 * steps.starved_share)});
}

/// Nothing in a trace shows what a step takes without the profiler, so no time is taken off for it.
void warn_of_profiler(const Traces& traces, Warnings& warnings) {
  std::size_t badly_timed = 0;
  for (const RankTrace* trace : traces) badly_timed += trace->badly_timed;
  if (badly_timed > 0) {
    warnings.push_back(
        {Flaw::badly_timed_events, fmt::format("{} left out for a missing or impossible time",
                                               count_of(static_cast<std::int64_t>(badly_timed), "event"))});
  }
  const RankTrace& first = *traces.front();
  warnings.push_back(
      {Flaw::profiler_overhead,
       fmt::format(
           "the times hold the profiler's own cost on the host{}, so the job is faster without it",
           first.costly_options.empty() ? "" : ", which is raised by " + join(first.costly_options))});
}

}  // namespace

std::vector<Warning> trace_warnings(const Run& run, const Job& job, const JobSteps& steps) {
  Traces traces;
  for (const Cycle& cycle : job) {
    for (const auto& [rank, trace] : cycle) traces.push_back(trace);
  }
  Warnings warnings;
  warn_of_ranks(run, job, warnings);
  warn_of_steps(run, traces, steps, warnings);
  if (run.step_s) {
    warn_of_communication(run, traces, steps, warnings);
    warn_of_phases(steps, warnings);
  }
  warn_of_profiler(traces, warnings);
  return warnings;
}

}  // namespace lockstep::profiler
