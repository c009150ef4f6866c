#include "analyzer/report/labels.hpp"

#include <algorithm>
#include <set>

#include "core/text.hpp"

namespace lockstep {
namespace {

std::vector<MetricInfo> metrics_without_columns(const RunList& runs, bool with_headline) {
  std::vector<MetricInfo> metrics;
  std::set<std::pair<std::string, std::string>> seen;
  for (const Run* run : runs) {
    const Schema& schema = run->schema;
    for (std::size_t at = 0; at < schema.metrics.size(); ++at) {
      const bool wanted_anyway = with_headline && (at == goal_metric(schema) ||
                                                   (run->has_steps() && at == schema.headline_metric()));
      if (at == schema.metric_with(MetricRole::accuracy) ||
          (!wanted_anyway && (at == top5_metric(schema) || at == schema.metric_with(MetricRole::loss))))
        continue;
      const MetricInfo& metric = schema.metrics[at];
      if (seen.emplace(metric.name, metric.unit).second) metrics.push_back(metric);
    }
  }
  return metrics;
}

/// What follows a number: "%", " mm" or nothing.
std::string unit_suffix(const MetricInfo& metric) {
  if (metric.is_fraction()) return "%";
  return metric.unit.empty() ? "" : " " + metric.unit;
}

}  // namespace

std::optional<std::size_t> top5_metric(const Schema& schema) { return schema.metric_index("top5"); }

std::optional<std::size_t> goal_metric(const Schema& schema) {
  return schema.goal && schema.goal->value ? schema.metric_index(schema.goal->metric) : std::nullopt;
}

std::optional<double> accuracy_target(const Schema& schema) {
  const std::optional<std::size_t> metric = goal_metric(schema);
  return metric && metric == schema.metric_with(MetricRole::accuracy) ? schema.goal->value : std::nullopt;
}

std::vector<MetricInfo> further_metrics(const RunList& runs) { return metrics_without_columns(runs, false); }
std::vector<MetricInfo> further_final_metrics(const RunList& runs) {
  return metrics_without_columns(runs, true);
}

std::optional<std::size_t> place_of(const MetricInfo& metric, const Schema& schema) {
  const std::optional<std::size_t> place = schema.metric_index(metric.name);
  return place && schema.metrics[*place].unit == metric.unit ? place : std::nullopt;
}

Unit unit_of(const MetricInfo& metric) { return metric.is_fraction() ? Unit::share : Unit::number; }

const std::string& metric_label(const MetricInfo& metric) {
  return metric.label.empty() ? metric.name : metric.label;
}

std::string capitalized(const std::string& text) {
  return text.empty() ? text : upper(text.substr(0, 1)) + text.substr(1);
}

std::string metric_heading(const MetricInfo& metric) {
  const std::string heading = capitalized(metric_label(metric));
  return metric.is_fraction() || metric.unit.empty() ? heading : fmt::format("{} ({})", heading, metric.unit);
}

std::string describe_metric(const MetricInfo& metric, double value) {
  return fmt::format("{} {}{}", metric_label(metric),
                     metric.is_fraction() ? fmt::format("{:.2f}", 100 * value) : fmt::format("{:.4g}", value),
                     unit_suffix(metric));
}

std::string describe_goal(const Schema& schema) {
  const double value = schema.goal->value.value_or(0);
  if (accuracy_target(schema)) return fmt::format("{:g}%", 100 * value);
  const std::optional<std::size_t> place = goal_metric(schema);
  if (!place) return fmt::format("{} {:g}", schema.goal->metric, value);
  const MetricInfo& metric = schema.metrics[*place];
  return fmt::format("{} {:g}{}", metric_label(metric), metric.is_fraction() ? 100 * value : value,
                     unit_suffix(metric));
}

bool counts_work_in(const Run& run, const std::string& unit) {
  return (run.schema.work.per_sample != 1 || unit == tokens_unit) && run.schema.work.name == unit;
}

Names further_work_units(const RunList& runs) {
  std::set<std::string> units;
  for (const Run* run : runs) {
    if (counts_work_in(*run, run->schema.work.name)) units.insert(run->schema.work.name);
  }
  return {units.begin(), units.end()};
}

}  // namespace lockstep
