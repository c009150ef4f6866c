#include "analyzer/analysis/prediction/run_profile.hpp"

#include <algorithm>
#include <cmath>

#include "analyzer/analysis/cases.hpp"
#include "analyzer/analysis/queues.hpp"
#include "analyzer/analysis/shares.hpp"
#include "analyzer/analysis/workers.hpp"
#include "core/stats.hpp"

namespace lockstep {
namespace {

constexpr std::size_t profiled_ranks = 64;

/// Drift that all ranks share makes none of them wait, so it is taken out.
void add_jitter(const Run& run, std::vector<double>& jitter) {
  const std::vector<std::int64_t>& numbers = compare_ranks(run).steps;
  std::vector<std::vector<double>> own(numbers.size());
  const std::size_t stride = (run.ranks.size() + profiled_ranks - 1) / profiled_ranks;
  for (std::size_t rank = 0; rank < run.ranks.size(); rank += stride) {
    const Steps steps = run.timeline().steps(run.ranks[rank].rank, {.phases = true, .exposed = true});
    const bool knows_exposed = records_collectives(run) && !steps.exposed_s.empty();
    for (std::size_t at = 0; at < numbers.size(); ++at) {
      const std::size_t row = steps.row_of(numbers[at]).value();
      double& seconds = own[at].emplace_back(knows_exposed ? -steps.exposed_s[row] : 0);
      for (std::size_t phase = 0; phase < run.schema.phases.size(); ++phase) {
        if (knows_exposed || run.schema.phases[phase].role != PhaseRole::communication)
          seconds += steps.phase_s.at(phase).at(row);
      }
    }
  }
  for (std::size_t at = 0; at < own.size(); ++at) {
    // A lone worker has only its own last step to differ from.
    std::vector<double> peers = own[at];
    if (peers.size() == 1 && at > 0) peers.push_back(own[at - 1][0]);
    const auto count = static_cast<double>(peers.size());
    for (const double seconds : peers) {
      if (count > 1 && std::isfinite(sum(peers)))
        jitter.push_back((seconds - mean(peers)) * std::sqrt(count / (count - 1)));
    }
  }
}

/// A long run's values become the means of equally many neighbours, since every prediction goes through them.
std::vector<double> thinned(std::vector<double> values) {
  constexpr std::size_t most_values = 8192;
  if (values.size() <= most_values) return values;
  std::ranges::sort(values);
  std::vector<double> means;
  for (std::size_t at = 0; at < most_values; ++at) {
    const std::size_t first = at * values.size() / most_values;
    means.push_back(mean(std::span(values).subspan(first, (at + 1) * values.size() / most_values - first)));
  }
  return means;
}

double per_steady_step(const Run& run, double seconds) {
  return divide(seconds, run.steady_mean(&Totals::steps)).value_or(0);
}

/// A step on a GPU is as long as the slower of two queues, so the profile keeps each apart. A host that runs
/// ahead evens out the jitter of single steps.
void add_both_queues(const Run& run, RunProfile& profile) {
  JobCompute& compute = profile.compute;
  compute.host_s = slowest_host_seconds(run).value_or(0);
  for (const Worker& worker : run.ranks) {
    if (worker.queues && worker.queues->host_work_s == slowest_host_seconds(run))
      compute.host_loading_s = worker.queues->host_loading_s;
  }
  if (!a_host_sets_the_pace(run)) return;
  profile.jitter.clear();
  if (!run.training().launch_bound) {
    // The GPUs' data phases are their wait for the loader, which the host's time holds already.
    compute.work[Work::data] = 0;
    return;
  }
  const std::vector<double> busy_s = gpu_busy_seconds(run);
  compute.gpu_time_unknown = busy_s.empty();
  if (busy_s.empty()) return;
  compute.work = {};
  for (std::size_t phase = 0; phase < busy_s.size(); ++phase)
    compute.work[work_in_phase(run.schema, phase)] += busy_s[phase];
}

/// The share of its passes in which a worker on the CPU had a processor. Contention slows every worker, so
/// this is the greatest share: one worker that sleeps or waits for a disk shows none.
double running_share(const Run& run) {
  if (run.setup.device != "cpu" || run.has(Flaw::rehearsal)) return 1;
  std::vector<double> shares;
  for (const Worker& worker : run.ranks) {
    double cpu_s = 0;
    double wall_s = 0;
    for (std::size_t phase = 0; phase < worker.steady.phases.size(); ++phase) {
      const PhaseTotals& totals = worker.steady.phases[phase];
      if (run.schema.phases[phase].pass == ModelPass::none || !totals.cpu_s) continue;
      cpu_s += *totals.cpu_s;
      wall_s += totals.seconds;
    }
    if (cpu_s > 0 && wall_s > 0) shares.push_back(cpu_s / wall_s);
  }
  return shares.empty() ? 1 : std::min(1.0, greatest(shares));
}

void add_trials(const Run& run, MeasuredTransmissions& times) {
  for (const Trial& trial : run.training().latency_trials) {
    const double seconds = median(trial.seconds);
    if (trial.kind == Trial::Kind::collective && run.workers > 1 && trial.bytes > 0 && seconds > 0)
      times.push_back({{trial.op, trial.bytes, cluster_of(run)}, seconds});
  }
}

/// A method that gathers every worker's message must unpack them all.
void separate_decoding(const Run& run, JobCompute& compute) {
  const MethodInfo* method = find_method(run.setup.aggregation.method);
  if (method == nullptr || method->op != Op::all_gather) return;
  const double decode_s =
      std::min(compute.work[Work::coding],
               per_steady_step(run, steady_communication(run).value_or(CommunicationTotals()).decode_s));
  compute.work[Work::coding] -= decode_s;
  compute.decode_s_per_worker = decode_s / run.workers;
}

/// A stage idles for as long as the others work, and any message on the way from the first to the last holds
/// up all. So the replay says how much idle time a step has, and how many messages follow each other.
void add_pipeline(const Run& run, RunProfile& profile) {
  const RunRanks& ranks = compare_ranks(run);
  double own_messages_s = 0;
  for (const auto& [size, total] : ranks.waiting.value().transfers)
    own_messages_s +=
        std::get<Op>(size) == Op::exchange ? total.seconds / static_cast<double>(ranks.steps.size()) : 0;
  const double messages_s = ranks.replays.value().messages_s;
  for (ObservedCall& call : profile.traffic.calls) {
    if (call.op == Op::exchange) call.per_step *= divide(messages_s, own_messages_s).value_or(1);
  }
  double transfer_s = messages_s;
  for (const auto& [axis, split] : ranks.ranks.front().by_axis)
    transfer_s += axis == "pp" ? 0 : split.transfer_s;
  StepWork& work = profile.compute.work;
  work[Work::forward] += std::max(0.0, profile.step_s - work.total_s() - transfer_s);
  profile.jitter.clear();
}

/// A job of one replica reduces no gradients. With more, each rank would reduce its own part of them.
void add_further_replicas(const Run& run, RunProfile& profile) {
  const Mesh mesh = run.mesh();
  if (!run.model_facts.parameters || !profile.traffic.knows_bytes) {
    profile.most_workers = run.workers;
    return;
  }
  constexpr double gradient_bytes = 4;
  profile.traffic.calls.push_back(
      {.bytes = gradient_bytes * *run.model_facts.parameters / mesh[Axis::tensor] / mesh[Axis::pipeline],
       .group = Cluster{mesh[Axis::context], 1},
       .measured_workers = run.workers,
       .joins_replicas = true});
}

}  // namespace

bool counts_steps(const Run& run) { return run.has_steps() || run.times_only_whole_steps(); }

std::optional<double> measured_seconds(const Run& run) {
  return counts_steps(run) ? run.step_s : run.epoch_s;
}

double epochs_in_step(const Run& run, int workers, bool strong) {
  return counts_steps(run) || strong ? 1 : workers;
}

bool knows_batch(const Run& run) { return run.setup.batch_size > 0 && !run.has(Flaw::rehearsal); }

double batch_setting(const Run& run) { return knows_batch(run) ? run.setup.batch_size.value_or(1) : 1; }

SyncSettings sync_of(const Run& run) {
  const auto count = [](double value) { return static_cast<std::int64_t>(std::clamp(value, 1.0, 1e15)); };
  const AggregationFacts& facts = run.setup.aggregation;
  SyncSettings sync{{.method = facts.method, .overlap = facts.overlap}};
  if (facts.bucket_mb > 0) sync.aggregation.bucket_mb = facts.bucket_mb.value_or(0);
  if (facts.powersgd_rank) sync.aggregation.powersgd_rank = count(*facts.powersgd_rank);
  if (facts.topk_fraction) sync.aggregation.topk_fraction = std::clamp(*facts.topk_fraction, 0.0, 1.0);
  if (facts.period) sync.aggregation.period = count(*facts.period);
  if (is_sharded(run)) sync.sharding.mode = run.setup.sharding;
  if (is_sharded(run) && run.setup.shard_group_size)
    sync.sharding.group_size = count(*run.setup.shard_group_size);
  return sync;
}

RunProfile profile_of(const Run& run, bool strong) {
  const double epochs = epochs_in_step(run, run.workers, strong);
  RunProfile profile{.run = &run,
                     .cluster = cluster_of(run),
                     .step_s = measured_seconds(run).value_or(0) * epochs,
                     .sync = without_unused_settings(sync_of(run)),
                     .compute = {.batch = batch_setting(run) / (strong ? run.workers : 1)},
                     .traffic = {.calls = {{.bytes = 1}}, .knows_bytes = false}};
  if (run.times_only_whole_steps()) return profile;

  StepWork& work = profile.compute.work;
  for (const Work kind : all_work)
    work[kind] =
        epochs * run.steady_mean([&](const Totals& totals) { return work_in(run.schema, totals)[kind]; });
  profile.running_share = running_share(run);
  profile.has_straggler = !compare_ranks(run).stragglers.empty();
  profile.plan = recorded_plan(run);
  if (records_collectives(run)) {
    profile.traffic = observe_traffic(run);
    add_trials(run, profile.traffic.times);
  } else {
    profile.traffic.transfer_s = epochs * per_steady_step(run, run.steady_role_s(PhaseRole::communication));
    work[Work::other] += std::max(0.0, profile.step_s - profile.traffic.transfer_s - work.total_s());
  }
  if (run.has_steps() && work.total_s() > 0) add_jitter(run, profile.jitter);
  profile.jitter = thinned(std::move(profile.jitter));
  for (double& seconds : profile.jitter) seconds /= work.total_s();
  add_both_queues(run, profile);
  separate_decoding(run, profile.compute);
  if (run.mesh()[Axis::pipeline] > 1) add_pipeline(run, profile);
  if (run.workers > 1 && run.mesh().replicas() == 1) add_further_replicas(run, profile);
  if (profile.plan) work[Work::update] /= share_of_update(*profile.plan);
  return profile;
}

}  // namespace lockstep
