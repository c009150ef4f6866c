#pragma once

#include "analyzer/analysis/acceptance/acceptance.hpp"
#include "analyzer/analysis/cases.hpp"
#include "analyzer/report/labels.hpp"
#include "core/files.hpp"

namespace lockstep {

/// A Vega-Lite spec with its data.
struct Chart {
  std::string name;  ///< Of its file.
  std::string view;  ///< Of the report.
  Json spec;
  std::string run = {};       ///< For a chart of one run, what the report's chooser calls that.
  bool from_mlbench = false;  ///< Whether MLBench's script draws it too.
  bool plotted = true;        ///< Whether `plot` writes it; of many runs' charts it takes the largest runs'.
};

/// Runs that may be drawn together: one workload, or the collective sweeps.
struct Gallery {
  std::string name;
  RunList runs;
  std::vector<Chart> charts = {};
  Names findings = {};
  Names warnings = {};  ///< On its speedups. Those on the runs themselves are the whole page's.
  Table speedups = {};
};

/// The runs of one line through the worker counts.
struct Series {
  std::string name;
  RunList runs;

  /// The typical run of the most workers with which a run finished.
  const Run& largest() const;
};

std::vector<Gallery> galleries_of(const Study& study);

void add_scaling_charts(const Study& study, Gallery& gallery);
void add_phase_charts(const Study& study, const std::vector<Series>& lines, Gallery& gallery);
void add_explanation_charts(const Study& study, const std::vector<Series>& lines, Gallery& gallery);
void add_training_charts(Gallery& gallery);
void add_worker_charts(Gallery& gallery);
void add_incident_charts(Gallery& gallery);
void add_network_charts(const Study& study, Gallery& gallery);

/// For a pipeline with steady steps in their order, and for any job that splits its model.
Json schedule_chart(const RunRanks& ranks, const std::string& name);
Json mesh_chart(const RunRanks& ranks, const std::string& name);

/// The spec of assets/charts/KIND.vl.json, with a title, the warnings of `runs` under that, and its rows.
Json chart_spec(const std::string& kind, const std::string& title, const RunList& runs,
                const std::vector<Json>& rows, const Json& patch = Json::object());

/// Adds a line under the title.
void annotate(Json& spec, const std::string& line);

/// Has the page say under the chart what happens in each of the runs' phases.
void explain_phases(Json& spec, const RunList& runs);

/// In table order; the last few if there are too many to tell apart.
std::vector<Series> series_in(const RunList& runs);

/// A name for each run that no other of them has. The typical repeat has its case's.
std::map<const Run*, std::string> run_names(const RunList& runs);

/// What the page calls the run's workload. `labels` are of all the workloads.
std::string workload_name(const Run& run, const Labels& labels);

/// Text that is safe in a file's name.
std::string slug(std::string_view text);

/// The charts and findings of the gallery's collective tests, which are drawn together, a line for each.
void add_collective_test_charts(const AcceptanceLimits& limits, Gallery& gallery);

/// Whether the report judges some logs as a cluster, rather than only drawing them.
bool is_survey_of_cluster(const ClusterCheck& check);

struct FigureOptions {
  fs::path folder;
  std::string extension;  ///< "png" or "svg".
  bool mlbench_only = false;
};

/// Renders the charts with vl-convert, and returns their files. Several galleries get a folder each.
std::vector<fs::path> write_figures(const std::vector<Gallery>& galleries, const FigureOptions& options);
void write_figure(const Json& spec, const std::string& subject, const fs::path& file);

}  // namespace lockstep
