#include "core/stats.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

namespace lockstep {
namespace {

TEST(Quantile, IsTheValueAtThatPlaceAmongTheSortedOnes) {
  for (unsigned seed = 0; seed < 300; ++seed) {
    std::mt19937 random(seed);
    std::vector<double> values(4 * (random() % 200) + 1);
    const auto distinct = seed % 3 == 0 ? 4 : 100'000;
    for (double& value : values) value = static_cast<double>(random() % distinct);
    std::vector<double> sorted = values;
    std::ranges::sort(sorted);
    for (const std::size_t quarter : {0, 1, 2, 3, 4})
      ASSERT_EQ(quantile(values, static_cast<double>(quarter) / 4), sorted[quarter * (values.size() / 4)])
          << seed;
  }
}

}  // namespace
}  // namespace lockstep
