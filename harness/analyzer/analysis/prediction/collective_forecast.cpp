#include "analyzer/analysis/prediction/collective_forecast.hpp"

#include <set>

#include "analyzer/analysis/cases.hpp"
#include "analyzer/analysis/prediction/misfit.hpp"
#include "core/files.hpp"

namespace lockstep {
namespace {

/// A log does not record NCCL's settings, so folders that each hold several worker counts are kept apart.
std::vector<RunList> sweep_series(const RunList& sweeps) {
  std::map<std::string, std::map<fs::path, RunList>> alike;
  for (const Run* sweep : sweeps) {
    Settings settings = settings_of(*sweep);
    for (const char* key : {"workers", "hosts", "link_gbps"}) settings.erase(key);
    alike[key_of(settings)][fs::path(sweep->path).parent_path()].push_back(sweep);
  }
  std::vector<RunList> series;
  for (const auto& [key, folders] : alike) {
    const bool apart = std::ranges::all_of(folders, [](const auto& folder) {
      const auto [fewest, most] = std::ranges::minmax(folder.second, {}, &Run::workers);
      return fewest->workers < most->workers;
    });
    if (!apart) series.emplace_back();
    for (const auto& [folder, runs] : folders) {
      if (apart) series.emplace_back();
      series.back().insert(series.back().end(), runs.begin(), runs.end());
    }
  }
  return series;
}

/// The sweeps of one series that have one operation, data type and device.
struct SweptKind {
  CurveKind kind;
  RunList sweeps = {};
  MeasuredTransmissions times = {};
};

std::vector<SweptKind> swept_kinds(const RunList& sweeps) {
  std::map<CurveKind, SweptKind> kinds;
  for (const Run* sweep : sweeps) {
    for (const auto& [kind, curve] : collective_curves({sweep})) {
      SweptKind& swept = kinds.try_emplace(kind, SweptKind{kind}).first->second;
      swept.sweeps.push_back(sweep);
      std::ranges::move(swept_times(*sweep, kind, curve), std::back_inserter(swept.times));
    }
  }
  std::vector<SweptKind> all;
  all.reserve(kinds.size());
  for (auto& [kind, swept] : kinds) all.push_back(std::move(swept));
  return all;
}

MeasuredNetwork::Level level_of(const SweptKind& swept, bool between_hosts) {
  MeasuredTransmissions times = swept.times;
  std::erase_if(
      times, [&](const MeasuredTransmission& each) { return (each.sent.among.hosts > 1) != between_hosts; });
  return times.empty() ? nullptr
                       : std::make_shared<NetworkLevel>(swept.sweeps.front()->backend, times, /*swept=*/true);
}

void add_once(RunList& runs, const Run* run) {
  if (std::ranges::count(runs, run) == 0) runs.push_back(run);
}

void forecast_kind(const SweptKind& swept, int workers, std::optional<int> per_host,
                   CollectiveForecast& forecast) {
  const Run* largest = std::ranges::max(swept.sweeps, {}, [](const Run* run) { return cluster_of(*run); });
  const Cluster cluster = cluster_of(workers, per_host.value_or(cluster_of(*largest).per_host()));
  const MeasuredNetwork::Level within = level_of(swept, /*between_hosts=*/false);
  const MeasuredNetwork::Level between = level_of(swept, /*between_hosts=*/true);
  if (!within && (!between || cluster.hosts == 1)) return add_once(forecast.unpredicted, largest);
  if (const std::optional<double> error = between ? between->error_on_most_hosts() : std::nullopt;
      error > greatest_error_on_most_hosts) {
    const auto is_said = [&](const CollectiveForecast::Refusal& each) {
      return each.run == largest && each.op == swept.kind.op;
    };
    if (std::ranges::none_of(forecast.refusals, is_said))
      forecast.refusals.push_back({largest, swept.kind.op, error.value_or(0)});
    return;
  }
  if (!between && cluster.hosts > 1) add_once(forecast.single_host, largest);
  const MeasuredNetwork network(largest->backend, within, between);
  std::set<double> sizes;
  for (const MeasuredTransmission& each : swept.times) {
    if (each.sent.among == cluster_of(*largest)) sizes.insert(each.sent.bytes);
  }
  for (const double bytes : sizes)
    forecast.predicted.push_back(
        {largest, swept.kind, cluster, bytes, network.time({swept.kind.op, bytes, cluster})});
}

}  // namespace

CollectiveForecast forecast_collectives(const RunList& runs, const std::vector<int>& workers,
                                        std::optional<int> per_host) {
  CollectiveForecast forecast;
  for (const RunList& series : sweep_series(sweeps_among(runs))) {
    for (const int count : workers) {
      const RunList others = runs_where(series, [count](const Run& run) { return run.workers != count; });
      if (others.empty()) add_once(forecast.unpredicted, series.front());
      for (const SweptKind& swept : swept_kinds(others)) forecast_kind(swept, count, per_host, forecast);
    }
  }
  return forecast;
}

}  // namespace lockstep
