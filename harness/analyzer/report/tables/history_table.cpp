#include "analyzer/report/tables.hpp"

#include <algorithm>

#include "analyzer/report/columns.hpp"
#include "analyzer/report/comparison.hpp"
#include "analyzer/report/grid.hpp"
#include "analyzer/report/run_warnings.hpp"
#include "analyzer/report/wording.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

/// Why a case did not pass. `run` is null if the case was not run.
std::string why_not_passed(const Run* run) {
  if (run == nullptr) return "it was not run on this date";
  if (run->complete()) return "the goal was missed";
  return run->error.empty() ? "the run was cut off before its end" : run->error;
}

Table stage_list(const History& history) {
  Table table = Columns<StageCount>()
                    .add({"stage"}, [](const StageCount& row) { return name_of(row.stage); })
                    .add({"count"}, &StageCount::cases)
                    .add({"change"}, &StageCount::change)
                    .table_of(history.stages);
  table.title = "Cases that reached each stage on " + history_title(history);
  return table;
}

Table outcome_list(const std::string& title, const std::vector<CaseOutcome>& outcomes) {
  Table table = Columns<CaseOutcome>()
                    .add(row_label("case"), &CaseOutcome::name)
                    .add({"stage"},
                         [](const CaseOutcome& row) {
                           return row.run == nullptr ? Json() : Json(name_of(row.run->stage));
                         })
                    .add({"status"},
                         [](const CaseOutcome& row) {
                           return row.run == nullptr ? "missing" : name_of(row.run->status);
                         })
                    .add(essential("error"),
                         [](const CaseOutcome& row) { return row.passed ? "" : why_not_passed(row.run); })
                    .table_of(outcomes);
  table.title = title;
  return table;
}

/// The commonest first, and equally common ones in alphabetical order.
Table failure_list(std::vector<CommonFailure> failures) {
  std::ranges::stable_sort(failures, {}, [](const CommonFailure& each) {
    return std::pair(-each.cases, each.pattern.empty() ? why_not_passed(each.example) : each.pattern);
  });
  Table table =
      Columns<CommonFailure>()
          .add({"count"}, &CommonFailure::cases)
          .add(essential("error"), [](const CommonFailure& row) { return why_not_passed(row.example); })
          .table_of(failures);
  table.title = "Commonest errors";
  return table;
}

/// A row for each case, and a column for each recent date.
Table recent_rate_list(const History& history, const NightlyVerdicts& verdicts) {
  const std::map<std::string_view, std::string> signs = {
      {"slower", "! "}, {"perhaps slower", "? "}, {"faster", "+ "}};
  Table table{{row_label("case")}, {}, "Samples per second"};
  for (const std::string& date : history.recent_dates) table.add_fields({essential(date, Unit::number)});
  std::map<std::string, Json, NaturalOrder> by_case;
  for (const DailyRate& rate : history.rates) {
    if (!rate.recent || !rate.samples_per_s) continue;
    Json& shown = by_case[rate.name][rate.date] = *rate.samples_per_s;
    const std::string_view mark = change_mark(verdicts.find(rate.date, rate.name), verdicts.gate);
    if (mark.empty()) continue;
    shown = signs.at(mark) + cell_text(shown, Unit::number);
    table.title = "Samples per second (! slower than the baseline, ? perhaps slower, + faster)";
  }
  for (const auto& [name, rates] : by_case) table.add({{"case", name}}, rates);
  return table;
}

std::vector<Field> verdict_fields() {
  return {essential("verdict"),
          essential("step_change", Unit::change),
          {"low", Unit::change},
          {"high", Unit::change},
          {"phase"}};
}

Json verdict_cells(const CaseVerdict* verdict) {
  if (verdict == nullptr) return Json::object();
  const Judgement judgement = verdict->step_time.value_or(Judgement());
  return {{"verdict", name_of(*verdict->verdict)},
          {"step_change", or_null(judgement.change)},
          {"low", or_null(judgement.low)},
          {"high", or_null(judgement.high)},
          {"phase", or_null(verdict->slower_phase)}};
}

Table verdict_list(const History& history, const NightlyVerdicts& verdicts) {
  Table table{{row_label("case")}, {}, "The change in a step's time against the baseline"};
  table.add_fields(verdict_fields());
  if (!verdicts.by_date.contains(history.date)) return table;
  for (const auto& [name, verdict] : verdicts.by_date.at(history.date)) {
    if (verdict.verdict) table.add({{"case", name}}, verdict_cells(&verdict));
  }
  return table;
}

