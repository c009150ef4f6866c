#include "analyzer/analysis/inference.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numbers>

namespace lockstep {
namespace {

/// The chance that any of a cluster's healthy links falls outside its peers' prediction interval.
constexpr double false_alarm_chance = 0.002;

/// Healthy links differ by a tenth with the GPU or the switch that they go through, however steady each is.
constexpr double least_shortfall = 0.15;

/// Student's interval around a handful of peers is so wide that it would excuse any rate. So a rate below
/// half of theirs is slow once it is this many deviations away.
constexpr double clear_deviations = 5;

constexpr std::size_t peers_for_quartile = 24;
constexpr double quartile_in_deviations = 0.6745;  // Of a normal distribution.

/// How far below its peers' median a rate is slow. All is in logarithms.
double allowed_shortfall(double deviation, double peers, double rates) {
  constexpr double halved = std::numbers::ln2;
  constexpr double tenth =
      std::numbers::ln10;  // However widely the peers scatter, that excuses no such rate.
  const Estimate next{0, deviation * std::sqrt(1 + 1 / peers), peers - 1};
  const double spread = std::min(
      {next.margin(false_alarm_chance / rates), std::max(halved, clear_deviations * deviation), tenth});
  // A fast minority, such as the pairs under one switch, does not set the standard for the rest.
  return std::max(spread, 2 * peers < rates ? halved : -std::log1p(-least_shortfall));
}

}  // namespace

double slow_threshold(std::vector<double> rates) {
  std::erase_if(rates, [](double rate) { return !(rate > 0) || !std::isfinite(rate); });
  if (rates.empty()) return 0;
  std::ranges::sort(rates, std::greater());
  double threshold = rates.front() / 2;
  double sum_of_logs = 0;
  double sum_of_squares = 0;
  for (std::size_t peers = 1; peers < rates.size(); ++peers) {
    const double last_log = std::log(rates[peers - 1] / rates.front());
    sum_of_logs += last_log;
    sum_of_squares += last_log * last_log;
    if (4 * peers < rates.size()) continue;
    const auto count = static_cast<double>(peers);
    const double variance = (sum_of_squares - sum_of_logs * sum_of_logs / count) / std::max(1.0, count - 1);
    const double typical = (rates[(peers - 1) / 2] + rates[peers / 2]) / 2;
    double deviation = std::sqrt(std::max(0.0, variance));
    if (peers >= peers_for_quartile) {
      // A faster tier of links widens the deviation, but says nothing of how far healthy links fall short.
      const double by_quartile = std::log(typical / rates[3 * peers / 4]) / quartile_in_deviations;
      deviation = std::min(deviation, 2 * by_quartile);
    }
    const double shortfall = allowed_shortfall(deviation, count, static_cast<double>(rates.size()));
    threshold = std::min(typical * std::exp(-shortfall), rates[peers - 1]);
    if (rates[peers] < threshold) break;
  }
  return threshold;
}

}  // namespace lockstep
