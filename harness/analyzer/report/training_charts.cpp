// The charts of the loss and the other metrics.

#include <algorithm>
#include <set>

#include "analyzer/analysis/curves.hpp"
#include "analyzer/report/charts.hpp"
#include "analyzer/report/labels.hpp"
#include "analyzer/report/wording.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

/// Reads each run's curves once, however many charts draw them.
class CurveCache {
 public:
  const LearningCurves& of(const Run& run) {
    const auto known = curves_.find(&run);
    return known != curves_.end() ? known->second : curves_.emplace(&run, learning_curves(run)).first->second;
  }

 private:
  std::map<const Run*, LearningCurves> curves_;
};

/// A sweep gives its first repeats one seed, so their curves differ by their settings alone.
const Run& first_finished(const Case& each) {
  const RunList finished = runs_where(each.repeats, &Run::complete);
  return finished.empty() ? each.typical() : *finished.front();
}

std::string curve_name(const Series& line) {
  const Run& run = *line.runs.front();
  return run.is<PublishedEntry>() ? run.setup.name : line.name;
}

std::string workers_name(int workers) { return workers > 0 ? count_of(workers, "worker") : ""; }

/// How curves are told apart, alike in every chart. Colour tells more things apart than dashes do, so it
/// goes to the series or to the worker counts, whichever are more.
struct CurveStyles {
  explicit CurveStyles(const std::vector<Series>& lines) {
    std::set<int> counts;
    for (const Series& line : lines) {
      colours.push_back(curve_name(line));
      for (const Run* run : line.runs) counts.insert(run->workers);
    }
    std::ranges::sort(colours);  // As the charts of speedup order them.
    std::ranges::transform(counts, std::back_inserter(dashes), workers_name);
    by_workers = dashes.size() > colours.size();
    if (by_workers) std::swap(colours, dashes);
  }

  Names colours;
  Names dashes;
  bool by_workers = false;
};

/// A metric, and what its charts are called.
struct Quantity {
  std::string name;  ///< Of its files.
  std::string field;
  std::string title;
  std::string axis;
  std::function<std::optional<std::size_t>(const Schema&)> place;
  bool is_fraction = false;
  bool in_training = false;  ///< Whether it is drawn from the training steps rather than the evaluations.
};

std::vector<Quantity> quantities_of(const RunList& runs) {
  const auto with_role = [](MetricRole role) {
    return [role](const Schema& schema) { return schema.metric_with(role); };
  };
  std::vector<Quantity> quantities;
  for (const Run* run : runs) {
    const std::optional<std::size_t> accuracy = run->schema.metric_with(MetricRole::accuracy);
    if (!accuracy) continue;
    quantities.push_back({"accuracy", "accuracy", "Test accuracy",
                          metric_heading(run->schema.metrics[*accuracy]), with_role(MetricRole::accuracy),
                          true});
    break;
  }
  for (const MetricInfo& metric : further_metrics(runs)) {
    quantities.push_back(
        {"test_" + slug(metric.name), "value", "Test " + metric_label(metric), metric_heading(metric),
         [metric](const Schema& schema) { return place_of(metric, schema); }, metric.is_fraction()});
  }
  quantities.push_back({"loss", "loss", "Test loss", "Test loss", with_role(MetricRole::loss)});
  quantities.push_back(
      {"train_loss", "loss", "Training loss", "Training loss", with_role(MetricRole::loss), false, true});
  return quantities;
}

/// One case's curve of a quantity.
struct DrawnCurve {
  const Run* run;
  std::string colour;
  std::string dash;
  const CurvePoints* points;
};

std::vector<Json> curve_rows(const Quantity& quantity, const DrawnCurve& curve, bool by_time) {
  const Schema& schema = curve.run->schema;
  const std::optional<std::size_t> metric = quantity.place(schema);
  std::vector<Json> rows;
  // Its times lack the training before it was resharded, so it would seem to have learned at once.
  if (by_time && curve.run->has(Flaw::resharded)) return rows;
  for (const CurvePoint& point : *curve.points) {
    const Json value = or_null(quantity.in_training ? point.loss : point.whole_epoch->metric(metric));
    if (value.is_null() || (by_time && !point.train_s)) continue;
    rows.push_back({{"epoch", point.epoch},
                    {"train_s", or_null(point.train_s)},
                    {quantity.field, value},
                    {"series", curve.colour},
                    {"dash", curve.dash},
                    {"points", curve.points->size()}});
    if (!quantity.in_training && metric == goal_metric(schema))
      rows.back()["goal"] = or_null(schema.goal->value);
  }
  return rows;
}

/// Lines are told apart by dashes, and lone points by shape; a legend is only for those that there are.
void apply_styles(const CurveStyles& styles, bool dashed_lines, bool shaped_points, Json& spec) {
  Json& layers = spec["layer"];
  for (const int layer : {0, 1, 2}) layers[layer]["encoding"]["color"]["scale"]["domain"] = styles.colours;
  layers[0]["encoding"]["strokeDash"]["scale"]["domain"] = styles.dashes;
  if (!dashed_lines) layers[0]["encoding"]["strokeDash"]["legend"] = nullptr;
  if (!shaped_points) layers[2]["encoding"]["shape"]["legend"] = nullptr;
}

