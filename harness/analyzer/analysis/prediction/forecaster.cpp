#include "analyzer/analysis/prediction/forecaster.hpp"

#include <set>
#include "core/limits.hpp"
#include "core/stats.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

/// The most that any training run had, or else any benchmark of collectives.
int measured_per_host(const Evidence& evidence) {
  int most = 1;
  for (const Run* run : evidence.profiles().empty() ? evidence.sweeps() : evidence.training())
    most = std::max(most, cluster_of(*run).per_host());
  return most;
}

}  // namespace

Forecaster::Forecaster(const Evidence& evidence, const Scenarios& scenarios)
    : scenarios_(scenarios),
      predictor_(evidence, scenarios.job),
      evidence_(predictor_.evidence()),
      workers_per_host_(scenarios.workers_per_host.value_or(measured_per_host(evidence))),
      forecast_{.run = &evidence.sample(),
                .knows_bytes = evidence.knows_bytes(),
                .unlike_settings = evidence.unlike_settings()} {}

Forecast Forecaster::forecast() && {
  using enum ForecastCaveat::Kind;
  if (scenarios_.cases.empty()) {
    add_combinations();
  } else {
    add_cases();
  }
  if (!forecast_.methods.empty()) {
    for (const Run* run : evidence_.training()) {
      if (run->workers > 1 && !run->setup.hosts)
        forecast_.provenance.note(hosts_unknown, "", run->setup.likely_per_host.value_or(1));
    }
    if (!shows_lone_step()) forecast_.provenance.note(no_lone_step);
    if (!evidence_.knows_scaling()) forecast_.provenance.note(scaling_unknown);
    if (evidence_.sample().is_profiled()) forecast_.provenance.note(profiled);
  }
  return std::move(forecast_);
}

bool Forecaster::reproduces(const SyncSettings& sync) {
  for (const auto& [checked, fits] : checked_) {
    if (checked == sync) return fits;
  }
  const std::optional<Misfit> misfit = find_misfit(predictor_, sync, forecast_.provenance);
  if (misfit && std::ranges::count(forecast_.misfits, misfit->run, &Misfit::run) == 0)
    forecast_.misfits.push_back(*misfit);
  return checked_.emplace_back(sync, !misfit).second;
}

/// Runs that do not know their batch can answer for only one, which is taken to be theirs.
std::vector<double> Forecaster::batches(const std::vector<double>& asked) {
  if (asked.empty()) return measured_batches(evidence_);
  if (knows_batch(evidence_.sample())) return asked;
  if (least(asked) < greatest(asked))
    throw InputError(
        "nothing here says how a step's time depends on its batch, so ask for one batch size at a time");
  if (!scenarios_.job.compute_s) forecast_.provenance.note(ForecastCaveat::Kind::batch_ignored);
  return {1};
}

MethodForecast Forecaster::method_of(const SyncSettings& sync) const {
  const auto has_it = [&](const RunProfile* each) { return each->sync == sync; };
  const auto converged = [&](const RunProfile* each) {
    return has_it(each) && each->run->time_to_target_s && !each->run->has(Flaw::synthetic);
  };
  return {.sync = sync,
          .was_run = std::ranges::any_of(evidence_.profiles(), has_it),
          .convergence_untested =
              !is_lossless_variant(sync.variant()) && std::ranges::none_of(evidence_.profiles(), converged)};
}

JobRequest Forecaster::request_for(const SyncSettings& sync, Cluster cluster, double batch_setting) const {
  return {sync, cluster, batch_setting / (evidence_.strong() ? cluster.workers : 1)};
}

StatedLinks Forecaster::links_with(std::optional<double> gbps) const {
  StatedLinks links = scenarios_.links;
  links.between_gbps = gbps;
  return links;
}

/// Whole steps of several workers fit any split into compute and communication about equally well.
bool Forecaster::shows_lone_step() const {
  return !evidence_.is_step_table() || std::ranges::any_of(evidence_.profiles(), [](const RunProfile* row) {
    return row->cluster.workers == 1 || row->run->as<StepTableRow>().sync_s.has_value();
  });
}

