#include "analyzer/analysis/acceptance/links.hpp"

#include <algorithm>
#include <set>

#include "analyzer/analysis/inference.hpp"
#include "core/stats.hpp"

namespace lockstep {
namespace {

/// Headers take 6% of a card from TCP. In the healthy logs that we have, sendrecv gets 78 to 88% of the
/// 400 Gbit/s that their cards are presumed to have.
constexpr double least_share_over_tcp = 0.8;
constexpr double least_share_over_rdma = 0.7;

constexpr double least_share_of_best_cards = 0.8;
constexpr double least_share_of_own_best = 0.8;
constexpr double least_share_of_own_peak = 0.7;

/// A rate that a processor sets moves with the host's other work.
constexpr double least_share_if_processor_bound = 0.5;

bool is_processor_bound(const MeasuredLink& link) {
  return link.is_one_connection && (!link.expectation.rated || link.expectation.rated > one_connection_gbps);
}

/// The measurements of one kind. Bandwidth grows with the size, so one that stopped before its rate was level
/// is held only to what its peers had reached by then.
class PeerLinks {
 public:
  void add(const MeasuredLink& link) {
    links_.push_back(&link);
    ends_.insert(link.cards);
    for (const NetworkCard& card : link.cards) {
      if (link.rate->is_level) best_gbps_[card] = std::max(best_gbps_[card], link.gbps());
    }
  }

  void hold(MeasuredLink& link) {
    constexpr double latency_bound_below = 1 << 20;
    if (!link.rate->is_level && link.rate->bytes < latency_bound_below) return;
    const auto [usual_gbps, threshold] = standard_at(link.rate->is_level ? 0 : link.rate->bytes);
    if (ends_.size() > 1 && usual_gbps > 0) link.expectation.of_peers = usual_gbps;
    link.expectation.require_by_peers(is_processor_bound(link)
                                          ? std::min(threshold, least_share_if_processor_bound * usual_gbps)
                                          : threshold);
    if (link.rate->is_level) link.expectation.require_by_peers(floor_of_lagging_card(link));
  }

 private:
  /// A fabric with tiers has fast and slow links, but each card has a fast one. So a card whose best link is
  /// far behind the other cards' is slow, however many such cards there are. Zero if the link has no such
  /// card.
  double floor_of_lagging_card(const MeasuredLink& link) {
    const double share =
        is_processor_bound(link) ? least_share_if_processor_bound : least_share_of_best_cards;
    if (!usual_best_gbps_) {
      std::vector<double> rates;
      for (const auto& [card, gbps] : best_gbps_) rates.push_back(gbps);
      usual_best_gbps_ = usual_rate(rates, share);
    }
    const double floor = share * *usual_best_gbps_;
    return std::min(best_gbps_.at(link.cards[0]), best_gbps_.at(link.cards[1])) < floor ? floor : 0;
  }

  /// Zero stands for any size at which the rate is level.
  std::pair<double, double> standard_at(double bytes) {
    const auto [known, is_new] = standards_.try_emplace(bytes);
    if (!is_new) return known->second;
    std::vector<double> rates;
    for (const MeasuredLink* link : links_) {
      if (bytes == 0 ? link->rate->is_level : link->rate->bytes == bytes) {
        if (bytes > 0 || floor_of_lagging_card(*link) == 0) rates.push_back(link->gbps());
      } else if (link->curve.contains(bytes)) {
        rates.push_back(sustained_rate(link->curve, link->factor, link->run->workers, bytes).gbps);
      }
    }
    const double threshold = slow_threshold(rates);
    std::erase_if(rates, [&](double rate) { return rate < threshold; });
    return known->second = {median(rates), threshold};
  }

