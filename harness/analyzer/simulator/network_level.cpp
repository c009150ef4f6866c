#include "analyzer/simulator/network_level.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "core/stats.hpp"

namespace lockstep {
namespace {

/// What a doubling of the hosts is taken to add to the error where no back-test says otherwise, and how many
/// back-tests that belief counts as.
constexpr double usual_error_per_doubling = 0.1;
constexpr double usual_error_weight = 0.5;

/// Measuring the very same collective again differs by about this.
constexpr double repeat_error = 0.03;

/// A doubling of the size, and another operation, as doublings of the hosts.
constexpr double doubled_size_distance = 0.25;
constexpr double other_op_distance = 1;

double nearest_size(const std::map<double, double>& seconds, double bytes) {
  const auto above = seconds.lower_bound(bytes);
  if (above == seconds.begin()) return above->first;
  const double below = std::prev(above)->first;
  return above == seconds.end() || bytes / below < above->first / bytes ? below : above->first;
}

/// `bytes` must lie within the measured sizes.
double interpolated_seconds(const std::map<double, double>& seconds, double bytes) {
  const auto above = seconds.lower_bound(bytes);
  if (above->first == bytes) return above->second;
  const auto below = std::prev(above);
  return std::lerp(below->second, above->second, (bytes - below->first) / (above->first - below->first));
}

double cluster_distance(const Transmission& one, const Transmission& other) {
  return doublings_between(one.among.hosts, other.among.hosts) +
         doublings_between(one.among.per_host(), other.among.per_host()) +
         doublings_between(one.sharing, other.sharing);
}

double distance_between(const Transmission& anchor, const Transmission& sent) {
  return cluster_distance(anchor, sent) + (anchor.op == sent.op ? 0 : other_op_distance) +
         doubled_size_distance * doublings_between(anchor.bytes, std::max(sent.bytes, 1.0));
}

/// Caches, socket buffers and a link's burst all flatter a small message, so its rate says little of a large
/// one's. From about 16 MB on, the rate has settled.
double error_beyond_largest_size(double largest_bytes, double bytes, bool was_all_latency) {
  constexpr double settled_bytes = 16e6;
  constexpr double error_per_doubled_size = 0.35;
  constexpr double error_of_unseen_rate = 0.7;
  if (bytes <= 2 * largest_bytes) return 0;
  const double doublings = std::max(0.0, std::log2(std::min(bytes, settled_bytes) / largest_bytes) - 1);
  return std::clamp(error_per_doubled_size * doublings, was_all_latency ? error_of_unseen_rate : 0,
                    unseen_network_spread.above);
}

Transmission of_size(const Transmission& kind, double bytes) { return kind.carrying(kind.op, bytes); }

}  // namespace

NetworkLevel::NetworkLevel(std::string backend, const MeasuredTransmissions& times, bool swept,
                           const MeasuredTransmissions& for_latency)
    : backend_(std::move(backend)) {
  std::map<Transmission, std::map<double, std::vector<double>>> repeats;
  for (const auto& [sent, seconds] : times) repeats[of_size(sent, 0)][sent.bytes].push_back(seconds);
  for (const auto& [kind, sizes] : repeats) {
    SizeCurve curve{kind, {}, {}};
    std::vector<LinkSample> samples;
    for (const auto& [bytes, seconds] : sizes) {
      const double middle_s = curve.seconds[bytes] = median(seconds);
      if (swept)
        curve.disagreement[bytes] = {std::log(middle_s / least(seconds)) / deviations_for_90,
                                     std::log(greatest(seconds) / middle_s) / deviations_for_90};
      samples.push_back({1, of_size(kind, bytes).bus_bytes(), curve.seconds[bytes]});
    }
    if (swept && sizes.size() > 2) curve.s_per_byte = fit_link(samples).value_or(LinkModel()).s_per_byte;
    curves_.push_back(std::move(curve));
  }
  fit_latency(swept ? times : for_latency);
  knows_latency_ = knows_latency_ || std::ranges::any_of(curves_, [](const SizeCurve& curve) {
                     return curve.s_per_byte.has_value();
                   });
  add_back_tests();
}

void NetworkLevel::fit_latency(const MeasuredTransmissions& times) {
  std::vector<double> small;
  std::vector<LinkSample> samples;
  std::set<std::pair<double, double>> distinct;
  for (const auto& [sent, seconds] : times) {
    const double hops = hop_count(backend_, sent);
    if (sent.bytes <= latency_bound_bytes) small.push_back(seconds / hops);
    samples.push_back({hops, sent.bus_bytes(), seconds});
    distinct.emplace(hops, sent.bus_bytes());
  }
  knows_latency_ = !small.empty() || distinct.size() > 2;
  latency_s_ = small.empty() ? fit_link(samples).value_or(LinkModel()).latency_s : median(small);
  // Two times fit any latency and bandwidth exactly, and more hosts may as well have lowered the bandwidth.
  if (!knows_latency_) latency_s_ /= 2;
}

void NetworkLevel::add_back_tests() {
  for (const SizeCurve& curve : curves_) {
    const SizeCurve* smaller = nullptr;
    for (const SizeCurve& other : curves_) {
      if (other.kind.op == curve.kind.op && other.kind.among.workers < curve.kind.among.workers &&
          other.seconds.rbegin()->first > latency_bound_bytes &&
          (smaller == nullptr ||
           cluster_distance(other.kind, curve.kind) < cluster_distance(smaller->kind, curve.kind)))
        smaller = &other;
    }
    if (smaller == nullptr) continue;
    for (const auto& [bytes, seconds] : curve.seconds) {
      const Transmission sent = of_size(curve.kind, bytes);
      const Parts predicted = parts_from(*smaller, sent);
      back_tests_.push_back({bytes, std::log((predicted.bandwidth_s + predicted.latency_s) / seconds),
                             std::max(0.5, distance_between(predicted.anchor, sent)),
                             smaller->kind.among.hosts, curve.kind.among.hosts});
    }
  }
  if (std::ranges::any_of(back_tests_, [](const BackTest& test) { return test.from_hosts > 2; }))
    std::erase_if(back_tests_, [](const BackTest& test) { return test.from_hosts <= 2; });
}

const NetworkLevel::SizeCurve& NetworkLevel::nearest_curve(const Transmission& sent) const {
  return *std::ranges::min_element(curves_, {}, [&](const SizeCurve& curve) {
    const bool lacks_bandwidth =
        sent.bytes > latency_bound_bytes && curve.seconds.rbegin()->first <= latency_bound_bytes;
    return std::tuple(lacks_bandwidth,
                      distance_between(of_size(curve.kind, nearest_size(curve.seconds, sent.bytes)), sent),
                      -curve.kind.among.workers);
  });
}

NetworkLevel::Parts NetworkLevel::parts_from(const SizeCurve& curve, const Transmission& sent) const {
  constexpr double most_ring_latencies = 4;
  const auto& [smallest, smallest_s] = *curve.seconds.begin();
  const Transmission measured =
      of_size(curve.kind, std::clamp(sent.bytes, smallest, curve.seconds.rbegin()->first));
  const double seconds = interpolated_seconds(curve.seconds, measured.bytes);
  const double hops = hop_count(backend_, measured);
  double latency_s =
      curve.s_per_byte ? seconds - measured.bus_bytes() * *curve.s_per_byte : hops * latency_s_;
  // A ring's hops multiply whatever is taken for latency, and a large message's excess is seldom that.
  if (goes_around_a_ring(backend_, sent.op))
    latency_s = std::min(latency_s, most_ring_latencies * smallest_s);
  // Beyond the largest size, a time that was all latency would never grow.
  const double most_latency_s = sent.bytes > measured.bytes ? 0.9 * seconds : seconds;
  const bool was_all_latency = latency_s > most_latency_s;
  latency_s = std::clamp(latency_s, 0.0, most_latency_s);
  return {(seconds - latency_s) * sent.bus_bytes() / measured.bus_bytes(),
          latency_s * hop_count(backend_, sent) / hops,
          of_size(curve.kind, nearest_size(curve.seconds, sent.bytes)),
          error_beyond_largest_size(measured.bytes, sent.bytes, was_all_latency)};
}

NetworkLevel::Parts NetworkLevel::parts(const Transmission& sent) const {
  return parts_from(nearest_curve(sent), sent);
}

/// Some sizes are far rougher than others, since NCCL switches protocols, so near sizes count most.
double NetworkLevel::error_per_doubling(double bytes) const {
  constexpr double width_in_doublings = 2;
  double squares = usual_error_weight * std::pow(usual_error_per_doubling, 2);
  double weights = usual_error_weight;
  for (const BackTest& test : back_tests_) {
    const double weight =
        std::exp(-std::pow(doublings_between(test.bytes, std::max(bytes, 1.0)) / width_in_doublings, 2) / 2);
    squares += weight * test.log_error * test.log_error / test.doublings;
    weights += weight;
  }
  return std::sqrt(squares / weights);
}

LogSpread NetworkLevel::spread(const Transmission& sent) const {
  const Transmission anchor = parts(sent).anchor;
  const double error =
      std::hypot(repeat_error, error_per_doubling(sent.bytes) * std::sqrt(distance_between(anchor, sent)));
  const bool is_beyond_two_hosts = anchor.among.hosts == 2 && sent.among.hosts > 2;
  const double beyond =
      is_beyond_two_hosts ? beyond_two_hosts_error * std::sqrt(doublings_between(2, sent.among.hosts)) : 0;
  const std::map<double, LogSpread>& known = nearest_curve(sent).disagreement;
  const LogSpread among_sweeps = known.contains(anchor.bytes) ? known.at(anchor.bytes) : LogSpread();
  return {std::hypot(error, beyond, among_sweeps.below), std::hypot(error, beyond, among_sweeps.above)};
}

std::optional<double> NetworkLevel::error_on_most_hosts() const {
  int most = 0;
  for (const BackTest& test : back_tests_) most = std::max(most, test.hosts);
  std::vector<double> errors;
  for (const BackTest& test : back_tests_) {
    if (test.hosts == most && test.from_hosts > 2) errors.push_back(std::abs(std::expm1(test.log_error)));
  }
  return errors.empty() ? std::nullopt : std::optional(median(errors));
}

}  // namespace lockstep
