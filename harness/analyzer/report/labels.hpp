#pragma once

#include "analyzer/analysis/cases.hpp"
#include "analyzer/report/table.hpp"
#include "record/run.hpp"

namespace lockstep {

/// The columns that tell some runs apart: back end, workers, and each setting that differs between them.
class Labels {
 public:
  /// Settings with one of the `ignored` roles get no column.
  explicit Labels(const RunList& runs, Roles ignored = {});

  std::vector<Field> fields() const;

  /// The same with the run's path, which people see only if two runs would look alike without it.
  std::vector<Field> run_fields() const;
  Json of(const Run& run) const;

  /// Whether the runs differ in this setting, so that it has a column.
  bool shows(const std::string& key) const;

  /// "resnet20 with 4 workers (gloo, fp16, batch size 64)". The brackets hold what differs between the runs.
  std::string text(const Run& run) const;

  /// The same without the worker count.
  std::string job(const Run& run) const;

  /// text() with config keys in place of words, for the column `case`, which scripts match.
  std::string identifier(const Run& run, bool may_use_path) const;

  /// "gloo (fp16)", for a line of a chart whose title names the job, and for MLBench's names of figures.
  std::string series(const Run& run) const;

 private:
  Names settings_of_name(const Run& run, bool with_hosts, bool in_words) const;
  std::string named(const Run& run, const std::string& head, bool with_hosts, bool in_words) const;

  Names keys_;
  bool backends_differ_ = false;
  bool ambiguous_ = false;
};

/// What its owner calls a job: its script, else its model, else the place of its files.
std::string job_name(const Run& run);

/// The tool that recorded a run, as a sentence spells it.
std::string source_name(const Run& run);

// How the metrics, goals and units of work that runs declare are shown.

/// The place of the metric that the `top5` column shows, if the run declares it.
std::optional<std::size_t> top5_metric(const Schema& schema);

/// The place of the metric that the run's goal is on.
std::optional<std::size_t> goal_metric(const Schema& schema);

/// The goal's value if it is on the accuracy.
std::optional<double> accuracy_target(const Schema& schema);

/// The runs' metrics other than the loss, the accuracy and top-5 accuracy, which every table has columns for.
/// Metrics with one name and one unit are one metric.
std::vector<MetricInfo> further_metrics(const RunList& runs);

/// Those whose final value is shown beside the final accuracy: the same, and a loss that a goal is on or that
/// is all there is to judge a model by.
std::vector<MetricInfo> further_final_metrics(const RunList& runs);

/// The place in a schema of the metric with that name and unit.
std::optional<std::size_t> place_of(const MetricInfo& metric, const Schema& schema);

Unit unit_of(const MetricInfo& metric);

/// The text with a capital first letter.
std::string capitalized(const std::string& text);

/// The label as a heading, with its unit: "Top-1 accuracy", "Mean error (mm)".
std::string metric_heading(const MetricInfo& metric);
const std::string& metric_label(const MetricInfo& metric);

/// "top-1 accuracy 93.10%", "mean error 4.25 mm".
std::string describe_metric(const MetricInfo& metric, double value);

/// "94%" for an accuracy, and otherwise as in "perplexity 12.5". The schema must have a goal with a value.
std::string describe_goal(const Schema& schema);

constexpr const char* tokens_unit = "tokens";

/// The names of the runs' units of work that are not simply samples, such as "tokens".
Names further_work_units(const RunList& runs);

/// Whether the run counts its work in that unit, and that is not simply samples.
bool counts_work_in(const Run& run, const std::string& unit);

/// One order for the phases of several runs, which may each declare others. The phases of the usual training
/// step keep their order, and any other goes before the phase that follows it in its own run.
class PhaseOrder {
 public:
  explicit PhaseOrder(const RunList& runs);

  const Names& names() const { return names_; }
  std::size_t place_of(const std::string& phase) const;

 private:
  Names names_;
};

}  // namespace lockstep
