#include "analyzer/analysis/verdict.hpp"

#include <algorithm>
#include <cmath>

#include "analyzer/analysis/baseline_choice.hpp"
#include "analyzer/analysis/collectives.hpp"
#include "core/stats.hpp"

namespace lockstep {
namespace {

using RunFigure = std::function<std::optional<double>(const Run&)>;

std::optional<double> if_finite(double value) {
  return std::isfinite(value) ? std::optional(value) : std::nullopt;
}

/// One mean for each seed. A run that does not tell its seed counts as a seed of its own.
std::vector<double> means_by_seed(const Case& side, const RunFigure& figure) {
  std::map<std::string, std::vector<double>> seeds;
  for (const Run* run : side.repeats) {
    if (const std::optional<double> value = figure(*run))
      seeds[run->setup.seed ? std::to_string(*run->setup.seed) : run->path].push_back(*value);
  }
  std::vector<double> means;
  means.reserve(seeds.size());
  for (const auto& [seed, values] : seeds) means.push_back(mean(values));
  return means;
}

const MetricInfo* headline_metric_of(const Case& side) {
  if (side.repeats.empty()) return nullptr;
  const Schema& schema = side.first().schema;
  const std::optional<std::size_t> index = schema.headline_metric();
  return index ? &schema.metrics.at(*index) : nullptr;
}

/// Another run may have the metric at another place in its schema, or mean something else by its name.
std::vector<double> final_values_by_seed(const Case& side, const MetricInfo* metric) {
  if (metric == nullptr) return {};
  return means_by_seed(side, [&](const Run& run) -> std::optional<double> {
    const std::optional<std::size_t> index = run.schema.metric_index(metric->name);
    if (!index) return std::nullopt;
    const MetricInfo& own = run.schema.metrics.at(*index);
    return own.unit == metric->unit && own.better == metric->better ? run.final_metric(index) : std::nullopt;
  });
}

/// A phase of a step on the critical path. When one rank is slow, the others wait for it in collectives. So
/// those are read on the rank that waits least, and all other work on the rank that takes longest.
std::optional<double> critical_seconds(const Run& run, const std::string& phase_name) {
  const std::optional<std::size_t> phase = run.schema.phase_index(phase_name);
  if (!phase) return std::nullopt;
  const std::vector<std::size_t> communication = run.schema.phases_with(PhaseRole::communication);
  std::vector<double> own_s;
  std::vector<double> collective_s;
  for (const Worker& worker : run.ranks) {
    const Totals& steady = worker.steady;
    const double seconds = steady.phases.at(*phase).seconds;
    double in_collectives = std::ranges::count(communication, *phase) > 0 ? seconds : 0;
    // The totals do not say which communication phase a collective lay in, so each gets its share.
    if (steady.communication)
      in_collectives = steady.communication->exposed_s *
                       divide(in_collectives, steady.seconds_in(communication)).value_or(0);
    collective_s.push_back(divide(in_collectives, steady.steps).value_or(0));
    own_s.push_back(divide(seconds, steady.steps).value_or(0) - collective_s.back());
  }
  return std::max(greatest(own_s), 0.0) + least(collective_s);
}

std::string responsible_phase(const Case& target, const Case& baseline) {
  const auto growth = [&](const std::string& phase) {
    const auto seconds = [&](const Run& run) { return critical_seconds(run, phase); };
    return target.median(seconds).value_or(0) - baseline.median(seconds).value_or(0);
  };
  const Run& run = target.first();
  Names timed;
  for (std::size_t phase = 0; phase < run.training().phase_s.size(); ++phase) {
    if (run.training().phase_s[phase]) timed.push_back(run.schema.phases.at(phase).name);
  }
  return timed.empty() ? "" : std::ranges::max(timed, {}, growth);
}

/// The baseline's runs of the one recipe and length that are nearest to the target's; of equally near ones,
/// the latest. Only these say how good a model to expect.
Case trained_alike(const Match& match) {
  const RunList target = finished_case(match.target).repeats;
  if (match.baseline.empty()) return {};
  const auto unlike = [](const Run& one, const Run& other) { return distance_between(one, other).back(); };
  const Run& model = *(target.empty() ? match.baseline : target).back();
  const Run* nearest = match.baseline.back();
  for (const Run* run : match.baseline) {
    if (unlike(*run, model) <= unlike(*nearest, model)) nearest = run;
  }
  return {runs_where(match.baseline, [&](const Run& run) { return unlike(run, *nearest) == 0; })};
}

bool misses_baselines_goal(const Case& target, const Case& baseline) {
  return target.first().has_goal() && target.first().schema.goal == baseline.first().schema.goal &&
         std::ranges::all_of(baseline.repeats, &Run::met_goal) &&
         std::ranges::none_of(target.repeats, &Run::met_goal);
}

/// Empty if the two sides' times may be divided.
/// The verdict of a case whose step times cannot be compared.
std::optional<CaseVerdict> verdict_without_timing(const Match& match) {
  if (match.target.empty()) return CaseVerdict{Verdict::regression, grounds::MissingInTarget()};
  const Case target = finished_case(match.target);
  const Run* broken = unfinished_attempt(match.target);
  if (broken != nullptr && (broken->status == Status::failed || target.repeats.empty()))
    return CaseVerdict{Verdict::regression, grounds::TargetUnfinished{broken}};
  for (const Run* run : match.target) {
    if (run->has(Flaw::wrong_values)) return CaseVerdict{Verdict::regression, grounds::WrongValues{run}};
  }
  if (match.is_new && match.same_workload == nullptr) return CaseVerdict{.grounds = grounds::NewCase()};
  if (match.is_new)
    return CaseVerdict{Verdict::inconclusive, grounds::OnlyAsAnotherCase{compared_differences(
                                                  *target.repeats.back(), *match.same_workload)}};
  if (std::ranges::any_of(target.repeats, &Run::disturbed))
    return CaseVerdict{Verdict::inconclusive, grounds::Disturbed()};
  if (match.baseline.empty()) return CaseVerdict{Verdict::inconclusive, grounds::BaselineUnfinished()};
  if (const Names keys = incomparable_keys(differences_of(match), *target.repeats.back()); !keys.empty())
    return CaseVerdict{Verdict::inconclusive, grounds::OtherWorkload{keys}};
  if (target.first().identity.workload.contains("workload.operators"))
    return CaseVerdict{Verdict::inconclusive, grounds::BatchUnknown()};
  return std::nullopt;
}

std::optional<double> peak_busbw_of(const Run& run) {
  if (!run.is<CollectiveTrials>()) return std::nullopt;
  std::optional<double> peak;
  for (const CollectiveCurve& curve : collective_times({&run}).curves)
    peak = std::max(peak.value_or(0), curve.peak().busbw.value_or(0));
  return peak;
}

CaseVerdict collective_test_verdict(const Match& match, double gate, double alpha) {
  const std::optional<BandJudgement> band =
      judge_collective_tests(finished_case(match.target).repeats, match.baseline, gate, alpha);
  if (!band) return {Verdict::inconclusive, grounds::NoCommonSize()};
  const Run* broken = unfinished_attempt(match.target);
  if (broken != nullptr && band->judgement.verdict != Verdict::regression)
    return {Verdict::inconclusive, grounds::LaunchCutOff{broken}};
  return {band->judgement.verdict, grounds::CollectiveTime{*band}};
}

/// The target's step time against the baseline's, in the light of the dates between the two.
CaseVerdict step_time_verdict(const Match& match, const RunList& target, double gate, double alpha) {
  const auto judge = [&](const RunList& runs, const RunList& baseline) {
    return judge_slowdown(timings_of(runs), timings_of(baseline), gate, alpha, match.noise);
  };
  const auto runs_on = [&](const std::string& date) {
    return runs_where(match.since, [&](const Run& run) { return run.attempt.date == date; });
  };
  const Judgement judgement = judge(target, match.baseline);
  Names earlier = dates_of(match.since);
  if (judgement.verdict == Verdict::pass && !earlier.empty()) {
    if (const Judgement since = judge(target, runs_on(earlier.back())); since.verdict == Verdict::regression)
      return {Verdict::inconclusive, grounds::SlowerThanLastDate{earlier.back(), since.change.value_or(0)},
              judgement};
  }
  if (judgement.verdict == Verdict::inconclusive && judgement.change > gate) {
    RunList slow = target;
    for (; !earlier.empty() && judge(runs_on(earlier.back()), match.baseline).change > gate;
         earlier.pop_back())
      std::ranges::copy(runs_on(earlier.back()), std::back_inserter(slow));
    if (const Judgement together = judge(slow, match.baseline); together.verdict == Verdict::regression)
      return {Verdict::regression, grounds::StayedSlow{dates_of(slow).size(), together.change.value_or(0)},
              judgement};
  }
  return {judgement.verdict, grounds::StepTime(), judgement};
}

}  // namespace

Case finished_case(const RunList& runs) { return {runs_where(runs, &Run::can_be_judged)}; }

std::vector<Difference> differences_of(const Match& match) {
  const Case target = finished_case(match.target);
  if (target.repeats.empty() || match.baseline.empty()) return {};
  std::vector<Difference> all = compared_differences(*target.repeats.back(), *match.baseline.back());
  // The baseline's earlier runs may have had another recipe or length.
  for (const Run* run : match.baseline) {
    for (const Difference& each :
         with_roles(compared_differences(*target.repeats.back(), *run), {Role::recipe, Role::length})) {
      if (std::ranges::count(all, each.key, &Difference::key) == 0) all.push_back(each);
    }
  }
  // Two tools name their settings differently, so nothing else can be compared between them.
  if (const std::string& theirs = match.baseline.back()->source; target.first().source != theirs)
    return {{"source", target.first().source, theirs}};
  return all;
}

CaseFigures case_figures(const Match& match) {
  const Case target = finished_case(match.target);
  const Case alike = trained_alike(match);
  CaseFigures figures{.headline_metric = headline_metric_of(target.repeats.empty() ? alike : target)};
  const std::optional<LaunchDesign> design =
      judge_slowdown(timings_of(target.repeats), timings_of(match.baseline), 0, gate_alpha, match.noise)
          .design;
  const auto figures_of = [&](const RunList& timed, const Case& trained) {
    const auto typical = [&](const RunFigure& figure) {
      return if_finite(typical_step_s(timings_of(timed, figure), design));
    };
    return SideFigures{
        .launches = timed.size(),
        .step_s = typical(&Run::step_s),
        .samples_per_s = typical(&Run::samples_per_s),
        .accuracy = if_finite(mean(means_by_seed(trained, &Run::final_accuracy))),
        .headline = if_finite(mean(final_values_by_seed(trained, figures.headline_metric))),
        .memory_mb = typical([](const Run& run) { return divide(run.overheads.peak_memory_bytes, 1e6); }),
        .gpu_memory_mb = typical([](const Run& run) { return divide(run.overheads.peak_gpu_bytes, 1e6); }),
        .peak_busbw = typical(peak_busbw_of)};
  };
  figures.target = figures_of(target.repeats, target);
  figures.baseline = figures_of(match.baseline, alike);
  const std::optional<double> ratio = divide(figures.target.samples_per_s, figures.baseline.samples_per_s);
  if (ratio && with_roles(differences_of(match), {Role::workload}).empty())
    figures.throughput_change = *ratio - 1;
  return figures;
}

CaseVerdict case_verdict(const Match& match, double gate, double alpha) {
  if (std::optional<CaseVerdict> decided = verdict_without_timing(match)) return *decided;
  const Case target = finished_case(match.target);
  if (target.first().is<CollectiveTrials>()) return collective_test_verdict(match, gate, alpha);
  CaseVerdict result = step_time_verdict(match, target.repeats, gate, alpha);
  if (result.step_time.value_or(Judgement()).change > 0 && result.verdict != Verdict::pass)
    result.slower_phase = responsible_phase(target, {match.baseline});

  const Case alike = trained_alike(match);
  const MetricInfo* metric = headline_metric_of(target);
  const std::vector<double> expected = final_values_by_seed(alike, metric);
  result.headline_judged = expected.size() > 1;
  if (target.repeats.back()->attempt.accepted && unfinished_attempt(match.target) == nullptr) {
    if (result.verdict != Verdict::pass) result.grounds = grounds::Accepted();
    result.verdict = Verdict::pass;
    return result;
  }
  if (result.verdict == Verdict::regression) return result;
  const std::optional<double> worsening =
      metric == nullptr ? std::nullopt
                        : metric_worsening(*metric, final_values_by_seed(target, metric), expected);
  if (worsening) {
    result.verdict = Verdict::regression;
    result.grounds = grounds::MetricWorsened{metric, *worsening};
  } else if (misses_baselines_goal(target, alike)) {
    result.verdict = Verdict::regression;
    result.grounds = grounds::GoalMissed();
  } else if (const Run* broken = unfinished_attempt(match.target)) {
    result.verdict = Verdict::inconclusive;
    result.grounds = grounds::LaunchCutOff{broken};
  }
  return result;
}

}  // namespace lockstep
