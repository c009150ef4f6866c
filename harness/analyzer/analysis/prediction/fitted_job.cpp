#include "analyzer/analysis/prediction/fitted_job.hpp"

#include <cmath>

#include "analyzer/analysis/cases.hpp"
#include "core/stats.hpp"

namespace lockstep {
namespace {

using Profiles = std::vector<const RunProfile*>;
using CaveatKind = ForecastCaveat::Kind;

/// How much launches differ where the runs do not show it. It counts as one pair of launches.
constexpr double usual_launch_spread = 0.04;

/// Workers that share a host, and compute this many times as slowly as one alone, contend for something.
constexpr double least_contention = 1.15;
constexpr double least_running_share = 0.75;

Profiles profiles_where(Profiles all, const std::function<bool(const RunProfile&)>& wanted) {
  std::erase_if(all, [&](const RunProfile* each) { return !wanted(*each); });
  return all;
}

double median_over(const Profiles& profiles, const std::function<double(const RunProfile&)>& figure) {
  std::vector<double> values;
  for (const RunProfile* each : profiles) values.push_back(figure(*each));
  return median(values);
}

double passes_s(const RunProfile& profile) { return profile.compute.work.per_sample_s(); }

bool has_sub_groups(const RunProfile& profile) {
  return std::ranges::any_of(profile.traffic.calls,
                             [](const ObservedCall& call) { return call.group.has_value(); });
}

/// The repeats of the one case that is to stand for the request. Plain all-reduce has the purest compute.
Profiles nearest_repeats(const Evidence& evidence, const JobRequest& request) {
  const auto distance = [&](const RunProfile* each) {
    return std::tuple(
        each->sync != request.sync,
        each->sync.sharding != request.sync.sharding && each->sync.sharding.shards(),
        each->sync.aggregation.method != request.sync.aggregation.method && each->sync != SyncSettings(),
        !is_lossless_variant(each->sync.variant()), doublings_between(each->compute.batch, request.batch),
        request.cluster.workers == 1 ? each->cluster.workers : -each->cluster.workers,
        doublings_between(each->cluster.per_host(), request.cluster.per_host()));
  };
  const RunProfile& nearest = *std::ranges::min(evidence.profiles(), {}, distance);
  return profiles_where(evidence.profiles(), [&](const RunProfile& each) {
    return each.sync == nearest.sync && each.cluster == nearest.cluster &&
           each.compute.batch == nearest.compute.batch;
  });
}

/// The pooled spread of the runs that should have computed equally fast.
double launch_spread(const Evidence& evidence) {
  std::map<std::tuple<std::string, std::string, double, int>, std::vector<double>> alike;
  for (const RunProfile* each : evidence.profiles()) {
    if (!(passes_s(*each) > 0)) continue;
    alike[{each->sync.variant(), each->sync.sharding.mode, each->compute.batch, each->cluster.per_host()}]
        .push_back(std::log(passes_s(*each)));
  }
  double squares = usual_launch_spread * usual_launch_spread;
  double freedom = 1;
  for (const auto& [kind, logs] : alike) {
    squares += squared_deviations(logs);
    freedom += static_cast<double>(logs.size() - 1);
  }
  return std::sqrt(squares / freedom);
}

/// From a line through all runs' passes against their batch, with the least relative errors.
std::optional<double> fixed_share_at(const Evidence& evidence, double batch) {
  std::vector<LinkSample> samples;
  bool differs = false;
  for (const RunProfile* each : evidence.profiles()) {
    if (!(passes_s(*each) > 0) || each->compute.gpu_time_unknown) continue;
    samples.push_back({1 / passes_s(*each), each->compute.batch / passes_s(*each), 1});
    differs = differs || doublings_between(each->compute.batch, batch) > 0.25;
  }
  const std::optional<LinkModel> line = fit_link(samples);
  if (!differs || !line) return std::nullopt;
  return line->latency_s / (line->latency_s + batch * line->s_per_byte);
}

void take_median_compute(const Profiles& repeats, SimulatedJob& job) {
  for (const Work kind : all_work)
    job.compute.work[kind] =
        median_over(repeats, [kind](const RunProfile& each) { return each.compute.work[kind]; });
  for (const auto figure :
       {&JobCompute::decode_s_per_worker, &JobCompute::host_s, &JobCompute::host_loading_s})
    job.compute.*figure =
        median_over(repeats, [figure](const RunProfile& each) { return each.compute.*figure; });
}

void take_jitter(const Profiles& repeats, JobJitter& jitter) {
  jitter.measured.clear();
  for (const RunProfile* each : repeats) std::ranges::copy(each->jitter, std::back_inserter(jitter.measured));
  std::ranges::sort(jitter.measured);
}

void scale_compute(JobCompute& compute, double factor) {
  for (double& seconds : compute.work.seconds) seconds *= factor;
  for (const auto figure :
       {&JobCompute::decode_s_per_worker, &JobCompute::host_s, &JobCompute::host_loading_s})
    compute.*figure *= factor;
}

/// Contention within a host says nothing of more hosts. It is kept only where the workers are to share
/// hosts again, and the interval reaches to the other possibility.
void account_for_contention(const Evidence& evidence, const Profiles& repeats, const JobRequest& request,
                            SimulatedJob& job, Provenance& provenance) {
  const RunProfile& shared = *repeats.front();
  if (shared.cluster.per_host() == 1) return;
  const Profiles alone = profiles_where(evidence.profiles(), [&](const RunProfile& each) {
    return each.cluster.per_host() == 1 && each.compute.batch == shared.compute.batch;
  });
  const double running = median_over(repeats, &RunProfile::running_share);
  double slowdown = running < least_running_share ? 1 / running : 1;
  if (!alone.empty())
    slowdown = divide(median_over(repeats, passes_s), median_over(alone, passes_s)).value_or(1);
  if (slowdown < least_contention) return;
  provenance.note(alone.empty() ? CaveatKind::short_of_processors : CaveatKind::contention, shared.run->path,
                  slowdown);
  LogSpread& spread = job.compute.spread;
  const double reach = std::log(slowdown) / deviations_for_90;
  if (request.cluster.per_host() > 1) {
    spread = {std::hypot(spread.below, reach),
              std::hypot(spread.above, reach * std::log2(std::max(1.0, 1.0 * request.cluster.per_host() /
                                                                           shared.cluster.per_host())))};
    return;
  }
  scale_compute(job.compute, 1 / slowdown);
  take_jitter(alone, job.jitter);
  spread.above = std::hypot(spread.above, reach);
  for (const RunProfile* each : alone) provenance.credit(ForecastSource::Part::compute, each->run);
}

std::optional<PlanInputs> stand_in_for(const Run& run, std::optional<double> gradient_bytes) {
  if (!(gradient_bytes > 0)) return std::nullopt;
  PlanInputs model = stand_in_model(gradient_bytes.value_or(0), stand_in_layers);
  model.passes = static_cast<std::int64_t>(std::clamp(run.setup.accumulate.value_or(1), 1.0, 1e4));
  return model;
}

/// Puts a Plan in the place of the job's collectives. False if nothing says enough of the model.
bool plan_from_sizes(const Evidence& evidence, const StatedJob& stated, const RunProfile* source,
                     SimulatedJob& job, Provenance& provenance) {
  if (!evidence.knows_bytes()) return false;
  if (source != nullptr && source->plan && !stated.gradient_bytes) return true;
  const MethodInfo* method = find_method(job.sync.aggregation.method);
  const bool needs_shapes = method == nullptr || method->per_tensor || method->size_ratio == nullptr;
  if (needs_shapes || (source != nullptr && !source->plan && has_sub_groups(*source))) return false;
  const Run& run = source == nullptr ? evidence.sample() : *source->run;
  job.model =
      stand_in_for(run, stated.gradient_bytes ? stated.gradient_bytes : run.setup.aggregation.gradient_bytes);
  const bool cuts_buckets = job.sync.aggregation.overlap || method->overlap == MethodInfo::Overlap::always ||
                            job.sync.sharding.shards_parameters();
  if (job.model && cuts_buckets) provenance.note(CaveatKind::tensors_unknown);
  return job.model.has_value();
}

}  // namespace

double lone_communication_s(const Evidence& evidence) {
  const Profiles lone = profiles_where(evidence.profiles(), [](const RunProfile& each) {
    return each.cluster.workers == 1 && !records_collectives(*each.run);
  });
  return lone.empty() ? 0 : median_over(lone, [](const RunProfile& each) { return each.traffic.transfer_s; });
}

SimulatedJob own_job(const Evidence& evidence, const RunProfile& profile) {
  SimulatedJob job{.compute = profile.compute,
                   .model = profile.plan,
                   .sync = profile.sync,
                   .observed = profile.traffic.calls,
                   .replica_workers = profile.run->mesh().replica_size(),
                   .most_workers = profile.most_workers};
  job.compute.work[Work::coding] += lone_communication_s(evidence);
  take_jitter({&profile}, job.jitter);
  // What a local method sends with one worker, or before it first mixes, is not what it sends.
  const MethodInfo* method = find_method(profile.sync.aggregation.method);
  if (!job.model && method != nullptr && method->local && evidence.knows_bytes())
    job.model = stand_in_for(*profile.run, profile.run->setup.aggregation.gradient_bytes);
  return job;
}

std::optional<SimulatedJob> fitted_job(const Evidence& evidence, const StatedJob& stated,
                                       const JobRequest& request, Provenance& provenance) {
  using Part = ForecastSource::Part;
  const Profiles repeats = evidence.profiles().empty() ? Profiles() : nearest_repeats(evidence, request);
  const RunProfile* source = repeats.empty() ? nullptr : repeats.front();
  SimulatedJob job =
      source == nullptr ? SimulatedJob{.compute = {.work = stated_work(1)}} : own_job(evidence, *source);
  const bool was_run = source != nullptr && source->sync == request.sync;
  job.sync = request.sync;
  // A script that ran alone may issue no collective at all, and that is not what more workers would do.
  const bool shows_collectives = was_run && (job.model || !job.observed.empty() ||
                                             source->cluster.workers > 1 || request.cluster.workers == 1);
  if ((!shows_collectives || stated.gradient_bytes) &&
      !plan_from_sizes(evidence, stated, source, job, provenance))
    return std::nullopt;
  provenance.credit(Part::collectives, stated.gradient_bytes || source == nullptr ? nullptr : source->run);
  const double spread = launch_spread(evidence);
  job.compute.spread = {spread, spread};

  if (source != nullptr) {
    take_median_compute(repeats, job);
    job.compute.work[Work::coding] += lone_communication_s(evidence);
    job.compute.fixed_share = fixed_share_at(evidence, job.compute.batch);
    take_jitter(repeats, job.jitter);
    if (!stated.compute_s) account_for_contention(evidence, repeats, request, job, provenance);
    if (const auto slow = std::ranges::find_if(repeats, &RunProfile::has_straggler); slow != repeats.end())
      provenance.note(CaveatKind::straggler, (*slow)->run->path);
    if (!job.model && has_sub_groups(*source)) provenance.note(CaveatKind::fixed_sub_groups);
  }
  if (source == nullptr || source->sync.aggregation.method != request.sync.aggregation.method) {
    job.compute.decode_s_per_worker = 0;
    if (source != nullptr && !is_lossless_variant(source->sync.variant())) job.compute.work[Work::coding] = 0;
    if (!is_lossless_variant(request.sync.variant()))
      provenance.note(CaveatKind::encoding_unknown, request.sync.variant());
  }
  if (stated.compute_s) {
    scale_compute(job.compute, divide(stated.compute_s, job.compute.work.total_s()).value_or(1));
    job.compute.host_s = job.compute.host_loading_s = 0;
    provenance.credit(Part::compute, nullptr);
  }
  for (const RunProfile* each : stated.compute_s ? Profiles() : repeats)
    provenance.credit(Part::compute, each->run);
  return job;
}

}  // namespace lockstep
