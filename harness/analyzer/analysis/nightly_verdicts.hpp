// The gate's verdict on each date of a suite, against its baseline among the dates before it.

#pragma once

#include "analyzer/analysis/history.hpp"
#include "analyzer/analysis/verdict.hpp"

namespace lockstep {

struct NightlyVerdicts {
  using ByCase = std::map<std::string, CaseVerdict, NaturalOrder>;

  double gate = 0;
  std::map<std::string, ByCase> by_date = {};  ///< A date with no earlier one has no cases.

  /// Null if the case was not judged on that date.
  const CaseVerdict* find(const std::string& date, const std::string& name) const;

  /// The worst of the date's cases. Nothing if none was judged.
  std::optional<Verdict> of_date(const std::string& date) const;
};

/// For each of the `dates`, what `compare DATE --baseline SUITE --gate` says.
NightlyVerdicts judge_dates(const RunList& suite_runs, const Names& dates, double gate,
                            const std::function<std::string(const Run&)>& case_name);

}  // namespace lockstep
