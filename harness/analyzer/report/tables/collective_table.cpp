#include "analyzer/report/tables.hpp"

#include <algorithm>

#include "analyzer/report/columns.hpp"
#include "analyzer/report/run_warnings.hpp"
#include "analyzer/report/wording.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

/// A row of the fitted lines has no point.
struct CurveRow {
  const CollectiveCurve* curve = nullptr;
  CollectivePoint point = {};
};

/// Collective tests are not combined, so their rows say which log they are from.
Columns<CurveRow> curve_columns(const Labels& labels, bool names_runs) {
  Columns<CurveRow> columns;
  columns
      .add_labels(names_runs ? labels.run_fields() : labels.fields(), labels,
                  [](const CurveRow& row) { return row.curve->run; })
      .add(row_label("op"), [](const CurveRow& row) { return Json(row.curve->kind.op); })
      .add(row_label("dtype"), [](const CurveRow& row) { return Json(row.curve->kind.dtype); })
      .add(row_label("device"), [](const CurveRow& row) { return Json(row.curve->kind.device); });
  return columns;
}

void add_fit_columns(Columns<CurveRow>& columns, bool as_detail) {
  columns
      .add({"fit_latency_us", Unit::number, as_detail},
           [](const CurveRow& row) { return 1e6 * row.curve->fit_latency_s; })
      .add({"fit_gbps", Unit::number, as_detail}, [](const CurveRow& row) { return row.curve->fit_gbps; });
}

Table predicted_collectives(const CollectiveForecast& forecast, const Labels& labels, bool names_runs) {
  using Row = PredictedCollective;
  const auto bandwidth = [](double (*factor)(std::string_view, int)) {
    return [factor](const Row& row) {
      return factor(row.kind.op, row.cluster.workers) * row.bytes / 1e9 / row.time.seconds;
    };
  };
  return Columns<Row>()
      .add({"kind"}, [](const Row&) { return "predicted"; })
      .add_labels(names_runs ? labels.run_fields() : labels.fields(), labels, &Row::run)
      .add({"workers"}, [](const Row& row) { return row.cluster.workers; })
      .add({"hosts"}, [](const Row& row) { return row.cluster.hosts; })
      .add(row_label("op"), [](const Row& row) { return row.kind.op; })
      .add(row_label("dtype"), [](const Row& row) { return row.kind.dtype; })
      .add(row_label("device"), [](const Row& row) { return row.kind.device; })
      .add(row_label("bytes", Unit::count), &Row::bytes)
      .add(essential("time_us", Unit::number), [](const Row& row) { return 1e6 * row.time.seconds; })
      .add(essential("time_us_low", Unit::number), [](const Row& row) { return 1e6 * row.time.low_s; })
      .add(essential("time_us_high", Unit::number), [](const Row& row) { return 1e6 * row.time.high_s; })
      .add({"algbw", Unit::number}, bandwidth(algorithm_factor))
      .add(essential("busbw", Unit::number), bandwidth(bus_factor))
      .table_of(forecast.predicted);
}

/// "an all-reduce" for all_reduce.
std::string operation_words(std::string op) {
  std::ranges::replace(op, '_', '-');
  return (op.starts_with('a') || op.starts_with('e') ? "an " : "a ") + (op.empty() ? "collective" : op);
}

/// The all-reduce matters most to training, and of several curves the one with the most workers, and the
/// fastest.
const CollectiveCurve* leading_curve(const CollectiveTimes& times) {
  const auto best = std::ranges::max_element(times.curves, {}, [](const CollectiveCurve& curve) {
    return std::tuple(curve.peak().busbw > 0, curve.kind.op == name_of(Op::all_reduce), curve.run->workers,
                      curve.peak().busbw);
  });
  return best == times.curves.end() || !(best->peak().busbw > 0) ? nullptr : &*best;
}

void describe_collective_forecast(Table& table, const CollectiveForecast& forecast) {
  if (!forecast.predicted.empty()) {
    const PredictedCollective& largest = *std::ranges::max_element(
        forecast.predicted, {},
        [](const PredictedCollective& each) { return std::pair(each.cluster, each.bytes); });
    table.lead.insert(
        table.lead.begin(),
        fmt::format("Predicted, not measured: with {}, {} of {} MB takes {} µs (90% interval: {} to {} µs).",
                    count_of(largest.cluster.workers, "worker"), operation_words(largest.kind.op),
                    amount_text(largest.bytes / 1e6), amount_text(1e6 * largest.time.seconds),
                    amount_text(1e6 * largest.time.low_s), amount_text(1e6 * largest.time.high_s)));
  }
  for (const auto& [run, op, error] : forecast.refusals) {
    table.lead.insert(table.lead.begin(),
                      fmt::format("The simulator cannot reproduce its inputs, so it does not extrapolate "
                                  "from them: from fewer hosts it misses the {} of {} by a median of "
                                  "{:.0f}%. Something changes there, which `analyzer links` may show.",
                                  op, run->path, 100 * error));
  }
  for (const Run* run : forecast.single_host)
    table.warn(run->path +
               " ran within one host, and a network between hosts may be far slower than predicted");
  for (const Run* run : forecast.unpredicted)
    table.warn(
        fmt::format("some worker counts are not predicted for {}: that takes a sweep with another count, "
                    "and on one host if they fit on one",
                    run->path));
  std::map<const Run*, Cluster> farthest;
  for (const PredictedCollective& each : forecast.predicted)
    farthest[each.run] = std::max(farthest[each.run], each.cluster);
  for (const PredictedCollective& each : forecast.predicted) {
    table.add_finding(
        fmt::format("Predicted from {} and its series. A sweep on {}, or as near to that as you can, "
                    "would narrow the intervals most.",
                    each.run->path, count_of(farthest[each.run].hosts, "host")));
  }
}

