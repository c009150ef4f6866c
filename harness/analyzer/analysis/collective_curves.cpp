#include "analyzer/analysis/collectives.hpp"

#include <algorithm>
#include <cmath>

#include "core/stats.hpp"

namespace lockstep {

std::map<CurveKind, Curve> collective_curves(const RunList& repeats) {
  std::map<CurveKind, Curve> curves;
  for (const Run* run : repeats) {
    for (const Trial& trial : run->trials()) {
      if (trial.kind != Trial::Kind::collective || !std::isfinite(trial.bytes + sum(trial.seconds))) continue;
      std::vector<double>& seconds = curves[{trial.op, trial.dtype, trial.device}][trial.bytes];
      seconds.insert(seconds.end(), trial.seconds.begin(), trial.seconds.end());
    }
  }
  return curves;
}

LinkModel fit_line(const Curve& curve) {
  std::vector<double> small;
  std::vector<LinkSample> samples;
  for (const auto& [bytes, seconds] : curve) {
    samples.push_back({1, bytes, median(seconds)});
    if (bytes <= latency_bound_bytes) small.push_back(samples.back().seconds);
  }
  if (small.empty()) return fit_link(samples).value_or(LinkModel());
  LinkModel line{median(small)};
  double squares = 0;
  for (const LinkSample& sample : samples) {
    if (sample.bus_bytes <= latency_bound_bytes) continue;
    line.s_per_byte += sample.bus_bytes * (sample.seconds - line.latency_s);
    squares += sample.bus_bytes * sample.bus_bytes;
  }
  line.s_per_byte = squares > 0 ? std::max(0.0, line.s_per_byte / squares) : 0;
  return line;
}

}  // namespace lockstep
