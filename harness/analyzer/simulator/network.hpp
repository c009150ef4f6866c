#pragma once

#include <optional>
#include <vector>
#include "analyzer/simulator/transmission.hpp"

namespace lockstep {

/// A collective takes a latency for each hop, and its bus bytes at the bandwidth.
struct LinkModel {
  double latency_s = 0;
  double s_per_byte = 0;
};

/// A measured time, with the hops and bus bytes that it covered.
struct LinkSample {
  double hops;
  double bus_bytes;
  double seconds;
};

/// A collective of up to this many bytes shows the latency alone.
constexpr double latency_bound_bytes = 1024;

/// Least squares with no negative term. Samples that cannot tell the two terms apart give bandwidth alone.
std::optional<LinkModel> fit_link(const std::vector<LinkSample>& samples);

/// Says how long a collective takes once all its workers have arrived.
class Network {
 public:
  virtual ~Network() = default;

  virtual Prediction time(const Transmission& sent) const = 0;

  /// The link that sets that time. Nothing where bytes are unknown, or the link counts as free.
  virtual std::optional<LinkModel> link(const Transmission& sent) const = 0;
};

/// Where only one host was measured, a network may be ten times slower than its links within, or faster.
constexpr LogSpread unseen_network_spread = {0.4, 1.4};

/// Two hosts say little about more, which may be slower or faster. This is added for each doubling.
constexpr double beyond_two_hosts_error = 0.4;

}  // namespace lockstep
