#include "analyzer/analysis/planning/layout_evidence.hpp"

#include <cmath>
#include <set>

#include "analyzer/analysis/cases.hpp"
#include "analyzer/analysis/runs.hpp"
#include "core/limits.hpp"
#include "core/stats.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

/// Several GPUs that talk through their hosts' memory, as over Gloo, say nothing of a job over NCCL.
bool is_on_gpus(const Run& run) {
  return run.is<StepTableRow>() || backend_named(run.backend).needs_gpus ||
         (run.workers == 1 && run.setup.device == "cuda");
}

/// A run that records only its number of parameters is of the model that has as many.
const NamedShape* shape_with(double parameters, const std::optional<NamedShape>& stated) {
  const auto miss = [&](const NamedShape& each) {
    return std::abs(static_cast<double>(each.shape.parameters()) / parameters - 1);
  };
  // The stated model may have had its vocabulary padded, or its tied embedding counted twice.
  if (stated && miss(*stated) < 0.02) return &*stated;
  const NamedShape& nearest = *std::ranges::min_element(known_shapes(), {}, miss);
  return miss(nearest) < 1e-4 ? &nearest : nullptr;
}

/// Throws an InputError for a step that its GPUs could not do in that time.
void check_against_peak(const MeasuredJob& each) {
  const ParallelJob& job = each.job;
  // The causal mask saves half of attention, which a sequence of one token hardly has.
  const double token_flops =
      (job.shape.forward_flops(job.sequence_length) / static_cast<double>(job.sequence_length) +
       job.shape.forward_flops(1)) /
      2;
  const double least_s = training_flops_per_forward * token_flops * job.step_tokens() / job.workers /
                         each.cluster.peak(job.precision, true);
  if (each.step_s >= least_s) return;
  throw InputError(
      "{}: {} x {} need at least {} s in {} for a step of {} sequences, and so cannot have taken {} s. Check "
      "the GPU and the precision, and that batch_size is one worker's micro-batch",
      each.run->path, job.workers, each.cluster.gpu->name(), rough(least_s), job.precision,
      job.global_batch(), rough(each.step_s));
}

std::optional<int> per_host_of(const Run& run) {
  return run.setup.hosts ? std::optional(cluster_of(run).per_host()) : std::nullopt;
}

}  // namespace

std::string job_key(const PlacedJob& placed) {
  const ParallelJob& job = placed.job;
  const TransformerShape& shape = job.shape;
  return fmt::format("{} {} {} {} {} {} {} {} {} {} {} {} {} {} {} {} {} {} {} {} {} {}",
                     placed.cluster.gpu->name(), shape.layers, shape.width, shape.mlp_width, shape.kv_width(),
                     shape.vocabulary, shape.experts, job.sequence_length, job.precision, job.workers,
                     std::min(job.workers, placed.cluster.per_host), job.batch_size, job.accumulate, job.tp,
                     job.pp, job.vpp, job.cp, job.ep, job.sequence_parallel,
                     job.sharding.shards() && job.ranks(Group::data).size > 1 ? job.sharding.mode : "",
                     job.ranks(Group::data).size, name_of(job.recompute));
}

LayoutEvidence::LayoutEvidence(const RunList& runs, StatedCluster stated) : stated_(std::move(stated)) {
  for (const Run* run : runs) {
    if (const std::optional<NoEvidence> reason = take(*run)) unused_.emplace_back(run, *reason);
  }
  if (jobs_.size() > limits::layout_rows)
    throw InputError("there are more than {} measured layouts; choose some with --where",
                     limits::layout_rows);
  if (stated_.gpu == nullptr && !jobs_.empty() && std::ranges::all_of(jobs_, [&](const MeasuredJob& each) {
        return each.cluster.gpu == jobs_.front().cluster.gpu;
      }))
    stated_.gpu = jobs_.front().cluster.gpu;
  std::optional<int> most_per_host;
  // Only a job on several hosts shows that they were full.
  for (const Run* run : runs) {
    if (run->setup.hosts > 1 && is_on_gpus(*run) && !run->is<CollectiveTrials>() &&
        gpu_of(*run) == stated_.gpu)
      most_per_host = std::max(most_per_host, per_host_of(*run));
  }
  if (!stated_.per_host) stated_.per_host = most_per_host;
  links_ = known_links();
  for (MeasuredJob& each : jobs_) {
    each.cluster.links = links_;
    if (!each.out_of_memory()) check_against_peak(each);
    fitted_[job_key(each)] |= !each.out_of_memory();
  }
}

