#include <algorithm>
#include <random>

#include "analyzer/formats/load.hpp"
#include "analyzer/report/comparison.hpp"
#include "analyzer/report/render.hpp"
#include "analyzer/report/run_warnings.hpp"
#include "analyzer/report/tables.hpp"
#include "core/limits.hpp"
#include "core/text.hpp"
#include "core/time.hpp"
#include "sweep/launching.hpp"

namespace lockstep {
namespace {

Usage ab_usage() {
  Usage usage{"lockstep-ab --baseline CONFIG [--target CONFIG] [OPTION]...",
              "Runs a baseline and a target in pairs, in random order, until it is clear whether the "
              "target's\nsteps are slower by more than the gate. Exits 0 for a pass, 3 for a regression, and "
              "4 if the\nbudget ends first.",
              {{"baseline", "CONFIG", "a YAML file, or the name of a shipped config"},
               {"target", "CONFIG", "the config to judge (default: the baseline's)"},
               {"baseline-set", "KEY=VALUE", "overrides one key of the baseline only", true},
               {"target-set", "KEY=VALUE", "overrides one key of the target only", true},
               {"baseline-harness", "FILE", "the baseline's build of the harness (default: this one)"},
               {"target-harness", "FILE", "the target's build (default: this one)"},
               {"workers", "N", "the worker count (default: 2)"},
               {"gate", "PERCENT", "how much longer than the baseline's a step may take (default: 5)"},
               {"max-pairs", "N", "the budget in pairs (default: 20)"},
               {"budget-s", "SECONDS", "begins no pair after this long"},
               {"format", "FORMAT", "table (the default), markdown, csv or json"},
               wide_flag(),
               {"output", "DIR", "where results go (default: results/ab)"}},
              {"lockstep-ab --baseline resnet.yaml --target-set aggregation.method=overlap",
               "lockstep-ab --baseline resnet.yaml --baseline-harness ../old/build/bin/harness --gate 3"}};
  std::ranges::move(Launcher::flags(), std::back_inserter(usage.flags));
  return usage;
}

/// Earlier trials' launches must not join this one's.
fs::path unused_folder(const fs::path& output) {
  fs::path folder = output;
  for (int number = 2; fs::exists(folder / "baseline") || fs::exists(folder / "target"); ++number)
    folder = output / std::to_string(number);
  return folder;
}

PlannedCase plan_side(const Flags& flags, const Launcher& launcher, const std::string& side,
                      const fs::path& output) {
  PlannedCase planned{.name = side,
                      .config = flags.text(side, flags.required("baseline")),
                      .workers = flags.count("workers", limits::workers).value_or(2),
                      .folder = output / side,
                      .limit_s = flags.number("time-limit", 0.1, 1e9)};
  planned.set_from(flags, "set");
  planned.set_from(flags, side + "-set");
  planned.harness = fs::absolute(flags.text(side + "-harness", planned.harness));
  if (!fs::is_regular_file(planned.harness))
    throw InputError("--{}-harness: {}: no such file", side, planned.harness.string());
  if (!planned.load().threads)
    planned.settings["threads"] = std::to_string(launcher.fixed_threads(planned.workers));
  return planned;
}

RunList runs_in(const Loaded& loaded) {
  RunList runs;
  for (const Run& run : loaded.runs) runs.push_back(&run);
  return runs;
}

/// More pairs cannot settle a comparison whose sides have no step times to set against each other.
bool needs_more_pairs(const Comparison& comparison, int pairs) {
  if (comparison.gate->verdict != Verdict::inconclusive) return false;
  const ComparedCase* deciding = comparison.deciding_case();
  return pairs == 1 || (deciding != nullptr && deciding->gated->step_time.value_or(Judgement()).change);
}

/// Both sides of a pair have one seed. Returns whether the target finished.
bool run_pair(const Launcher& launcher, std::array<PlannedCase, 2> sides, int pair) {
  std::ranges::shuffle(sides, std::mt19937(std::random_device()()));
  bool finished = true;
  for (PlannedCase& side : sides) {
    fmt::print(stderr, "[pair {}] {}\n", pair, side.name);
    side.folder /= fmt::format("pair-{}", pair);
    side.settings["seed"] = std::to_string(side.load().seed + pair - 1);
    const std::string error = launcher.launch(side);
    if (!error.empty() && side.name == "baseline")
      throw RunError("the baseline failed, so there is nothing to compare with: {}", error);
    finished = finished && error.empty();
  }
  return finished;
}

int run_ab(const std::vector<std::string>& arguments) {
  const Flags flags(ab_usage(), arguments);
  if (flags.print_answer()) return exit_status::done;
  flags.refuse_positional();
  const Format format = format_named(flags.text("format", "table"));
  const Launcher launcher(flags);
  const fs::path output = unused_folder(flags.text("output", "results/ab"));
  const std::array<PlannedCase, 2> sides = {plan_side(flags, launcher, "baseline", output),
                                            plan_side(flags, launcher, "target", output)};
  const int most_pairs = flags.count("max-pairs", 1000).value_or(20);
  const CompareOptions options{.gate = flags.number("gate", 0, 1000).value_or(5) / 100,
                               .alpha = look_alpha(most_pairs)};
  const double deadline_s = monotonic_seconds() + flags.number("budget-s", 0, 1e9).value_or(1e9);

  // When time runs out, the pairs so far take the place of the next planned look.
  Loaded target;
  Loaded baseline;
  Comparison comparison;  // It points into those two.
  int pairs = 0;
  for (const int look : planned_looks(most_pairs)) {
    bool going = true;
    while (going && pairs < look)
      going = run_pair(launcher, sides, ++pairs) && monotonic_seconds() < deadline_s;
    target = load_runs({output / "target"});
    baseline = load_runs({output / "baseline"});
    for (Loaded* side : {&target, &baseline}) check_for_launch_bound(side->runs);
    comparison = compare_runs(runs_in(target), runs_in(baseline), options);
    if (!going || !needs_more_pairs(comparison, pairs)) break;
  }
  Json json = comparison_json(comparison);
  json["pairs"] = pairs;
  Table table = comparison_table(comparison);
  table.add_finding(fmt::format("The {} are in {}.", count_of(pairs, "pair"), output.string()));
  if (format == Format::json) {
    print_json(json, table);
  } else {
    print_table(table, format, flags.has("wide"));
  }
  return table.status;
}

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) { return lockstep::run_program("lockstep-ab", argc, argv, lockstep::run_ab); }
