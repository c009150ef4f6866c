#include "analyzer/report/page.hpp"

#include <algorithm>
#include <ranges>
#include <set>

#include "analyzer/report/answers.hpp"
#include "analyzer/report/columns.hpp"
#include "analyzer/report/tables.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

/// Judging a date reads all the dates before it, so only the latest are judged.
constexpr std::size_t most_judged_dates = 14;

Json parameter_histogram(const RunList& runs) {
  std::vector<Json> rows;
  std::map<std::string, RunList> cases;
  for (const Run* run : runs) {
    if (!is_superseded(*run)) cases[run->attempt.case_name].push_back(run);
  }
  for (const auto& [name, attempts] : cases) {
    double parameters = 0;
    for (const Run* run : attempts) parameters = run->model_facts.parameters.value_or(parameters);
    rows.push_back({{"parameters", parameters}, {"kind", "tried"}});
    if (unfinished_attempt(attempts) == nullptr)
      rows.push_back({{"parameters", parameters}, {"kind", "finished"}});
  }
  return chart_spec("parameters", "Cases by parameter count", {}, rows);
}

Json stage_tiles(const History& history) {
  Json tiles = Json::array();
  for (const StageCount& each : history.stages)
    tiles.push_back({{"stage", name_of(each.stage)}, {"count", each.cases}, {"change", cell(each.change)}});
  return tiles;
}

Json model_speedup_chart(const std::vector<ModelSpeedup>& speedups, const std::string& baseline) {
  std::vector<Json> rows;
  for (const ModelSpeedup& each : speedups) {
    rows.push_back({{"model", each.model},
                    {"platform", platform_text(each)},
                    {"scope", name_of(each.scope)},
                    {"cases", each.cases},
                    {"mean", each.mean},
                    {"least", each.least},
                    {"greatest", each.greatest}});
  }
  return chart_spec("model_speedups", "Speedup over " + baseline, {}, rows);
}

Json progress_of_date(const RunList& suite_runs, const std::string& suite, const std::string& date,
                      const NightlyVerdicts& verdicts) {
  const History history = history_of(suite_runs, suite, date);
  const RunList runs = runs_where(suite_runs, [&](const Run& run) { return run.attempt.date == date; });
  Json day = {{"title", history_title(history)},
              {"stages", stage_tiles(history)},
              {"lists", Json::array()},
              {"warnings", history_warnings(history)},
              {"parameters", parameter_histogram(runs)},
              {"baselines", Json::object()}};
  if (verdicts.by_date.contains(date))
    day["answer"] =
        answer_json({"Did it get slower?", history_answer(history, verdicts), verdicts.of_date(date)});
  for (const Table& list : history_lists(history, verdicts)) day["lists"].push_back(grid_json(list));
  for (const auto& [kind, kind_name] :
       {std::pair(PlatformKind::machine, "machine"), std::pair(PlatformKind::backend, "backend")}) {
    std::set<std::string> platforms;
    for (const Run* run : runs) platforms.insert(platform_of(*run, kind));
    for (const std::string& platform : platforms) {
      const std::vector<ModelSpeedup> speedups = model_speedups(runs, kind, platform);
      if (speedups.empty()) continue;
      day["baselines"][fmt::format("{} {}", kind_name, platform)] = {
          {"table", grid_json(model_speedup_table(speedups))},
          {"spec", model_speedup_chart(speedups, platform)}};
    }
  }
  return day;
}

/// A chart for each case, through all dates. Those that were marked on the latest date come first.
Json trend_charts(const History& history, const NightlyVerdicts& verdicts) {
  std::map<std::string, std::vector<Json>, NaturalOrder> points;
  for (const DailyRate& rate : history.rates) {
    if (!rate.samples_per_s) continue;
    const std::string_view mark = change_mark(verdicts.find(rate.date, rate.name), verdicts.gate);
    const std::string_view other = rate.changed.empty() ? "" : "settings changed";
    points[rate.name].push_back(
        {{"date", rate.date}, {"samples_per_s", *rate.samples_per_s}, {"mark", mark.empty() ? other : mark}});
  }
  std::vector<Json> charts;
  for (const auto& [name, rows] : points) charts.push_back(chart_spec("trend", name, {}, rows));
  std::ranges::stable_partition(
      charts, [](const Json& chart) { return !text_at(chart["data"]["values"].back(), "mark").empty(); });
  return charts;
}

}  // namespace

Json progress_by_suite(const Study& study) {
  std::map<std::string, std::map<std::string, RunList, std::greater<>>> suites;
  for (const Run* run : study.runs) {
    if (!run->attempt.suite.empty() && !run->attempt.date.empty())
      suites[run->attempt.suite][run->attempt.date].push_back(run);
  }
  Json progress = Json::array();
  for (const auto& [suite, dates] : suites) {
    Names judged;
    for (const auto& [date, own] : dates) {
      if (judged.size() < most_judged_dates) judged.push_back(date);
    }
    const NightlyVerdicts verdicts = verdicts_of(study, suite, judged);
    Json days = Json::array();
    for (auto date = dates.begin(); date != dates.end(); ++date) {
      RunList recent;
      for (const auto& [earlier, own] :
           std::ranges::subrange(date, std::ranges::next(date, history_dates_shown, dates.end())))
        recent.insert(recent.end(), own.begin(), own.end());
      days.emplace_back(progress_of_date(recent, suite, date->first, verdicts))["name"] = date->first;
    }
    progress.push_back({{"name", suite},
                        {"dates", days},
                        {"trends", trend_charts(history_of(study.runs, suite, ""), verdicts)}});
  }
  return progress;
}

}  // namespace lockstep
