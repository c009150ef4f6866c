#include "analyzer/analysis/acceptance/acceptance.hpp"

#include <algorithm>
#include <set>

#include "analyzer/analysis/acceptance/clusters.hpp"
#include "core/hostlist.hpp"

namespace lockstep {
namespace {

ClusterCheck check_cluster(const RunList& runs, const AcceptanceLimits& limits) {
  ClusterCheck check;
  const Run& first = *runs.front();
  check.runs = runs;
  check.limits = limits;
  check.hosts = hosts_of_cluster(runs);
  check.attendance = attendance_of(runs, limits);
  check.inventory = inventory_of(runs, limits);
  check.links = judge_links(runs, limits);
  check.figures = worker_figures(first, limits.min_gflops);
  std::ranges::move(collective_figures(runs, check.links, limits.min_gbps),
                    std::back_inserter(check.figures));
  check.corruption = find_corruption(first);
  for (const Worker& worker : first.ranks) {
    if (worker.checkup.health && worker.checkup.health->has_fault()) check.faulty_gpus.push_back(&worker);
  }
  check.with_wrong_values = runs_where(runs, [](const Run& run) { return run.has(Flaw::wrong_values); });
  check.gaps = gaps_of(runs, check.links, check.figures, limits);
  return check;
}

/// Of the hosts whose figure fails, those that stand apart from their peers, or all if others do not fail.
void add_hosts_with_own_slowness(const std::vector<Figure>& figures,
                                 std::set<std::string, NaturalOrder>& hosts) {
  std::set<std::pair<Figure::Test, std::string>> passed_somewhere;
  for (const Figure& figure : figures) {
    if (!figure.fails()) passed_somewhere.emplace(figure.test, figure.variant);
  }
  for (const Figure& figure : figures) {
    const bool stands_apart = 2 * figure.rate < figure.expectation.of_peers;
    if (figure.fails() && figure.hosts.size() == 1 &&
        (stands_apart || passed_somewhere.contains({figure.test, figure.variant})))
      hosts.insert(figure.hosts.front());
  }
}

/// The host that is in each of several pairs that gave wrong values, and those that gave them by themselves.
Names common_to_wrong_values(const ClusterCheck& check) {
  std::set<Names> sets;
  for (const HostPair& pair : check.links.pairs) {
    if (pair.wrong_values) sets.insert({pair.worst.cards[0].host, pair.worst.cards[1].host});
  }
  Names common = sets.size() > 1 ? *sets.begin() : Names();
  for (const Names& hosts : sets)
    std::erase_if(common, [&](const std::string& host) { return std::ranges::count(hosts, host) == 0; });
  for (const Run* run : check.with_wrong_values) {
    if (const Names own = hosts_of(*run); own.size() == 1) common.push_back(own.front());
  }
  return common;
}

}  // namespace

Verdict ClusterCheck::verdict() const {
  if (attendance.fails() || !links.with(Outcome::slow).empty() ||
      std::ranges::any_of(links.pairs, &HostPair::late) || std::ranges::any_of(figures, &Figure::fails) ||
      corruption.found() || !faulty_gpus.empty() || !with_wrong_values.empty() ||
      std::ranges::any_of(inventory, &InventoryEntry::fails))
    return Verdict::regression;
  const bool is_unproven = !links.with(Outcome::unproven).empty() ||
                           std::ranges::count(figures, Outcome::unproven, &Figure::outcome) > 0;
  return is_unproven || gaps.any() || !attendance.with_idle_gpus.empty() || !unreadable.empty()
             ? Verdict::inconclusive
             : Verdict::pass;
}

Names ClusterCheck::hosts_to_drain() const {
  if (hosts.size() == 1 && std::ranges::any_of(figures, &Figure::fails)) return hosts;
  std::set<std::string, NaturalOrder> drain;
  const auto add = [&](const Names& more) { drain.insert(more.begin(), more.end()); };
  if (attendance.lost && attendance.lost->is_certain) drain.insert(attendance.lost->host);
  for (const DeadHost& dead : attendance.dead) drain.insert(dead.host);
  if (attendance.missing_hosts.size() < limits.host_names.size()) add(attendance.missing_hosts);
  if (attendance.lacking_gpus.size() < hosts.size()) add(attendance.lacking_gpus);
  for (const SuspectHost& suspect : links.causes.suspects) drain.insert(suspect.host);
  add_hosts_with_own_slowness(figures, drain);
  for (const Worker* worker : corruption.wrong) drain.insert(worker->host);
  for (const Worker* worker : faulty_gpus) drain.insert(worker->host);
  add(common_to_wrong_values(*this));
  for (const InventoryEntry& entry : inventory) {
    for (std::size_t odd = 1; entry.fails() && entry.has_usual && odd < entry.groups.size(); ++odd)
      add(entry.groups[odd].hosts);
  }
  drain.erase("");
  return {drain.begin(), drain.end()};
}

Verdict Acceptance::verdict() const {
  Verdict worst = clusters.empty() ? Verdict::inconclusive : Verdict::pass;
  for (const ClusterCheck& cluster : clusters) worst = std::max(worst, cluster.verdict());
  return worst;
}

Acceptance check_clusters(const RunList& attempts, const AcceptanceLimits& limits, const Names& unreadable) {
  Acceptance acceptance;
  for (const RunList& runs : clusters_among(runs_where(attempts, std::not_fn(is_superseded))))
    acceptance.clusters.emplace_back(check_cluster(runs, limits)).unreadable = unreadable;
  return acceptance;
}

}  // namespace lockstep
