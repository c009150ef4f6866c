#include "analysis/compare.hpp"

#include "analyzer/command.hpp"
#include "report/render.hpp"

namespace lockstep {
namespace {

int run_compare(Call& call) {
  const Flags& flags = call.flags;
  const Format format = flags.has("json") ? Format::json : format_named(flags.text("format", "table"));
  if (flags.has("pin") && flags.has("window"))
    throw InputError("--window does not go with --pin, which names the baseline's dates itself");
  const CompareOptions options{
      .filter = {flags.all("measurement"), flags.all("metric"), flags.all("stat")},
      .all = flags.has("all"),
      .gate = over(flags.number("gate", 0, 1000), 100),
      .dates = {flags.count("window", 100'000).value_or(BaselineDates().window), flags.list("pin")}};
  flags.required("baseline");
  const RunList target = call.select(call.load(flags.positional()));
  const RunList baseline = call.select(call.load(flags.all("baseline")));
  const Comparison comparison = compare_runs(target, baseline, options);
  fmt::print(
      "{}", format == Format::json ? dump_json(comparison.json, 2) + "\n" : render(comparison.table, format));
  fmt::print(stderr, "{}", render_asides(comparison.table, format));
  return comparison.table.status;
}

}  // namespace

AnalyzerCommand compare_command() {
  return {"compare",
          "What changed against a baseline; with --gate, whether it is a regression.",
          {{"baseline", "PATH", "the runs to compare against", true},
           {"gate", "PERCENT", "exits 3 if steps are slower by more than this, and 4 if it cannot tell"},
           {"window", "N", "takes each case's baseline from its N latest dates (default: 7)"},
           {"pin", "DATE,...", "takes the baseline from these accepted dates alone", true},
           {"all", "", "shows every row"},
           {"measurement", "NAME", "only this phase or measurement", true},
           {"metric", "NAME", "only wall_time_sec, cpu_time_sec or cuda_time_sec", true},
           {"stat", "NAME", "only num_samples, min, max, mean, median or std_dev", true},
           {"format", "FORMAT", "table (the default), markdown, csv or json"},
           {"json", "", "the same as --format json"}},
          {"analyzer compare results/new --baseline results/old",
           "analyzer compare results/daily/2026-03-02 --baseline results/daily --gate 5 --format markdown",
           "analyzer compare results/daily/2026-03-09 --baseline results/daily --gate 5 --pin "
           "2026-03-01,2026-03-02"},
          run_compare};
}

}  // namespace lockstep
