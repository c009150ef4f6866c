// Turns our own trials, and collective tests of two hosts, into measurements of links that are alike.

#pragma once

#include <array>

#include "analyzer/analysis/acceptance/expectation.hpp"
#include "analyzer/analysis/acceptance/sustained_rate.hpp"

namespace lockstep {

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
