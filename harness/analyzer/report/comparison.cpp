#include "analyzer/report/comparison.hpp"

#include <cmath>
#include <set>

#include "analyzer/report/labels.hpp"
#include "core/files.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

/// No two are equal.
Names names_of_matches(const std::vector<Match>& matches) {
  RunList representatives;
  std::map<std::string, int> uses;
  for (const Match& match : matches) {
    representatives.push_back(match.representative);
    ++uses[match.representative->attempt.case_name];
  }
  const Labels labels(representatives);
  std::set<std::string> taken;
  Names names;
  for (const Match& match : matches) {
    const Run& run = *match.representative;
    std::string name = run.is<GivenStatistics>() ? fs::path(run.path).stem().string()
                                                 : labels.identifier(run, /*may_use_path=*/true);
    if (!run.attempt.suite.empty()) {
      name = run.attempt.case_name;
      const std::string machine = match.target.empty() ? "" : match.target.back()->setup.machine;
      if (uses[name] > 1 && !machine.empty()) name += " on " + machine;
    }
    names.push_back(name);
    for (int number = 2; !taken.insert(names.back()).second; ++number)
      names.back() = fmt::format("{} #{}", name, number);
  }
  return names;
}

[[noreturn]] void refuse_without_baseline(const std::vector<LeftOut>& left_out) {
  Names reasons;
  for (const LeftOut& each : left_out) reasons.push_back(omission_reason(each.reason));
  if (left_out.size() == 1 && left_out.front().reason.kind == Omission::targets_own) reasons.clear();
  throw InputError("there is no baseline: every run under --baseline is {}; give earlier results too",
                   reasons.empty() ? "one of the target's own" : join(reasons, ", or "));
}

/// A list for each of the kinds, even an empty one.
template <class Change>
Json changes_by_kind(const std::vector<Change>& changes, std::initializer_list<ChangeKind> kinds) {
  Json lists = Json::object();
  for (const ChangeKind kind : kinds) lists[name_of(kind)] = Json::array();
  for (const Change& change : changes) lists[name_of(change.kind)].push_back(change_row(change));
  return lists;
}

Json attribute_lists(const std::vector<AttributeChange>& changes) {
  using enum ChangeKind;
  return changes_by_kind(changes, {added, removed, changed, unchanged});
}

Json launches_still_needed(const Judgement& judgement) {
  return judgement.more_launches > 0 ? Json(judgement.more_launches) : Json();
}

/// Of the step time, or of the sizes that decided a collective test's verdict.
std::optional<Judgement> judged_change(const CaseVerdict& verdict) {
  const auto* collective = std::get_if<grounds::CollectiveTime>(&verdict.grounds);
  return collective == nullptr ? verdict.step_time : collective->band.judgement;
}

Json gate_summary(const Comparison& comparison) {
  const ComparedCase* deciding = comparison.deciding_case();
  const CaseVerdict verdict = deciding == nullptr ? CaseVerdict() : *deciding->gated;
  const Judgement judgement = judged_change(verdict).value_or(Judgement());
  return {{"percent", 100 * comparison.gate->gate},
          {"case", deciding == nullptr ? Json() : Json(deciding->name)},
          {"change", or_null(judgement.change)},
          {"low", or_null(judgement.low)},
          {"high", or_null(judgement.high)},
          {"phase", or_null(verdict.slower_phase)},
          {"more_launches", launches_still_needed(judgement)},
          {"reason", or_null(deciding == nullptr ? "no case has a baseline to be judged against"
                                                 : verdict_reason(verdict, comparison.gate->gate))}};
}

Json left_out_rows(const std::vector<LeftOut>& left_out) {
  Json rows = Json::array();
  for (const LeftOut& each : left_out) {
    for (const Run* run : each.runs) {
      rows.push_back({{"side", name_of(each.side)},
                      {"path", run->path},
                      {"case", or_null(run->attempt.case_name)},
                      {"date", or_null(run->attempt.date)},
                      {"reason", omission_reason(each.reason)}});
    }
  }
  return rows;
}

}  // namespace

