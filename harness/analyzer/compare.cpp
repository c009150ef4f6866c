#include "analysis/compare.hpp"

#include "analyzer/command.hpp"
#include "report/render.hpp"

namespace lockstep {
namespace {

int run_compare(Call& call) {
  const Flags& flags = call.flags;
  const Format format = flags.has("json") ? Format::json : format_named(flags.text("format", "table"));
  const CompareOptions options{{flags.all("measurement"), flags.all("metric"), flags.all("stat")},
                               flags.has("all"),
                               over(flags.number("gate", 0, 1000), 100)};
  flags.required("baseline");
  const RunList target = call.select(call.load(flags.positional()));
  RunList baseline = call.select(call.load(flags.all("baseline")));

  // The baseline may be a folder of all dates, with the target's among them.
  const RunList others = runs_where(baseline, [&](const Run& run) {
    return std::ranges::none_of(target, [&](const Run* own) {
      return own->path == run.path || (own->facts.contains("run_id") && own->source == "lockstep" &&
                                       member(own->facts, "run_id") == member(run.facts, "run_id"));
    });
  });
  if (!others.empty()) baseline = others;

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
           {"all", "", "shows every row"},
           {"measurement", "NAME", "only this phase or measurement", true},
           {"metric", "NAME", "only wall_time_sec, cpu_time_sec or cuda_time_sec", true},
           {"stat", "NAME", "only num_samples, min, max, mean, median or std_dev", true},
           {"format", "FORMAT", "table (the default), markdown, csv or json"},
           {"json", "", "the same as --format json"}},
          {"analyzer compare results/new --baseline results/old",
           "analyzer compare results/daily/2026-03-02 --baseline results/daily --gate 5 --format markdown"},
          run_compare};
}

}  // namespace lockstep
