#include "analyzer/analysis/gate.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <set>

#include "analyzer/analysis/inference.hpp"
#include "core/stats.hpp"

namespace lockstep {
namespace {

constexpr int useful_launches = 3;
constexpr int most_launches = 1000;

std::vector<double> log_times(const std::vector<Timing>& launches) {
  std::vector<double> logs(launches.size());
  std::ranges::transform(launches, logs.begin(),
                         [](const Timing& launch) { return std::log(launch.step_s); });
  return logs;
}

/// Whether each launch has one of the other side next to it in time, before either side's next.
bool alternate(const std::vector<Timing>& one, const std::vector<Timing>& other) {
  for (std::size_t at = 1; one.size() == other.size() && at < one.size(); ++at) {
    if (std::max(one[at - 1].unix_s, other[at - 1].unix_s) >= std::min(one[at].unix_s, other[at].unix_s))
      return false;
  }
  return one.size() == other.size() && one.size() > 1;
}

/// The logarithms of the step times, for each date in order.
std::vector<std::vector<double>> logs_by_date(const std::vector<Timing>& launches) {
  std::map<std::string, std::vector<double>> dates;
  for (const Timing& launch : launches) dates[launch.date].push_back(std::log(launch.step_s));
  std::vector<std::vector<double>> logs;
  for (auto& [date, own] : dates) logs.push_back(std::move(own));
  return logs;
}

std::vector<double> daily_means(const std::vector<Timing>& launches) {
  std::vector<double> means;
  for (const std::vector<double>& logs : logs_by_date(launches)) means.push_back(mean(logs));
  return means;
}

/// How much more a single launch varies than the mean of one date's launches does.
double single_launch_variance(const std::vector<Timing>& launches) {
  std::vector<double> variances;
  for (const std::vector<double>& logs : logs_by_date(launches))
    variances.push_back(squared_deviations(logs) / static_cast<double>(logs.size()));
  return mean(variances);
}

Estimate estimate_change(const std::vector<Timing>& target, const std::vector<Timing>& baseline, double alpha,
                         DateNoise noise, std::optional<LaunchDesign>& design) {
  std::vector<double> logs = log_times(target);
  if (alternate(target, baseline)) {
    design = LaunchDesign::paired;
    std::ranges::transform(logs, log_times(baseline), logs.begin(), std::minus());
    return estimate_mean(logs);
  }
  const Estimate between_launches = difference(estimate_mean(logs), estimate_mean(log_times(baseline)));
  const std::vector<double> days = daily_means(baseline);
  const bool overlap =
      target.front().unix_s < baseline.back().unix_s && baseline.front().unix_s < target.back().unix_s;
  design = overlap ? LaunchDesign::interleaved : LaunchDesign::sequential;
  const auto count = static_cast<double>(days.size());
  if (count < 2 && noise.freedom == 0) return between_launches;

  // The target's days are taken to vary as the baseline's do.
  design = LaunchDesign::drift;
  const std::vector<double> target_days = daily_means(target);
  Estimate between_days = estimate_mean(days);
  if (noise.freedom > count - 1)
    between_days = {mean(days), noise.deviation / std::sqrt(count), noise.freedom};
  between_days.value = mean(target_days) - between_days.value;
  between_days.error *= std::sqrt(1 + count / static_cast<double>(target_days.size()));
  if (target.size() == 1) {
    between_days.error =
        std::sqrt(between_days.error * between_days.error + single_launch_variance(baseline));
  } else if (between_launches.margin(alpha) > between_days.margin(alpha)) {
    return {between_days.value, between_launches.error, between_launches.freedom};
  }
  return between_days;
}

/// If the estimate and the spread stayed as they are.
int launches_wanted(const Estimate& change, int have, double distance, double alpha) {
  if (have < 2) return useful_launches - have;
  for (int count = have + 1; count <= most_launches; ++count) {
    const double growth = static_cast<double>(count) / have;
    if (Estimate{0, change.error / std::sqrt(growth), change.freedom * (count - 1) / (have - 1)}.margin(
            alpha) < distance)
      return count - have;
  }
  return 0;
}

}  // namespace

DateNoise date_noise(const std::vector<Timing>& history) {
  const std::vector<double> days = daily_means(history);
  std::vector<double> changes;
  for (std::size_t at = 1; at < days.size(); ++at) changes.push_back(std::abs(days[at] - days[at - 1]));
  if (changes.size() < 2) return {};
  std::ranges::sort(changes);
  // Six medians are four standard deviations.
  const double least_jump = 6 * changes[(changes.size() - 1) / 2];
  std::erase_if(changes, [&](double change) { return change > least_jump; });
  const auto count = static_cast<double>(changes.size());
  const double squares = std::inner_product(changes.begin(), changes.end(), changes.begin(), 0.0);
  // Two changes in a row share a date, so three of them are worth two independent ones.
  return {std::sqrt(squares / (2 * count)), std::max(1.0, 2 * count / 3)};
}

Judgement judge_slowdown(std::vector<Timing> target, std::vector<Timing> baseline, double gate, double alpha,
                         DateNoise noise) {
  Judgement judgement;
  if (target.empty() || baseline.empty()) return judgement;
  std::ranges::sort(target, {}, &Timing::unix_s);
  std::ranges::sort(baseline, {}, &Timing::unix_s);
  const Estimate change = estimate_change(target, baseline, alpha, noise, judgement.design);
  const double margin = change.margin(alpha);
  judgement.change = std::expm1(change.value);
  if (std::isfinite(margin)) {
    judgement.low = std::expm1(change.value - margin);
    judgement.high = std::expm1(change.value + margin);
    if (judgement.high < gate) judgement.verdict = Verdict::pass;
    if (judgement.low > gate) judgement.verdict = Verdict::regression;
  }
  if (judgement.verdict == Verdict::pass && judgement.design != LaunchDesign::paired) {
    // The target's quicker dates must not hide a slowdown on its last.
    const double latest = std::expm1(daily_means(target).back() - mean(daily_means(baseline)));
    if (latest > gate) {
      judgement.verdict = Verdict::inconclusive;
      judgement.latest_change = latest;
      return judgement;
    }
  }
  const auto have = static_cast<int>(std::min(target.size(), baseline.size()));
  if (judgement.verdict == Verdict::inconclusive)
    judgement.more_launches = launches_wanted(change, have, std::abs(change.value - std::log1p(gate)), alpha);
  return judgement;
}

double typical_step_s(const std::vector<Timing>& launches, std::optional<LaunchDesign> design) {
  return std::exp(mean(design == LaunchDesign::drift ? daily_means(launches) : log_times(launches)));
}

std::optional<double> metric_worsening(const MetricInfo& metric, const std::vector<double>& target,
                                       const std::vector<double>& baseline) {
  constexpr double least_share = 0.005;
  constexpr double alpha = 0.01;
  if (target.empty() || baseline.size() < 2) return std::nullopt;
  const auto ours = static_cast<double>(target.size());
  const auto theirs = static_cast<double>(baseline.size());
  const double freedom = ours + theirs - 2;
  const double variance =
      ((ours - 1) * sample_variance(target) + (theirs - 1) * sample_variance(baseline)) / freedom;
  const bool higher_is_better = metric.better == Better::higher;
  const double fall = mean(baseline) - mean(target);
  const Estimate worsening{higher_is_better ? fall : -fall, std::sqrt(variance * (1 / ours + 1 / theirs)),
                           freedom};
  const double least_worsening = least_share * (metric.is_fraction() ? 1 : std::abs(mean(baseline)));
  const bool worse_than_every_seed =
      higher_is_better ? mean(target) < least(baseline) : mean(target) > greatest(baseline);
  if (!worse_than_every_seed || worsening.value <= std::max(least_worsening, worsening.margin(alpha)))
    return std::nullopt;
  return worsening.value;
}

std::vector<int> planned_looks(int most_pairs) {
  std::vector<int> looks;
  for (int pairs = 4; pairs < most_pairs; pairs += (pairs + 1) / 2) looks.push_back(pairs);
  looks.push_back(most_pairs);
  return looks;
}

double look_alpha(int most_pairs) {
  return 2 * gate_alpha / static_cast<double>(std::max<std::size_t>(2, planned_looks(most_pairs).size()));
}

Names accepted_dates(const std::vector<Timing>& history, int window, double gate) {
  std::set<std::string> each_once;
  for (const Timing& launch : history) each_once.insert(launch.date);
  const Names all_dates(each_once.begin(), each_once.end());
  const std::vector<double> days = daily_means(history);

  // A date that is much faster is kept out too, since one stroke of luck would fail every later date.
  const double noise = date_noise(history).deviation;
  const double most_slower = std::max(gate / 2, noise);
  const double most_faster = std::max(gate / 2, 2 * noise);
  Names dates;
  std::vector<double> levels;
  std::size_t first = 0;
  std::size_t faster_in_a_row = 0;
  for (std::size_t at = 0; at < days.size(); ++at) {
    const double level = days[at];
    const double change = levels.empty() ? 0 : level - mean(levels);
    faster_in_a_row = change < -most_faster ? faster_in_a_row + 1 : 0;
    if (faster_in_a_row == dates_of_a_speedup) {
      first = at + 1 - dates_of_a_speedup;
      at = first - 1;
      dates.clear();
      levels.clear();
    } else if (at < first + window && faster_in_a_row == 0 && change <= most_slower) {
      dates.push_back(all_dates[at]);
      levels.push_back(level);
    }
  }
  return dates;
}

}  // namespace lockstep
