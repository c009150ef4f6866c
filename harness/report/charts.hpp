#pragma once

#include "analysis/cases.hpp"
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
  Table speedups = {};
};

std::vector<Gallery> galleries_of(const Study& study);

void add_scaling_charts(const Study& study, Gallery& gallery);
void add_training_charts(Gallery& gallery);
void add_worker_charts(Gallery& gallery);
void add_network_charts(Gallery& gallery);

/// The spec of assets/charts/KIND.vl.json, with a title, the warnings of `runs` under that, and its rows.
Json chart_spec(const std::string& kind, const std::string& title, const RunList& runs,
                const std::vector<Json>& rows, const Json& patch = Json::object());

/// A patch that gives each phase in the rows its one colour.
Json phase_colours(const std::vector<Json>& rows);

/// A colour for text on a phase's colour.
std::string ink_on(const std::string& phase);

/// Runs by the name of their line through the worker counts, in table order; the last few if there are too
/// many to tell apart.
std::vector<std::pair<std::string, RunList>> series_in(const RunList& runs);

/// A name for each run that no other of them has.
std::map<const Run*, std::string> run_names(const RunList& runs);

/// Text that is safe in a file's name.
std::string slug(std::string_view text);

}  // namespace lockstep