/// A case that no sweep has named is named after its settings, and is still the same case after an upgrade.
std::function<std::string(const Run&)> case_namer(const RunList& suite_runs) {
  const Labels labels(runs_where(suite_runs, [](const Run& run) { return run.attempt.case_name.empty(); }),
                      {Role::software});
  return [labels](const Run& run) {
    return run.attempt.case_name.empty() ? labels.identifier(run, /*may_use_path=*/false)
                                         : run.attempt.case_name;
  };
}

/// A history has dates where a comparison has a target and a baseline.
std::string nightly_sentence(const std::string& name, const CaseVerdict& verdict, double gate) {
  if (std::holds_alternative<grounds::MissingInTarget>(verdict.grounds))
    return name + " was not run on that date.";
  if (std::holds_alternative<grounds::OnlyAsAnotherCase>(verdict.grounds))
    return name + " is new on that date, and may be an earlier case under another name.";
  if (const auto* unfinished = std::get_if<grounds::TargetUnfinished>(&verdict.grounds))
    return fmt::format("A launch of {} did not finish: {}.", name, why_not_passed(unfinished->run));
  return verdict_sentence(name, verdict, gate);
}

/// The cases with the date's verdict, those with the greatest change first.
Names deciding_cases(const NightlyVerdicts::ByCase& cases, Verdict verdict) {
  Names names;
  for (const auto& [name, each] : cases) {
    if (each.verdict == verdict) names.push_back(name);
  }
  std::ranges::stable_sort(names, std::greater(), [&](const std::string& name) {
    return cases.at(name).step_time.value_or(Judgement()).change.value_or(1e9);
  });
  return names;
}

/// A list for people, and the `section` that its rows have in CSV and JSON.
struct HistorySection {
  std::string name;
  Table list;
};

std::vector<HistorySection> case_sections(const History& history) {
  return {{"newly_passing", outcome_list("Newly passing", history.newly_passing)},
          {"newly_failing", outcome_list("Newly failing", history.newly_failing)},
          {"failing", outcome_list("Failing", history.failing)},
          {"error", failure_list(history.failures)}};
}

void add_history_warnings(Table& table, const History& history) {
  Names outside;
  for (const Run* run : history.outside) outside.push_back(run->path);
  if (!outside.empty())
    table.warn(fmt::format("left out: {} with no date, or of no suite [{}]",
                           count_of(std::ssize(outside), "run"), name_some(outside)));
  for (const DailyRate& rate : history.rates) {
    if (!rate.recent) continue;
    for (const UnlikeLaunch& launch : rate.left_out)
      table.warn(fmt::format("{} is left out of the throughput of {}: it has {}", launch.run->path, rate.name,
                             describe(launch.differences)));
    if (!rate.changed.empty())
      table.warn(fmt::format("{} changed on {}, so its rates before and after are not alike: {}", rate.name,
                             rate.date, describe(rate.changed)));
  }
  name_runs_left_out(table, history.superseded);
}

}  // namespace

History history_of(const RunList& runs, const std::string& suite, const std::string& date) {
  const RunList own = runs_of_suite(runs, suite);
  return trace_history(runs, own, date, case_namer(own));
}

NightlyVerdicts verdicts_of(const Study& study, const std::string& suite, const Names& dates) {
  const RunList own = runs_of_suite(study.runs, suite);
  return judge_dates(own, dates, study.nightly_gate, case_namer(own));
}

std::string_view change_mark(const CaseVerdict* verdict, double gate) {
  if (verdict == nullptr || !verdict->step_time) return "";
  const Judgement& judgement = *verdict->step_time;
  if (judgement.verdict == Verdict::regression) return "slower";
  if (judgement.change > gate || judgement.latest_change) return "perhaps slower";
  return judgement.high && *judgement.high < -gate ? "faster" : "";
}

