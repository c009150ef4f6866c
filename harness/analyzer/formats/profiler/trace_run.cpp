#include "analyzer/formats/profiler/trace_run.hpp"

#include <algorithm>
#include <set>

#include "analyzer/formats/readers.hpp"
#include "core/stats.hpp"
#include "record/find_mesh.hpp"

namespace lockstep::profiler {
namespace {

constexpr auto communication_phase = static_cast<std::size_t>(TracePhase::communication);

/// In the order of TracePhase. The names are those of the harness's phases.
Schema trace_schema() {
  constexpr bool per_sample = true;
  Schema schema{.phases = {{"batch_load", PhaseRole::data, per_sample},
                           {"fwd_pass", PhaseRole::compute, per_sample, ModelPass::forward},
                           {"backprop", PhaseRole::compute, per_sample, ModelPass::backward},
                           {"agg", PhaseRole::communication},
                           {"opt_step", PhaseRole::compute},
                           {"other", PhaseRole::other}}};
  schema.assign_columns();
  return schema;
}

bool in_any_trace(const Job& job, bool RankTrace::* flag) {
  return std::ranges::any_of(job, [&](const Cycle& cycle) {
    return std::ranges::any_of(cycle, [&](const auto& entry) { return entry.second->*flag; });
  });
}

void add_activity(std::optional<GpuActivity>& total, GpuActivity more) {
  if (!total) {
    total = std::move(more);
    return;
  }
  for (const auto figure :
       {&GpuActivity::span_s, &GpuActivity::idle_s, &GpuActivity::compute_s, &GpuActivity::communication_s,
        &GpuActivity::overlapped_s, &GpuActivity::memory_s})
    *total.*figure += more.*figure;
  std::map<std::string, std::size_t> places;
  for (const KernelTotals& kernel : total->kernels) places.emplace(kernel.name, places.size());
  for (KernelTotals& kernel : more.kernels) {
    if (const auto known = places.find(kernel.name); known == places.end()) {
      total->kernels.push_back(std::move(kernel));
    } else {
      total->kernels[known->second].calls += kernel.calls;
      total->kernels[known->second].seconds += kernel.seconds;
    }
  }
}

Worker worker_of(int rank, const Job& job, const JobSteps& steps, bool times_collectives) {
  Worker worker{.rank = rank, .groups = steps.ranks.at(rank).groups};
  for (const Cycle& cycle : job) {
    if (!cycle.contains(rank)) continue;
    RankTrace& trace = *cycle.at(rank);
    worker.host = trace.host;
    worker.gpu = trace.gpu_name;
    worker.layers_id = trace.work.layers_id;
    worker.step_flops = trace.work.step_flops;
    worker.load = trace.work.step_flops;
    worker.gradient_bytes = trace.work.step_gradient_bytes / std::max(1.0, trace.passes_in_a_step);
    if (trace.gpu) add_activity(worker.gpu_activity, std::move(*trace.gpu));
  }
  for (Totals* totals : {&worker.warmup, &worker.steady}) {
    totals->phases.resize(trace_phase_count);
    if (times_collectives) totals->communication.emplace();
  }
  const bool counts_samples = std::ranges::all_of(steps.ranks.at(rank).steps, [&](const TracedStep& step) {
    return step.samples || steps.is_warmup(step);
  });
  for (const TracedStep& step : steps.ranks.at(rank).steps) {
    Totals& totals = steps.is_warmup(step) ? worker.warmup : worker.steady;
    totals.steps += 1;
    if (counts_samples) totals.samples += step.samples.value_or(0);
    totals.seconds += sum(step.phase_s);
    for (std::size_t phase = 0; phase < trace_phase_count; ++phase)
      totals.phases[phase].seconds += step.phase_s[phase];
    if (steps.on_gpu) totals.starved_s = totals.starved_s.value_or(0) + step.starved_s;
    if (!totals.communication) continue;
    totals.communication->exposed_s += step.phase_s[communication_phase];
    totals.communication->hidden_s += step.hidden_s;
  }
  return worker;
}

bool in_any_step(const JobSteps& steps, const std::function<bool(const TracedStep&)>& holds) {
  return std::ranges::any_of(steps.ranks,
                             [&](const auto& rank) { return std::ranges::any_of(rank.second.steps, holds); });
}

/// A phase that no trace marks lies within the others, and has no time of its own.
void add_step_figures(Run& run, const JobSteps& steps, bool times_collectives) {
  for (const Worker& worker : run.ranks) {
    if (worker.steady.seconds <= 0) continue;
    run.total_s = std::max(run.total_s.value_or(0), worker.warmup.seconds + worker.steady.seconds);
    run.step_s = std::max(run.step_s.value_or(0), worker.steady.seconds / worker.steady.steps);
  }
  if (!run.step_s) return;
  auto& training = std::get<Training>(run.kind);
  training.detail = Detail::timeline;
  for (std::size_t phase = 0; phase < trace_phase_count; ++phase) {
    const bool is_timed =
        phase == communication_phase
            ? times_collectives
            : run.schema.phases[phase].role == PhaseRole::other ||
                  in_any_step(steps, [&](const TracedStep& step) { return step.host_s[phase] > 0; });
    training.phase_s.push_back(is_timed ? std::optional(run.steady_phase_s(phase)) : std::nullopt);
  }
}

/// Null if no step reduces gradients of a known size.
Json gradient_bytes_in(const JobSteps& steps) {
  double most = 0;
  for (const TracedStep& step : steps.ranks.begin()->second.steps) {
    double bytes = 0;
    for (const Collective& call : step.collectives)
      bytes += call.purpose == CollectivePurpose::gradients ? call.bytes : 0;
    if (bytes > most) most = bytes;
  }
  return most > 0 ? Json(most) : Json();
}

void add_setup(Run& run, const Job& job, const JobSteps& steps) {
  const RankTrace& first = *job.front().begin()->second;
  const bool on_gpu =
      std::ranges::any_of(run.ranks, [](const Worker& worker) { return worker.gpu_activity.has_value(); });
  run.setup.device = on_gpu ? "cuda" : first.lacks_kernels ? "" : "cpu";
  run.setup.machine = first.gpu_name;
  if (on_gpu && first.visible_gpus > 1) run.setup.likely_per_host = first.visible_gpus;
  if (first.is_sharded) run.setup.sharding = "full";
  std::set<std::string> hosts;
  for (const Worker& worker : run.ranks) hosts.insert(worker.host);
  if (!hosts.contains("") && std::ssize(run.ranks) == run.workers)
    run.setup.hosts = static_cast<int>(hosts.size());

  run.identity.workload = {
      {"device", or_null(run.setup.device)},
      {"workload.parameter_tensors", first.parameter_tensors > 0 ? Json(first.parameter_tensors) : Json()}};
  run.identity.workload.update(first.work.identity);
  if (first.passes_in_a_step > 1) run.identity.workload["workload.backward_passes"] = first.passes_in_a_step;
  if (!first.work.has_shapes) {
    // The batch size may then differ between two worker counts, so neither is a baseline for the other.
    run.identity.workload["workload.world_size"] = run.workers;
    run.identity.workload["workload.gradient_bytes"] = gradient_bytes_in(steps);
  }
  Json& settings = run.identity.settings = run.identity.workload;
  settings["optimizer.name"] = or_null(first.optimizer);
  settings["hosts"] = run.setup.hosts ? Json(*run.setup.hosts) : Json();
  settings["sharding.mode"] = or_null(run.setup.sharding);
  settings["machine"] = or_null(first.gpu_name);
  run.recorded.config = {{"device", or_null(run.setup.device)}, {"optimizer.name", or_null(first.optimizer)}};
  run.recorded.environment = {{"gpu", or_null(first.gpu_name)},
                              {"nccl", or_null(first.nccl_version)},
                              {"profiler_options", first.costly_options}};
}

/// Where it is unknown which collectives of two ranks were the same one, each rank gets groups of its own.
/// No analysis then finds all the members of a group, and none sets the wrong ranks against each other.
void keep_ranks_apart(Run& run) {
  for (Worker& worker : run.ranks) {
    for (ProcessGroup& group : worker.groups)
      group = {fmt::format("{}, as rank {} saw it", group.name, worker.rank)};
  }
}

/// DDP's and FSDP's marks say nothing of their group, unless there is only one.
std::vector<std::vector<ProcessGroup>> named_groups(const Run& run, const Job& job) {
  std::vector<std::vector<ProcessGroup>> named;
  for (const Worker& worker : run.ranks) {
    const RankTrace& trace = *std::ranges::find_if(job, [&](const Cycle& cycle) {
                                return cycle.contains(worker.rank);
                              })->at(worker.rank);
    std::vector<ProcessGroup>& own = named.emplace_back();
    for (const auto& [group, description] : trace.declared) own.push_back({description, group.ranks});
    if ((trace.is_replicated || trace.is_sharded) &&
        std::ranges::all_of(own, [](const ProcessGroup& each) { return each.ranks.empty(); }) &&
        worker.groups.size() == 1)
      own.insert(own.begin(), {"replicate"});
  }
  return named;
}

Run run_of(const Job& job, std::string path, Names files, const std::optional<Mesh>& layout) {
  std::ranges::for_each(job, find_gloo_groups);
  const RankTrace& first = *job.front().begin()->second;
  JobSteps steps = join_steps(job);
  Run run{.path = std::move(path),
          .source = "pytorch-profiler",
          .kind = Training{Loop::profiled_script},
          .backend = first.backend,
          .workers = first.workers,
          .schema = trace_schema(),
          .files = std::move(files)};
  // Some releases count from the start of the machine, which gives no date.
  constexpr double year_2001_unix_s = 1e9;
  if (steps.start_unix_s > year_2001_unix_s) run.started_unix_s = steps.start_unix_s;
  const bool times_collectives = !in_any_trace(job, &RankTrace::lacks_kernels) &&
                                 (run.workers == 1 || in_any_step(steps, [](const TracedStep& step) {
                                    return !step.collectives.empty();
                                  }));
  std::map<int, std::size_t> group_counts;
  for (const auto& [rank, own] : steps.ranks) {
    run.ranks.push_back(worker_of(rank, job, steps, times_collectives));
    group_counts[rank] = own.groups.size();
  }
  add_step_figures(run, steps, times_collectives);
  add_setup(run, job, steps);
  run.warnings = trace_warnings(run, job, steps);
  const bool are_unmatched = in_any_trace(job, &RankTrace::groups_unknown) || !collectives_agree(steps);
  if (run.has_steps()) {
    std::get<Training>(run.kind).timeline = std::make_shared<Timeline>(
        run.path, run.schema, tables_of(std::move(steps), run.schema), std::move(group_counts));
    find_mesh(run, named_groups(run, job), layout);
    run.add_layout_to_identity();
    if (std::ranges::all_of(run.ranks,
                            [&](const Worker& each) { return !run.counts(each) || each.steady.samples > 0; }))
      run.add_throughput();
  }
  if (are_unmatched) keep_ranks_apart(run);
  return run;
}

bool lies_in(const fs::path& file, const fs::path& folder) {
  return std::mismatch(folder.begin(), folder.end(), file.begin(), file.end()).first == folder.end();
}

/// The folder that holds a job's files and no other job's, or else its first file.
std::string path_of_job(const Names& own, const std::vector<Names>& all) {
  fs::path folder = fs::path(own.front()).parent_path();
  for (const std::string& file : own) {
    while (folder.has_relative_path() && !lies_in(file, folder)) folder = folder.parent_path();
  }
  const bool is_shared = std::ranges::any_of(
      all, [&](const Names& other) { return &other != &own && lies_in(other.front(), folder); });
  return own.size() == 1 || is_shared || !folder.has_relative_path() ? own.front() : folder.string();
}

}  // namespace

std::vector<Run> runs_in_traces(std::vector<RankTrace> traces, const std::optional<Mesh>& layout) {
  const std::vector<Job> jobs = jobs_among(traces);
  std::vector<Names> files(jobs.size());
  for (std::size_t at = 0; at < jobs.size(); ++at) {
    for (const Cycle& cycle : jobs[at]) {
      for (const auto& [rank, trace] : cycle) files[at].push_back(trace->path);
    }
  }
  std::vector<Run> runs;
  for (std::size_t at = 0; at < jobs.size(); ++at)
    runs.push_back(run_of(jobs[at], path_of_job(files[at], files), files[at], layout));
  return runs;
}

}  // namespace lockstep::profiler

lockstep::Reader lockstep::profiler_reader() {
  using profiler::RankTrace;
  const auto read = [](Candidate& candidate, const ReaderOptions& /*options*/) {
    if (std::optional<RankTrace> trace = profiler::read_rank_trace(candidate.path))
      candidate.part = std::move(*trace);
    return candidate.part.has_value();
  };
  const auto join = [](std::vector<Candidate>& all, const ReaderOptions& options, Loaded& loaded) {
    std::vector<RankTrace> traces;
    for (Candidate& each : all) {
      if (auto* trace = std::any_cast<RankTrace>(&each.part)) traces.push_back(std::move(*trace));
    }
    std::ranges::move(profiler::runs_in_traces(std::move(traces), options.layout),
                      std::back_inserter(loaded.runs));
  };
  return {.file = "a PyTorch profiler trace", .read = read, .join = join};
}
