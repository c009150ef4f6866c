#include "analyzer/analysis/acceptance/measured_links.hpp"

#include <algorithm>

#include "core/stats.hpp"

namespace lockstep {

SustainedRate sustained_rate(const Curve& curve, double factor, int ranks, double most_bytes) {
  constexpr double large_bytes = 256 << 20;
  const auto gbps_of = [&](const TimedSize& size) {
    return 8e-9 * factor * size.bytes / std::max(size.seconds, 1e-12);
  };
  SustainedRate rate;
  std::vector<TimedSize> sizes;
  TimedSize large;
  for (const auto& [bytes, seconds] : curve) {
    if (bytes > most_bytes) break;
    const TimedSize& size = sizes.emplace_back(TimedSize{bytes, mean(seconds)});
    if (bytes >= large_bytes) large = {large.bytes + bytes, large.seconds + size.seconds};
    rate.peak_gbps = std::max(rate.peak_gbps, gbps_of(size));
    rate.best_gbps = gbps_of({bytes, quantile(seconds, 0.25)});
  }
  rate.bytes = sizes.back().bytes;
  rate.gbps = large.bytes > 0 ? std::min(gbps_of(sizes.back()), gbps_of(large)) : gbps_of(sizes.back());
  // Sizes that rise in small steps hardly differ in their rates, level or not.
  const auto smaller = std::find_if(sizes.rbegin(), sizes.rend(),
                                    [&](const TimedSize& size) { return 1.99 * size.bytes <= rate.bytes; });
  rate.is_level =
      is_level(smaller == sizes.rend() ? std::nullopt : std::optional(*smaller), sizes.back(), ranks);
  return rate;
}

double share_proved_of_links(const Run& test, const std::string& op) {
  const int hosts = test.setup.hosts.value_or(0);
  if (op != "all_reduce" || hosts < 2 || test.workers <= hosts || is_held_to_ring(test)) return 1;
  return bus_factor(op, hosts) / bus_factor(op, test.workers);
}

}  // namespace lockstep
