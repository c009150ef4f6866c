// How a suite's cases did on one date, against the date before.

#pragma once

#include "analyzer/analysis/cases.hpp"
#include "analyzer/analysis/verdict.hpp"
#include "core/hostlist.hpp"

namespace lockstep {

/// How many of the latest dates count as recent, and so are shown to people.
constexpr std::ptrdiff_t history_dates_shown = 7;

struct StageCount {
  Stage stage = Stage::listed;
  std::ptrdiff_t cases = 0;                   ///< That reached at least this stage.
  std::optional<std::ptrdiff_t> change = {};  ///< Since the date before.
};

struct CaseOutcome {
  std::string name;
  const Run* run = nullptr;  ///< The launch that speaks for the case. Null if the date did not run the case.
  bool passed = false;       ///< Whether it finished, and met its goal if it has one.
};

/// Cases that failed in one way. Errors that differ only in their numbers are one error.
struct CommonFailure {
  const Run* example = nullptr;
  std::string pattern =
      {};  ///< The error with '#' for each number. Empty for a missed goal or a cut-off run.
  int cases = 0;
};

/// A launch whose settings differ from those of its case's latest launch on the same date.
struct UnlikeLaunch {
  const Run* run = nullptr;
  std::vector<Difference> differences = {};
};

/// One case's throughput on one date.
struct DailyRate {
  std::string date;
  std::string name;
  bool recent = false;
  std::optional<double> samples_per_s = {};
  std::vector<Difference> changed = {};  ///< Since the last date on which the case has a rate.
  std::vector<UnlikeLaunch> left_out = {};
};

struct History {
  std::string date = {};         ///< Empty if no run has a date; only `outside` is filled then.
  std::string date_before = {};  ///< Empty on the first date.
  std::vector<StageCount> stages = {};
  std::vector<CaseOutcome> newly_passing = {};  ///< A new case counts as newly passing or newly failing.
  std::vector<CaseOutcome> newly_failing = {};  ///< Also those that passed before and were not run.
  std::vector<CaseOutcome> failing = {};
  std::vector<CommonFailure> failures = {};
  Names recent_dates = {};
  std::vector<DailyRate> rates = {};  ///< On every date up to `date`.
  RunList outside = {};               ///< Runs with no date, or of no suite.
  RunList superseded = {};            ///< Attempts that were run again on the same date.
  RunList results = {};               ///< The suite's finished runs that count.
};

/// An empty `suite` means the only one. Throws an InputError if there are several, or none of that name.
RunList runs_of_suite(const RunList& runs, const std::string& suite);

/// Runs with one name are one case. An empty `date` means the latest; one without a run is an InputError.
History trace_history(const RunList& all, const RunList& suite_runs, const std::string& date,
                      const std::function<std::string(const Run&)>& case_name);

// The gate's verdict on each date of a suite, against its baseline among the dates before it.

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
