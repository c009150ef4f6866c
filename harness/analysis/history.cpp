#include <algorithm>
#include <cstring>
#include <regex>
#include <set>

#include "analysis/tables.hpp"
#include "core/text.hpp"
#include "core/time.hpp"

namespace lockstep {
namespace {

/// How one case did on one date.
struct Outcome {
  Case launches;

  /// Of several attempts, the one that got furthest counts.
  const Run& best() const { return **std::ranges::max_element(launches.repeats, {}, stage_of); }
  bool passed() const { return best().complete() && (!best().has_goal || best().time_to_target_s); }
  std::string problem() const {
    if (best().complete()) return "the goal was missed";
    return best().error.empty() ? "the run was cut off before its end" : best().error;
  }
  static std::ptrdiff_t stage_of(const Run* run) {
    return std::ranges::find(stage_names, run->stage) - stage_names.begin();
  }
};

/// Puts 2 workers before 16.
struct NaturalOrder {
  bool operator()(const std::string& one, const std::string& other) const {
    return strverscmp(one.c_str(), other.c_str()) < 0;
  }
};

using Day = std::map<std::string, Outcome, NaturalOrder>;

std::map<std::string, Day> days_of(const RunList& runs) {
  const Labels labels(runs);
  std::map<std::string, Day> days;
  for (const Run* run : runs) {
    std::string date = text_at(run->facts, "date");
    if (date.empty() && run->started_unix_s) date = format_timestamp(*run->started_unix_s).substr(0, 10);
    const std::string name = text_at(run->facts, "case");
    if (!date.empty()) days[date][name.empty() ? labels.text(*run) : name].launches.repeats.push_back(run);
  }
  return days;
}

RunList runs_of_suite(const RunList& runs, const std::string& suite) {
  std::set<std::string> suites;
  for (const Run* run : runs) suites.insert(text_at(run->facts, "suite"));
  if (suites.size() > 1) suites.erase("");
  const Names names(suites.begin(), suites.end());
  if (suite.empty() && names.size() > 1)
    throw InputError("there are several suites here; choose one with --suite: {}", join(names));
  if (!suite.empty() && !names.empty() && !suites.contains(suite))
    throw InputError("--suite: {}", unknown_name("suite", suite, names));
  return runs_where(runs, [&](const Run& run) {
    return text_at(run.facts, "suite") == (suite.empty() ? names.front() : suite);
  });
}

Table stage_counts(const Day& day, const Day* before) {
  Table table{{{"stage"}, {"count"}, {"change"}}, {}, "Cases that reached each stage"};
  for (std::ptrdiff_t stage = 0; stage < std::ssize(stage_names); ++stage) {
    const auto count = [&](const Day& each) {
      return std::ranges::count_if(
          each, [&](const auto& entry) { return Outcome::stage_of(&entry.second.best()) >= stage; });
    };
    table.add({{"section", "stage"},
               {"stage", stage_names.at(stage)},
               {"count", count(day)},
               {"change", before == nullptr ? Json() : Json(count(day) - count(*before))}});
  }
  return table;
}

/// `section` is "newly_passing", "newly_failing" or "failing". A new case counts as newly so.
Table case_list(const std::string& section, const std::string& title, const Day& day, const Day* before) {
  Table table{{{"case"}, {"stage"}, {"status"}, {"error"}}, {}, title};
  for (const auto& [name, outcome] : day) {
    const bool unchanged =
        before == nullptr || (before->contains(name) && before->at(name).passed() == outcome.passed());
    if (outcome.passed() != (section == "newly_passing") || (unchanged && section != "failing")) continue;
    table.add({{"section", section},
               {"case", name},
               {"stage", outcome.best().stage},
               {"status", outcome.best().status},
               {"error", outcome.passed() ? Json() : Json(outcome.problem())}});
  }
  if (section != "newly_failing" || before == nullptr) return table;
  for (const auto& [name, outcome] : *before) {
    if (outcome.passed() && !day.contains(name))
      table.add({{"section", section},
                 {"case", name},
                 {"status", "missing"},
                 {"error", "it was not run on this date"}});
  }
  return table;
}

/// Errors that differ only in their numbers are one error.
Table common_errors(const Day& day) {
  static const std::regex numbers("[0-9]+");
  std::map<std::string, std::pair<int, std::string>> kinds;
  for (const auto& [name, outcome] : day) {
    if (!outcome.passed())
      ++kinds
            .try_emplace(std::regex_replace(outcome.problem().substr(0, 500), numbers, "#"), 0,
                         outcome.problem())
            .first->second.first;
  }
  Table table{{{"count"}, {"error"}}, {}, "Commonest errors"};
  for (const auto& [kind, error] : kinds)
    table.add({{"section", "error"}, {"count", error.first}, {"error", error.second}});
  table.sort_by("count", true);
  return table;
}

}  // namespace

Table history_table(const Study& study, const std::string& suite, const std::string& date) {
  constexpr std::ptrdiff_t shown_dates = 7;
  const RunList runs = runs_of_suite(study.runs, suite);
  const std::map<std::string, Day> days = days_of(runs);
  Table table{{{"section"},
               {"date"},
               {"stage"},
               {"count"},
               {"change"},
               {"case"},
               {"status"},
               {"error"},
               {"samples_per_s", Unit::number}}};
  if (days.empty()) return table;
  const auto chosen = date.empty() ? std::prev(days.end()) : days.find(date);
  if (chosen == days.end())
    throw InputError("--date: there is no run on '{}'; the dates go from {} to {}", date, days.begin()->first,
                     days.rbegin()->first);
  const Day& day = chosen->second;
  const Day* before = chosen == days.begin() ? nullptr : &std::prev(chosen)->second;
  table.title = before == nullptr ? chosen->first + ", the first date"
                                  : fmt::format("{} against {}", chosen->first, std::prev(chosen)->first);
  table.parts = {stage_counts(day, before), case_list("newly_passing", "Newly passing", day, before),
                 case_list("newly_failing", "Newly failing", day, before),
                 case_list("failing", "Failing", day, before), common_errors(day)};
  for (const Table& part : table.parts) {
    for (const Json& row : part.rows) table.add({{"date", chosen->first}}, row);
  }
  Table rates{{{"case"}}, {}, "Samples per second"};
  std::map<std::string, Json, NaturalOrder> across;
  for (auto each = days.begin(); each != std::next(chosen); ++each) {
    if (std::distance(each, chosen) < shown_dates) rates.add_fields({{each->first, Unit::number}});
    for (const auto& [name, outcome] : each->second) {
      const Json rate =
          or_null(Case{runs_where(outcome.launches.repeats, &Run::complete)}.median(&Run::samples_per_s));
      if (rate.is_null()) continue;
      table.add({{"section", "throughput"}, {"date", each->first}, {"case", name}, {"samples_per_s", rate}});
      across[name][each->first] = rate;
    }
  }
  for (const auto& [name, row] : across) rates.add({{"case", name}}, row);
  table.parts.push_back(rates);
  add_validity_warnings(table, runs_where(runs, &Run::complete));
  return table;
}

}  // namespace lockstep