Names history_answer(const History& history, const NightlyVerdicts& verdicts) {
  constexpr std::size_t most_named_cases = 2;
  const std::optional<Verdict> verdict = verdicts.of_date(history.date);
  const std::string failing = history.failing.empty()
                                  ? ""
                                  : fmt::format(" {} did not finish, or missed the goal.",
                                                count_of(std::ssize(history.failing), "case"));
  if (!verdict)
    return {fmt::format("No verdict for {}: no case has an earlier date to be judged against.{}",
                        history.date, failing)};
  const NightlyVerdicts::ByCase& cases = verdicts.by_date.at(history.date);
  const Names deciding = deciding_cases(cases, *verdict);
  const std::string share = fmt::format("{} of {}", deciding.size(), count_of(std::ssize(cases), "case"));
  const std::string gate = exact(100 * verdicts.gate);
  const auto accepted =
      std::ranges::count_if(cases, [](const auto& each) { return each.second.is_accepted(); });
  if (verdict == Verdict::pass && accepted > 0)
    return {fmt::format("Verdict for {}: pass, since it is marked {}. {} would not have passed otherwise.{}",
                        history.date, accepted_mark, count_of(accepted, "case"), failing)};
  if (verdict == Verdict::pass)
    return {fmt::format("Verdict for {}: pass. No case is over {}% slower than its baseline.{}", history.date,
                        gate, failing)};
  Names lines = {verdict == Verdict::regression
                     ? fmt::format("Verdict for {}: regression in {} (gate: {}% on step time).", history.date,
                                   share, gate)
                     : fmt::format("Verdict for {}: cannot tell for {} (gate: {}% on step time).{}",
                                   history.date, share, gate, failing)};
  for (const std::string& name : deciding) {
    if (lines.size() <= most_named_cases)
      lines.push_back(nightly_sentence(name, cases.at(name), verdicts.gate));
  }
  for (const DailyRate& rate : history.rates) {
    if (rate.date == history.date && rate.name == deciding.front() && !rate.changed.empty())
      lines.push_back(
          fmt::format("The settings of {} changed on that date: {}.", rate.name, describe(rate.changed)));
  }
  if (verdict == Verdict::regression) {
    lines.emplace_back(
        "`analyzer compare HISTORY/DATE --baseline HISTORY` shows what changed in the phases, the config and "
        "the environment.");
  } else if (cases.at(deciding.front()).step_time.value_or(Judgement()).more_launches > 0) {
    lines.emplace_back(
        "Run that date's sweep again with more repeats, which adds only the new launches. If it would take "
        "too many, this machine is too noisy for that gate.");
  }
  return lines;
}

std::string history_title(const History& history) {
  return history.date +
         (history.date_before.empty() ? ", the first date" : " against " + history.date_before);
}

std::vector<Table> history_lists(const History& history, const NightlyVerdicts& verdicts) {
  std::vector<Table> lists = {verdict_list(history, verdicts), recent_rate_list(history, verdicts)};
  for (HistorySection& section : case_sections(history)) lists.push_back(std::move(section.list));
  return lists;
}

Names history_warnings(const History& history) {
  Table notes;
  add_history_warnings(notes, history);
  return notes.warnings;
}

Table history_table(const History& history, const NightlyVerdicts& verdicts) {
  Table table{{{"section"},
               {"date"},
               {"stage"},
               {"count"},
               {"change"},
               {"case"},
               {"status"},
               {"error"},
               {"samples_per_s", Unit::number},
               {"changed"}}};
  table.add_fields(verdict_fields());
  add_history_warnings(table, history);
  if (history.date.empty()) return table;
  for (const std::string& sentence : history_answer(history, verdicts)) table.answer(sentence);
  table.parts = history_lists(history, verdicts);
  table.parts.push_back(stage_list(history));
  std::vector<HistorySection> sections = case_sections(history);
  sections.insert(sections.begin(), {"stage", stage_list(history)});
  for (const HistorySection& section : sections) {
    for (const Json& row : section.list.rows)
      table.add({{"section", section.name}, {"date", history.date}}, row);
  }
  for (const DailyRate& rate : history.rates) {
    if (!rate.samples_per_s) continue;
    table.add({{"section", "throughput"},
               {"date", rate.date},
               {"case", rate.name},
               {"samples_per_s", *rate.samples_per_s},
               {"changed", or_null(join(keys_in(rate.changed), " "))}},
              verdict_cells(verdicts.find(rate.date, rate.name)));
  }
  add_validity_warnings(table, history.results);
  return table;
}

}  // namespace lockstep
