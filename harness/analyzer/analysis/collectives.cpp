#include "analyzer/analysis/collectives.hpp"

#include <algorithm>

#include "analyzer/analysis/cases.hpp"
#include "core/stats.hpp"

namespace lockstep {
namespace {

/// A collective test does not record NCCL's settings, so two that look alike need not be repeats.
std::vector<Case> cases_with_tests_apart(const RunList& runs) {
  std::vector<Case> cases;
  for (const Case& each : cases_of(runs)) {
    if (!is_collective_test(each.first())) {
      cases.push_back(each);
      continue;
    }
    for (const Run* test : each.repeats) cases.push_back({{test}});
  }
  return cases;
}

}  // namespace

const CollectivePoint& CollectiveCurve::peak() const {
  return *std::ranges::max_element(points, {},
                                   [](const CollectivePoint& point) { return point.busbw.value_or(0); });
}

CollectiveTimes collective_times(const RunList& runs) {
  CollectiveTimes times{runs_where(runs, [](const Run& run) { return run.is<CollectiveTrials>(); })};
  for (const Case& each : cases_with_tests_apart(times.runs)) {
    const bool averaged = std::ranges::any_of(
        each.repeats, [](const Run* run) { return std::ranges::any_of(run->trials(), &Trial::averaged); });
    for (const auto& [kind, sizes] : collective_curves(each.repeats)) {
      const LinkModel line = fit_line(sizes);
      const double factor = bus_factor(kind.op, each.first().workers);
      const double algbw_factor = algorithm_factor(kind.op, each.first().workers);
      CollectiveCurve curve{&each.first(), kind, line.latency_s, divide(8e-9 * factor, line.s_per_byte)};
      for (const auto& [bytes, seconds] : sizes) {
        const double median_s = median(seconds);
        curve.points.push_back({.bytes = bytes,
                                .median_s = median_s,
                                .p99_s = averaged ? std::nullopt : std::optional(quantile(seconds, 0.99)),
                                .algbw = divide(algbw_factor * bytes / 1e9, median_s),
                                .busbw = divide(factor * bytes / 1e9, median_s),
                                .samples = seconds.size()});
      }
      times.curves.push_back(std::move(curve));
    }
  }
  return times;
}

}  // namespace lockstep
