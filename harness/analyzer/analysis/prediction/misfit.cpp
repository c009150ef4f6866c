#include "analyzer/analysis/prediction/misfit.hpp"

#include <cmath>

#include "analyzer/analysis/cases.hpp"
#include "core/stats.hpp"

namespace lockstep {
namespace {

constexpr double greatest_own_error = 0.25;
constexpr double greatest_median_row_error = 0.15;
constexpr double greatest_batch_trend = 0.4;

/// The median over the repeats, so that two links under one name do not cancel out.
double own_error(const Evidence& evidence, const Case& each, const Network& network) {
  return each
      .median([&](const Run& run) {
        const RunProfile& profile = evidence.profile(run);
        const SimulatedJob job = own_job(evidence, profile);
        return std::abs(SimulatedStep(job, profile.cluster, profile.compute.batch).seconds_on(network) /
                            profile.step_s -
                        1);
      })
      .value_or(0);
}

std::optional<Misfit> own_run_misfit(const Predictor& predictor, const RunList& runs,
                                     Provenance& provenance) {
  const Evidence& evidence = predictor.evidence();
  std::optional<Misfit> worst;
  // Launches on one cluster count as repeats even on different dates, since one slow night is no misfit.
  std::vector<Case> cases;
  for (const Run* run : runs) {
    const auto alike = std::ranges::find_if(cases, [&](const Case& each) {
      const RunProfile& one = evidence.profile(each.first());
      const RunProfile& other = evidence.profile(*run);
      return one.cluster == other.cluster && one.sync == other.sync &&
             one.compute.batch == other.compute.batch;
    });
    (alike == cases.end() ? cases.emplace_back() : *alike).repeats.push_back(run);
  }
  for (const Case& each : cases) {
    const SyncSettings& sync = evidence.profile(each.first()).sync;
    const std::shared_ptr<const Network> seen = predictor.network(sync, {}, /*use_sweeps=*/false);
    if (!seen || each.first().workers < 2) continue;
    const double error = own_error(evidence, each, *seen);
    if (error > (worst ? worst->error : greatest_own_error))
      worst = {Misfit::Kind::own_run, &each.first(), error};
    if (evidence.sweeps().empty() || error > greatest_own_error) continue;
    const double swept_error = own_error(evidence, each, *predictor.network(sync, {}));
    if (swept_error > greatest_own_error)
      provenance.note(ForecastCaveat::Kind::sweep_disagrees, each.first().path, swept_error);
  }
  return worst;
}

std::optional<Misfit> most_hosts_misfit(const Evidence& evidence, const RunList& runs) {
  const auto hosts_in = [](const Run* run) { return cluster_of(*run).hosts; };
  const int most = hosts_in(std::ranges::max(runs, {}, hosts_in));
  const auto is_largest = [&](const Run& run) { return hosts_in(&run) >= most; };
  if (std::ranges::none_of(runs, [&](const Run* run) { return hosts_in(run) > 2 && !is_largest(*run); }))
    return std::nullopt;
  const Predictor fewer(evidence.without(is_largest));
  const RunList largest = runs_where(runs, is_largest);
  std::vector<double> errors;
  for (const Run* run : largest) {
    Provenance ignored;
    const double epochs = epochs_in_step(*run, run->workers, fewer.evidence().strong());
    if (const std::optional<StepPrediction> step = fewer.predict(fewer.request_of(*run), {}, ignored))
      errors.push_back(std::abs(step->seconds / epochs / measured_seconds(*run).value_or(0) - 1));
  }
  if (!(median(errors) > greatest_error_on_most_hosts)) return std::nullopt;
  return Misfit{Misfit::Kind::most_hosts, largest.front(), median(errors)};
}

}  // namespace

std::optional<Misfit> find_misfit(const Predictor& predictor, const SyncSettings& sync,
                                  Provenance& provenance) {
  const Evidence& evidence = predictor.evidence();
  RunList runs =
      runs_where(evidence.training(), [&](const Run& run) { return evidence.profile(run).sync == sync; });
  if (runs.empty()) runs = evidence.training();
  if (runs.empty()) return std::nullopt;
  if (const std::optional<TableFit>& table = predictor.table_fit()) {
    // Noise only widens the intervals. Rows that stray with their batch size are of no job that it knows.
    if (median(table->errors) > greatest_median_row_error &&
        std::abs(table->batch_trend) > greatest_batch_trend)
      return Misfit{Misfit::Kind::table_rows, runs.front(), quantile(table->errors, 0.75)};
    return std::nullopt;
  }
  if (const std::optional<Misfit> misfit = own_run_misfit(predictor, runs, provenance)) return misfit;
  return most_hosts_misfit(evidence, runs);
}

}  // namespace lockstep
