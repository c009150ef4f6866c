#include "analyzer/report/tables.hpp"

#include <cmath>
#include <ranges>

#include "analyzer/report/columns.hpp"
#include "analyzer/report/forecast_wording.hpp"
#include "analyzer/report/run_warnings.hpp"
#include "analyzer/report/wording.hpp"
#include "core/stats.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

struct PredictionRow {
  const Run* run = nullptr;
  const MethodForecast* method = nullptr;
  const PredictedLine* line = nullptr;
  PredictedPoint point = {};
  const Forecast* forecast = nullptr;

  bool is_too_large() const { return forecast->is_too_large(point); }
};

std::vector<PredictionRow> prediction_rows(const Predictions& predictions) {
  std::vector<PredictionRow> rows;
  for (const Forecast& forecast : predictions.forecasts) {
    for (const MethodForecast& method : forecast.methods) {
      for (const PredictedLine& line : method.lines) {
        for (const PredictedPoint& point : line.points)
          rows.push_back({forecast.run, &method, &line, point, &forecast});
      }
    }
  }
  return rows;
}

/// Where the GPU is not known, that is more than a small one has.
bool needs_much_memory(const PredictionRow& row) {
  constexpr double small_gpu_gib = 14;
  return row.forecast->gpu == nullptr ? row.point.state_gib > small_gpu_gib : row.is_too_large();
}

void answer_with_memory(Table& table, const std::vector<PredictionRow>& rows) {
  const auto too_large = std::ranges::count_if(rows, &PredictionRow::is_too_large);
  const auto found = std::ranges::find_if(rows | std::views::reverse, [&](const PredictionRow& row) {
    return too_large > 0 ? row.is_too_large() : needs_much_memory(row);
  });
  if (found == rows.rend()) return;
  const GpuSpec* gpu = found->forecast->gpu;
  const std::string need = fmt::format(
      "on {} with {}, each needs {} GiB for float32 parameters, gradients and Adam's state, before any "
      "activations",
      count_of(found->point.cluster.workers, "worker"), describe(found->method->sync),
      amount_text(found->point.state_gib.value_or(0)));
  if (too_large == 0)
    return table.answer(fmt::format("This may not fit in memory: {}. --gpu NAME checks that.", need));
  table.answer(fmt::format(
      "{} not fit in memory, so {} could not be reached: {}, and {}. Try --sharding full, or let `analyzer "
      "plan` find a layout that fits.",
      too_large == std::ssize(rows)
          ? "This does"
          : fmt::format("{} of these {} cases {}", too_large, rows.size(), too_large == 1 ? "does" : "do"),
      too_large == std::ssize(rows) || too_large == 1 ? "its speed" : "their speed", need,
      gpu == nullptr ? "no known GPU has as much"
                     : fmt::format("one {} has {}", gpu->name(), amount_text(gpu->memory_gib))));
}

/// A bandwidth that was given comes back from its reciprocal with a rounding error, which this removes.
Json shown_bandwidth(const PredictionRow& row) {
  const std::optional<double> gbps = divide(8e-9, row.point.time.link.value_or(LinkModel()).s_per_byte);
  return gbps ? Json(std::stod(fmt::format("{:.12g}", *gbps))) : Json();
}

/// The settings beside the method that some row has.
void add_sync_columns(Columns<PredictionRow>& columns, const std::vector<PredictionRow>& rows) {
  Names keys;
  for (const PredictionRow& row : rows) {
    const Json settings = used_settings(row.method->sync);
    for (const auto& [key, value] : settings.items()) {
      if (std::ranges::count(keys, key) == 0) keys.push_back(key);
    }
  }
  for (const std::string& key : keys) {
    columns.add(row_label(key), [key](const PredictionRow& row) {
      return key == "sharding.mode" ? Json(row.method->sync.sharding.mode)
                                    : Json(member(used_settings(row.method->sync), key));
    });
  }
}

