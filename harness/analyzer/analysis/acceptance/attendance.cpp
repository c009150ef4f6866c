#include "analyzer/analysis/acceptance/acceptance.hpp"

#include <algorithm>
#include <set>

#include "analyzer/analysis/acceptance/clusters.hpp"
#include "analyzer/analysis/acceptance/inventory.hpp"
#include "core/hostlist.hpp"
#include "core/text.hpp"
#include "record/collective_test.hpp"

namespace lockstep {
namespace {

/// A host that is cut off accuses the others, as they accuse it. So the rank that most hosts accuse is the
/// one.
std::optional<LostRank> lost_rank_of(const Run& run) {
  std::map<int, std::set<std::string>> accusers;
  for (const Worker& worker : run.ranks) {
    if (const std::optional<int> lost = worker.checkup.lost_rank; lost && *lost < run.workers)
      accusers[*lost].insert(worker.host);
  }
  if (accusers.empty() || run.complete()) return std::nullopt;
  const auto& [rank, hosts] = *std::ranges::max_element(
      accusers, {}, [](const auto& each) { return std::pair(each.second.size(), each.first); });
  const Worker* accused = worker_with_rank(run, rank);
  Names roster = run.ranks.front().checkup.hosts;
  roster.resize(run.workers);
  LostRank lost{rank};
  lost.host = accused != nullptr ? accused->host : roster[rank];
  lost.error = run.error;
  // Rank 0 watches only the next rank. Word of any other has come through a network that works.
  const bool was_told = rank > 1 && run.ranks.front().checkup.lost_rank == rank &&
                        !roster[rank - 1].empty() && roster[rank - 1] != roster[0];
  lost.is_certain =
      hosts.size() > 1 || was_told || (accused != nullptr && !accused->checkup.recorded_its_end);
  return lost;
}

std::vector<DeadHost> dead_hosts(const RunList& runs) {
  std::set<std::string> alive;
  for (const Run* run : runs) {
    for (const Worker& worker : run->ranks) {
      if (!run->trials().empty()) alive.insert(worker.host);
    }
  }
  std::map<std::string, std::set<std::string>, NaturalOrder> logs;
  std::map<Names, bool> timed_among_living;
  for (const Run* run : runs_where(runs, is_pair_test)) {
    const Names hosts = hosts_of(*run);
    for (const std::string& host : hosts) {
      if (!alive.contains(host)) logs[host].insert(run->path);
    }
    if (alive.contains(hosts[0]) && alive.contains(hosts[1]))
      timed_among_living[hosts] |= !run->trials().empty();
  }
  // If many other tests died too, as when a disk fills, the cause is not the host.
  const auto died = std::ranges::count_if(timed_among_living, [](const auto& pair) { return !pair.second; });
  if (logs.size() >= alive.size() || 4 * died > std::ssize(timed_among_living)) return {};
  std::vector<DeadHost> dead;
  for (const auto& [host, paths] : logs) {
    if (paths.size() > 1) dead.push_back({host, paths.size()});
  }
  return dead;
}

Names hosts_not_among(Names hosts, const Names& others) {
  std::set<std::string> known;
  for (const std::string& host : others) known.insert(lower(without_domain(host)));
  std::erase_if(hosts, [&](const std::string& host) { return known.contains(lower(without_domain(host))); });
  return hosts;
}

void count_gpus(const RunList& runs, std::optional<int> expected, Attendance& attendance) {
  constexpr int most_in_usual_host = 8;
  const std::map<std::string, HostGpus> by_host = gpus_by_host(runs);
  int most = most_in_usual_host;
  int total = 0;
  bool knows_all = true;
  for (const auto& [host, gpus] : by_host) {
    most = std::max(most, gpus.present.value_or(gpus.tested()));
    total += gpus.present.value_or(gpus.tested());
    knows_all = knows_all && gpus.present;
  }
  const bool is_of_each = expected && *expected <= most;
  const bool some_are_short = expected && !is_of_each && total < *expected;
  // Logs show only the GPUs that they used. So a host lacks some only if others used enough, and never as
  // few.
  std::set<int> used_by_full_hosts;
  for (const auto& [host, gpus] : by_host) {
    if (gpus.tested() >= expected)
      used_by_full_hosts.insert(gpus.tested_at_once.begin(), gpus.tested_at_once.end());
  }
  for (const auto& [host, gpus] : by_host) {
    const bool used_all =
        gpus.tested() > 0 && !used_by_full_hosts.empty() && !used_by_full_hosts.contains(gpus.tested());
    if (is_of_each && gpus.present.value_or(used_all ? gpus.tested() : *expected) < *expected) {
      attendance.lacking_gpus.push_back(host);
    } else if (gpus.tested() < gpus.present.value_or(is_of_each ? *expected : 0) ||
               (some_are_short && !knows_all)) {
      attendance.with_idle_gpus.push_back(host);
    }
  }
  if (some_are_short && knows_all) attendance.gpus_short = *expected - total;
}

}  // namespace

Attendance attendance_of(const RunList& runs, const AcceptanceLimits& limits) {
  Attendance attendance;
  attendance.lost = lost_rank_of(*runs.front());
  attendance.dead = dead_hosts(runs);
  const Names hosts = hosts_of_cluster(runs);
  attendance.missing_hosts = hosts_not_among(limits.host_names, hosts);
  if (!limits.host_names.empty()) attendance.unlisted_hosts = hosts_not_among(hosts, limits.host_names);
  attendance.hosts_short = std::max(0, limits.hosts.value_or(0) - static_cast<int>(hosts.size()));
  if (!attendance.lost) count_gpus(runs, limits.gpus, attendance);
  return attendance;
}

}  // namespace lockstep
