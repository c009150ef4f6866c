#include <algorithm>
#include <set>

#include "analyzer/commands/command.hpp"
#include "analyzer/report/comparison.hpp"
#include "analyzer/report/render.hpp"
#include "analyzer/report/tables.hpp"
#include "core/time.hpp"

namespace lockstep {
namespace {

/// The folder of a suite's date that holds `path`; empty if there is none. An archive lies at most in
/// DATE/CASE/repeat-2/2.
fs::path date_folder_above(const fs::path& path) {
  fs::path folder = fs::weakly_canonical(fs::absolute(path));
  for (int level = 0; level <= 4; ++level, folder = folder.parent_path()) {
    const std::string name = folder.filename();
    if (name.size() == 10 && parse_timestamp(name + " 00:00:00")) return level == 0 ? fs::path() : folder;
  }
  return {};
}

/// Where the target is only a part of a suite's date, the other cases that the date ran.
Names cases_beside(const Names& paths, const RunList& target) {
  std::set<fs::path> folders;
  for (const std::string& path : paths) folders.insert(date_folder_above(path));
  folders.erase(fs::path());
  std::set<std::string> launches;
  for (const Run* run : target) launches.insert(launch_id(*run));
  Names cases;
  for (const fs::path& folder : folders) {
    const auto is_of_date = [&](const Run& run) {
      return !run.attempt.suite.empty() && run.attempt.date == folder.filename();
    };
    const auto is_target = [&](const Run& run) {
      return is_of_date(run) && launches.contains(launch_id(run));
    };
    const std::vector<Run> runs = load_runs({folder}).runs;
    const auto own = std::ranges::find_if(runs, is_target);
    if (own == runs.end()) continue;
    for (const Run& run : runs) {
      if (is_of_date(run) && run.attempt.suite == own->attempt.suite && !is_target(run))
        cases.push_back(run.attempt.case_name);
    }
  }
  return cases;
}

int run_compare(Call& call) {
  const Flags& flags = call.flags;
  const Format format = flags.has("json") ? Format::json : format_named(flags.text("format", "table"));
  if (flags.has("pin") && flags.has("window"))
    throw InputError("--window does not go with --pin, which names the baseline's dates itself");
  CompareOptions options;
  options.filter = {flags.all("measurement"), flags.all("metric"), flags.all("stat")};
  options.gate = divide(flags.number("gate", 0, 1000), 100);
  options.dates = {flags.count("window", 100'000).value_or(BaselineDates().window), flags.list("pin")};
  flags.required("baseline");
  const RunList target = call.select(call.load(flags.positional()));
  const RunList baseline = call.select(call.load(flags.all("baseline")));
  if (std::ranges::any_of(baseline, [](const Run* run) { return !run->attempt.suite.empty(); }))
    options.other_cases = cases_beside(flags.positional(), target);
  const Comparison comparison = compare_runs(target, baseline, options);
  std::optional<GateResult> usual_gate;
  if (!options.gate) {
    options.gate = usual_nightly_gate;
    usual_gate = compare_runs(target, baseline, options).gate;
  }
  const Table table = comparison_table(comparison, options.filter, flags.has("all"), usual_gate);
  if (format == Format::json) {
    print_json(comparison_json(comparison), table);
  } else {
    print_table(table, format, flags.has("wide"));
  }
  return table.status;
}

}  // namespace

AnalyzerCommand compare_command() {
  return {
      "compare",
      "What changed against a baseline. With --gate, it exits 3 for a regression, and 4 if it cannot tell.",
      {{"baseline", "PATH", "the runs to compare against", true},
       shared_flag("gate"),
       {"window", "N", "the most dates in a case's baseline (default: 7)"},
       {"pin", "DATE,...", "takes the baseline from these dates alone", true},
       {"all", "", "shows every row"},
       {"measurement", "NAME", "only this phase or measurement", true},
       {"metric", "NAME", "only wall_time_sec, cpu_time_sec or cuda_time_sec", true},
       {"stat", "NAME", "only num_samples, min, max, mean, median or std_dev", true},
       shared_flag("format"),
       wide_flag(),
       {"json", "", "the same as --format json"}},
      {"analyzer compare results/new --baseline results/old",
       "analyzer compare results/daily/2026-03-02 --baseline results/daily --gate 5 --format markdown",
       "analyzer compare results/daily/2026-03-09 --baseline results/daily --gate 5 --pin "
       "2026-03-01,2026-03-02"},
      run_compare};
}

}  // namespace lockstep
