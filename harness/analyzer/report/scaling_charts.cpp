// The charts of speedup, measured and predicted.

#include <algorithm>
#include <set>

#include "analyzer/report/charts.hpp"
#include "analyzer/report/run_warnings.hpp"
#include "analyzer/report/tables.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

/// One case, on the line that it is drawn in.
struct SpeedupPoint : CaseSpeedup {
  std::string series;

  int workers() const { return run()->workers; }
};

using SpeedupPoints = std::vector<SpeedupPoint>;

/// The back end, with the machine and the threads if forecasts differ in them.
std::string forecast_line_name(const Run& run, const Labels& labels) {
  Names parts = {run.backend};
  if (labels.shows("machine")) parts.push_back(run.setup.machine);
  if (labels.shows("threads")) parts.push_back("threads " + value_in(settings_of(run), "threads"));
  return join(parts);
}

void add_predicted_points(const Forecast& forecast, const std::string& series, std::vector<Json>& rows) {
  for (const MethodForecast& method : forecast.methods) {
    if (!method.was_run) continue;
    for (const PredictedLine& line : method.lines) {
      for (const PredictedPoint& point : line.points) {
        rows.push_back({{"series", series},
                        {"kind", "predicted"},
                        {"workers", point.cluster.workers},
                        {"speedup", or_null(point.speedup)},
                        {"low", or_null(point.speedup_low)},
                        {"high", or_null(point.speedup_high)}});
      }
    }
  }
}

void annotate_forecasts(Json& spec, const Predictions& predictions) {
  using enum ForecastCaveat::Kind;
  std::set<std::string> notes;
  const Labels labels = forecast_labels(predictions);
  for (const Forecast& forecast : predictions.forecasts) {
    const std::string job = labels.job(*forecast.run);
    for (const Misfit& misfit : forecast.misfits) {
      Json& lines = spec["title"]["subtitle"];
      if (lines.is_null()) lines = Json::array();
      lines.insert(
          lines.begin(),
          fmt::format(
              "The simulator cannot reproduce the runs of {} (off by {:.0f}%), so it does not extrapolate.",
              job, 100 * misfit.error));
    }
    for (const ForecastCaveat& caveat : forecast.provenance.caveats) {
      if (caveat.kind == link_within_host)
        notes.emplace("The link was measured within one host; a real network may be far slower.");
      if (caveat.kind == straggler)
        notes.emplace("A measured run had a straggler, which distorts the lines.");
      if (caveat.kind == contention || caveat.kind == short_of_processors)
        notes.emplace("The measured workers contended within a host; the lines are for a host each.");
    }
    if (!forecast.unlike_settings.empty())
      notes.insert(fmt::format("The predictions for {} mix runs that differ in {}.", job,
                               join(forecast.unlike_settings)));
  }
  for (const std::string& note : notes) annotate(spec, note);
}

/// Predicted lines for plain all-reduce, beside the measured points that they rest on.
Json prediction_chart(const Study& study, const SpeedupPoints& measured) {
  int most = 1;
  for (const Run* run : study.runs) most = std::max(most, run->workers);
  Scenarios scenarios{.methods = {"allreduce"}, .shardings = {"none"}, .holds_out = false};
  for (int workers = 2; workers <= std::max(64, 4 * most); workers *= 2) scenarios.workers.push_back(workers);
  const Predictions predictions = predict_scaling(study, scenarios);
  const Labels labels = forecast_labels(predictions);
  std::vector<Json> rows;
  std::set<std::string> predicted;
  for (const Forecast& forecast : predictions.forecasts) {
    const std::string series = forecast_line_name(*forecast.run, labels);
    const std::size_t rows_before = rows.size();
    add_predicted_points(forecast, series, rows);
    if (rows.size() > rows_before || !forecast.misfits.empty()) predicted.insert(series);
  }
  for (const SpeedupPoint& point : measured) {
    const std::string series = forecast_line_name(*point.run(), labels);
    if (is_plain_allreduce(*point.run()) && predicted.contains(series))
      rows.push_back({{"series", series},
                      {"kind", "measured"},
                      {"workers", point.workers()},
                      {"speedup", or_null(point.throughput_speedup)}});
  }
  Json spec =
      chart_spec("predictions", "Throughput speedup of allreduce: predicted and measured", study.runs, rows);
  annotate_forecasts(spec, predictions);
  return spec;
}

