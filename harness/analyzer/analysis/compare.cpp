#include "analyzer/analysis/compare.hpp"

#include <algorithm>
#include <set>

#include "record/measurements.hpp"
#include "record/phases.hpp"

namespace lockstep {
namespace {

bool timed_by_another_tool(const Run* run) {
  return run->is<GivenStatistics>() && !run->as<GivenStatistics>().timed_by_lockstep;
}

/// The measurements that a run's whole step or epoch is the sum of. Finished statistics declare no phases.
/// They have such parts if Lockstep timed them, or if they have the backward pass of its training step.
Names phases_among(const Json& measurements, const Run& run) {
  if (!run.is<GivenStatistics>()) return run.schema.phase_names();
  Names names;
  if (run.as<GivenStatistics>().timed_by_lockstep) {
    for (const auto& [name, metrics] : measurements.items()) names.push_back(name);
  }
  for (const PhaseInfo& phase : training_phases()) {
    if (phase.pass == ModelPass::backward) names.push_back(phase.name);
  }
  return names;
}

Json side_measurements(const std::vector<Match>& matches, const Names& names, RunList Match::* side,
                       MeasurementParts& parts) {
  Json all = Json::object();
  for (std::size_t at = 0; at < matches.size(); ++at) {
    const Case finished = finished_case(matches[at].*side);
    if (finished.repeats.empty()) continue;
    const std::string prefix = matches.size() > 1 ? names.at(at) + "/" : "";
    const Json own = measurements_of(finished.repeats);
    for (const auto& [name, metrics] : own.items()) all[prefix + name] = metrics;
    for (const std::string& phase : phases_among(own, finished.first())) {
      // These are the names that measurements_of() gives to the whole.
      for (const char* whole : {"step", "epoch"}) {
        if (phase != whole) parts[prefix + whole].insert(prefix + phase);
      }
    }
  }
  return all;
}

/// Each difference once, though many cases may share it.
std::vector<AttributeChange> merged_attribute_changes(const std::vector<Match>& matches,
                                                      Json AsRecorded::* part) {
  std::vector<AttributeChange> merged;
  for (const Match& match : matches) {
    if (match.target.empty() || match.baseline.empty()) continue;
    for (const AttributeChange& change :
         attribute_changes(match.target.back()->recorded.*part, match.baseline.back()->recorded.*part)) {
      if (std::ranges::find(merged, change) == merged.end()) merged.push_back(change);
    }
  }
  std::ranges::stable_sort(merged, {}, &AttributeChange::kind);
  return merged;
}

ComparedCase compare_case(const Match& match, const std::string& name, const CompareOptions& options) {
  ComparedCase result{name, case_figures(match), dates_of(match.baseline), differences_of(match)};
  const RunList target = finished_case(match.target).repeats;
  for (const Run* run : target) {
    Names keys =
        keys_in(with_roles(differences(settings_of(*run), settings_of(*target.back())), {Role::software}));
    if (!keys.empty()) result.mixed_software.push_back(std::move(keys));
  }
  if (options.gate) result.gated = case_verdict(match, *options.gate, options.alpha);
  return result;
}

GateResult gate_result(const std::vector<ComparedCase>& cases, double gate) {
  GateResult result{gate};
  for (std::size_t at = 0; at < cases.size(); ++at) {
    const std::optional<Verdict> verdict = cases[at].gated->verdict;
    if (!verdict) continue;
    ++result.judged_cases;
    if (result.deciding_case && *verdict <= result.verdict) continue;
    result.verdict = *verdict;
    result.deciding_case = at;
  }
  return result;
}

RunList runs_in_matches(const std::vector<Match>& matches) {
  RunList runs;
  std::set<const Run*> seen;
  for (const Match& match : matches) {
    for (const RunList* side : {&match.target, &match.baseline})
      std::ranges::copy_if(*side, std::back_inserter(runs),
                           [&](const Run* run) { return seen.insert(run).second; });
  }
  return runs;
}

}  // namespace

const ComparedCase* Comparison::deciding_case() const {
  return gate && gate->deciding_case ? &cases.at(*gate->deciding_case) : nullptr;
}

Comparison compare_matches(const RunList& target, const Matching& matching, const Names& names,
                           const CompareOptions& options) {
  const std::vector<Match>& matches = matching.matches;
  Comparison comparison{.used = runs_in_matches(matches)};
  comparison.across_tools = std::ranges::any_of(comparison.used, timed_by_another_tool) &&
                            !std::ranges::all_of(comparison.used, timed_by_another_tool);
  comparison.on_gpu = !comparison.across_tools && !target.empty() && target.front()->setup.device == "cuda";

  MeasurementParts parts;
  const Json ours = side_measurements(matches, names, &Match::target, parts);
  const Json theirs = side_measurements(matches, names, &Match::baseline, parts);
  check_filter(options.filter, ours, theirs);
  ChangeFilter filter = options.filter;
  if (comparison.across_tools) filter.metrics = {"wall_time_sec"};
  comparison.measurements = measurement_changes(ours, theirs, filter, parts);
  comparison.environment = merged_attribute_changes(matches, &AsRecorded::environment);

  const auto is_statistics = [](const Run* run) { return run->is<GivenStatistics>(); };
  if (!options.gate && std::ranges::all_of(comparison.used, is_statistics)) return comparison;
  comparison.config = merged_attribute_changes(matches, &AsRecorded::config);
  for (std::size_t at = 0; at < matches.size(); ++at)
    comparison.cases.push_back(compare_case(matches[at], names.at(at), options));
  if (options.gate) comparison.gate = gate_result(comparison.cases, *options.gate);
  comparison.left_out = matching.left_out;
  return comparison;
}

}  // namespace lockstep
