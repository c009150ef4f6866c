#include <gtest/gtest.h>

#include "record/rank_position.hpp"

namespace lockstep {
namespace {

using Change = StallClock::Change;

/// Looks at a rank twice a second, as it makes steps of `step_s` and pauses.
class StalledRank {
 public:
  void train(int count, double step_s) {
    for (int step = 0; step < count; ++step) {
      wait(step_s);
      ++steps_;
    }
  }

  /// How long after it began the last stall was noticed, or -1.
  double wait(double seconds) {
    double noticed_s = -1;
    for (int look = 0; look < 2 * seconds; ++look) {
      now_s_ += 0.5;
      if (clock.look(now_s_, steps_ + stirrings, steps_) == Change::stalled) noticed_s = look / 2.0;
    }
    return noticed_s;
  }

  StallClock clock;
  double stirrings = 0;

 private:
  double now_s_ = 0;
  double steps_ = 0;
};

TEST(StallClock, WaitsForFiveSecondsOrThreeSteps) {
  for (const auto& [step_s, patience_s] : {std::pair(1.0, 5.0), std::pair(4.0, 12.0)}) {
    StalledRank rank;
    rank.train(5, step_s);
    EXPECT_EQ(rank.wait(60), patience_s);
  }
}

TEST(StallClock, LearnsStepsThatTakeMinutes) {
  StalledRank rank;
  rank.train(3, 137);
  EXPECT_EQ(rank.wait(140), -1);
  EXPECT_FALSE(rank.clock.is_stalled());
}

TEST(StallClock, ExpectsAPauseThatItHasSeenButNotTheStartUp) {
  StalledRank rank;
  rank.wait(100);
  rank.train(9, 1);
  EXPECT_EQ(rank.wait(20), 5);
  rank.train(9, 1);
  EXPECT_EQ(rank.wait(20), -1);
}

TEST(StallClock, ADyingRankIsStillStalled) {
  StalledRank rank;
  rank.train(5, 1);
  rank.wait(60);
  const double since_s = rank.clock.progress_s();
  ++rank.stirrings;
  rank.wait(1);
  EXPECT_TRUE(rank.clock.is_stalled());
  EXPECT_EQ(rank.clock.progress_s(), since_s);
}

}  // namespace
}  // namespace lockstep