void add_time_columns(Columns<PredictionRow>& columns, bool has_measurements) {
  using Row = PredictionRow;
  for (const bool of_steps : {true, false}) {
    const auto add_time = [&](const std::string& suffix, double Prediction::* seconds) {
      columns.add(essential((of_steps ? "step_s" : "epoch_s") + suffix, Unit::number), [=](const Row& row) {
        return counts_steps(*row.run) == of_steps ? cell(row.point.time.*seconds) : Json();
      });
    };
    add_time("", &Prediction::seconds);
    add_time("_low", &Prediction::low_s);
    add_time("_high", &Prediction::high_s);
  }
  if (!has_measurements) return;
  columns.add({"measured_s", Unit::number}, [](const Row& row) { return row.point.measured_s; })
      .add(essential("error", Unit::change), [](const Row& row) {
        return row.point.measured_s ? cell(row.point.time.seconds / *row.point.measured_s - 1) : Json();
      });
}

Columns<PredictionRow> prediction_columns(const Labels& labels, const std::vector<PredictionRow>& rows) {
  using Row = PredictionRow;
  const bool whole_batches = std::ranges::all_of(
      rows, [](const Row& row) { return std::fmod(row.point.batch.value_or(0), 1) == 0; });
  Columns<Row> columns;
  columns.add({"kind"}, [](const Row&) { return "predicted"; })
      .add_labels(labels.fields(), labels, &Row::run)
      .add({"workers"}, [](const Row& row) { return row.point.cluster.workers; })
      .add({"hosts"}, [](const Row& row) { return row.point.cluster.hosts; })
      .add(row_label("batch_size", whole_batches ? Unit::plain : Unit::number),
           [](const Row& row) { return row.point.batch; })
      .add(row_label("aggregation"), [](const Row& row) { return row.method->sync.variant(); });
  // Under strong scaling a worker's batch does not tell which global batch a row is of.
  if (std::ranges::any_of(rows, [](const Row& row) { return row.method->batch.has_value(); }))
    columns.add(detail("train.batch_size"), [](const Row& row) { return row.method->batch; });
  add_sync_columns(columns, rows);
  const bool rates_differ = std::ranges::any_of(
      rows, [&](const Row& row) { return row.line->stated_gbps != rows.front().line->stated_gbps; });
  columns
      .add({"bandwidth_gbps", Unit::number, false, rates_differ ? Priority::label : Priority::optional},
           shown_bandwidth)
      .add(detail("stated_gbps"), [](const Row& row) { return row.line->stated_gbps; })
      .add({"latency_us", Unit::number}, [](const Row& row) {
        return row.point.time.link ? cell(1e6 * row.point.time.link->latency_s) : Json();
      });
  add_time_columns(
      columns, std::ranges::any_of(rows, [](const Row& row) { return row.point.measured_s.has_value(); }));
  columns.add(essential("speedup", Unit::ratio), [](const Row& row) { return row.point.speedup; })
      .add(detail("speedup_low"), [](const Row& row) { return row.point.speedup_low; })
      .add(detail("speedup_high"), [](const Row& row) { return row.point.speedup_high; })
      .add({"efficiency", Unit::share},
           [](const Row& row) { return divide(row.point.speedup, row.point.cluster.workers); })
      .add(detail("efficiency_limit_workers"), [](const Row& row) { return row.line->efficiency_limit; })
      .add(
          detail("pays_below_gbps"),
          [](const Row& row) { return row.method->break_even ? cell(row.method->break_even->gbps) : Json(); })
      .add({"note"}, [](const Row& row) {
        return row.method->convergence_untested ? Json("convergence untested") : Json();
      });
  if (std::ranges::any_of(rows, needs_much_memory)) {
    columns.add(essential("memory_gib", Unit::number), [](const Row& row) { return row.point.state_gib; })
        .add(essential("fits"), [](const Row& row) { return row.is_too_large() ? Json(false) : Json(); });
  }
  return columns;
}

void add_method_findings(Table& table, const std::string& name, const MethodForecast& method,
                         double efficiency) {
  const std::string job =
      describe(method.sync) + (method.batch ? fmt::format(" with a batch of {}", *method.batch) : "");
  if (const std::optional<BreakEven>& pays = method.break_even) {
    std::string where =
        pays->gbps > 0 ? fmt::format("below about {} Gbit/s", rough(pays->gbps)) : "at no bandwidth";
    if (pays->at_any_bandwidth) where = "at any bandwidth";
    table.add_finding(fmt::format("Predicted for {}: with {} workers, {} beats uncompressed aggregation {}.",
                                  name, pays->workers, job, where));
  }
  for (const PredictedLine& line : method.lines) {
    if (!line.efficiency_limit && !line.stays_efficient) continue;
    const std::string subject =
        fmt::format("Predicted for {}, {}{}", name, job,
                    line.stated_gbps ? fmt::format(" at {} Gbit/s", exact(*line.stated_gbps)) : "");
    table.add_finding(line.efficiency_limit
                          ? fmt::format("{}: efficiency falls below {}% at {} workers.", subject,
                                        exact(100 * efficiency), *line.efficiency_limit)
                          : fmt::format("{}: efficiency stays above {}% at any worker count.", subject,
                                        exact(100 * efficiency)));
  }
}