Comparison compare_runs(const RunList& target, const RunList& baseline, const CompareOptions& options) {
  const Matching matching = match_cases(target, baseline, options.dates, options.gate, options.other_cases);
  if (matching.matches.empty()) refuse_without_baseline(matching.left_out);
  return compare_matches(target, matching, names_of_matches(matching.matches), options);
}

std::string name_of(ChangeKind kind) {
  constexpr std::array names = {"added",   "removed",   "increased",    "decreased",
                                "changed", "unchanged", "total_changes"};
  return names.at(static_cast<std::size_t>(kind));
}

Json change_row(const MeasurementChange& change) {
  const std::optional<double> relative = change.relative();
  Json shown = or_null(relative);
  if (relative && std::isinf(*relative)) shown = *relative > 0 ? "Infinity" : "-Infinity";
  const bool is_total = change.kind == ChangeKind::total;
  return {{"measurement", is_total ? fmt::format("sum of '{}' values", change.stat) : change.measurement},
          {"metric", change.metric},
          {"stat", is_total ? "" : change.stat},
          {"value", change.value},
          {"baseline_value", change.baseline},
          {"relative_change", shown}};
}

Json change_row(const AttributeChange& change) {
  return {{"attribute", change.attribute}, {"value", change.value}, {"baseline_value", change.baseline}};
}

Json compared_case_row(const ComparedCase& each, const std::optional<GateResult>& gate) {
  const CaseFigures& figures = each.figures;
  Json row = {{"case", each.name},
              {"launches", figures.target.launches},
              {"baseline_launches", figures.baseline.launches}};
  const auto add_sides = [&](const std::string& name, std::optional<double> SideFigures::* figure) {
    row[name] = or_null(figures.target.*figure);
    row["baseline_" + name] = or_null(figures.baseline.*figure);
  };
  add_sides("step_s", &SideFigures::step_s);
  add_sides("samples_per_s", &SideFigures::samples_per_s);
  add_sides("accuracy", &SideFigures::accuracy);
  const bool other_headline =
      figures.headline_metric != nullptr && figures.headline_metric->role != MetricRole::accuracy;
  if (other_headline) {
    row["headline_metric"] = figures.headline_metric->name;
    add_sides("headline", &SideFigures::headline);
  }
  add_sides("memory_mb", &SideFigures::memory_mb);
  add_sides("gpu_memory_mb", &SideFigures::gpu_memory_mb);
  if (figures.target.peak_busbw || figures.baseline.peak_busbw)
    add_sides("peak_busbw", &SideFigures::peak_busbw);
  row["throughput_change"] = or_null(figures.throughput_change);
  row["baseline_dates"] = each.baseline_dates;
  row["baseline_differs"] = or_null(join(keys_in(each.differences), " "));
  if (!each.gated || !gate) return row;

  const CaseVerdict& verdict = *each.gated;
  if (verdict.verdict) row["verdict"] = name_of(*verdict.verdict);
  if (const std::optional<Judgement> judgement = judged_change(verdict)) {
    row.update({{"change", or_null(judgement->change)},
                {"low", or_null(judgement->low)},
                {"high", or_null(judgement->high)},
                {"phase", or_null(verdict.slower_phase)},
                {"design", judgement->design ? Json(name_of(*judgement->design)) : Json()},
                {"more_launches", launches_still_needed(*judgement)}});
  }
  row["reason"] = or_null(verdict_reason(verdict, gate->gate));
  if (verdict.step_time) row["accuracy_judged"] = verdict.headline_judged && !other_headline;
  if (verdict.step_time && other_headline) row["headline_judged"] = verdict.headline_judged;
  return row;
}

Json comparison_json(const Comparison& comparison) {
  using enum ChangeKind;
  Json json = {{"measurements", changes_by_kind(comparison.measurements,
                                                {added, removed, increased, decreased, unchanged, total})},
               {"environment", attribute_lists(comparison.environment)}};
  if (comparison.cases.empty()) return json;
  json["config"] = attribute_lists(comparison.config);
  for (const ComparedCase& each : comparison.cases)
    json["cases"].push_back(compared_case_row(each, comparison.gate));
  if (comparison.gate) {
    json["verdict"] = name_of(comparison.gate->verdict);
    json["gate"] = gate_summary(comparison);
  }
  json["left_out"] = left_out_rows(comparison.left_out);
  return json;
}

}  // namespace lockstep
