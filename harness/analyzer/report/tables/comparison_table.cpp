#include "analyzer/report/tables.hpp"

#include <algorithm>
#include <cmath>

#include "analyzer/report/comparison.hpp"
#include "analyzer/report/run_warnings.hpp"
#include "analyzer/report/wording.hpp"
#include "core/text.hpp"
#include "record/collective_test.hpp"

namespace lockstep {
namespace {

Table measurement_list(const std::string& title, const std::vector<MeasurementChange>& changes) {
  Table table{{{"change"},
               row_label("measurement"),
               {"metric"},
               {"stat"},
               {"value", Unit::number},
               {"baseline_value", Unit::number},
               essential("relative_change", Unit::change)},
              {},
              title};
  for (const MeasurementChange& change : changes)
    table.add({{"change", name_of(change.kind)}}, change_row(change));
  return table;
}

std::vector<MeasurementChange> largest_changes(const Comparison& comparison, const ChangeFilter& filter) {
  constexpr std::size_t most_shown = 10;
  const std::string clock = comparison.on_gpu ? "cuda_time_sec" : "wall_time_sec";
  std::vector<MeasurementChange> changes = comparison.measurements;
  std::erase_if(changes, [&](const MeasurementChange& change) {
    return change.kind == ChangeKind::unchanged || (filter.stats.empty() && change.stat != "mean") ||
           (filter.metrics.empty() && change.metric != clock);
  });
  // By seconds, since a large part of a tiny phase is no news.
  std::ranges::stable_sort(changes, std::greater(), [](const MeasurementChange& change) {
    return std::abs(as_number(change.value).value_or(0) - as_number(change.baseline).value_or(0));
  });
  changes.resize(std::min(changes.size(), most_shown));
  return changes;
}

Table attribute_list(const std::string& title, const std::vector<AttributeChange>& changes, bool all_rows) {
  Table table{
      {{"change"}, row_label("attribute"), essential("value"), essential("baseline_value")}, {}, title};
  for (const AttributeChange& change : changes) {
    // The machine's load differs between any two launches.
    if (all_rows || (change.kind != ChangeKind::unchanged && change.attribute != "load"))
      table.add({{"change", name_of(change.kind)}}, change_row(change));
  }
  return table;
}

/// People do not see a column that no row fills, such as the headline metric's for image runs.
Table compared_case_list(const Comparison& comparison) {
  Table table{{row_label("case"),
               essential("verdict"),
               essential("change", Unit::change),
               essential("low", Unit::change),
               essential("high", Unit::change),
               {"phase"},
               {"launches"},
               {"samples_per_s", Unit::number},
               {"baseline_samples_per_s", Unit::number},
               essential("throughput_change", Unit::change),
               {"accuracy", Unit::share},
               {"baseline_accuracy", Unit::share},
               {"headline_metric"}}};
  const bool fractions = std::ranges::all_of(comparison.cases, [](const ComparedCase& each) {
    return each.figures.headline_metric == nullptr || each.figures.headline_metric->is_fraction();
  });
  for (const std::string name : {"headline", "baseline_headline"})
    table.add_fields({{name, fractions ? Unit::share : Unit::number}});
  for (const std::string name : {"memory_mb", "gpu_memory_mb", "peak_busbw"})
    table.add_fields({{name, Unit::number}, {"baseline_" + name, Unit::number}});
  for (const ComparedCase& each : comparison.cases) table.add(compared_case_row(each, comparison.gate));
  return table;
}

/// Two configs may be compared on purpose, but never unnoticed.
void warn_of_differences(Table& table, const ComparedCase& each) {
  if (const Names keys = keys_in(with_roles(each.differences, {Role::workload})); !keys.empty())
    table.warn(fmt::format("{}: the two sides differ in {}, so their times are not of the same work",
                           each.name, join(keys)));
  for (const Difference& kernels : with_roles(each.differences, {Role::kernels}))
    table.warn(fmt::format("{}: the target ran the {} kernels, and the baseline the {} ones", each.name,
                           kernels.value, kernels.other_value));
  std::vector<Difference> others = each.differences;
  std::erase_if(others,
                [](const Difference& other) { return has_role(other.key, {Role::workload, Role::kernels}); });
  if (!others.empty())
    table.warn(fmt::format("{}: the target differs from the baseline in its settings: {}", each.name,
                           describe(others)));
  for (const Names& keys : each.mixed_software)
    table.warn(fmt::format("{}: the target's launches are combined, though they differ in {}", each.name,
                           join(keys)));
}

/// "The greatest change is in CASE, where a step takes 1.2% longer."
std::string greatest_change_sentence(const std::vector<ComparedCase>& cases) {
  const auto change_of = [](const ComparedCase& each) {
    return each.gated->step_time.value_or(Judgement()).change;
  };
  const ComparedCase& worst = *std::ranges::max_element(cases, {}, change_of);
  if (!change_of(worst)) return "No case is slower by more than the gate.";
  return fmt::format("No case is slower by more than the gate. {} {}, a step takes {}.",
                     cases.size() == 1 ? "In" : "At worst, in", worst.name,
                     time_change_text(*change_of(worst)));
}

void answer_with_verdict(Table& table, const std::vector<ComparedCase>& cases, const GateResult& gate,
                         std::string_view judged) {
  constexpr std::size_t most_named_cases = 3;
  table.answer(fmt::format("Verdict: {} (gate: {:g}% on {}){}", name_of(gate.verdict), 100 * gate.gate,
                           judged,
                           gate.judged_cases < cases.size()
                               ? fmt::format("; {} of {} cases judged", gate.judged_cases, cases.size())
                               : ""));
  if (gate.verdict == Verdict::pass) {
    const auto accepted =
        std::ranges::find_if(cases, [](const ComparedCase& each) { return each.gated->is_accepted(); });
    return table.answer(accepted == cases.end()
                            ? greatest_change_sentence(cases)
                            : verdict_sentence(accepted->name, *accepted->gated, gate.gate));
  }
  if (!gate.deciding_case) return table.answer("No case has a baseline to be judged against.");
  for (const ComparedCase& each : cases) {
    if (each.gated->verdict == gate.verdict && table.lead.size() <= most_named_cases)
      table.answer(verdict_sentence(each.name, *each.gated, gate.gate));
  }
}

void answer_without_gate(Table& table, const Comparison& comparison,
                         const std::optional<GateResult>& usual_gate) {
  const auto distance = [](const ComparedCase& each) {
    return each.figures.throughput_change ? std::abs(std::log1p(*each.figures.throughput_change)) : -1;
  };
  const auto largest = std::ranges::max_element(comparison.cases, {}, distance);
  if (largest != comparison.cases.end() && largest->figures.throughput_change) {
    table.answer(fmt::format(
        "{} is {} its baseline{}.", largest->name, speed_text(1 + *largest->figures.throughput_change),
        comparison.cases.size() == 1
            ? ""
            : fmt::format(", which is the largest change of {} cases", comparison.cases.size())));
  } else {
    const auto count = [&](ChangeKind kind) {
      return std::ranges::count(comparison.measurements, kind, &MeasurementChange::kind);
    };
    table.answer(fmt::format("Against the baseline, {} rose, {} fell and {} stayed the same.",
                             count_of(count(ChangeKind::increased), "figure"), count(ChangeKind::decreased),
                             count(ChangeKind::unchanged)));
  }
  if (!usual_gate || comparison.cases.empty()) return;
  table.answer(
      fmt::format("Allowing for noise, the verdict at a gate of {:g}% is {}; --gate gives its grounds and an "
                  "exit status.",
                  100 * usual_gate->gate, name_of(usual_gate->verdict)));
}

void add_verdicts(Table& table, const std::vector<ComparedCase>& cases, const GateResult& gate,
                  std::string_view judged) {
  for (const ComparedCase& each : cases) {
    const CaseVerdict& verdict = *each.gated;
    if (const std::string sentence = verdict_sentence(each.name, verdict, gate.gate); !sentence.empty())
      table.add_finding(sentence);
    if (const auto* collective = std::get_if<grounds::CollectiveTime>(&verdict.grounds);
        collective != nullptr && collective->band.spread == SpreadOf::sizes) {
      table.warn(
          "with so few logs, the interval covers the scatter between sizes and leaves out that between "
          "launches; give three or more logs on each side");
    }
    if (!verdict.step_time) continue;
    if (verdict.step_time->design == LaunchDesign::sequential) {
      table.warn(
          "the launches were not interleaved and the baseline has one date, so the interval leaves drift "
          "out; use lockstep-ab, or give baselines of several dates");
    }
    if (verdict.headline_judged) continue;
    const MetricInfo* metric = each.figures.headline_metric;
    table.warn(fmt::format("the baseline has one seed, so {} is not judged",
                           metric == nullptr ? "accuracy" : gated_metric_name(*metric)));
  }
  answer_with_verdict(table, cases, gate, judged);
  if (std::ranges::any_of(cases, [](const ComparedCase& each) {
        return each.gated->verdict == Verdict::regression && each.gated->step_time &&
               each.baseline_dates.size() > 1;
      }))
    table.add_finding(how_to_accept());
  if (gate.verdict == Verdict::regression) table.status = exit_status::gate_failed;
  if (gate.verdict == Verdict::inconclusive) table.status = exit_status::gate_undecided;
}

/// One warning for each reason, however many cases it applies to. The JSON has every path.
void warn_of_omissions(Table& table, const std::vector<LeftOut>& left_out) {
  std::map<std::pair<Side, std::string>, Names> paths;
  for (const LeftOut& each : left_out) {
    Names& own = paths[{each.side, omission_reason(each.reason)}];
    for (const Run* run : each.runs) own.push_back(run->path);
  }
  for (const auto& [why, own] : paths)
    table.warn(fmt::format("left out of the {}: {}, {} [{}]", name_of(why.first),
                           count_of(std::ssize(own), "run"), why.second, name_some(own)));
}

}  // namespace

Table comparison_table(const Comparison& comparison, const ChangeFilter& filter, bool all_rows,
                       const std::optional<GateResult>& usual_gate) {
  Table table = measurement_list("", comparison.measurements);
  table.parts = {compared_case_list(comparison),
                 all_rows ? measurement_list("Measurements", comparison.measurements)
                          : measurement_list("The largest changes; --all shows every row",
                                             largest_changes(comparison, filter)),
                 attribute_list("Environment", comparison.environment, all_rows),
                 attribute_list("Config", comparison.config, all_rows)};
  for (const ComparedCase& each : comparison.cases) warn_of_differences(table, each);
  if (std::ranges::any_of(comparison.used, [](const Run* run) {
        return run->identity.workload.contains("workload.operators");
      }))
    table.warn(
        "traces without record_shapes do not show their batch size, so a step's time may have changed with "
        "that");
  const bool only_tests =
      std::ranges::all_of(comparison.used, [](const Run* run) { return run->is<CollectiveTrials>(); });
  if (comparison.gate)
    add_verdicts(table, comparison.cases, *comparison.gate,
                 only_tests ? "the time of a collective" : "steady step time");
  if (!comparison.gate) {
    answer_without_gate(table, comparison, usual_gate);
    open_with_doubts(table, comparison.used, Claim::speed);
  }
  if (comparison.across_tools)
    table.warn(
        "fairchem's CPU and CUDA times are sums of profiler self-times and ours are not, so only "
        "wall_time_sec is compared");
  warn_of_omissions(table, comparison.left_out);
  add_validity_warnings(table, comparison.used);
  return table;
}

}  // namespace lockstep
