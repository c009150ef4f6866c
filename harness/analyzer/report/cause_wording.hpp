// The sentences on lost scaling, which `explain` and the report share.

#pragma once

#include "analyzer/analysis/explain.hpp"
#include "analyzer/analysis/tried_settings.hpp"
#include "analyzer/analysis/workers.hpp"
#include "analyzer/report/labels.hpp"

namespace lockstep {

/// For the column `cause`, such as "waiting_jitter".
std::string_view name_of(Cause cause);

/// For people, such as "waiting for the last rank".
std::string_view cause_words(Cause cause);

/// "a step would take 23 ms instead of 46 ms"
std::string step_without(const RunRanks& ranks, double gain_s, double earlier_gain_s = 0);

/// For the bubble, uneven stages and unequal work: how much shorter a step would be without it; a clause with
/// that price and the remedy; and a sentence for each that matters, the costliest first.
std::optional<double> price_of(const RunRanks& ranks, Cause cause);
std::string describe_idle_cause(const RunRanks& ranks, Cause cause);
Names idle_findings(const RunRanks& ranks, const std::string& run_name, std::optional<Cause> but_for = {});

/// One short sentence: how much the case lost, and to what.
std::string explanation_headline(const Explanation& explanation, const Labels& labels);

/// What the case lost, the largest cause with its evidence, any gain that offsets it, and what to try.
std::string describe_explanation(const Explanation& explanation, const Labels& labels);

std::string describe_win(const WonByEpochs& win, const Labels& labels);
std::string describe_odd_baseline(const OddBaseline& odd, const Labels& labels);

// What to try against each cause of lost time. A remedy is one that the run's strategy accepts, and that no
// run beside it has measured. Each is a sentence without its full stop.
std::string remedy_for_slow_compute(const Run& run, const TriedSettings& tried);
std::string remedy_for_straggler(const Straggler& straggler);
std::string remedy_for_slow_loading(const Run& run, const TriedSettings& tried);
std::string remedy_for_jitter(const Run& run, const TriedSettings& tried);
std::string remedy_for_transfer(const Run& run, const TriedSettings& tried);
std::string remedy_for_encoding(const TriedSettings& tried);
std::string remedy_for_fixed_cost(const Run& run, const TriedSettings& tried);
std::string remedy_for_launch_bound(const Run& run, const TriedSettings& tried);

}  // namespace lockstep
