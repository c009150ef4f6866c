#include "analyzer/report/tables.hpp"

#include <algorithm>

#include "analyzer/report/columns.hpp"
#include "analyzer/report/labels.hpp"
#include "analyzer/report/run_warnings.hpp"
#include "analyzer/report/wording.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

Columns<CaseSpeedup> speedup_columns(const Speedups& speedups, const Labels& labels) {
  const RunList& runs = speedups.finished;
  const bool one_method = std::ranges::all_of(runs, [](const Run* run) { return is_plain_allreduce(*run); });
  const bool by_throughput = std::ranges::all_of(
      speedups.cases, [](const CaseSpeedup& each) { return each.basis == Basis::throughput; });
  Columns<CaseSpeedup> columns;
  columns.add_labels(labels.fields(), labels, &CaseSpeedup::run)
      .add({"basis"}, [](const CaseSpeedup& row) { return name_of(row.basis); })
      .add({"repeats", Unit::plain, speedups.cases.size() == runs.size()},
           [](const CaseSpeedup& row) { return row.repeats.size(); })
      .add({"total_s", Unit::number}, &CaseSpeedup::total_s)
      .add({"compute_s", Unit::number}, &CaseSpeedup::compute_s)
      .add(detail("comm_s"), &CaseSpeedup::comm_s)
      .add(essential("samples_per_s", Unit::number), &CaseSpeedup::samples_per_s);
  for (const std::string& unit : further_work_units(runs)) {
    columns.add({columns.head().unused_name(unit + "_per_s", "declared_"), Unit::number},
                [unit](const CaseSpeedup& row) {
                  return counts_work_in(*row.run(), unit) && row.samples_per_s
                             ? cell(*row.samples_per_s * row.run()->schema.work.per_sample)
                             : Json();
                });
  }
  columns.add(essential("speedup", Unit::ratio), &CaseSpeedup::speedup)
      .add({"speedup_min", Unit::ratio}, &CaseSpeedup::speedup_min)
      .add({"speedup_max", Unit::ratio}, &CaseSpeedup::speedup_max)
      .add({"compute_speedup", Unit::ratio}, &CaseSpeedup::compute_speedup)
      .add({"throughput_speedup", Unit::ratio, false,
            by_throughput ? Priority::optional : Priority::essential},
           &CaseSpeedup::throughput_speedup)
      .add(essential("efficiency", Unit::share), &CaseSpeedup::efficiency)
      .add({"step_s", Unit::number, one_method}, &CaseSpeedup::step_s)
      .add({"sent_bytes", Unit::count, one_method}, &CaseSpeedup::sent_bytes)
      .add({"compression_ratio", Unit::ratio, one_method}, &CaseSpeedup::compression_ratio)
      .add({"final_accuracy", Unit::share}, &CaseSpeedup::final_accuracy);
  for (const MetricInfo& metric : further_final_metrics(runs)) {
    columns.add({columns.head().unused_name("final_" + metric.name, "declared_"), unit_of(metric)},
                [metric](const CaseSpeedup& row) {
                  return Case{row.repeats}.median(
                      [&](const Run& run) { return run.final_metric(place_of(metric, run.schema)); });
                });
  }
  columns.add({"epochs_to_target"}, &CaseSpeedup::epochs_to_target)
      .add(detail("total_s_min"), &CaseSpeedup::total_s_min)
      .add(detail("total_s_max"), &CaseSpeedup::total_s_max)
      .add(essential("note"),
           [](const CaseSpeedup& row) {
             return row.convergence_untested ? Json("convergence untested") : Json();
           })
      .add(detail("warnings", Unit::plain),
           [](const CaseSpeedup& row) { return Json(warning_names(row.repeats)); })
      .add(detail("baseline_differs", Unit::plain),
           [](const CaseSpeedup& row) { return join(keys_in(row.unlike), " "); });
  return columns;
}

/// A sweep gives each worker count its own train.max_steps, so that all train on equally many samples.
bool ends_like_baseline(const CaseSpeedup& each) {
  if (each.baseline.empty()) return true;
  return std::ranges::all_of(
      with_roles(differences(settings_of(*each.run()), settings_of(*each.baseline.front())), {Role::length}),
      [](const Difference& unlike) { return unlike.key == "train.max_steps"; });
}

