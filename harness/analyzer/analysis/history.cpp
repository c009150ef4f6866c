#include "analyzer/analysis/history.hpp"

#include <algorithm>
#include <ranges>
#include <regex>
#include <set>
#include <utility>

#include "analyzer/analysis/baseline_choice.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

/// All that was run of one case on one date.
struct DailyAttempts {
  RunList attempts;

  /// Those that were not run again. If the retry came on a later date, they all count on this one.
  RunList counted() const {
    const RunList kept = runs_where(attempts, std::not_fn(is_superseded));
    return kept.empty() ? attempts : kept;
  }

  /// As in the gate, one unfinished launch speaks for the case. If all finished, the one that got furthest
  /// does.
  const Run& deciding() const {
    const RunList launches = counted();
    const Run* unfinished = unfinished_attempt(launches);
    return unfinished != nullptr ? *unfinished : *std::ranges::max(launches, {}, &Run::stage);
  }

  bool passed() const {
    const Run& run = deciding();
    return run.complete() && (!run.has_goal() || run.met_goal());
  }
};

using CasesOfDate = std::map<std::string, DailyAttempts, NaturalOrder>;
using CasesByDate = std::map<std::string, CasesOfDate>;

std::vector<StageCount> count_stages(const CasesOfDate& day, const CasesOfDate* before) {
  std::vector<StageCount> counts;
  for (std::size_t number = 0; number < stage_names.size(); ++number) {
    const auto stage = static_cast<Stage>(number);
    const auto reached = [&](const CasesOfDate& cases) {
      return std::ranges::count_if(cases,
                                   [&](const auto& entry) { return entry.second.deciding().stage >= stage; });
    };
    counts.push_back({stage, reached(day)});
    if (before != nullptr) counts.back().change = reached(day) - reached(*before);
  }
  return counts;
}

void list_outcomes(History& history, const CasesOfDate& day, const CasesOfDate* before) {
  for (const auto& [name, attempts] : day) {
    const CaseOutcome outcome{name, &attempts.deciding(), attempts.passed()};
    if (!outcome.passed) history.failing.push_back(outcome);
    if (before != nullptr && (!before->contains(name) || before->at(name).passed() != outcome.passed))
      (outcome.passed ? history.newly_passing : history.newly_failing).push_back(outcome);
  }
  if (before == nullptr) return;
  for (const auto& [name, attempts] : *before) {
    if (attempts.passed() && !day.contains(name)) history.newly_failing.push_back({name});
  }
}

std::vector<CommonFailure> group_failures(const std::vector<CaseOutcome>& failing) {
  constexpr std::size_t compared_characters = 500;
  static const std::regex numbers("[0-9]+");
  std::map<std::pair<bool, std::string>, CommonFailure> kinds;
  for (const CaseOutcome& outcome : failing) {
    const Run& run = *outcome.run;
    const std::string pattern =
        run.complete() ? "" : std::regex_replace(run.error.substr(0, compared_characters), numbers, "#");
    ++kinds.try_emplace({run.complete(), pattern}, CommonFailure{&run, pattern}).first->second.cases;
  }
  std::vector<CommonFailure> failures;
  for (auto& [kind, failure] : kinds) failures.push_back(std::move(failure));
  return failures;
}

/// Adds each case's throughput on every date up to `chosen`, with each change of its settings.
void add_daily_rates(History& history, const CasesByDate& days, CasesByDate::const_iterator chosen) {
  std::map<std::string, const Run*> previous;
  std::ptrdiff_t age = std::distance(days.begin(), chosen);
  for (const auto& [date, day] : std::ranges::subrange(days.begin(), std::next(chosen))) {
    const bool recent = age-- < history_dates_shown;
    if (recent) history.recent_dates.push_back(date);
    for (const auto& [name, attempts] : day) {
      const RunList finished = runs_where(attempts.counted(), &Run::complete);
      if (finished.empty()) continue;
      const Run& latest = *std::ranges::max(finished, {}, &Run::started_unix_s);
      DailyRate rate{date, name, recent};
      Case alike;
      for (const Run* run : finished) {
        if (std::vector<Difference> unlike = compared_differences(*run, latest); unlike.empty()) {
          alike.repeats.push_back(run);
        } else {
          rate.left_out.push_back({run, std::move(unlike)});
        }
      }
      rate.samples_per_s = alike.median(&Run::samples_per_s);
      if (const Run* before = rate.samples_per_s ? std::exchange(previous[name], &latest) : nullptr)
        rate.changed = compared_differences(latest, *before);
      history.rates.push_back(std::move(rate));
    }
  }
}

}  // namespace

RunList runs_of_suite(const RunList& runs, const std::string& suite) {
  std::set<std::string> suites;
  for (const Run* run : runs) suites.insert(run->attempt.suite);
  if (suites.size() > 1) suites.erase("");
  const Names names(suites.begin(), suites.end());
  if (suite.empty() && names.size() > 1)
    throw InputError("there are several suites here; choose one with --suite: {}", join(names));
  if (!suite.empty() && !names.empty() && !suites.contains(suite))
    throw InputError("--suite: {}", unknown_name("suite", suite, names));
  return runs_where(
      runs, [&](const Run& run) { return run.attempt.suite == (suite.empty() ? names.front() : suite); });
}

History trace_history(const RunList& all, const RunList& suite_runs, const std::string& date,
                      const std::function<std::string(const Run&)>& case_name) {
  const bool is_suite = !suite_runs.empty() && !suite_runs.front()->attempt.suite.empty();
  History history{.outside = runs_where(all, [&](const Run& run) {
                    return run.attempt.date.empty() || (is_suite && run.attempt.suite.empty());
                  })};
  CasesByDate days;
  for (const Run* run : suite_runs) {
    if (!run->attempt.date.empty()) days[run->attempt.date][case_name(*run)].attempts.push_back(run);
  }
  if (days.empty()) return history;
  const auto chosen = date.empty() ? std::prev(days.end()) : days.find(date);
  if (chosen == days.end())
    throw InputError("--date: there is no run on '{}'; the dates go from {} to {}", date, days.begin()->first,
                     days.rbegin()->first);
  const CasesOfDate& day = chosen->second;
  const CasesOfDate* before = chosen == days.begin() ? nullptr : &std::prev(chosen)->second;
  history.date = chosen->first;
  if (before != nullptr) history.date_before = std::prev(chosen)->first;
  history.stages = count_stages(day, before);
  list_outcomes(history, day, before);
  history.failures = group_failures(history.failing);
  add_daily_rates(history, days, chosen);
  for (const auto& [name, own] : day) {
    if (own.counted() != own.attempts)
      std::ranges::copy(runs_where(own.attempts, is_superseded), std::back_inserter(history.superseded));
  }
  history.results = runs_where(suite_runs, is_result);
  return history;
}

}  // namespace lockstep
