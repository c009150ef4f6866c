#include "analyzer/analysis/gate.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <functional>
#include <map>
#include <numbers>

#include "analyzer/analysis/inference.hpp"
#include "core/random.hpp"

namespace lockstep {
namespace {

constexpr int simulations = 4000;
constexpr double seconds_a_day = 86400;

double normal(Random& random) {
  return std::sqrt(-2 * std::log(1 - random.uniform())) * std::cos(2 * std::numbers::pi * random.uniform());
}

struct Sides {
  std::vector<Timing> target;
  std::vector<Timing> baseline;

  /// Both launches of a pair share the machine's drift.
  void add_pair(Random& random, double slowdown, double noise, double drift = 0) {
    const auto at_s = static_cast<double>(10 * target.size());
    const double speed = std::exp(drift * normal(random));
    baseline.push_back({at_s + random.uniform(), speed * std::exp(noise * normal(random))});
    target.push_back({at_s + random.uniform(), speed * (1 + slowdown) * std::exp(noise * normal(random))});
  }
};

std::map<Verdict, double> verdict_rates(const std::string& name,
                                        const std::function<Judgement(Random&)>& simulate) {
  std::map<Verdict, double> rates;
  for (int seed = 0; seed < simulations; ++seed) {
    Random random(Purpose::sampling, {seed});
    rates[simulate(random).verdict] += 1.0 / simulations;
  }
  fmt::print("simulated, {}: pass {:.1f}%, regression {:.1f}%\n", name, 100 * rates[Verdict::pass],
             100 * rates[Verdict::regression]);
  return rates;
}

/// Three standard errors of a rate that is measured in that many simulations.
double sampling_slack(double rate) { return 3 * std::sqrt(rate * (1 - rate) / simulations); }

/// The rates are written out, not taken from gate_alpha, since they are what docs/figures.md promises.
void expect_false_verdicts(double least_rate, double most_rate, const std::string& name,
                           const std::function<Judgement(Random&)>& simulate) {
  auto rates = verdict_rates(name, simulate);
  for (const Verdict verdict : {Verdict::pass, Verdict::regression}) {
    EXPECT_LE(rates[verdict], most_rate + sampling_slack(most_rate))
        << name << (verdict == Verdict::pass ? ": pass" : ": regression");
    EXPECT_GE(rates[verdict], least_rate - sampling_slack(least_rate))
        << name << (verdict == Verdict::pass ? ": pass" : ": regression");
  }
}

/// Five baseline dates of four launches and one date of the target, all drifting alike.
Judgement nightly_trial(Random& random, double drift, double noise, int target_launches) {
  Sides sides;
  for (int day = 0; day < 6; ++day) {
    const bool is_target = day == 5;
    const double speed = std::exp(drift * normal(random)) * (is_target ? 1.05 : 1);
    for (int launch = 0; launch < (is_target ? target_launches : 4); ++launch)
      (is_target ? sides.target : sides.baseline)
          .push_back(
              {day * seconds_a_day + launch, speed * std::exp(noise * normal(random)), std::to_string(day)});
  }
  return judge_slowdown(sides.target, sides.baseline, 0.05);
}

Judgement paired_trial(Random& random, int pairs, double slowdown, double drift) {
  Sides sides;
  for (int pair = 0; pair < pairs; ++pair) sides.add_pair(random, slowdown, 0.01, drift);
  return judge_slowdown(sides.target, sides.baseline, 0.05);
}

TEST(Gate, AtTheGateEachFalseVerdictHasItsClaimedRate) {
  for (const int pairs : {2, 3, 10}) {
    expect_false_verdicts(0.025, 0.025, fmt::format("{} pairs at the gate", pairs),
                          [&](Random& random) { return paired_trial(random, pairs, 0.05, 0.1); });
  }
}

TEST(Gate, TenUnchangedPairsPassAndASlowdownIsCaught) {
  EXPECT_GE(verdict_rates("10 unchanged pairs",
                          [](Random& random) { return paired_trial(random, 10, 0, 0); })[Verdict::pass],
            0.9);
  EXPECT_GE(
      verdict_rates("5 pairs, 10% slower",
                    [](Random& random) { return paired_trial(random, 5, 0.1, 0.1); })[Verdict::regression],
      0.9);
}

TEST(Gate, StoppingAtTheFirstClearLookKeepsTheErrorRate) {
  expect_false_verdicts(0.02, 0.05, "up to 20 pairs at the gate", [](Random& random) {
    Sides sides;
    Judgement judgement;
    for (const int look : planned_looks(20)) {
      while (std::ssize(sides.target) < look) sides.add_pair(random, 0.05, 0.03);
      judgement = judge_slowdown(sides.target, sides.baseline, 0.05, look_alpha(20));
      if (judgement.verdict != Verdict::inconclusive) break;
    }
    return judgement;
  });
}

TEST(Gate, LaunchesOneSideAfterTheOtherKeepTheRate) {
  expect_false_verdicts(0.02, 0.025, "5 launches and then 8, at the gate", [](Random& random) {
    Sides sides;
    for (int launch = 0; launch < 13; ++launch)
      (launch < 5 ? sides.baseline : sides.target)
          .push_back({1.0 * launch, (launch < 5 ? 1 : 1.05) * std::exp(0.02 * normal(random))});
    return judge_slowdown(sides.target, sides.baseline, 0.05);
  });
}

TEST(Gate, DriftBetweenDatesWidensTheInterval) {
  expect_false_verdicts(0.02, 0.025, "5 baseline dates with 4% drift, at the gate",
                        [](Random& random) { return nightly_trial(random, 0.04, 0.01, 4); });
}

TEST(Gate, OneLaunchIsJudgedAgainstSeveralDatesWithoutMoreFalseVerdicts) {
  expect_false_verdicts(0.02, 0.025, "1 launch against 5 dates with 4% drift, at the gate",
                        [](Random& random) { return nightly_trial(random, 0.04, 0.01, 1); });
  expect_false_verdicts(0, 0.025, "1 launch against 5 dates with 4% noise, at the gate",
                        [](Random& random) { return nightly_trial(random, 0, 0.04, 1); });
}

TEST(Gate, AJumpOrACreepInTheHistoryIsNoNoise) {
  Random random(Purpose::sampling, {1});
  std::vector<Timing> history;
  for (int day = 100; day < 400; ++day) {
    const double level = std::pow(1.005, day) * (day < 200 ? 1 : 2);
    history.push_back({1.0 * day, level * std::exp(0.02 * normal(random)), std::to_string(day)});
  }
  EXPECT_NEAR(date_noise(history).deviation, 0.02, 0.003);
}

TEST(Gate, OneLaunchASideIsNeverAVerdict) {
  const Judgement judgement = judge_slowdown({{1, 9}}, {{0, 1}}, 0.05);
  EXPECT_EQ(judgement.verdict, Verdict::inconclusive);
  EXPECT_EQ(judgement.more_launches, 2);
}

TEST(Gate, AccuracyMustFallBeyondTheSpreadBetweenSeeds) {
  const MetricInfo accuracy{.name = "top1", .unit = "fraction", .better = Better::higher};
  EXPECT_FALSE(metric_worsening(accuracy, {0.78, 0.79}, {0.80, 0.82, 0.78}));
  EXPECT_FALSE(metric_worsening(accuracy, {0.98, 0.99}, {0.80, 0.82, 0.78}));
  EXPECT_NEAR(metric_worsening(accuracy, {0.60, 0.62}, {0.80, 0.82, 0.78}).value_or(0), 0.19, 1e-9);
}

TEST(Gate, AMetricThatIsBetterWhenLowerMustRise) {
  const MetricInfo perplexity{.name = "perplexity", .better = Better::lower};
  EXPECT_FALSE(metric_worsening(perplexity, {20, 21}, {30, 31, 29}));
  EXPECT_FALSE(metric_worsening(perplexity, {31, 32}, {30, 31, 29}));
  EXPECT_NEAR(metric_worsening(perplexity, {40, 41}, {30, 31, 29}).value_or(0), 10.5, 1e-9);
}

TEST(Gate, TheLeastWorseningIsInPointsForAFractionAndRelativeForOtherUnits) {
  const MetricInfo error_rate{.name = "error_rate", .unit = "fraction", .better = Better::lower};
  EXPECT_FALSE(metric_worsening(error_rate, {0.104}, {0.1, 0.1}));
  EXPECT_TRUE(metric_worsening(error_rate, {0.106}, {0.1, 0.1}));
  const MetricInfo distance{.name = "distance", .unit = "m", .better = Better::lower};
  for (const double scale : {1e-4, 1e4}) {
    EXPECT_FALSE(metric_worsening(distance, {1.004 * scale}, {scale, scale}));
    EXPECT_TRUE(metric_worsening(distance, {1.006 * scale}, {scale, scale}));
  }
}

TEST(Inference, MatchesStudentsTable) { EXPECT_NEAR((Estimate{0, 1, 9}.margin(0.025)), 2.262, 1e-3); }

}  // namespace
}  // namespace lockstep
