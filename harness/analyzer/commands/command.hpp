#pragma once

#include "analyzer/analysis/cases.hpp"
#include "analyzer/analysis/planning/layout_evidence.hpp"
#include "analyzer/formats/load.hpp"
#include "analyzer/report/table.hpp"
#include "core/flags.hpp"
#include "record/step_range.hpp"

namespace lockstep {

/// The warning for a table that is empty because of --where, and for no other reason.
constexpr const char* no_row_matches = "--where matches no row";

/// The conditions of --where. A key names a fact of a run, a config key, or a column of the table.
/// Values for one key are alternatives; all keys must hold.
class Filter {
 public:
  explicit Filter(const Names& assignments);

  /// For commands that print no table: every key must be a run's.
  RunList select(const RunList& runs) const;

  /// Makes the table of the runs that match, and keeps the rows that do.
  Table apply(const RunList& runs, const std::function<Table(const RunList&)>& make) const;

  /// Removes the conditions on these keys, and gives a test of a row by them. It is empty if there are none.
  std::function<bool(const Json&)> take(const Names& keys);

 private:
  RunList matching(const RunList& runs, const Table* table) const;

  std::map<std::string, Names> conditions_;
};

/// One call of a command: its flags, and the runs that it was pointed at.
class Call {
 public:
  explicit Call(const Flags& given) : flags(given), filter_(given.all("where")) {}

  /// Reads the runs under the paths. A damaged file is a warning or, with --strict, an error.
  RunList load(const Names& paths);

  /// The runs under the PATH arguments that --where matches.
  Study study();
  RunList select(const RunList& runs) const { return filter_.select(runs); }

  std::function<bool(const Json&)> take_conditions(const Names& keys) { return filter_.take(keys); }

  /// Makes a table of those runs and prints it. `lacking` says what an empty one lacked.
  int print(const std::function<Table(const Study&)>& make, const std::string& lacking);

  /// From --gpu, --model and the flags for links. A GPU from a file lives as long as this call.
  StatedCluster stated_cluster();
  const GpuSpec* stated_gpu();

  /// The file that --output names, unless it is one of the results that were read.
  fs::path output(const std::string& fallback) const;
  void refuse_to_overwrite(const fs::path& file) const;

  const Flags& flags;
  std::optional<StepWindow> only_steps;  ///< Those to keep of each run.
  bool reads_step_tables = false;
  bool reads_dead_logs = false;
  bool needs_runs = true;  ///< If not, the PATH arguments may be left out.

 private:
  Study unfiltered();

  Filter filter_;
  std::vector<std::vector<Run>> runs_;
  Names skipped_;
  std::optional<GpuSpec> described_gpu_;
};

struct AnalyzerCommand {
  std::string name;
  std::string summary;
  std::vector<Flag> flags;  ///< Beside --where and --strict.
  Names examples;
  int (*run)(Call&);
};

/// For a warning that belongs to no table.
void print_warning(const std::string& sentence);

Usage overall_usage(const std::vector<AnalyzerCommand>& commands);
Usage usage_of(const AnalyzerCommand& command);

Flag shared_flag(std::string_view name);
std::vector<Flag> with_flags(std::vector<Flag> flags, std::initializer_list<std::string_view> shared);
std::vector<Flag> with_cluster_flags(std::vector<Flag> flags);

/// From --steps.
StepWindow asked_steps(const Flags& flags);

std::vector<Flag> with_acceptance_flags(std::vector<Flag> flags);
AcceptanceLimits acceptance_limits(const Flags& flags);

/// `more`, and then --format, --sort and --wide.
std::vector<Flag> table_flags(std::vector<Flag> more = {});
std::vector<Flag> with_phase_flags(std::vector<Flag> flags);

std::vector<AnalyzerCommand> table_commands();
AnalyzerCommand links_command();
AnalyzerCommand kernels_command();
AnalyzerCommand predict_command();
AnalyzerCommand plan_command();
AnalyzerCommand compare_command();
AnalyzerCommand report_command();
AnalyzerCommand plot_command();
AnalyzerCommand trace_command();
AnalyzerCommand export_command();

}  // namespace lockstep
