#include "core/stats.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace lockstep {

double sum(std::span<const double> values) { return std::accumulate(values.begin(), values.end(), 0.0); }

double mean(std::span<const double> values) {
  return values.empty() ? NAN : sum(values) / static_cast<double>(values.size());
}

double least(std::span<const double> values) { return values.empty() ? NAN : std::ranges::min(values); }
double greatest(std::span<const double> values) { return values.empty() ? NAN : std::ranges::max(values); }
double median(std::vector<double> values) { return quantile(std::move(values), 0.5); }

double squared_deviations(std::span<const double> values) {
  const double centre = mean(values);
  double squares = 0;
  for (const double value : values) squares += (value - centre) * (value - centre);
  return squares;
}

double quantile(std::vector<double> values, double fraction) {
  if (values.empty() || std::ranges::any_of(values, [](double value) { return std::isnan(value); }))
    return NAN;
  const double position = fraction * static_cast<double>(values.size() - 1);
  const auto below = values.begin() + static_cast<std::ptrdiff_t>(position);
  // Medians are a third of the work on a large run. A partition without branches narrows the search faster
  // than nth_element, whose branches on noisy times are half mispredicted.
  auto first = values.begin();
  auto last = values.end();
  for (int round = 0; round < 16 && last - first > 16; ++round) {
    const double pivot = std::clamp(*below, std::min(*first, last[-1]), std::max(*first, last[-1]));
    auto middle = first;
    for (auto each = first; each != last; ++each) {
      std::iter_swap(each, middle);
      middle += static_cast<std::ptrdiff_t>(*middle < pivot);
    }
    if (middle == first) break;
    (below < middle ? last : first) = middle;
  }
  std::nth_element(first, below, last);
  const double part = position - std::floor(position);
  return part == 0 ? *below : *below + part * (*std::min_element(below + 1, values.end()) - *below);
}

}  // namespace lockstep