/// "the median error on 12 held-out cases is 4% and the worst 9%; 11 lie within their intervals"
std::string error_summary(const std::vector<HeldOutCase>& cases, std::string_view noun) {
  std::vector<double> errors;
  errors.reserve(cases.size());
  for (const HeldOutCase& each : cases) errors.push_back(std::abs(each.error));
  return fmt::format("on {} the median error is {:.0f}% and the worst {:.0f}%; the intervals hold {}",
                     count_of(std::ssize(cases), noun), 100 * median(errors), 100 * greatest(errors),
                     std::ranges::count_if(cases, &HeldOutCase::within_interval));
}

std::vector<HeldOutCase> listed_measurements(const Forecast& forecast) {
  std::vector<HeldOutCase> cases;
  for (const MethodForecast& method : forecast.methods) {
    const PredictedPoint& point = method.lines.front().points.front();
    if (point.measured_s)
      cases.push_back({forecast.run, *point.measured_s, Prediction(point.time),
                       point.time.seconds / *point.measured_s - 1});
  }
  return cases;
}

void describe_forecast(Table& table, const std::string& name, const Forecast& forecast,
                       std::optional<double> efficiency) {
  for (const ForecastCaveat& caveat : forecast.provenance.caveats)
    table.warn(name + ": " + caveat_text(caveat, forecast.knows_bytes));
  if (forecast.methods.empty()) return;
  for (const MethodForecast& method : forecast.methods) {
    if (efficiency) add_method_findings(table, name, method, *efficiency);
  }
  if (const std::vector<HeldOutCase> listed = listed_measurements(forecast); !listed.empty())
    table.add_finding(fmt::format("{}: {}.", name, error_summary(listed, "listed measurement")));
  if (forecast.held_out.empty()) {
    table.warn(name + ": no run could be held out, so the error of these predictions is unknown");
  } else {
    table.add_finding(fmt::format("{}: {}.", name, error_summary(forecast.held_out, "held-out case")));
  }
  table.add_finding(fmt::format("{}: {}", name, join(source_sentences(forecast.provenance), " ")));
  if (const std::string advice = next_measurement(forecast); !table.said.contains(advice))
    table.add_finding(fmt::format("{}: {}", name, advice));
  if (!forecast.unlike_settings.empty())
    table.warn(fmt::format("{}: these predictions mix runs that differ in {}; choose one value with --where",
                           name, join(forecast.unlike_settings)));
}

void name_unusable_runs(Table& table, const std::vector<std::pair<const Run*, Unusable>>& unusable) {
  std::map<std::string, Names> paths;
  for (const auto& [run, reason] : unusable) {
    Names& alike = paths[unusable_text(*run, reason)];
    if (std::ranges::count(alike, run->path) == 0) alike.push_back(run->path);
  }
  for (const auto& [reason, alike] : paths)
    table.warn(fmt::format("{} {} not extrapolated from ({})", name_some(alike),
                           alike.size() == 1 ? "is" : "are", reason));
}