  std::vector<const MeasuredLink*> links_;
  std::set<std::array<NetworkCard, 2>> ends_;
  std::map<NetworkCard, double> best_gbps_;
  std::optional<double> usual_best_gbps_;
  std::map<double, std::pair<double, double>> standards_;
};

void hold_to_cards_and_itself(MeasuredLink& link) {
  const SustainedRate& rate = *link.rate;
  Expectation& expectation = link.expectation;
  if (const std::optional<double> rated = expectation.rated) {
    const double share = link.is_one_connection ? least_share_over_tcp : least_share_over_rdma;
    const double within_reach = link.is_one_connection ? std::min(*rated, one_connection_gbps) : *rated;
    expectation.require(share * *rated, rate.is_level ? share * within_reach : 0);
  }
  if (!rate.is_level || link.is_within_host()) return;
  expectation.require((is_processor_bound(link) ? least_share_if_processor_bound : least_share_of_own_best) *
                      rate.best_gbps);
  expectation.require(least_share_of_own_peak * rate.peak_gbps);
}

void judge_link(MeasuredLink& link, PeerLinks& peers, std::optional<double> min_gbps) {
  peers.hold(link);
  hold_to_cards_and_itself(link);
  const bool is_level = link.rate->is_level;
  if (min_gbps) {
    const double by_peers = link.gbps() < link.expectation.fails_below ? *min_gbps : 0;
    link.expectation.set_limit(*min_gbps, std::max(is_level ? *min_gbps * link.share_proved : 0, by_peers));
  }
  link.outcome = link.connect_error ? Outcome::slow : link.expectation.judge(link.gbps());
  // Small sizes show neither the link's rate nor whether it holds up at large ones.
  if (!is_level && !min_gbps && !link.expectation.rated && !link.is_slow()) link.outcome = Outcome::unproven;
}

/// The lower, the more the measurement says.
std::pair<int, double> standing_of(const MeasuredLink& link) {
  if (link.is_slow()) return {0, link.gbps() / (link.expectation.required + 1e-12)};
  return {link.rate ? 1 + static_cast<int>(link.outcome) : 4, link.gbps()};
}

std::vector<MeasuredLink> one_for_each_two_cards(const std::vector<MeasuredLink>& measured) {
  std::map<std::array<NetworkCard, 2>, const MeasuredLink*> standing;
  for (const MeasuredLink& link : measured) {
    const MeasuredLink*& kept = standing.emplace(link.cards, &link).first->second;
    if (standing_of(link) < standing_of(*kept)) kept = &link;
  }
  std::vector<MeasuredLink> links;
  for (const auto& [cards, link] : standing) links.push_back(*link);
  std::ranges::stable_sort(links, {},
                           [](const MeasuredLink& link) { return std::pair(!link.rate, link.gbps()); });
  return links;
}

std::vector<HostPair> host_pairs(const std::vector<MeasuredLink>& links,
                                 const std::vector<MeasuredLink>& measured,
                                 std::optional<double> max_latency_us) {
  std::map<std::tuple<int, std::string, int, std::string>, HostPair> by_hosts;
  const auto pair_of = [&](const MeasuredLink& link) -> HostPair& {
    const auto& [a, b] = link.cards;
    return by_hosts.try_emplace({a.first_rank, a.host, b.first_rank, b.host}, HostPair{link}).first->second;
  };
  for (const MeasuredLink& link : links) {
    if (HostPair& pair = pair_of(link); link.outcome > pair.worst.outcome) pair.worst = link;
  }
  for (const MeasuredLink& link : measured) {
    HostPair& pair = pair_of(link);
    ++pair.measurements;
    pair.status = std::max(pair.status, link.run->status);
    pair.wrong_values = pair.wrong_values || link.wrong_values;
    pair.greatest_latency_s = std::max(pair.greatest_latency_s, divide(link.round_trip_s, 2));
    pair.late = max_latency_us && pair.greatest_latency_s > *max_latency_us / 1e6;
    for (const std::size_t end : {0, 1}) {
      std::optional<double>& least_gbps = pair.least_gbps_from.at(end);
      if (const std::optional<double> gbps = link.gbps_from.at(end))
        least_gbps = std::min(least_gbps.value_or(*gbps), *gbps);
    }
  }
  std::vector<HostPair> pairs;
  for (auto& [hosts, pair] : by_hosts) pairs.push_back(std::move(pair));
  return pairs;
}

std::vector<CardSummary> card_summaries(const std::vector<MeasuredLink>& links) {
  std::map<NetworkCard, CardSummary> by_card;
  for (const MeasuredLink& link : links) {
    if (!link.rate) continue;
    for (const NetworkCard& card : link.cards) {
      CardSummary& summary = by_card.try_emplace(card, CardSummary{card}).first->second;
      summary.best_gbps = std::max(summary.best_gbps, link.gbps());
      ++summary.links;
      summary.slow_links += link.is_slow() ? 1 : 0;
    }
  }
  std::vector<CardSummary> cards;
  for (const auto& [card, summary] : by_card) cards.push_back(summary);
  return cards;
}

}  // namespace

std::vector<const MeasuredLink*> ClusterLinks::with(Outcome outcome) const {
  std::vector<const MeasuredLink*> found;
  for (const MeasuredLink& link : links) {
    if (link.outcome == outcome && link.rate) found.push_back(&link);
  }
  return found;
}

ClusterLinks judge_links(const RunList& runs, const AcceptanceLimits& limits) {
  std::vector<MeasuredLink> measured;
  for (const Run* run : runs) std::ranges::move(measured_links(*run), std::back_inserter(measured));
  std::map<std::string, PeerLinks> peers;
  for (const MeasuredLink& link : measured) {
    if (link.rate) peers[link.kind].add(link);
  }
  for (MeasuredLink& link : measured) {
    if (link.rate) judge_link(link, peers.at(link.kind), limits.min_gbps);
  }
  ClusterLinks result{one_for_each_two_cards(measured)};
  result.pairs = host_pairs(result.links, measured, limits.max_latency_us);
  result.cards = card_summaries(result.links);
  result.causes = causes_of(result.links);
  std::set<std::array<NetworkCard, 2>> unproven;
  for (const MeasuredLink* link : result.with(Outcome::unproven)) unproven.insert(link->cards);
  std::erase_if(measured, [&](const MeasuredLink& link) {
    return !link.rate || (link.outcome == Outcome::unproven && !unproven.contains(link.cards));
  });
  result.measurements = std::move(measured);
  return result;
}

bool flaps(const MeasuredLink& link) {
  return link.is_slow() && link.gbps() < least_share_of_own_best * link.rate->best_gbps &&
         link.rate->best_gbps >= link.expectation.required;
}

bool collapses(const MeasuredLink& link) {
  return link.is_slow() && link.gbps() < least_share_of_own_peak * link.rate->peak_gbps;
}

}  // namespace lockstep