const GpuSpec* LayoutEvidence::gpu_of(const Run& run) const {
  const std::string& name = run.setup.machine;
  if (name.empty() || (stated_.gpu != nullptr && stated_.gpu->is_called(name))) return stated_.gpu;
  return gpu_called(name);
}

std::optional<NoEvidence> LayoutEvidence::take(const Run& run) {
  if (run.is<StepTableRow>()) {
    if (!run.setup.job) return NoEvidence::unknown_model;
    jobs_.push_back({{placed(run), run.step_s.value_or(0)}, &run});
    return std::nullopt;
  }
  if (!is_result(run)) return NoEvidence::no_result;
  if (why_unusable(run) == Unusable::distorted) return NoEvidence::distorted;
  sound_.push_back(&run);
  if (!is_on_gpus(run)) return NoEvidence::not_on_gpus;
  const GpuSpec* gpu = gpu_of(run);
  const bool shows_links =
      times_links(run) && (gpu == nullptr || stated_.gpu == nullptr || gpu == stated_.gpu);
  if (shows_links) link_runs_.push_back(&run);
  const auto but_for_links = [&](NoEvidence reason) {
    return shows_links ? std::nullopt : std::optional(reason);
  };
  if (run.is<CollectiveTrials>() || run.has(Flaw::rehearsal))
    return but_for_links(times_links(run) ? NoEvidence::other_gpu : NoEvidence::no_result);
  if (!run.step_s) return NoEvidence::no_result;
  if (gpu == nullptr) return but_for_links(NoEvidence::unknown_gpu);
  const std::variant<ParallelJob, NoEvidence> job = job_of(run);
  if (const auto* reason = std::get_if<NoEvidence>(&job)) return but_for_links(*reason);
  jobs_.push_back({{{std::get<ParallelJob>(job), cluster(gpu, per_host_of(run))}, *run.step_s}, &run});
  return std::nullopt;
}

std::variant<ParallelJob, NoEvidence> LayoutEvidence::job_of(const Run& run) const {
  if (run.setup.job) return *run.setup.job;
  const NamedShape* model =
      run.model_facts.parameters ? shape_with(*run.model_facts.parameters, stated_.model) : nullptr;
  if (model == nullptr) return NoEvidence::unknown_model;
  const Setup& setup = run.setup;
  const Mesh mesh = run.mesh();
  const double length = run.schema.work.per_sample > 1
                            ? run.schema.work.per_sample
                            : static_cast<double>(stated_.sequence_length.value_or(0));
  const double micro_batch = setup.batch_size.value_or(0) / setup.micro_batches.value_or(1) /
                             (setup.strong_scaling ? run.workers : 1);
  const double passes =
      run.samples_per_s.value_or(0) * run.step_s.value_or(0) / mesh.replicas() / micro_batch;
  const bool hides_micro_batches = run.is<TrainingLog>() && mesh[Axis::pipeline] > 1 && !setup.micro_batches;
  if (run.has(Flaw::unknown_layout) || hides_micro_batches || std::min(length, micro_batch) < 1 ||
      !(passes > 0.5) || std::max({length, micro_batch, passes}) > 1e7)
    return NoEvidence::unknown_layout;
  ParallelJob job{.model = model->name,
                  .shape = model->shape,
                  .sequence_length = std::llround(length),
                  .workers = run.workers,
                  .batch_size = std::llround(micro_batch),
                  .accumulate = std::llround(passes),
                  .tp = mesh[Axis::tensor],
                  .pp = mesh[Axis::pipeline],
                  .vpp = setup.vpp,
                  .cp = mesh[Axis::context],
                  .ep = mesh[Axis::expert],
                  .sequence_parallel = mesh[Axis::tensor] > 1,
                  .recompute = setup.recompute};
  if (!setup.precision.empty()) job.precision = setup.precision;
  const int sharers = mesh[Axis::shard] * mesh[Axis::expert] * job.cp;
  if (!setup.sharding.empty() || mesh[Axis::shard] > 1)
    job.sharding.mode = setup.sharding.empty() ? "full" : setup.sharding;
  if (mesh[Axis::shard] > 1 && mesh[Axis::replicate] > 1) job.sharding.group_size = sharers;
  if (!job.problem().empty()) return NoEvidence::unknown_layout;
  return job;
}

KnownLinks LayoutEvidence::known_links() const {
  KnownLinks links =
      fitted_links(link_runs_, stated_.gpu == nullptr ? std::nullopt : stated_.gpu->nvlink_domain);
  const StatedLinks& given = stated_.links;
  if (given.within_gbps) links.within.bytes_per_s = 1e9 / 8 * *given.within_gbps;
  if (given.latency_s) links.between.latency_s = given.latency_s;
  if (given.between_gbps)
    links.between.bytes_per_s = 1e9 / 8 * *given.between_gbps / cluster(stated_.gpu, {}).per_host;
  return links;
}

