#include "analyzer/report/page.hpp"

#include <algorithm>
#include <set>

#include "analyzer/analysis/runs.hpp"
#include "analyzer/report/columns.hpp"
#include "analyzer/report/grid.hpp"
#include "analyzer/report/labels.hpp"
#include "analyzer/report/run_warnings.hpp"
#include "core/text.hpp"
#include "core/time.hpp"

namespace lockstep {
namespace {

Json leaderboard_row(const RunFigures& figures) {
  const Run& run = *figures.run;
  const Json& config = run.recorded.config;
  return {
      {"name", run.setup.name.empty() ? fs::path(run.path).stem().string() : run.setup.name},
      {"precision", member(config, "precision")},
      {"device", member(config, "device")},
      {"kernels", member(config, "kernels")},
      {"batch_size", cell(number_at(config, "train.batch_size"))},
      {"aggregation", is_training(run) ? Json(variant_of(run)) : Json()},
      {"sharding", cell(run.setup.sharding)},
      {"shard_group_size", cell(run.setup.shard_group_size)},
      {"mfu", cell(figures.mfu)},
      {"training_memory_mb", cell(figures.memory_estimate_mb ? figures.training_memory_mb : std::nullopt)},
      {"memory_estimate_mb", cell(figures.memory_estimate_mb)},
      {"step_ms", cell(divide(run.step_s, 1e-3))},
      {"memory_mb", cell(figures.peak_gpu_mb ? figures.peak_gpu_mb : figures.peak_memory_mb)},
      {"date", cell(run.attempt.date)},
      {"environment", run.recorded.environment},
      {"path", run.path},
      {"source", run.source},
      {"model", cell(run.model)},
      {"family", cell(run.model_facts.family)},
      {"tags", cell(run.setup.tags)},
      {"machine", cell(run.setup.machine)},
      {"backend", cell(run.backend)},
      {"workers", run.workers > 0 ? Json(run.workers) : Json()},
      {"status", name_of(run.status)},
      {"error", cell(run.error)},
      {"parameters", cell(run.model_facts.parameters)},
      {"samples_per_s", cell(run.samples_per_s)},
      {"flops_per_s", cell(figures.flops_per_s)},
      {"total_s", cell(run.total_s)},
      {"final_accuracy", cell(run.final_accuracy())},
      {"time_to_target_s", cell(run.time_to_target_s)},
      {"cost_usd", cell(figures.cost_usd)},
      {"started", run.started_unix_s ? Json(format_timestamp(*run.started_unix_s)) : Json()},
      {"warnings", warnings_in_words({&run})},
      {"config", config}};
}

/// The metrics with a column on the leaderboard. The first is the one that its chart draws if no run has an
/// accuracy, so a metric that says how good some run's model is goes first.
std::vector<MetricInfo> leaderboard_metrics(const RunList& runs) {
  std::vector<MetricInfo> metrics = further_final_metrics(runs);
  std::ranges::stable_partition(metrics, [&](const MetricInfo& metric) {
    return std::ranges::any_of(runs, [&](const Run* run) {
      const std::optional<std::size_t> place = place_of(metric, run->schema);
      return place && place == run->schema.headline_metric();
    });
  });
  return metrics;
}

}  // namespace

Json grid_json(const Table& table) {
  const Grid grid = grid_of(table);
  return {{"title", table.title}, {"head", grid.head}, {"numeric", grid.numeric}, {"rows", grid.rows}};
}

Json gallery_json(const Gallery& gallery) {
  Json charts = Json::array();
  for (const Chart& chart : gallery.charts) {
    if (!chart.view.empty())
      charts.push_back({{"name", chart.name},
                        {"view", chart.view},
                        {"run", chart.run},
                        {"preferred", chart.plotted},
                        {"spec", chart.spec}});
  }
  return {{"name", gallery.name},
          {"findings", gallery.findings},
          {"warnings", gallery.warnings},
          {"speedups", grid_json(gallery.speedups)},
          {"charts", charts}};
}

Json leaderboard_json(const RunList& runs) {
  const RunList ordered = in_table_order(runs);
  std::vector<Json> rows;
  for (const Run* run : ordered) rows.push_back(leaderboard_row(figures_of(*run)));
  // Beside sharded runs the others say "none", so that the filter can choose them.
  if (std::ranges::any_of(ordered, [](const Run* run) { return is_sharded(*run); })) {
    for (std::size_t at = 0; at < rows.size(); ++at) {
      if (is_training(*ordered[at]) && !is_sharded(*ordered[at])) rows[at]["sharding"] = "none";
    }
  }
  // A key is part of the page's address and names a field of a chart, so it must be a plain word.
  std::set<std::string> keys = {"final_accuracy", "samples_per_s", "flops_per_s"};
  const auto plain_key = [&](std::string key) {
    while (!keys.insert(key).second) key += '_';
    return key;
  };
  Json data = Json::object();
  for (const MetricInfo& metric : leaderboard_metrics(ordered)) {
    const std::string key = plain_key("final_" + slug(metric.name));
    data["metrics"].push_back(
        {{"key", key}, {"heading", metric_heading(metric)}, {"fraction", metric.is_fraction()}});
    for (std::size_t at = 0; at < rows.size(); ++at)
      rows[at][key] = cell(ordered[at]->final_metric(place_of(metric, ordered[at]->schema)));
  }
  for (const std::string& unit : further_work_units(ordered)) {
    const std::string key = plain_key(slug(unit) + "_per_s");
    data["rates"].push_back({{"key", key}, {"heading", capitalized(unit) + "/s"}});
    for (std::size_t at = 0; at < rows.size(); ++at)
      rows[at][key] = counts_work_in(*ordered[at], unit) ? cell(figures_of(*ordered[at]).work_per_s) : Json();
  }
  data["runs"] = std::move(rows);
  return data;
}

}  // namespace lockstep