/// Measured if there is such a run, and else simulated, with plain aggregation if that can be.
double Forecaster::lone_step_s(const SyncSettings& sync, double batch) {
  std::vector<double> measured_s;
  for (const RunProfile* each : evidence_.profiles()) {
    if (each->cluster.workers == 1 && each->sync == SyncSettings() && each->compute.batch == batch)
      measured_s.push_back(each->step_s);
  }
  if (!measured_s.empty() && !scenarios_.job.compute_s) return median(measured_s);
  Provenance ignored;
  std::optional<StepPrediction> step = predictor_.predict({{}, {}, batch}, {}, ignored);
  if (!step) step = predictor_.predict({sync, {}, batch}, {}, ignored);
  return step.value_or(StepPrediction()).seconds;
}

std::optional<PredictedPoint> Forecaster::point_of(const JobRequest& request, const StatedLinks& links,
                                                   Provenance& provenance) {
  const int workers = request.cluster.workers;
  if (evidence_.strong() && knows_batch(evidence_.sample()) && request.batch < 1) {
    provenance.note(
        ForecastCaveat::Kind::does_not_fit_cluster,
        fmt::format("a batch of {:g} cannot be split among {} workers", request.batch * workers, workers));
    return std::nullopt;
  }
  const std::optional<StepPrediction> step = predictor_.predict(request, links, provenance);
  if (!step) return std::nullopt;
  PredictedPoint point{request.cluster, {}, *step};
  if (workers == 1 && request.sync == SyncSettings()) {
    point.speedup = point.speedup_low = point.speedup_high = 1;
  } else if (shows_lone_step() && evidence_.sample().mesh().replica_size() == 1) {
    const double ideal_s = evidence_.strong() ? lone_step_s(request.sync, request.batch * workers)
                                              : workers * lone_step_s(request.sync, request.batch);
    point.speedup = ideal_s / step->seconds;
    point.speedup_low = ideal_s / step->high_s;
    point.speedup_high = ideal_s / step->low_s;
  }
  if (knows_batch(evidence_.sample())) point.batch = request.batch;
  for (const auto seconds : {&Prediction::seconds, &Prediction::low_s, &Prediction::high_s})
    point.time.*seconds /= epochs_in_step(evidence_.sample(), workers, evidence_.strong());
  return point;
}

/// Efficiency may dip and recover, as where a group first spans two hosts. So the counts that were asked for
/// are tried beside the powers of two, and the first gap in which it falls is bisected.
void Forecaster::find_efficiency_limit(const SyncSettings& sync, double batch, PredictedLine& line) {
  const auto group =
      static_cast<int>(std::min<std::int64_t>(sync.sharding.group_size.value_or(1), limits::workers));
  const auto usable = [&](int workers) {
    return workers <= group ? workers : (workers + group - 1) / group * group;
  };
  const auto efficient = [&](int workers) -> std::optional<bool> {
    Provenance ignored;
    const Cluster cluster = cluster_of(usable(workers), workers_per_host_);
    const std::optional<PredictedPoint> point =
        point_of(request_for(sync, cluster, batch), links_with(line.stated_gbps), ignored);
    if (!point || !point->speedup) return std::nullopt;
    return *point->speedup >= scenarios_.efficiency * cluster.workers;
  };
  std::set<int> counts(scenarios_.workers.begin(), scenarios_.workers.end());
  for (int workers = 2; workers < 2 * limits::workers; workers *= 2) counts.insert(workers);
  counts.erase(1);
  int good = 1;
  for (int bad : counts) {
    const std::optional<bool> holds = efficient(bad);
    if (!holds) return;
    if (*holds) {
      good = bad;
      continue;
    }
    while (bad - good > 1) (efficient((good + bad) / 2).value_or(true) ? good : bad) = (good + bad) / 2;
    line.efficiency_limit = usable(bad);
    return;
  }
  line.stays_efficient = true;
}