/// What the speedups are ratios of, and what is amiss with them.
Names speedup_notes(const SpeedupPoints& points) {
  std::set<std::string> bases;
  std::set<std::string> unlike;
  int missed = 0;
  bool sharded_baseline = false;
  for (const SpeedupPoint& point : points) {
    if (point.speedup) bases.insert(point.basis == Basis::throughput ? "throughput" : "time to the goal");
    if (point.basis == Basis::goal_missed) ++missed;
    sharded_baseline = sharded_baseline || point.sharded_baseline;
    for (const Difference& each : point.unlike) unlike.insert(each.key);
  }
  Names notes = {fmt::format("In {}.", join({bases.begin(), bases.end()}, " for some, and for others in "))};
  if (missed > 0) notes.push_back(fmt::format("Left out for a missed goal: {}.", count_of(missed, "case")));
  if (sharded_baseline) notes.emplace_back("The baseline is sharded too.");
  if (!unlike.empty())
    notes.push_back(fmt::format("Not from the workers alone: a baseline differs in {}.",
                                join({unlike.begin(), unlike.end()})));
  return notes;
}

void add_speedup_charts(const Study& study, const SpeedupPoints& points, Gallery& gallery) {
  const Names notes = speedup_notes(points);
  const auto add = [&](Chart chart) {
    for (const std::string& note : notes) annotate(chart.spec, note);
    gallery.charts.push_back(std::move(chart));
  };
  std::vector<Json> lines;
  std::set<int> counts;
  for (const auto& [name, speedup, kind] :
       {std::tuple("total_speedups", &CaseSpeedup::speedup, "total"),
        std::tuple("compute_speedups", &CaseSpeedup::compute_speedup, "compute only")}) {
    std::vector<Json> bars;
    for (const SpeedupPoint& point : points) {
      if (!(point.*speedup)) continue;
      counts.insert(point.workers());
      bars.push_back({{"series", point.series},
                      {"workers", point.workers()},
                      {"speedup", or_null(point.*speedup)},
                      {"kind", kind},
                      {"ideal", static_cast<double>(point.workers()) / study.baseline_workers}});
    }
    lines.insert(lines.end(), bars.begin(), bars.end());
    add({name, "", chart_spec("speedup_bars", fmt::format("Speedup, {}", kind), study.runs, bars), "", true});
  }
  std::vector<Json> efficiencies;
  for (const SpeedupPoint& point : points)
    efficiencies.push_back(
        {{"series", point.series}, {"workers", point.workers()}, {"efficiency", or_null(point.efficiency)}});
  const Json ticks = {{"encoding", {{"x", {{"axis", {{"values", counts}}}}}}}};
  add({"scaling", "scaling", chart_spec("scaling", "Speedup against the ideal", study.runs, lines, ticks)});
  add({"efficiency", "scaling",
       chart_spec("efficiency", "Scaling efficiency", study.runs, efficiencies, ticks)});
}

}  // namespace

void add_scaling_charts(const Study& study, Gallery& gallery) {
  const std::vector<Series> lines = series_in(runs_where(study.runs, is_finished_training));
  if (lines.empty()) return;
  Speedups speedups = speedups_of(study);
  // Runs of one size were not made to measure scaling, so nobody misses their baseline.
  if (std::ranges::all_of(study.runs,
                          [&](const Run* run) { return run->workers == study.runs.front()->workers; })) {
    for (CaseSpeedup& each : speedups.cases) each.no_baseline.reset();
  }
  gallery.speedups = speedup_table(speedups, study.runs);
  gallery.warnings = gallery.speedups.warnings;
  std::map<const Run*, const CaseSpeedup*> by_first_repeat;
  for (const CaseSpeedup& each : speedups.cases) by_first_repeat[each.run()] = &each;

  const Labels labels(speedups.finished);
  Study drawn = study;
  drawn.all = study.candidates();
  drawn.runs.clear();
  SpeedupPoints points;
  for (const Series& line : lines) {
    drawn.runs.insert(drawn.runs.end(), line.runs.begin(), line.runs.end());
    for (const Case& each : cases_of(line.runs))
      points.push_back({*by_first_repeat.at(&each.first()), line.name});
    const std::string sentence =
        describe_speedup(points.back(), labels.text(*points.back().run()), study.baseline_workers);
    if (points.back().workers() != study.baseline_workers && !sentence.empty())
      gallery.findings.push_back(sentence);
  }
  const auto any_has = [&](std::optional<double> CaseSpeedup::* ratio) {
    return std::ranges::any_of(points, [&](const SpeedupPoint& point) {
      return point.workers() != study.baseline_workers && (point.*ratio).has_value();
    });
  };
  if (any_has(&CaseSpeedup::speedup)) add_speedup_charts(drawn, points, gallery);
  if (any_has(&CaseSpeedup::throughput_speedup) && study.baseline_workers == 1)
    gallery.charts.push_back({"predictions", "scaling", prediction_chart(drawn, points)});
  add_phase_charts(drawn, lines, gallery);
  add_explanation_charts(drawn, lines, gallery);
}

}  // namespace lockstep
