#include "trainer/tasks/collectives/link_timing.hpp"

#include <ATen/ops/arange.h>
#include <ATen/ops/zeros.h>

#include <torch/csrc/distributed/c10d/PrefixStore.hpp>

#include <cmath>

#include "core/stats.hpp"
#include "trainer/tasks/collectives/trial_log.hpp"

namespace lockstep {
namespace {

constexpr std::int64_t latency_repeats = 30;
constexpr std::int64_t largest_message_bytes = std::int64_t{512} << 20;

/// A link is watched in this many stretches, and for up to `longest_watch` times as long if they disagree.
constexpr double stretches = 10;
constexpr double longest_watch = 3;

/// A message of one size in one direction, with a one-byte answer.
class Trips {
 public:
  Trips(Communicator& group, Device& device, int other, bool sends, std::int64_t bytes)
      : group_(group), device_(device), other_(other), sends_(sends) {
    constexpr std::int64_t period = 251;
    pattern_ = at::arange(1, period + 1, at::device(device.where()).dtype(at::kByte))
                   .repeat(bytes / period + 1)
                   .narrow(0, 0, bytes);
    message_ = sends ? pattern_ : at::zeros({bytes}, pattern_.options());
    answer_ = at::zeros({1}, pattern_.options());
    first_s_ = time(1).front();
    arrived_whole_ = message_.equal(pattern_);
  }

  std::vector<double> time(std::int64_t repeats) {
    return time_repeats(device_, repeats, [&] {
      if (sends_) {
        group_.run({.op = Op::exchange, .input = message_, .to = other_});
        group_.run({.op = Op::exchange, .output = answer_, .from = other_});
      } else {
        group_.run({.op = Op::exchange, .output = message_, .from = other_});
        group_.run({.op = Op::exchange, .input = answer_, .to = other_});
      }
    });
  }

  double first_s() const { return first_s_; }

  /// Of the first message and the latest.
  bool arrived_whole() const { return arrived_whole_ && message_.equal(pattern_); }

 private:
  Communicator& group_;
  Device& device_;
  int other_;
  bool sends_;
  at::Tensor pattern_;
  at::Tensor message_;
  at::Tensor answer_;
  double first_s_ = 0;
  bool arrived_whole_ = true;
};

/// One pause of a busy host should not fail a link, and a link that flaps should. Watching on tells them
/// apart.
bool has_watched_enough(const std::vector<double>& seconds, double watched_s, double wanted_s) {
  constexpr double steady_error = 0.02;
  const auto count = static_cast<double>(seconds.size());
  if (count < 3 || watched_s < wanted_s) return false;
  const double error = std::sqrt(squared_deviations(seconds) / (count - 1) / count) / mean(seconds);
  return error <= steady_error || watched_s >= longest_watch * wanted_s;
}

class LinkTimer {
 public:
  LinkTimer(LinkEnd& end, Communicator& group, Device& device, int other, const CollectivesConfig& config)
      : end_(end), group_(group), device_(device), other_(other), config_(config) {}

  LinkTimes run() {
    times_.round_trips_s = Trips(group_, device_, other_, end_.place == 0, 1).time(latency_repeats);
    for (const int sender : {0, 1}) {
      sends_ = end_.place == sender;
      Transfers& transfers = times_.from.at(sender);
      const double trip_s = grow_message(transfers);
      watch(transfers, trip_s);
      const bool is_wrong = transfers.wrong_values || !trips_->arrived_whole();
      transfers.wrong_values = end_.trade(is_wrong ? "wrong" : "") == "wrong" || is_wrong;
    }
    return times_;
  }

 private:
  /// The ends must make the same calls, so they both go by the sender's figure.
  std::int64_t senders(std::int64_t own) {
    const std::int64_t theirs = std::stoll(end_.trade(std::to_string(own)));
    return sends_ ? own : theirs;
  }

  /// Until the rate is level, since a small message would show the link's latency. Gives the time of a trip.
  double grow_message(Transfers& transfers) {
    constexpr std::int64_t growth = 4;
    constexpr double ample_s = 0.05;
    const double least_s = 20 * quantile(times_.round_trips_s, 0.25);
    double smaller_s = 0;
    for (transfers.bytes = static_cast<std::int64_t>(config_.link_mb * 1024 * 1024);;
         transfers.bytes *= growth) {
      trips_.emplace(group_, device_, other_, sends_, transfers.bytes);
      // The best of a few, or one pause of a host would end the growth.
      const std::int64_t probes = senders(trips_->first_s() < 4 * ample_s ? 4 : 1);
      const double trip_s = least(trips_->time(probes));
      times_.carried_bytes += static_cast<double>((1 + probes) * transfers.bytes);
      transfers.wrong_values = transfers.wrong_values || !trips_->arrived_whole();
      const bool gained = smaller_s == 0 || transfers.bytes < (1 << 20) || growth * smaller_s > 1.05 * trip_s;
      const bool grows = growth * transfers.bytes <= largest_message_bytes &&
                         (trip_s < least_s || (gained && trip_s < ample_s));
      if (senders(grows ? 1 : 0) == 0) return trip_s;
      smaller_s = trip_s;
    }
  }

  void watch(Transfers& transfers, double trip_s) {
    const std::int64_t stretch = std::max(1LL, std::llround(config_.link_s / stretches / (trip_s + 1e-6)));
    double watched_s = 0;
    while (const std::int64_t repeats =
               senders(has_watched_enough(transfers.seconds, watched_s, config_.link_s) ? 0 : stretch)) {
      const std::vector<double> seconds = trips_->time(repeats);
      watched_s += sum(seconds);
      transfers.seconds.push_back(mean(seconds));
      times_.carried_bytes += static_cast<double>(repeats * transfers.bytes);
    }
  }

  LinkEnd& end_;
  Communicator& group_;
  Device& device_;
  int other_;
  const CollectivesConfig& config_;
  bool sends_ = false;
  std::optional<Trips> trips_;
  LinkTimes times_;
};

}  // namespace

LinkEnd::LinkEnd(const Store& round, const LinkTurn& turn, int rank)
    : place(rank == turn.first ? 0 : 1),
      peer(place == 0 ? turn.second : turn.first),
      store(c10::make_intrusive<c10d::PrefixStore>(std::to_string(turn.first), round)) {}

std::string LinkEnd::trade(const std::string& text) {
  const int number = trades_++;
  put_text(*store, fmt::format("trade/{}/{}", number, place), "=" + text);
  return get_text(*store, fmt::format("trade/{}/{}", number, 1 - place)).substr(1);
}

LinkTimes time_link(LinkEnd& end, Communicator& group, Device& device, int other,
                    const CollectivesConfig& config) {
  return LinkTimer(end, group, device, other, config).run();
}

}  // namespace lockstep
