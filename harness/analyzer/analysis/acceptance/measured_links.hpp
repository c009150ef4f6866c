// Turns our own trials, and collective tests of two hosts, into measurements of links that are alike.

#pragma once

#include <array>
#include "analyzer/analysis/acceptance/expectation.hpp"
#include "analyzer/analysis/collectives.hpp"

namespace lockstep {

// The one rate that stands for a link or a collective, whichever tool timed it.

/// Training sends large messages for hours, so this is the mean over time at the largest sizes.
struct SustainedRate {
  double gbps = 0;
  double bytes = 0;       ///< The largest size.
  double best_gbps = 0;   ///< Over the best quarter of the time at that size.
  double peak_gbps = 0;   ///< At the best size.
  bool is_level = false;  ///< If not, a larger size would be faster, and `gbps` is only a lower bound.
};

/// `factor` times a size is what travels. Leaves out the sizes above `most_bytes`; one must remain.
SustainedRate sustained_rate(const Curve& curve, double factor, int ranks, double most_bytes = 1e300);

/// The share of an operation's bus bandwidth that must have crossed between hosts. NCCL may sum within each
/// host first, and then sends less across than the ring that the bus bandwidth assumes.
double share_proved_of_links(const Run& test, const std::string& op);

/// A network card of a host. Its name is empty if the run could not tell it.
struct NetworkCard {
  int first_rank = 0;  ///< Of its host, which orders the hosts before their names do.
  std::string host;
  std::string name;

  auto operator<=>(const NetworkCard&) const = default;
};

/// What a link's rate is the rate of.
enum class LinkSpan : std::uint8_t {
  card,   ///< One rank on each host.
  rail,   ///< One of several communicators that ran at once.
  hosts,  ///< All the ranks of both hosts, through whichever cards NCCL chose.
  gpu,    ///< The same, but the operation's bus bandwidth is what each GPU gets.
};

/// One measurement between two hosts. End 0 is on the earlier host.
struct MeasuredLink {
  const Run* run = nullptr;
  std::array<int, 2> ranks = {};
  std::array<NetworkCard, 2> cards = {};
  LinkSpan span = LinkSpan::card;
  std::string kind = {};  ///< Equal for measurements that can be compared.

  std::optional<SustainedRate> rate = {};  ///< In the slower direction. Absent if the test ended too early.
  std::array<std::optional<double>, 2> gbps_from = {};  ///< Where the directions were timed apart.
  std::optional<double> round_trip_s = {};
  std::optional<std::string> connect_error = {};  ///< There if the cards could not connect.
  bool wrong_values = false;

  /// For a test of many sizes, its times, and what travels of a size.
  Curve curve = {};
  double factor = 1;
  double share_proved = 1;  ///< See share_proved_of_links().

  bool is_one_connection = false;  ///< Whether it ran over TCP, in which a processor may set the rate.
  Expectation expectation = {};
  Outcome outcome = Outcome::unproven;

  double gbps() const { return rate ? rate->gbps : 0; }
  bool is_slow() const { return outcome == Outcome::slow; }
  bool is_within_host() const { return cards[0].host == cards[1].host; }
};

/// Not yet judged, but with the rate that the hosts give for their cards.
std::vector<MeasuredLink> measured_links(const Run& run);

}  // namespace lockstep
