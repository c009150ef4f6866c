// A collective among some workers, and the algorithm that a back end runs it with.

#pragma once

#include <string>

namespace lockstep {

struct Transmission;

/// Workers that are spread as evenly as can be over hosts.
struct Cluster {
  int workers = 1;
  int hosts = 1;

  int per_host() const { return (workers + hosts - 1) / hosts; }

  /// Among a sub-group, while each of the other such groups does the same. It has no operation and no bytes
  /// yet.
  Transmission within(Cluster group) const;
  auto operator<=>(const Cluster&) const = default;
};

/// On as few hosts as can hold them.
Cluster cluster_of(int workers, int per_host);

struct Transmission {
  std::string op;
  double bytes = 0;  ///< Of the whole array, as nccl-tests counts it.
  Cluster among = {};
  double sharing = 1;  ///< How many groups send the like over the same links at the same time.

  Transmission carrying(std::string_view other_op, double other_bytes) const {
    return {std::string(other_op), other_bytes, among, sharing};
  }

  /// What crosses each link.
  double bus_bytes() const;
  auto operator<=>(const Transmission&) const = default;
};

/// Whether the messages pass through every worker in turn, so that the latency grows as the workers do.
bool goes_around_a_ring(const std::string& backend, const std::string& op);

/// How many messages follow one another, each at the cost of one latency.
double hop_count(const std::string& backend, const Transmission& sent);

/// Seconds, with the interval that is meant to hold 90% of measurements.
struct Prediction {
  double seconds = 0;
  double low_s = 0;
  double high_s = 0;
};

/// Standard deviations of the logarithm of a time, below and above its prediction.
struct LogSpread {
  double below = 0;
  double above = 0;

  Prediction around(double seconds) const;
};

/// 90% of a normal distribution lies within this many standard deviations of its mean.
constexpr double deviations_for_90 = 1.645;

/// How many times one of the two must be doubled to reach the other.
double doublings_between(double one, double other);

}  // namespace lockstep