void Forecaster::add_combinations() {
  std::vector<std::optional<double>> rates(scenarios_.bandwidths_gbps.begin(),
                                           scenarios_.bandwidths_gbps.end());
  if (rates.empty()) rates.emplace_back();
  const std::vector<double> settings = batches(scenarios_.batches);
  for (const SyncSettings& sync :
       sync_choices(evidence_, scenarios_.methods, scenarios_.shardings, scenarios_.shard_group_size)) {
    if (!reproduces(sync)) continue;
    for (const double batch : settings) {
      MethodForecast method = method_of(sync);
      if (settings.size() > 1) method.batch = batch;
      for (const std::optional<double> gbps : rates) {
        PredictedLine line{gbps};
        for (const int workers : scenarios_.workers) {
          const JobRequest request = request_for(sync, cluster_of(workers, workers_per_host_), batch);
          if (const auto point = point_of(request, links_with(gbps), forecast_.provenance))
            line.points.push_back(*point);
        }
        if (line.points.empty()) continue;
        find_efficiency_limit(sync, batch, line);
        method.lines.push_back(std::move(line));
      }
      if (method.lines.empty()) continue;
      const int most =
          std::ranges::max(method.lines.front().points, {}, &PredictedPoint::cluster).cluster.workers;
      if (most > 1)
        method.break_even = break_even(predictor_, request_for(sync, {most, most}, batch), scenarios_.links);
      forecast_.methods.push_back(std::move(method));
    }
  }
}

/// Of several that would fit the case, the plain one is meant.
SyncSettings Forecaster::sync_of_case(const AskedCase& asked) const {
  std::vector<SyncSettings> choices = sync_choices(
      evidence_, asked.method.empty() ? scenarios_.methods : Names{asked.method},
      asked.sharding.empty() ? scenarios_.shardings : Names{asked.sharding}, scenarios_.shard_group_size);
  const auto prefer = [&](const auto& is_plain) {
    if (std::ranges::any_of(choices, is_plain)) std::erase_if(choices, std::not_fn(is_plain));
  };
  prefer([](const SyncSettings& sync) { return !sync.sharding.shards(); });
  prefer([](const SyncSettings& sync) { return sync.aggregation == AggregationSettings(); });
  if (choices.size() == 1) return choices.front();
  Names names;
  for (const SyncSettings& sync : choices) names.push_back(describe(sync));
  throw InputError("--at gives one row for each case, but these runs have {}; choose one with --where",
                   join(names, "; "));
}

void Forecaster::add_cases() {
  std::vector<double> asked_batches = scenarios_.batches;
  for (const AskedCase& asked : scenarios_.cases) {
    if (asked.batch) asked_batches.push_back(*asked.batch);
  }
  if (!asked_batches.empty()) batches(asked_batches);
  const std::vector<double> settings = batches(scenarios_.batches);
  for (const AskedCase& asked : scenarios_.cases) {
    const bool has_batch = asked.batch && knows_batch(evidence_.sample());
    if (!has_batch && settings.size() > 1)
      throw InputError("--at: these runs have several batch sizes, so give each case a batch_size");
    const Cluster cluster =
        asked.hosts ? Cluster{asked.workers, *asked.hosts} : cluster_of(asked.workers, workers_per_host_);
    JobRequest request = request_for(sync_of_case(asked), cluster, settings.front());
    if (has_batch) request.batch = asked.batch.value_or(0);
    std::optional<double> gbps = asked.bandwidth_gbps;
    if (!gbps && !scenarios_.bandwidths_gbps.empty()) gbps = scenarios_.bandwidths_gbps.front();
    std::optional<PredictedPoint> point;
    if (reproduces(request.sync)) point = point_of(request, links_with(gbps), forecast_.provenance);
    // A list with a row missing would be read against the wrong cases.
    if (!point) return forecast_.methods.clear();
    point->measured_s = asked.measured_s;
    if (asked.batch) point->batch = asked.batch;
    forecast_.methods.push_back(method_of(request.sync));
    forecast_.methods.back().lines = {{gbps, {}, {*point}}};
  }
}

}  // namespace lockstep
