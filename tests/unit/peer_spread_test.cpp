// The rule for a slow link, on simulated clusters. docs/figures.md quotes the table that this prints.

#include "analyzer/analysis/inference.hpp"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/random.hpp"

namespace lockstep {
namespace {

std::ptrdiff_t count_slow(const std::vector<double>& rates) {
  const double threshold = slow_threshold(rates);
  return std::ranges::count_if(rates, [&](double rate) { return rate < threshold; });
}

/// The share of clusters with any slow link. Rates are log-normal, and one of them is `planted` times its
/// own.
double share_alarmed(int hosts, double deviation, double planted) {
  constexpr int clusters = 400;
  int alarmed = 0;
  for (int cluster = 0; cluster < clusters; ++cluster) {
    Random random(Purpose::sampling, {hosts, cluster});
    std::vector<double> rates(hosts * (hosts - 1) / 2);
    for (double& rate : rates) {
      const double radius = std::sqrt(-2 * std::log1p(-random.uniform()));
      rate = std::exp(deviation * radius * std::cos(2 * std::numbers::pi * random.uniform()));
    }
    rates.front() *= planted;
    alarmed += count_slow(rates) > 0 ? 1 : 0;
  }
  return static_cast<double>(alarmed) / clusters;
}

TEST(PeerSpread, WidelyScatteredPeersDoNotExcuseAHundredthOfTheirRate) {
  EXPECT_GE(count_slow({30, 9.6, 2, 0.4, 0.01, 0.01}), 2);
}

TEST(PeerSpread, RarelyAlarmsOnAHealthyClusterAndFindsASlowLink) {
  for (const int hosts : {3, 4, 8, 16}) {
    for (const double deviation : {0.01, 0.05, 0.1, 0.2}) {
      const double falsely = share_alarmed(hosts, deviation, 1);
      const double at_70 = share_alarmed(hosts, deviation, 0.7);
      const double at_20 = share_alarmed(hosts, deviation, 0.2);
      fmt::print("{} hosts, deviation {}: false alarms {:.4f}; a link at 70% found {:.4f}, at 20% {:.4f}\n",
                 hosts, deviation, falsely, at_70, at_20);
      EXPECT_LE(falsely, deviation <= 0.1 ? 0.02 : 0.05);
      EXPECT_GE(at_20, deviation <= 0.1 ? 0.98 : 0.85);
      EXPECT_GE(at_70, hosts > 3 && deviation == 0.01 ? 0.98 : 0);
    }
  }
}

TEST(PeerSpread, FindsABadHostThatSlowsMostLinks) {
  EXPECT_EQ(count_slow({95, 40, 41}), 2);
  EXPECT_EQ(count_slow({95, 94, 96, 10, 9, 10}), 3);
  EXPECT_EQ(count_slow({95, 94, 96, 0, 9, 10}), 3);
}

TEST(PeerSpread, AFastMinorityNeitherMakesTheRestSlowNorHidesASlowLink) {
  std::vector<double> rates(30, 70);
  rates.insert(rates.end(), 15, 100);
  EXPECT_EQ(count_slow(rates), 0);
  rates.push_back(45);
  EXPECT_EQ(count_slow(rates), 1);
}

TEST(PeerSpread, NeedsPeers) {
  EXPECT_EQ(slow_threshold({}), 0);
  EXPECT_EQ(count_slow({5}), 0);
  EXPECT_EQ(count_slow({100, 60}), 0);
  EXPECT_EQ(count_slow({100, 40}), 1);
}

}  // namespace
}  // namespace lockstep
