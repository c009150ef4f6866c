#include "analyzer/analysis/acceptance/coverage.hpp"

#include <algorithm>
#include <set>

#include "analyzer/analysis/acceptance/clusters.hpp"
#include "core/hostlist.hpp"

namespace lockstep {
namespace {

std::vector<UntestedCards> untested_cards(const Run& run) {
  struct HostCards {
    std::map<std::string, bool, NaturalOrder> tested;
    bool is_certain = true;
  };
  std::map<std::string, HostCards, NaturalOrder> by_host;
  for (const Worker& worker : run.ranks) {
    if (!worker.checkup.cards) continue;
    HostCards& host = by_host[worker.host];
    for (const CardFacts& card : *worker.checkup.cards) host.tested[card.name] |= card.tested;
    host.is_certain = host.is_certain && worker.checkup.knows_cards_used;
  }
  std::vector<UntestedCards> all;
  for (const auto& [host, cards] : by_host) {
    UntestedCards left{.is_certain = cards.is_certain};
    for (const auto& [name, tested] : cards.tested) {
      if (!tested) left.cards.push_back(name);
    }
    if (left.cards.empty() || (!left.is_certain && cards.tested.size() == 1)) continue;
    auto alike = std::ranges::find_if(all, [&](const UntestedCards& each) {
      return each.cards == left.cards && each.is_certain == left.is_certain;
    });
    if (alike == all.end()) alike = all.insert(alike, left);
    alike->hosts.push_back(host);
  }
  return all;
}

/// Our own schedule is whole if its run finished. Logs do not say which pairs were meant to be tested.
void find_pairs_without_log(const RunList& runs, const ClusterLinks& links, Gaps& gaps) {
  std::map<std::string, std::set<std::string>, NaturalOrder> partners;
  for (const HostPair& pair : links.pairs) {
    for (const std::size_t end : {0, 1})
      partners[pair.worst.cards.at(end).host].insert(pair.worst.cards.at(1 - end).host);
  }
  const Names hosts = hosts_of_cluster(runs);
  if (partners.empty()) {
    // Tests within hosts say nothing of the network between them.
    const RunList across = runs_where(runs, [](const Run& run) { return run.setup.hosts > 1; });
    const Names linked = hosts_of_cluster(across);
    if (!across.empty())
      std::ranges::set_difference(hosts, linked, std::back_inserter(gaps.thinly_linked_hosts),
                                  NaturalOrder());
    return;
  }
  if (hosts.size() <= most_hosts_for_all_pairs) {
    for (auto one = hosts.begin(); one != hosts.end(); ++one) {
      for (auto other = one + 1; other != hosts.end(); ++other) {
        if (!partners[*one].contains(*other)) gaps.pairs_without_log.push_back({*one, *other});
      }
    }
    return;
  }
  std::set<std::string> reached = {partners.begin()->first};
  for (Names unvisited(reached.begin(), reached.end()); !unvisited.empty();) {
    const std::set<std::string>& next = partners[unvisited.back()];
    unvisited.pop_back();
    std::ranges::copy_if(next, std::back_inserter(unvisited),
                         [&](const auto& host) { return reached.insert(host).second; });
  }
  std::ranges::copy_if(hosts, std::back_inserter(gaps.thinly_linked_hosts), [&](const std::string& host) {
    return partners[host].size() < fewest_partners || !reached.contains(host);
  });
}

/// The hosts or pairs that one kind of test has judged.
struct Survey {
  const Run* example = nullptr;
  std::set<Names> judged = {};
};
using Surveys = std::map<std::string, Survey>;

void add_missed(const Surveys& surveys, const std::set<Names>& all, std::size_t usual_from, Gaps& gaps) {
  for (const auto& [kind, survey] : surveys) {
    if (survey.judged.size() < usual_from || survey.judged.size() == all.size()) continue;
    std::ranges::set_difference(
        all, survey.judged,
        std::back_inserter(gaps.missed_tests.emplace_back(MissedTest{survey.example}).by));
  }
}

/// A host whose pairs were tested in another way is compared only with itself, and a test may have died
/// without a word.
void find_pairs_missing_tests(const ClusterLinks& links, Gaps& gaps) {
  Surveys surveys;
  std::set<Names> all;
  std::size_t most = 0;
  for (const MeasuredLink& link : links.measurements) {
    const Names pair = {link.cards[0].host, link.cards[1].host};
    std::set<Names>& judged = surveys.try_emplace(link.kind, Survey{link.run}).first->second.judged;
    judged.insert(pair);
    all.insert(pair);
    most = std::max(most, judged.size());
  }
  add_missed(surveys, all, std::min(most, all.size() / 2 + 1), gaps);
}

void find_hosts_missing_tests(const Names& hosts, const std::vector<Figure>& figures, Gaps& gaps) {
  Surveys surveys;
  for (const Figure& figure : figures) {
    if (figure.test != Figure::Test::host_collective || figure.outcome == Outcome::unjudged) continue;
    const std::string kind =
        fmt::format("{} {} {}", figure.variant, figure.run->trials().front().dtype, figure.run->workers);
    surveys.try_emplace(kind, Survey{figure.run}).first->second.judged.insert(figure.hosts);
  }
  std::set<Names> all;
  for (const std::string& host : hosts) all.insert({host});
  add_missed(surveys, all, all.size() / 2 + 1, gaps);
}

bool lacks_any_standard(const ClusterLinks& links, const std::vector<Figure>& figures) {
  // A sound PCIe link says nothing of the GPU behind it, so a worker is judged only if a product is.
  std::map<int, bool> workers_judged;
  for (const Figure& figure : figures) {
    if (figure.rank)
      workers_judged[*figure.rank] |=
          figure.test == Figure::Test::product && figure.outcome != Outcome::unjudged;
  }
  const bool has_workers = !workers_judged.empty();
  const auto is_unjudged = [](const Figure& figure) { return figure.outcome == Outcome::unjudged; };
  // Beside links or workers, a collective with nothing to hold it to is only shown.
  if (links.links.empty() && !has_workers) {
    std::map<Names, bool> hosts_judged;
    for (const Figure& figure : figures) {
      if (is_unjudged(figure) && figure.hosts.size() > 1) return true;
      hosts_judged[figure.hosts] |= !is_unjudged(figure);
    }
    return figures.empty() ||
           std::ranges::any_of(hosts_judged, [](const auto& host) { return !host.second; });
  }
  return std::ranges::any_of(workers_judged, [](const auto& worker) { return !worker.second; }) ||
         std::ranges::any_of(links.with(Outcome::unjudged), [&](const MeasuredLink* link) {
           return !link->is_within_host() || !has_workers;
         });
}

}  // namespace

Gaps gaps_of(const RunList& runs, const ClusterLinks& links, const std::vector<Figure>& figures,
             const AcceptanceLimits& limits) {
  Gaps gaps;
  gaps.unfinished = runs_where(runs, std::not_fn(&Run::complete));
  gaps.partly_read =
      runs_where(runs, [](const Run& run) { return !run.as<CollectiveTrials>().unread.empty(); });
  if (const Run& run = *runs.front(); is_collective_test(run)) {
    gaps.on_unknown_hosts =
        runs_where(runs, [](const Run& test) { return test.complete() && !test.setup.hosts; });
    find_pairs_without_log(runs, links, gaps);
    if (!limits.min_gbps) find_pairs_missing_tests(links, gaps);
    find_hosts_missing_tests(hosts_of_cluster(runs), figures, gaps);
  } else if (run.complete()) {
    gaps.untested_cards = untested_cards(run);
    gaps.paired_first_ranks_only = !links.links.empty() && run.setup.hosts > 1 &&
                                   run.workers > run.setup.hosts && !run.ranks.front().checkup.cards;
    std::set<std::string, NaturalOrder> unread;
    for (const Worker& worker : run.ranks) {
      if (!worker.gpu.empty() && worker.checkup.soak_s && !worker.checkup.health) unread.insert(worker.host);
    }
    gaps.hosts_without_health.assign(unread.begin(), unread.end());
  }
  gaps.lacks_standard = gaps.unfinished.size() < runs.size() && lacks_any_standard(links, figures);
  const auto has_limit = [&](bool of_worker) {
    return std::ranges::any_of(figures, [&](const Figure& figure) {
      return figure.expectation.limit && figure.rank.has_value() == of_worker;
    });
  };
  gaps.lacks_rate = limits.min_gbps && links.links.empty() && !has_limit(/*of_worker=*/false);
  gaps.lacks_compute = limits.min_gflops && !has_limit(/*of_worker=*/true);
  gaps.lacks_latency = limits.max_latency_us &&
                       (links.pairs.empty() || std::ranges::any_of(links.pairs, [](const HostPair& pair) {
                          return !pair.greatest_latency_s;
                        }));
  return gaps;
}

}  // namespace lockstep
