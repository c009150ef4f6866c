// One level of a network, within a host or between hosts, as a time for each size that was measured.

#pragma once

#include <map>
#include <vector>

#include "analyzer/simulator/network.hpp"

namespace lockstep {

struct MeasuredTransmission {
  Transmission sent;
  double seconds = 0;
};

using MeasuredTransmissions = std::vector<MeasuredTransmission>;

/// A collective's time is that of the nearest one that was measured, in two parts. One grows with the bytes
/// on each link, and the other with the hops of the back end's algorithm.
class NetworkLevel {
 public:
  struct Parts {
    double bandwidth_s = 0;
    double latency_s = 0;
    Transmission anchor = {};  ///< The nearest one that was measured.

    /// For a message far larger than any that was measured, the further deviation of `bandwidth_s`.
    double size_error = 0;
  };

  /// `times` must hold a size above latency_bound_bytes. If they are not `swept` over many sizes, they cannot
  /// show the latency by themselves, and it is fitted to `for_latency`.
  NetworkLevel(std::string backend, const MeasuredTransmissions& times, bool swept,
               const MeasuredTransmissions& for_latency = {});

  Parts parts(const Transmission& sent) const;

  /// It grows with the distance from the anchor, at the rate at which the measured clusters predict the next.
  LogSpread spread(const Transmission& sent) const;

  bool knows_latency() const { return knows_latency_; }

  /// The median of |predicted / measured - 1| on the most hosts, from fewer but more than two. Nothing if
  /// there is no such pair.
  std::optional<double> error_on_most_hosts() const;

 private:
  /// One operation on one cluster.
  struct SizeCurve {
    Transmission kind;                              ///< Without bytes.
    std::map<double, double> seconds;               ///< By bytes.
    std::optional<double> s_per_byte;               ///< Only if it is swept.
    std::map<double, LogSpread> disagreement = {};  ///< By bytes, what makes an interval hold every sweep.
  };

  /// A measured time against its prediction from the next smaller cluster.
  struct BackTest {
    double bytes = 0;
    double log_error = 0;
    double doublings = 0;
    int from_hosts = 0;
    int hosts = 0;
  };

  void fit_latency(const MeasuredTransmissions& times);
  void add_back_tests();
  const SizeCurve& nearest_curve(const Transmission& sent) const;
  Parts parts_from(const SizeCurve& curve, const Transmission& sent) const;
  double error_per_doubling(double bytes) const;

  std::string backend_;
  std::vector<SizeCurve> curves_;
  std::vector<BackTest> back_tests_;
  double latency_s_ = 0;
  bool knows_latency_ = false;
};

}  // namespace lockstep
