#pragma once

#include "analyzer/simulator/network.hpp"
#include "record/collective_test.hpp"

namespace lockstep {

struct CurveKind {
  std::string op;
  std::string dtype;
  std::string device;

  auto operator<=>(const CurveKind&) const = default;
};

/// The measured times at each size in bytes.
using Curve = std::map<double, std::vector<double>>;
std::map<CurveKind, Curve> collective_curves(const RunList& repeats);

/// The latency is that of the smallest sizes, and the slope that of least squares through it, which the
/// largest decide.
LinkModel fit_line(const Curve& curve);

/// One collective at one size. The bandwidths are nccl-tests', in GB/s.
struct CollectivePoint {
  double bytes = 0;
  double median_s = 0;
  std::optional<double> p99_s = {};  ///< Absent where the source kept only averages.
  std::optional<double> algbw = {};
  std::optional<double> busbw = {};
  std::size_t samples = 0;
};

/// One operation, data type and device, over the repeats of one case or in one collective test.
struct CollectiveCurve {
  const Run* run = nullptr;  ///< The first repeat.
  CurveKind kind = {};
  double fit_latency_s = 0;
  std::optional<double> fit_gbps = {};
  std::vector<CollectivePoint> points = {};  ///< The smallest first.

  /// The size with the highest bus bandwidth.
  const CollectivePoint& peak() const;
};

struct CollectiveTimes {
  RunList runs = {};  ///< Those that timed collectives.
  std::vector<CollectiveCurve> curves = {};
};

CollectiveTimes collective_times(const RunList& runs);

}  // namespace lockstep