Chart curve_chart(const Quantity& quantity, bool by_time, const std::vector<DrawnCurve>& curves,
                  const CurveStyles& styles) {
  RunList runs;
  std::vector<Json> rows;
  bool dashed_lines = false;
  bool shaped_points = false;
  for (const DrawnCurve& curve : curves) {
    const std::vector<Json> own = curve_rows(quantity, curve, by_time);
    if (!own.empty() && !curve.dash.empty())
      (curve.points->size() == 1 ? shaped_points : dashed_lines) = true;
    rows.insert(rows.end(), own.begin(), own.end());
    runs.push_back(curve.run);
  }
  const char* by = by_time ? "time" : "epoch";
  Json spec = chart_spec("curves", fmt::format("{} by {}", quantity.title, by), runs, rows);
  Json& encoding = spec["encoding"];
  encoding["x"].update(
      {{"field", by_time ? "train_s" : "epoch"}, {"title", by_time ? "Training time (s)" : "Epoch"}});
  encoding["y"].update({{"field", quantity.field}, {"title", quantity.axis}});
  if (quantity.is_fraction) encoding["y"]["axis"] = {{"format", ".1~%"}, {"tickCount", 6}};
  // Times that span orders of magnitude, as DAWNBench's entries do, need a log scale.
  if (by_time && divide(std::ranges::max(runs, {}, &Run::total_s)->total_s,
                        std::ranges::min(runs, {}, &Run::total_s)->total_s) > 50)
    encoding["x"]["scale"] = {{"type", "log"}};
  apply_styles(styles, dashed_lines, shaped_points, spec);
  // `plot` has the training loss in MLBench's figure.
  return {fmt::format("{}_by_{}", quantity.name, by), "training", spec, "", false, !quantity.in_training};
}

/// MLBench's figure: a panel for training and one for validation, with a line for each worker count.
Json loss_panels(const Series& line, CurveCache& cache) {
  std::vector<Json> rows;
  for (const Case& each : cases_of(line.runs)) {
    const Run& run = first_finished(each);
    if (!run.training().sampled_losses && !run.schema.metric_with(MetricRole::loss)) continue;
    const auto add = [&](const char* panel, const CurvePoints& points) {
      for (const CurvePoint& point : points) {
        rows.push_back({{"epoch", point.epoch},
                        {"loss", or_null(point.loss)},
                        {"panel", panel},
                        {"workers", run.workers},
                        {"points", points.size()}});
      }
    };
    const LearningCurves& curves = cache.of(run);
    add("train", run.training().sampled_losses ? curves.sampled_train : curves.train);
    add("validation", run.training().sampled_losses ? curves.sampled_test : curves.test);
  }
  return chart_spec("losses", "Loss: " + line.name, line.runs, rows);
}

/// For each goal, who met it first and how many never did.
void describe_goals(const RunList& runs, Gallery& gallery) {
  const Labels labels(runs);
  std::map<std::pair<std::string, std::optional<double>>, RunList> by_goal;
  for (const Run* run : runs) {
    if (goal_metric(run->schema) && run->complete())
      by_goal[{run->schema.goal->metric, run->schema.goal->value}].push_back(run);
  }
  for (const auto& [metric_and_value, aiming] : by_goal) {
    const std::string goal = describe_goal(aiming.front()->schema);
    const RunList met = runs_where(aiming, &Run::met_goal);
    const std::vector<Case> cases =
        cases_of(runs_where(met, [](const Run& run) { return run.time_to_target_s.has_value(); }));
    if (!cases.empty()) {
      const Case& best = *std::ranges::min_element(
          cases, {}, [](const Case& each) { return each.median(&Run::time_to_target_s); });
      const Run& run = best.first();
      gallery.findings.push_back(fmt::format("{} reached the goal of {}{} after {} of training.",
                                             run.is<PublishedEntry>() ? run.setup.name : labels.text(run),
                                             goal, cases.size() > 1 ? " soonest," : "",
                                             duration_text(best.median(&Run::time_to_target_s).value_or(0))));
    }
    if (met.size() < aiming.size()) {
      gallery.findings.push_back(fmt::format("{} of {} missed the goal of {}.", aiming.size() - met.size(),
                                             count_of(std::ssize(aiming), "finished run"), goal));
    }
  }
}

}  // namespace

void add_training_charts(Gallery& gallery) {
  const RunList runs = runs_where(gallery.runs, [](const Run& run) { return !run.epochs.empty(); });
  CurveCache cache;
  for (const Series& line : series_in(runs_where(gallery.runs, is_finished_training)))
    gallery.charts.push_back({"losses_" + upper(slug(line.name)), "", loss_panels(line, cache), "", true});
  if (runs.empty()) return;
  describe_goals(runs, gallery);
  const std::vector<Series> lines = series_in(runs);
  const CurveStyles styles(lines);
  std::vector<DrawnCurve> tests;
  std::vector<DrawnCurve> trainings;
  RunList drawn;
  for (const Series& line : lines) {
    for (const Case& each : cases_of(line.runs)) {
      const Run& run = first_finished(each);
      std::string colour = curve_name(line);
      std::string dash = workers_name(run.workers);
      if (styles.by_workers) std::swap(colour, dash);
      tests.push_back({&run, colour, dash, &cache.of(run).test});
      trainings.push_back({&run, colour, dash, &cache.of(run).train});
      drawn.push_back(&run);
    }
  }
  for (const Quantity& quantity : quantities_of(drawn)) {
    for (const bool by_time : {false, true})
      gallery.charts.push_back(
          curve_chart(quantity, by_time, quantity.in_training ? trainings : tests, styles));
  }
}

}  // namespace lockstep
