#include "record/mlbench_writer.hpp"

#include <algorithm>

#include "core/stats.hpp"
#include "core/time.hpp"
#include "record/phases.hpp"

namespace lockstep {
namespace {

constexpr std::size_t curve_points = 100;

using SeriesByMetric = std::map<std::string, std::vector<double>>;

/// MLBench's script knows its own nine phases, and the metrics of image classification.
bool fits_mlbench(const Schema& schema) {
  const Schema images = image_classification_schema();
  return schema.phases == images.phases && schema.metrics == images.metrics;
}

std::string result_sentence(const Run& run) {
  const double total_s = run.total_s.value_or(0);
  std::string sentence =
      fmt::format("No goal was set; {:.0f} samples took {:.3f} seconds", run.samples.value_or(0), total_s);
  if (run.schema.goal)
    sentence =
        fmt::format("{:g}% Top 1 Validation Accuracy {}reached in {:.3f} seconds",
                    100 * run.schema.goal->value.value_or(0), run.time_to_target_s ? "" : "not ", total_s);
  return sentence + (run.has(Flaw::synthetic) ? " (synthetic data)\n" : "\n");
}

void add_epoch_series(const Run& run, const Worker& worker, SeriesByMetric& series) {
  for (const Totals& epoch : worker.epochs) {
    series["CumulativeTrainTimeEpoch"].push_back(epoch.seconds);
    for (std::size_t phase = 0; phase < epoch.phases.size(); ++phase)
      series[run.schema.phases[phase].name].push_back(epoch.phases[phase].seconds);
  }
  if (worker.rank == 0) {
    for (const auto& [metric, values] : SeriesByMetric(series))
      series["global_cum_" + metric] = {sum(values)};
    series["TotalCumulativeTrainTime"] = series["global_cum_CumulativeTrainTimeEpoch"];
  }
  const auto add = [&](const std::string& prefix, const std::vector<std::optional<double>>& means) {
    series[prefix + "loss"].push_back(means.at(0).value_or(0));
    series[prefix + "Prec@1"].push_back(100 * means.at(1).value_or(0));
    series[prefix + "Prec@5"].push_back(100 * means.at(2).value_or(0));
  };
  for (const EvaluationRecord& test : worker.evaluations) {
    add("val_", test.own_samples > 0 ? test.own_metrics : test.metrics);  // Ranks may outnumber test images.
    if (worker.rank == 0) add("val_global_", test.metrics);
  }
}

/// MLBench's sweeps are of all-reduce, in 16 or 32 bits.
void add_sweep_series(const Run& run, SeriesByMetric& series) {
  for (const Trial& trial : run.trials()) {
    if (trial.kind != Trial::Kind::collective || trial.op != "all_reduce" || trial.dtype == "bf16") continue;
    const double bits = trial.dtype == "fp32" ? 32 : 16;
    series["val_tensor_size"].push_back(trial.bytes * 8 / bits);
    series["val_dtype"].push_back(bits);
    series["val_cuda"].push_back(trial.device == "cuda" ? 1 : 0);
    series["val_avg_time"].push_back(mean(trial.seconds));
  }
}

}  // namespace

void MlbenchWriter::sample_steps(int rank, const Records& steps) {
  if (!std::ranges::all_of(step_columns(), [&](const std::string& column) { return steps.has(column); }))
    return;
  const std::size_t points = std::min(steps.rows, curve_points);
  for (std::size_t point = 0; point < points; ++point) {
    const std::size_t first = steps.rows * point / points;
    const auto average = [&](const char* column) {
      return mean(std::span(steps[column]).subspan(first, steps.rows * (point + 1) / points - first));
    };
    curves_[rank]["train_loss"].push_back(average("loss"));
    curves_[rank]["train_Prec@1"].push_back(100 * average("top1") / average("samples"));
    curves_[rank]["train_Prec@5"].push_back(100 * average("top5") / average("samples"));
  }
}

void MlbenchWriter::write(const Run& run, ZipWriter& zip) const {
  const bool trains = run.is<Training>();
  // MLBench's script would take a resharded run's part of the training for the time to the goal.
  if (trains && (!fits_mlbench(run.schema) || run.has(Flaw::resharded))) return;
  const std::string date = format_timestamp(unix_seconds());
  for (const Worker& worker : run.ranks) {
    SeriesByMetric series;
    if (trains) add_epoch_series(run, worker, series);
    if (!trains && worker.rank == 0) add_sweep_series(run, series);
    if (curves_.contains(worker.rank))
      series.insert(curves_.at(worker.rank).begin(), curves_.at(worker.rank).end());
    for (const auto& [metric, values] : series) {
      Json entries = Json::array();
      for (const double value : values)
        entries.push_back({{"date", date}, {"value", fmt::format("{}", value)}, {"cumulative", false}});
      zip.add_text(fmt::format("result_{} @ {}.json", metric, worker.rank), dump_json(entries));
    }
  }
  if (trains) zip.add_text(mlbench_result_name, result_sentence(run));
}

}  // namespace lockstep