void answer_for_most_workers(Table& table, const Speedups& speedups, const Labels& labels,
                             const BaselineAdvice& advice) {
  const auto ratio_of = [](const CaseSpeedup* each) {
    return each->speedup ? each->speedup : each->throughput_speedup;
  };
  std::vector<const CaseSpeedup*> scaled;
  for (const CaseSpeedup& each : speedups.cases) {
    if (ratio_of(&each) && each.run()->workers != speedups.baseline_workers) scaled.push_back(&each);
  }
  if (scaled.empty()) {
    if (speedups.cases.empty()) return;
    const CaseSpeedup& first = speedups.cases.front();
    return table.answer(fmt::format(
        "There is no speedup to give for {}: {}.", labels.job(*first.run()),
        first.no_baseline ? advice(*first.no_baseline) : "it is the baseline; run it with more workers"));
  }
  const CaseSpeedup& best = *std::ranges::max(scaled, {}, [&](const CaseSpeedup* each) {
    return std::tuple(each->run()->workers, ends_like_baseline(*each), each->speedup.has_value(),
                      ratio_of(each));
  });
  table.answer(describe_speedup(best, labels.text(*best.run()), speedups.baseline_workers));
  const std::string series = labels.series(*best.run());
  const std::string workload = workload_key(*best.run());
  const CaseSpeedup* peak = &best;
  std::int64_t rivals = 0;
  for (const CaseSpeedup* each : scaled) {
    if (each->run()->workers == best.run()->workers && workload_key(*each->run()) == workload &&
        ends_like_baseline(*each) == ends_like_baseline(best))
      ++rivals;
    if (each->basis == best.basis && ratio_of(each) > ratio_of(peak) && labels.series(*each->run()) == series)
      peak = each;
  }
  if (peak != &best)
    table.answer(fmt::format("More workers made it slower: with {} it is {} the baseline.",
                             peak->run()->workers, speed_text(ratio_of(peak).value_or(1))));
  if (rivals > 1)
    table.answer(
        fmt::format("That is the best of {} cases with as many workers; `analyzer choose` says whether "
                    "they clearly differ.",
                    rivals));
  if (!(best.efficiency > 0.95)) table.answer("`analyzer explain` says where the time went.");
  RunList evidence = best.repeats;
  evidence.insert(evidence.end(), best.baseline.begin(), best.baseline.end());
  open_with_doubts(table, evidence, Claim::speed);
}

}  // namespace

std::string describe_speedup(const CaseSpeedup& each, const std::string& name, int baseline_workers) {
  const std::string baseline = baseline_workers == 1 ? "one worker" : count_of(baseline_workers, "worker");
  const std::string note = unlike_baseline_note(each.unlike);
  if (each.speedup)
    return fmt::format("{} {} {} {}, which is {:.0f}% of ideal scaling.{}", name,
                       each.basis == Basis::time_to_target ? "reaches the goal" : "is",
                       speed_text(*each.speedup), baseline, 100 * each.efficiency.value_or(0), note);
  if (!each.throughput_speedup) return "";
  return fmt::format("{} works through samples {} {}, but has no speedup, since a goal was missed.{}", name,
                     speed_text(*each.throughput_speedup), baseline, note);
}

Table speedup_table(const Speedups& speedups, const RunList& warned_of) {
  const Labels labels(speedups.finished);
  Table table = speedup_columns(speedups, labels).table_of(speedups.cases);
  table.lead_restates_rows = true;
  const BaselineAdvice advice(speedups.finished);
  answer_for_most_workers(table, speedups, labels, advice);
  for (const CaseSpeedup& each : speedups.cases) {
    if (each.no_baseline)
      table.warn(fmt::format("{} has no speedup: {}", labels.job(*each.run()), advice(*each.no_baseline)));
    warn_of_unlike_baseline(table, labels.text(*each.run()), each.unlike);
    if (each.sharded_baseline) warn_of_sharded_baseline(table, *each.run());
  }
  name_runs_left_out(table, speedups.offered);
  RunList used = speedups.finished;
  used.insert(used.end(), speedups.other_baselines.begin(), speedups.other_baselines.end());
  add_validity_warnings(table, used, warned_of);
  return table;
}

}  // namespace lockstep
