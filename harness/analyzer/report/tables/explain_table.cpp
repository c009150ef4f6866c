#include "analyzer/report/tables.hpp"

#include <algorithm>

#include "analyzer/report/cause_wording.hpp"
#include "analyzer/report/columns.hpp"
#include "analyzer/report/run_warnings.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

struct CauseRow {
  const Explanation* of;
  LostTime lost;
};

Table cause_rows(const std::vector<const Explanation*>& explained, const Labels& labels) {
  std::vector<CauseRow> rows;
  for (const Explanation* each : explained) {
    for (const LostTime& lost : each->gap.causes) rows.push_back({each, lost});
  }
  return Columns<CauseRow>()
      .add_labels(labels.run_fields(), labels, [](const CauseRow& row) { return row.of->run; })
      .add(row_label("cause"), [](const CauseRow& row) { return name_of(row.lost.cause); })
      .add(essential("seconds", Unit::number), [](const CauseRow& row) { return row.lost.seconds; })
      .add({"share", Unit::share},
           [](const CauseRow& row) { return divide(row.lost.seconds, row.of->gap.gap_s); })
      .add(detail("gap_s"), [](const CauseRow& row) { return row.of->gap.gap_s; })
      .add(detail("ideal_s"), [](const CauseRow& row) { return row.of->gap.ideal_s; })
      .add(detail("total_s"), [](const CauseRow& row) { return row.of->total_s; })
      .add(detail("basis", Unit::plain),
           [](const CauseRow& row) {
             return row.of->baseline != nullptr ? name_of(row.of->basis) : "own_work";
           })
      .add(detail("baseline_differs", Unit::plain),
           [](const CauseRow& row) { return join(keys_in(row.of->unlike), " "); })
      .add(detail("repeats", Unit::plain), [](const CauseRow& row) { return row.of->repeats; })
      .table_of(rows);
}

/// What people see of several cases: a row for each, and a column for each cause.
Table causes_side_by_side(const std::vector<const Explanation*>& explained, const Labels& labels) {
  Columns<const Explanation*> columns;
  columns.add_labels(labels.run_fields(), labels, &Explanation::run)
      .add(essential("total_s", Unit::number), &Explanation::total_s)
      .add(essential("ideal_s", Unit::number), [](const Explanation* row) { return row->gap.ideal_s; });
  std::set<Cause> shown;
  for (const Explanation* each : explained) {
    for (const LostTime& lost : each->gap.causes) {
      if (!shown.insert(lost.cause).second) continue;
      columns.add(essential(std::string(name_of(lost.cause)), Unit::number),
                  [cause = lost.cause](const Explanation* row) {
                    const auto own = std::ranges::find(row->gap.causes, cause, &LostTime::cause);
                    return own == row->gap.causes.end() ? Json() : cell(own->seconds);
                  });
    }
  }
  Table table = columns.table_of(explained);
  table.title = std::ranges::all_of(explained, &Explanation::baseline)
                    ? "Seconds lost against ideal scaling, by cause"
                    : "Seconds lost, by cause";
  return table;
}

void tell_outcome(Table& table, const Labels& labels, const Explanation& explanation) {
  const Run& run = *explanation.run;
  const std::string name = labels.text(run);
  warn_of_unlike_baseline(table, name, explanation.unlike);
  if (explanation.baseline != nullptr && is_sharded(*explanation.baseline))
    warn_of_sharded_baseline(table, run);
  table.add_finding(describe_explanation(explanation, labels));
  const std::optional<LargestCause>& largest = explanation.largest;
  const bool names_straggler = largest && largest->lost.cause == Cause::waiting_straggler;
  if (explanation.straggler && !names_straggler)
    table.add_finding(fmt::format("{}: {}.", name, describe_straggler(*explanation.straggler)));
  for (const std::string& finding :
       idle_findings(compare_ranks(run), name, largest ? std::optional(largest->lost.cause) : std::nullopt))
    table.add_finding(finding);
  if (explanation.baseline != nullptr && run.has_steps() && !counts_samples(run) &&
      !run.identity.workload.contains("train.batch_size"))
    table.warn(name + " records no batch size, so each rank is taken to have the baseline's batch");
  if (explanation.basis == Basis::goal_missed)
    table.warn(name + " or its baseline missed the goal, so only its throughput is explained");
  if (!run.has_steps())
    table.warn(source_name(run) +
               " records whole epochs, so waiting, transfer and encoding cannot be told apart");
}