GpuCluster LayoutEvidence::cluster(const GpuSpec* gpu, std::optional<int> per_host) const {
  return {gpu,
          per_host.value_or(
              stated_.per_host.value_or(gpu == nullptr ? GpuSpec().gpus_per_host : gpu->gpus_per_host)),
          links_};
}

PlacedJob LayoutEvidence::placed(const Run& row) const {
  const GpuSpec* gpu = gpu_of(row);
  if (gpu == nullptr) {
    throw InputError("{}: {}", row.path,
                     row.setup.machine.empty() ? "a row names no GPU; add the column gpu, or give --gpu"
                                               : unknown_gpu(row.setup.machine));
  }
  return {*row.setup.job, cluster(gpu, per_host_of(row))};
}

std::optional<bool> LayoutEvidence::fitted(const PlacedJob& placed) const {
  const auto found = fitted_.empty() ? fitted_.end() : fitted_.find(job_key(placed));
  return found == fitted_.end() ? std::nullopt : std::optional(found->second);
}

double LayoutEvidence::slowness() const {
  std::vector<double> ratios;
  for (const MeasuredJob& each : jobs_) {
    if (!each.out_of_memory()) ratios.push_back(each.step_s / StepCost(each.job, each.cluster).seconds({}));
  }
  return ratios.empty() ? 1 : median(ratios);
}

Calibration LayoutEvidence::calibration(const std::function<bool(const MeasuredJob&)>& left_out) const {
  std::vector<TimedJob> timed;
  for (const MeasuredJob& each : jobs_) {
    if (!each.out_of_memory() && !(left_out && left_out(each)))
      timed.push_back(static_cast<const TimedJob&>(each));
  }
  return {timed, links_};
}

ExpectedStep LayoutEvidence::expected(const MeasuredJob& job) const {
  const std::string key = job_key(job);
  const Calibration others = calibration([&](const MeasuredJob& each) { return job_key(each) == key; });
  return {job.run, {job.job, job.cluster}, Prediction(others.estimate(job))};
}

std::vector<ExpectedStep> LayoutEvidence::expected_rehearsals() const {
  constexpr double launch_reach = 1.05;  // How far launches of one rehearsal lie apart.
  std::vector<ExpectedStep> all;
  for (const Run* run : sound_) {
    if (!run->setup.job || !run->setup.rehearsed_compute_s || !run->step_s) continue;
    const GpuCluster on = cluster(is_on_gpus(*run) ? gpu_of(*run) : nullptr, per_host_of(*run));
    ExpectedStep& step = all.emplace_back(run, PlacedJob{*run->setup.job, on});
    const RunList others = runs_where(sound_, [&](const Run& other) {
      return other.backend == run->backend && times_links(other) && case_key(other) != case_key(*run);
    });
    const std::optional<MeasuredNetwork> network = network_for(*run, on, others, stated_.links);
    const ParallelPlan plan(*run->setup.job);
    if (!network || !plan.why_unlisted().empty()) continue;
    const Prediction time = rehearsal_step(plan, *run->setup.rehearsed_compute_s, on.domain(), *network);
    step.expected = {time.seconds, std::min(time.low_s, time.seconds / launch_reach),
                     std::max(time.high_s, time.seconds * launch_reach)};
  }
  return all;
}

std::vector<ExpectedStep> LayoutEvidence::held_out() const {
  constexpr std::size_t folds = 8;
  std::map<std::string, std::size_t> fold_by_key;
  std::map<const Run*, std::size_t> fold_of;
  for (const MeasuredJob& each : jobs_) {
    if (!each.out_of_memory())
      fold_of[each.run] = fold_by_key.try_emplace(job_key(each), fold_by_key.size() % folds).first->second;
  }
  std::vector<Calibration> without;
  for (std::size_t fold = 0; fold < std::min(folds, fold_by_key.size()); ++fold)
    without.push_back(calibration([&](const MeasuredJob& each) { return fold_of.at(each.run) == fold; }));
  std::vector<ExpectedStep> all = expected_rehearsals();
  for (const MeasuredJob& each : jobs_) {
    if (!each.out_of_memory())
      all.push_back(
          {each.run, {each.job, each.cluster}, Prediction(without[fold_of.at(each.run)].estimate(each))});
  }
  return all;
}

}  // namespace lockstep