/// The first row with the most workers, and the measurement that would firm its forecast up.
void answer_with_largest_cluster(Table& table, const Labels& labels, const Predictions& predictions,
                                 const std::vector<PredictionRow>& rows) {
  const PredictionRow& row = *std::ranges::max_element(
      rows, {}, [](const PredictionRow& each) { return each.point.cluster.workers; });
  const Prediction& time = row.point.time;
  const auto text = [&](double seconds) {
    return counts_steps(*row.run) ? step_text(seconds) : duration_text(seconds, time.seconds);
  };
  const std::string name = labels.job(*row.run);
  table.answer(fmt::format(
      "Predicted, not measured: {} of {} with {}{} takes {} on {} (90% interval: {} to {}){}.",
      counts_steps(*row.run) ? "a step" : "an epoch", name, describe(row.method->sync),
      row.line->stated_gbps ? fmt::format(" at {} Gbit/s", exact(*row.line->stated_gbps)) : "",
      text(time.seconds), count_of(row.point.cluster.workers, "worker"), text(time.low_s), text(time.high_s),
      row.point.speedup ? fmt::format(", so training is {} on one worker", speed_text(*row.point.speedup))
                        : ""));
  const Forecast& forecast = *std::ranges::find(predictions.forecasts, row.run, &Forecast::run);
  for (const ForecastCaveat& caveat : forecast.provenance.caveats) {
    if (caveat.kind == ForecastCaveat::Kind::link_within_host ||
        caveat.kind == ForecastCaveat::Kind::straggler)
      table.answer("Take care: " + caveat_text(caveat, forecast.knows_bytes) + ".");
  }
  table.answer(next_measurement(forecast));
}

}  // namespace

Labels forecast_labels(const Predictions& predictions) {
  std::vector<Run> outlines;
  outlines.reserve(predictions.forecasts.size());
  RunList labelled;
  for (const Forecast& forecast : predictions.forecasts) {
    const Run& run = *forecast.run;
    Run& outline = outlines.emplace_back(Run{.source = run.source, .backend = run.backend});
    outline.identity.settings = run.identity.workload;
    if (knows_batch(run)) outline.identity.settings.erase("train.batch_size");
    outline.identity.settings["machine"] = cell(run.setup.machine);
    outline.identity.settings["threads"] = cell(run.setup.threads);
    labelled.push_back(&outline);
  }
  return Labels(labelled);
}

Table held_out_table(const HeldOut& held_out) {
  using Row = HeldOutCase;
  const Labels labels(held_out.candidates);
  Table table =
      Columns<Row>()
          .add_labels(labels.fields(), labels, &Row::run)
          .add(row_label("aggregation"), [](const Row& row) { return variant_of(*row.run); })
          .add({"per"}, [](const Row& row) { return counts_steps(*row.run) ? "step" : "epoch"; })
          .add({"measured_s", Unit::number}, &Row::measured_s)
          .add({"predicted_s", Unit::number}, [](const Row& row) { return row.predicted.seconds; })
          .add({"predicted_s_low", Unit::number}, [](const Row& row) { return row.predicted.low_s; })
          .add({"predicted_s_high", Unit::number}, [](const Row& row) { return row.predicted.high_s; })
          .add(essential("error", Unit::change), &Row::error)
          .add({"error_own_compute", Unit::change}, &Row::error_own_compute)
          .table_of(held_out.cases);
  table.title = "Held out: each measured case against its prediction from the other runs";
  if (!held_out.cases.empty())
    table.answer(
        fmt::format("Predicted from the other runs: {}.", error_summary(held_out.cases, "held-out case")));
  name_unusable_runs(table, held_out.unusable);
  return table;
}

Table prediction_table(const Predictions& predictions) {
  const Labels labels = forecast_labels(predictions);
  const std::vector<PredictionRow> rows = prediction_rows(predictions);
  Table table = prediction_columns(labels, rows).table_of(rows);
  answer_with_memory(table, rows);
  for (const Forecast& forecast : predictions.forecasts) {
    for (const Misfit& misfit : forecast.misfits) table.answer(misfit_text(misfit));
  }
  if (!rows.empty()) answer_with_largest_cluster(table, labels, predictions, rows);
  HeldOut shown{predictions.candidates};
  for (const Forecast& forecast : predictions.forecasts) {
    describe_forecast(table, labels.job(*forecast.run), forecast, predictions.efficiency);
    // A step table has too many cases to list unasked.
    if (!forecast.run->times_only_whole_steps())
      std::ranges::copy(forecast.held_out, std::back_inserter(shown.cases));
  }
  table.parts = {Table{table.fields, table.rows,
                       "Predicted, not measured; low to high is meant to hold 90% of measurements, and the "
                       "speedup is in throughput"},
                 held_out_table(shown)};
  name_unusable_runs(table, predictions.unusable);
  open_with_doubts(table, predictions.used, Claim::phases);
  add_validity_warnings(table, predictions.used);
  return table;
}

}  // namespace lockstep
