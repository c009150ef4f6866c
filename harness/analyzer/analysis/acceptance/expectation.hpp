// What a measured rate is held to. Links, workers and collectives are all judged by it.

#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include "core/stats.hpp"

namespace lockstep {

/// From the best to the worst.
enum class Outcome : std::uint8_t {
  good,
  unjudged,  ///< There is nothing to hold it to.
  unproven,  ///< It falls short, but the test may be why.
  slow,
};

struct Expectation {
  std::optional<double> rated = {};     ///< By the hardware or, for a collective, by its links.
  std::optional<double> of_peers = {};  ///< What those of its kind usually reach.
  std::optional<double> limit = {};     ///< The user's, which takes the place of every other requirement.
  double required = 0;
  double fails_below = 0;  ///< Less than `required` where the test can fall short on sound hardware.
  bool is_required_by_peers = false;

  void require(double least) { require(least, least); }
  void require(double least, double surely_slow) {
    if (limit) return;
    is_required_by_peers = is_required_by_peers && least <= required;
    required = std::max(required, least);
    fails_below = std::max(fails_below, surely_slow);
  }

  void require_by_peers(double least) {
    const bool is_highest = !limit && least > required;
    require(least);
    is_required_by_peers = is_required_by_peers || is_highest;
  }

  void set_limit(double least, double surely_slow) {
    limit = required = least;
    fails_below = surely_slow;
    is_required_by_peers = false;
  }

  std::optional<double> expected() const { return rated ? rated : limit ? limit : of_peers; }

  Outcome judge(double rate) const {
    if (rate < fails_below) return Outcome::slow;
    if (rate < required) return Outcome::unproven;
    return expected() ? Outcome::good : Outcome::unjudged;
  }
};

/// What peers usually reach, where each must reach `least_share` of it: their upper quartile, since several
/// may be slow. Those that are twice that step behind the best do not count, since nearly all may be.
inline double usual_rate(std::vector<double> rates, double least_share) {
  const double best = std::ranges::max(rates);
  std::erase_if(rates, [&](double rate) { return rate < least_share * least_share * best; });
  return quantile(rates, 0.75);
}

}  // namespace lockstep
