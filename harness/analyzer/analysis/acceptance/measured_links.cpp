#include "analyzer/analysis/acceptance/measured_links.hpp"

#include <algorithm>

#include "analyzer/analysis/acceptance/clusters.hpp"
#include "catalog/backends.hpp"
#include "core/stats.hpp"
#include "core/text.hpp"
#include "record/case_rule.hpp"

namespace lockstep {
namespace {

LinkSpan span_of(const Run& test) {
  if (std::ssize(test.ranks) > test.workers) return LinkSpan::rail;
  const std::string op = tested_op(test);
  if (test.workers <= 2 || op == "sendrecv") return LinkSpan::card;
  return op == "all_to_all" ? LinkSpan::gpu : LinkSpan::hosts;
}

/// One for each data type.
std::vector<MeasuredLink> links_of_pair_test(const Run& test) {
  constexpr double latency_bytes = 1024;
  const Names hosts = hosts_of(test);
  MeasuredLink untimed{.run = &test, .span = span_of(test), .wrong_values = test.has(Flaw::wrong_values)};
  for (const std::size_t end : {0, 1}) {
    untimed.ranks.at(end) = std::ranges::find(test.ranks, hosts[end], &Worker::host)->rank;
    untimed.cards.at(end).host = hosts[end];
  }
  std::vector<MeasuredLink> links;
  for (auto& [kind, curve] : collective_curves({&test})) {
    MeasuredLink& link = links.emplace_back(untimed);
    link.kind = fmt::format("{} {} {} {}", workload_key(test), kind.dtype, test.workers, test.ranks.size());
    link.share_proved = share_proved_of_links(test, kind.op);
    link.factor = bus_factor(kind.op, test.workers) * link.share_proved;
    link.rate = sustained_rate(curve, link.factor, test.workers);
    if (curve.begin()->first <= latency_bytes) link.round_trip_s = 2 * median(curve.begin()->second);
    link.curve = std::move(curve);
  }
  return links.empty() ? std::vector{untimed} : links;
}

/// Pairs up an acceptance run's trials, which each time one direction or the round trip.
class TrialLinks {
 public:
  explicit TrialLinks(const Run& run) : run_(run), hosts_(hosts_by_rank(run)) {
    for (std::size_t rank = 0; rank < hosts_.size(); ++rank) first_ranks_.emplace(hosts_[rank], rank);
    for (const Worker& worker : run.ranks) {
      if (!worker.checkup.cards) continue;
      for (const CardFacts& card : *worker.checkup.cards) cards_[card.name][worker.host] = &card;
    }
    for (const auto& [name, by_host] : cards_) {
      std::vector<double> rates;
      for (const auto& [host, card] : by_host) rates.push_back(card->gbps.value_or(0));
      std::ranges::sort(rates);
      usual_gbps_[name] = rates[rates.size() / 2];
    }
  }

  std::vector<MeasuredLink> all() {
    // The round trips come first, since a transfer's time includes one.
    for (const Trial& trial : run_.trials()) {
      if (trial.kind == Trial::Kind::link && trial.bytes <= 1) add_round_trip(trial);
    }
    for (const Trial& trial : run_.trials()) {
      if (trial.kind == Trial::Kind::link && trial.bytes > 1) add_transfer(trial);
    }
    for (const Worker& worker : run_.ranks) {
      for (const DeadLink& dead : worker.checkup.dead_links) {
        MeasuredLink& link =
            between(worker.rank, dead.card, std::min(dead.peer, run_.workers - 1), dead.peer_card).link;
        link.gbps_from = {0.0, 0.0};
        link.rate = {.is_level = true};
        link.connect_error = dead.error;
      }
    }
    std::vector<MeasuredLink> links;
    for (auto& [ends, entry] : entries_) rate_by_cards(links.emplace_back(std::move(entry.link)));
    return links;
  }

 private:
  using End = std::pair<NetworkCard, int>;
  struct Entry {
    MeasuredLink link;
    double unhindered_trip_s = 0;
  };

  Entry& between(int rank, const std::string& card, int peer, const std::string& peer_card) {
    const End one({first_ranks_.at(hosts_.at(rank)), hosts_.at(rank), card}, rank);
    const End other({first_ranks_.at(hosts_.at(peer)), hosts_.at(peer), peer_card}, peer);
    const auto& [a, b] = std::minmax(one, other);
    Entry& entry = entries_[{a, b}];
    entry.link.run = &run_;
    entry.link.ranks = {a.second, b.second};
    entry.link.cards = {a.first, b.first};
    return entry;
  }

  void add_round_trip(const Trial& trial) {
    Entry& entry = between(trial.rank, trial.card, trial.peer, trial.peer_card);
    entry.link.round_trip_s = median(trial.seconds);
    // On busy hosts the median is mostly waiting for a processor, and would overstate the rate.
    entry.unhindered_trip_s = std::min(median(trial.seconds), 2 * least(trial.seconds));
  }

  void add_transfer(const Trial& trial) {
    constexpr double level_in_round_trips = 10;
    constexpr double shortest_watch_s = 0.1;
    auto& [link, round_trip_s] = between(trial.rank, trial.card, trial.peer, trial.peer_card);
    std::vector<double> seconds;
    for (const double each : trial.seconds) seconds.push_back(std::max(each - round_trip_s, each / 2));
    // So brief a watch cannot tell a link that flaps from one pause of a host.
    if (sum(trial.seconds) < shortest_watch_s) seconds = {median(seconds)};
    SustainedRate rate = sustained_rate({{trial.bytes, seconds}}, 1, 2);
    rate.is_level =
        rate.is_level || link.is_within_host() || mean(trial.seconds) >= level_in_round_trips * round_trip_s;
    link.gbps_from.at(trial.rank == link.ranks[0] ? 0 : 1) = rate.gbps;
    link.wrong_values = link.wrong_values || trial.wrong_values;
    if (!link.rate || rate.gbps < link.rate->gbps) link.rate = rate;
  }

  /// A card that came up at a low rate is expected to reach that of its namesakes on the other hosts.
  void rate_by_cards(MeasuredLink& link) const {
    std::array<double, 2> gbps = {};
    bool over_rdma = false;
    for (const std::size_t end : {0, 1}) {
      for (const std::string& name : split(link.cards.at(end).name, '+')) {
        const auto named = cards_.find(name);
        if (named == cards_.end() || !named->second.contains(link.cards.at(end).host)) continue;
        const CardFacts& card = *named->second.at(link.cards.at(end).host);
        gbps.at(end) += std::max(card.gbps.value_or(0), usual_gbps_.at(name));
        over_rdma = over_rdma || card.rdma;
      }
    }
    if (least(gbps) > 0) link.expectation.rated = least(gbps);
    link.is_one_connection =
        !over_rdma && (!backend_named(run_.backend).needs_gpus || link.expectation.rated);
  }

  const Run& run_;
  Names hosts_;
  std::map<std::string, int> first_ranks_;
  std::map<std::string, std::map<std::string, const CardFacts*>> cards_;  ///< By name, and then by host.
  std::map<std::string, double> usual_gbps_;
  std::map<std::pair<End, End>, Entry> entries_;
};

}  // namespace

std::vector<MeasuredLink> measured_links(const Run& run) {
  if (is_pair_test(run)) return links_of_pair_test(run);
  return is_collective_test(run) ? std::vector<MeasuredLink>() : TrialLinks(run).all();
}

}  // namespace lockstep