void tell_outcome(Table& table, const Labels& labels, const UntimedCommunication& lacking) {
  table.warn(labels.text(*lacking.run) + " cannot be explained: " +
             (lacking.run->has(Flaw::unknown_layout) ? "its layout is unknown; give --layout"
                                                     : "its communication is not timed"));
}

void tell_outcome(Table& table, const Labels& labels, const NoSteadySteps& lacking) {
  table.warn(labels.text(*lacking.run) + " cannot be explained: it or its baseline has no steady steps");
}

/// Of the cases with the most workers, the plain one goes first, since the others are attempts to improve on
/// it.
void answer_for_largest_case(Table& table, const Labels& labels, const Explanations& explanations,
                             const std::vector<const Explanation*>& explained) {
  const Explanation& largest = *std::ranges::max(explained, {}, [](const Explanation* each) {
    return std::tuple(each->run->workers, is_plain_allreduce(*each->run), each->gap.gap_s / each->total_s);
  });
  if (largest.basis == Basis::goal_missed)
    table.answer(fmt::format(
        "{} missed the goal, so look at the learning rate and the batch first; what follows explains "
        "only throughput.",
        labels.text(largest.baseline->met_goal() ? *largest.run : *largest.baseline)));
  table.answer(explanation_headline(largest, labels));
  table.answer(describe_explanation(largest, labels));
  for (const OddBaseline& odd : explanations.odd_baselines) {
    if (odd.run == largest.baseline) table.answer(describe_odd_baseline(odd, labels));
  }
}

}  // namespace

Table explain_table(const Explanations& explanations) {
  RunList typical_runs;
  for (const Case& each : cases_of(explanations.finished)) typical_runs.push_back(&each.typical());
  const Labels labels(typical_runs);
  std::vector<const Explanation*> explained;
  for (const auto& outcome : explanations.outcomes) {
    if (const auto* explanation = std::get_if<Explanation>(&outcome)) explained.push_back(explanation);
  }
  Table table = cause_rows(explained, labels);
  if (explained.size() > 1) table.parts.push_back(causes_side_by_side(explained, labels));
  if (!explained.empty()) answer_for_largest_case(table, labels, explanations, explained);
  for (const OddBaseline& odd : explanations.odd_baselines)
    table.add_finding(describe_odd_baseline(odd, labels));
  const BaselineAdvice advice(explanations.finished);
  const auto tell = [&]<class Outcome>(const Outcome& each) {
    if constexpr (std::is_same_v<Outcome, NoBaseline>) {
      table.warn(fmt::format("{} cannot be explained without a baseline: {}. `analyzer workers` needs none",
                             labels.job(*each.run), advice(each)));
    } else {
      tell_outcome(table, labels, each);
    }
  };
  for (const auto& outcome : explanations.outcomes) std::visit(tell, outcome);
  for (const WonByEpochs& win : explanations.wins_by_epochs) table.add_finding(describe_win(win, labels));
  const RunList largest = largest_runs(explanations.finished);
  open_with_doubts(
      table,
      runs_where(explanations.finished,
                 [&](const Run& run) { return run.workers == 1 || run.workers == largest.front()->workers; }),
      Claim::phases);
  const auto lone = std::ranges::find(explanations.finished, 1, &Run::workers);
  for (const Explanation* each : explained) {
    if (each->baseline != nullptr || each->run->workers < 2 || lone == explanations.finished.end()) continue;
    table.warn(fmt::format("{} has no baseline, since {} is not known to do the same work",
                           labels.text(*each->run), (*lone)->path));
  }
  name_runs_left_out(table, explanations.offered);
  add_validity_warnings(table, explanations.finished);
  return table;
}

}  // namespace lockstep