bool has_collective_tests(const CollectiveTimes& times) {
  return std::ranges::any_of(times.runs, [](const Run* run) { return is_collective_test(*run); });
}

}  // namespace

std::string describe_peak_bandwidth(const CollectiveTimes& times, const std::string& name) {
  const CollectiveCurve* curve = leading_curve(times);
  if (curve == nullptr) return "";
  const CollectivePoint& smallest =
      *std::ranges::find_if(curve->points, [](const CollectivePoint& point) { return point.busbw > 0; });
  return fmt::format(
      "{}: {} of {} on {} reaches a bus bandwidth of {} at {} MB, and takes {} µs at {} bytes.", name,
      operation_words(curve->kind.op), curve->kind.dtype, curve->kind.device,
      bus_bandwidth_text(curve->peak().busbw.value_or(0)), amount_text(curve->peak().bytes / 1e6),
      amount_text(1e6 * smallest.median_s), amount_text(smallest.bytes));
}

Table collective_table(const CollectiveTimes& times, const CollectiveForecast& forecast) {
  Table table = collective_table(times);
  Table predicted = predicted_collectives(forecast, Labels(times.runs), has_collective_tests(times));
  predicted.title = "Predicted, not measured; low to high is meant to hold 90% of measurements";
  for (Json& row : table.rows) row["kind"] = "measured";
  table.fields.insert(table.fields.begin(), {"kind"});
  table.add_fields(predicted.fields);
  table.rows.insert(table.rows.end(), predicted.rows.begin(), predicted.rows.end());
  table.parts.push_back(std::move(predicted));
  describe_collective_forecast(table, forecast);
  table.lead_restates_rows = forecast.refusals.empty();
  return table;
}

Table collective_table(const CollectiveTimes& times) {
  std::vector<CurveRow> fit_rows;
  std::vector<CurveRow> size_rows;
  for (const CollectiveCurve& curve : times.curves) {
    fit_rows.push_back({&curve});
    for (const CollectivePoint& point : curve.points) size_rows.push_back({&curve, point});
  }
  const Labels labels(times.runs);
  const bool has_tests = has_collective_tests(times);
  Columns<CurveRow> sizes = curve_columns(labels, has_tests);
  sizes.add(row_label("bytes", Unit::count), [](const CurveRow& row) { return row.point.bytes; })
      .add(essential("time_us", Unit::number), [](const CurveRow& row) { return 1e6 * row.point.median_s; })
      .add({"p99_us", Unit::number},
           [](const CurveRow& row) { return row.point.p99_s ? cell(1e6 * *row.point.p99_s) : Json(); })
      .add({"algbw", Unit::number}, [](const CurveRow& row) { return row.point.algbw; })
      .add(essential("busbw", Unit::number), [](const CurveRow& row) { return row.point.busbw; })
      .add(detail("samples", Unit::count), [](const CurveRow& row) { return row.point.samples; });
  add_fit_columns(sizes, /*as_detail=*/true);
  if (has_tests) {
    sizes
        .add(detail("status", Unit::plain),
             [](const CurveRow& row) { return name_of(row.curve->run->status); })
        .add(detail("warnings", Unit::plain),
             [](const CurveRow& row) { return warning_names({row.curve->run}); });
  }
  Columns<CurveRow> fits = curve_columns(labels, has_tests);
  add_fit_columns(fits, /*as_detail=*/false);

  Table table = sizes.table_of(size_rows);
  table.parts = {Table{table.fields, table.rows, "algbw and busbw are in GB/s"}, fits.table_of(fit_rows)};
  table.parts.back().title = "Fitted: time = latency + bus bytes / bandwidth";
  if (const CollectiveCurve* curve = leading_curve(times))
    table.answer(describe_peak_bandwidth(times, labels.text(*curve->run)));
  if (!table.lead.empty() && has_tests && times.runs.size() > 1)
    table.answer(fmt::format(
        "Of {} tests, that is the fastest with the most workers. `analyzer links` finds slow pairs of hosts.",
        times.runs.size()));
  add_validity_warnings(table, times.runs);
  table.lead_restates_rows = true;
  return table;
}

}  // namespace lockstep
