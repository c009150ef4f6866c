#include "analyzer/analysis/prediction/predict.hpp"

#include <set>

#include "analyzer/analysis/prediction/forecaster.hpp"
#include "catalog/backends.hpp"
#include "core/text.hpp"
#include "record/memory_need.hpp"

namespace lockstep {
namespace {

/// One for each back end that was swept or, without sweeps, for the one that was asked for.
std::vector<Evidence> stated_evidence(const RunList& runs, const Scenarios& scenarios,
                                      Predictions& predictions) {
  const RunList sweeps = sweeps_among(runs);
  std::set<std::string> backends;
  for (const Run* sweep : sweeps) backends.insert(sweep->backend);
  if (!scenarios.backend.empty() || backends.empty())
    backends = {scenarios.backend.empty() ? usual_gpu_backend : scenarios.backend};
  std::vector<Evidence> all;
  for (const std::string& backend : backends) {
    const auto& job = predictions.stated_runs.emplace_back(std::make_shared<Run>(
        Run{.path = stated_job_path, .kind = Training{.detail = Detail::steps}, .backend = backend}));
    all.emplace_back(*job, RunList(),
                     runs_where(sweeps, [&](const Run& run) { return run.backend == backend; }));
  }
  return all;
}

void check_question(const Evidence& evidence, const Scenarios& scenarios) {
  const Run& run = evidence.sample();
  const bool states_link =
      !scenarios.bandwidths_gbps.empty() || scenarios.links.latency_s || scenarios.links.within_gbps ||
      std::ranges::any_of(scenarios.cases,
                          [](const AskedCase& asked) { return asked.bandwidth_gbps.has_value(); });
  if (!evidence.knows_bytes() && (states_link || scenarios.job.gradient_bytes)) {
    throw InputError("{} records {}, so no bandwidth, latency or size of the gradients can be applied to it",
                     printable(run.path), counts_steps(run) ? "no bytes" : "neither bytes nor steps");
  }
  if (scenarios.job.compute_s &&
      (!run.has_steps() || evidence.strong() || measured_batches(evidence).size() > 1))
    throw InputError(
        "--compute-ms can replace only the compute of runs with timed steps, weak scaling and one "
        "batch size; {} is not among such runs",
        printable(run.path));
}

/// Of the part of the model that a rank computes with.
std::optional<double> gradient_bytes_of(const Run& run) {
  const std::optional<double> parameters =
      run.setup.job ? static_cast<double>(run.setup.job->shape.parameters()) : run.model_facts.parameters;
  if (!parameters) return run.setup.aggregation.gradient_bytes;
  const Mesh mesh = run.mesh();
  return bytes_per_value * *parameters / mesh[Axis::tensor] / mesh[Axis::pipeline] / mesh[Axis::expert];
}

void add_memory(const Evidence& evidence, const Scenarios& scenarios, Forecast& forecast) {
  const Run& sample = evidence.sample();
  forecast.gpu = scenarios.gpu != nullptr ? scenarios.gpu : gpu_called(sample.setup.machine);
  const std::optional<double> bytes =
      scenarios.job.gradient_bytes ? scenarios.job.gradient_bytes : gradient_bytes_of(sample);
  if (!bytes) return;
  const Mesh mesh = sample.mesh();
  const auto gib_of = [&](double gradient_bytes, const ShardingSettings& sharding, int workers) {
    return state_bytes(gradient_bytes, sharding,
                       std::max(1, workers / mesh[Axis::tensor] / mesh[Axis::pipeline])) /
           0x1p30;
  };
  double held_gib = 0;
  for (const RunProfile* each : evidence.profiles()) {
    if (each->run->has(Flaw::rehearsal) ||
        (scenarios.gpu != nullptr && scenarios.gpu != gpu_called(sample.setup.machine)))
      continue;
    held_gib = std::max(held_gib, gib_of(gradient_bytes_of(*each->run).value_or(0), each->sync.sharding,
                                         each->cluster.workers));
  }
  for (MethodForecast& method : forecast.methods) {
    for (PredictedLine& line : method.lines) {
      for (PredictedPoint& point : line.points) {
        if (const double gib = gib_of(*bytes, method.sync.sharding, point.cluster.workers); gib > held_gib)
          point.state_gib = gib;
      }
    }
  }
}

void account_for_sweeps(const RunList& runs, Predictions& predictions) {
  std::set<std::pair<std::string, std::string>> usable;
  std::set<const Run*> used;
  for (const Forecast& forecast : predictions.forecasts) {
    for (const ForecastSource& source : forecast.provenance.sources) {
      if (source.run == nullptr || !source.run->is<CollectiveTrials>()) continue;
      usable.emplace(source.run->backend, source.run->setup.machine);
      used.insert(source.run);
    }
  }
  for (const Run* sweep : sweeps_among(runs)) {
    if (used.contains(sweep)) predictions.used.push_back(sweep);
    if (!usable.contains({sweep->backend, sweep->setup.machine}))
      predictions.unusable.emplace_back(sweep, Unusable::sweep_without_use);
  }
}

}  // namespace

bool Predictions::predicts_anything() const {
  return std::ranges::any_of(forecasts, [](const Forecast& each) { return !each.methods.empty(); });
}

Predictions predict_scaling(const Study& study, const Scenarios& scenarios) {
  Predictions predictions{.candidates = held_out_candidates(study), .unusable = unusable_runs(study.runs)};
  if (scenarios.cases.empty()) predictions.efficiency = scenarios.efficiency;
  std::vector<Evidence> all = gather_evidence(study.runs);
  if (all.empty() && scenarios.job.compute_s && scenarios.job.gradient_bytes)
    all = stated_evidence(study.runs, scenarios, predictions);
  if (!scenarios.cases.empty() && all.size() > 1) {
    throw InputError(
        "--at gives one row for each case, but {} and {} differ in their workload, back end or machine; "
        "name only one of them, or choose with --where",
        printable(all[0].sample().path), printable(all[1].sample().path));
  }
  for (const Evidence& evidence : all) {
    check_question(evidence, scenarios);
    Forecast& forecast = predictions.forecasts.emplace_back(Forecaster(evidence, scenarios).forecast());
    add_memory(evidence, scenarios, forecast);
    if (scenarios.holds_out && !evidence.profiles().empty())
      forecast.held_out = held_out_cases(evidence, predictions.candidates);
    std::ranges::copy(evidence.training(), std::back_inserter(predictions.used));
  }
  if (predictions.predicts_anything()) account_for_sweeps(study.runs, predictions);
  return predictions;
}

}  // namespace lockstep
