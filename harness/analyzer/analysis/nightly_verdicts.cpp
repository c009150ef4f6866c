#include "analyzer/analysis/history.hpp"

#include <algorithm>

namespace lockstep {

const CaseVerdict* NightlyVerdicts::find(const std::string& date, const std::string& name) const {
  const auto day = by_date.find(date);
  if (day == by_date.end()) return nullptr;
  const auto found = day->second.find(name);
  return found == day->second.end() || !found->second.verdict ? nullptr : &found->second;
}

std::optional<Verdict> NightlyVerdicts::of_date(const std::string& date) const {
  std::optional<Verdict> worst;
  if (!by_date.contains(date)) return worst;
  for (const auto& [name, each] : by_date.at(date)) worst = std::max(worst, each.verdict);
  return worst;
}

NightlyVerdicts judge_dates(const RunList& suite_runs, const Names& dates, double gate,
                            const std::function<std::string(const Run&)>& case_name) {
  NightlyVerdicts verdicts{gate};
  for (const std::string& date : dates) {
    const RunList own = runs_where(suite_runs, [&](const Run& run) { return run.attempt.date == date; });
    const RunList earlier = runs_where(
        suite_runs, [&](const Run& run) { return !run.attempt.date.empty() && run.attempt.date < date; });
    NightlyVerdicts::ByCase& cases = verdicts.by_date[date];
    for (const Match& match : match_cases(own, earlier, {}, gate, {}).matches) {
      const CaseVerdict verdict = case_verdict(match, gate, gate_alpha);
      // One case may have run on two machines, and the worse speaks for it.
      const auto [known, is_new] = cases.try_emplace(case_name(*match.representative), verdict);
      if (verdict.verdict > known->second.verdict) known->second = verdict;
    }
  }
  return verdicts;
}

}  // namespace lockstep
