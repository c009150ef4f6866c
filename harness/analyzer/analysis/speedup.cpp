#include "analyzer/analysis/speedup.hpp"

#include <algorithm>
#include <set>

#include "analyzer/analysis/queues.hpp"
#include "analyzer/analysis/shares.hpp"
#include "core/stats.hpp"

namespace lockstep {
namespace {

using Figure = std::function<std::optional<double>(const Run&)>;

/// Seconds in a group of phases over the whole run, warm-up included, like total_s.
std::optional<double> whole_run_seconds(const Study& study, const Run& run, PhaseGroup group) {
  std::optional<double> total = seconds_in_group(study, run, group, /*with_warmup=*/run.step_s.has_value());
  if (total && group == PhaseGroup::compute) *total += hidden_host_compute_seconds(run);
  return total;
}

/// Steady seconds for a sample or, where none are counted, for an epoch.
std::optional<double> steady_pace(const Run& run) {
  return run.has_steps() ? divide(1, run.samples_per_s) : run.epoch_s;
}

/// What a speedup without a goal divides. A run without steps has only whole-run totals to share out.
std::optional<double> work_pace(const Run& run) {
  if (run.has_steps()) return steady_pace(run);
  const std::size_t epochs = run.ranks.empty() ? 0 : run.ranks.front().epochs.size();
  return divide(run.total_s, std::max<double>(1, static_cast<double>(epochs)));
}

std::optional<double> compute_pace(const Study& study, const Run& run) {
  std::optional<double> compute_s = seconds_in_group(study, run, PhaseGroup::compute);
  if (compute_s) *compute_s += hidden_host_compute_seconds(run);
  const std::optional<double> share = divide(compute_s, run.has_steps() ? timed_seconds(run) : run.total_s);
  const std::optional<double> pace = work_pace(run);
  return share && pace ? std::optional<double>(*share * *pace) : std::nullopt;
}

std::optional<double> sent_per_step(const Run& run) {
  const std::optional<CommunicationTotals> steady = run.step_s ? steady_communication(run) : std::nullopt;
  return steady ? divide(steady->sent_bytes, run.ranks.front().steady.steps) : std::nullopt;
}

std::optional<double> compression_ratio(const Run& run) {
  const std::optional<double> gradient_bytes = run.setup.aggregation.gradient_bytes;
  if (!gradient_bytes) return std::nullopt;
  return divide(2.0 * (run.workers - 1) / run.workers * *gradient_bytes, sent_per_step(run));
}

CaseSpeedup measured_figures(const Study& study, const Case& each) {
  const auto seconds_in = [&](PhaseGroup group) {
    return each.median([&](const Run& run) { return whole_run_seconds(study, run, group); });
  };
  const std::vector<double> totals = each.values(&Run::total_s);
  return {.repeats = each.repeats,
          .convergence_untested = is_convergence_untested(each.first()),
          .total_s = each.median(&Run::total_s),
          .total_s_min = least(totals),
          .total_s_max = greatest(totals),
          .compute_s = seconds_in(PhaseGroup::compute),
          .comm_s = seconds_in(PhaseGroup::communication),
          .step_s = each.median(&Run::step_s),
          .samples_per_s = each.median(&Run::samples_per_s),
          .epochs_to_target = each.median(&Run::epochs_to_target),
          .sent_bytes = each.median(sent_per_step),
          .compression_ratio = each.median(compression_ratio),
          .final_accuracy = each.median(&Run::final_accuracy)};
}

/// The medians over a case's repeats that speedups are ratios of.
struct Medians {
  Medians(const Study& study, const Case& each)
      : steady(each.median(steady_pace)),
        work(each.median(work_pace)),
        compute(each.median([&](const Run& run) { return compute_pace(study, run); })),
        to_goal_s(each.median(&Run::time_to_target_s)),
        compute_s(
            each.median([&](const Run& run) { return whole_run_seconds(study, run, PhaseGroup::compute); })),
        deciding_repeat{{std::ranges::min(
            each.repeats, {}, [](const Run* run) { return run->time_to_target_s.has_value(); })}} {}

  std::optional<double> steady;
  std::optional<double> work;
  std::optional<double> compute;
  std::optional<double> to_goal_s;
  std::optional<double> compute_s;
  Case deciding_repeat;  ///< One repeat that missed the goal if any did, which is all that basis_of needs.
};

void add_ratios(const Study& study, const Case& each, const Medians& baseline, CaseSpeedup& result) {
  const Medians own(study, each);
  result.throughput_speedup = divide(baseline.steady, own.steady);
  if (result.basis == Basis::goal_missed) return;
  const bool timed = result.basis == Basis::time_to_target;
  const std::optional<double> baseline_pace = timed ? baseline.to_goal_s : baseline.work;
  result.speedup = divide(baseline_pace, timed ? own.to_goal_s : own.work);
  result.compute_speedup =
      timed ? divide(baseline.compute_s, own.compute_s) : divide(baseline.compute, own.compute);
  result.efficiency =
      divide(result.speedup, static_cast<double>(each.first().workers) / study.baseline_workers);
  if (each.repeats.size() > 1) {
    const std::vector<double> paces = each.values(timed ? Figure(&Run::time_to_target_s) : Figure(work_pace));
    result.speedup_min = divide(baseline_pace, greatest(paces));
    result.speedup_max = divide(baseline_pace, least(paces));
  }
}

}  // namespace

Speedups speedups_of(const Study& study) {
  Speedups speedups{study.runs, runs_where(study.runs, is_finished_training)};
  speedups.baseline_workers = study.baseline_workers;
  SpeedupBaselines baselines(study);
  std::map<const Case*, Medians> medians;
  std::set<const Run*> used(speedups.finished.begin(), speedups.finished.end());
  for (const Case& each : cases_of(speedups.finished)) {
    const Run& run = each.first();
    CaseSpeedup& result = speedups.cases.emplace_back(measured_figures(study, each));
    const Case* baseline = baselines.find(run);
    if (baseline == nullptr) {
      result.basis = basis_of(each, nullptr);
      result.no_baseline = NoBaseline{&run, study.baseline_workers, baselines.near_miss(run)};
      continue;
    }
    const auto [known, is_new] = medians.try_emplace(baseline, study, *baseline);
    result.basis = basis_of(each, &known->second.deciding_repeat);
    result.unlike = unlike_settings(run, baseline->first(), result.basis);
    result.baseline = baseline->repeats;
    result.sharded_baseline = is_sharded(baseline->first());
    add_ratios(study, each, known->second, result);
    if (is_new)
      std::ranges::copy_if(baseline->repeats, std::back_inserter(speedups.other_baselines),
                           [&](const Run* one) { return used.insert(one).second; });
  }
  return speedups;
}

}  // namespace lockstep
