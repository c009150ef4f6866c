#include "analyzer/analysis/acceptance/clusters.hpp"

#include <algorithm>
#include <set>

#include "analyzer/analysis/cases.hpp"
#include "core/files.hpp"
#include "core/hostlist.hpp"
#include "record/collective_test.hpp"

namespace lockstep {
namespace {

fs::path folder_of_test(const Run* run) { return fs::absolute(run->path).lexically_normal().parent_path(); }

fs::path shared_folder(const fs::path& one, const fs::path& other) {
  fs::path shared;
  for (auto part = one.begin(), end = std::ranges::mismatch(one, other).in1; part != end; ++part)
    shared /= *part;
  return shared;
}

struct PairFolder {
  RunList runs;
  std::set<Names> pairs;
  std::set<std::string> hosts;

  void add(const RunList& more) {
    for (const Run* run : more) {
      const Names own = hosts_of(*run);
      runs.push_back(run);
      pairs.insert(own);
      hosts.insert(own.begin(), own.end());
    }
  }

  template <class Hosts>
  bool has_any(const Hosts& others) const {
    return std::ranges::any_of(others, [&](const std::string& host) { return hosts.contains(host); });
  }

  /// Two clusters share no host, and two surveys of one cluster share pairs.
  bool is_completed_by(const PairFolder& other) const {
    return has_any(other.hosts) &&
           std::ranges::none_of(other.pairs, [&](const Names& pair) { return pairs.contains(pair); });
  }
};

/// A test belongs to the nearest folder above it that holds another pair too, so each pair may have its own.
std::vector<PairFolder> pair_folders(const RunList& tests) {
  std::map<fs::path, std::set<Names>> pairs_below;
  for (const Run* run : tests) {
    for (fs::path folder = folder_of_test(run); folder.has_relative_path(); folder = folder.parent_path())
      pairs_below[folder].insert(hosts_of(*run));
  }
  std::map<fs::path, PairFolder> by_path;
  for (const Run* run : tests) {
    fs::path folder = folder_of_test(run);
    while (folder.has_relative_path() && pairs_below[folder].size() < 2) folder = folder.parent_path();
    by_path[folder].add({run});
  }
  std::vector<PairFolder> folders;
  for (auto& [path, folder] : by_path) {
    for (std::size_t at = folders.size(); at-- > 0;) {
      if (!folders[at].is_completed_by(folder)) continue;
      folder.add(folders[at].runs);
      folders.erase(folders.begin() + static_cast<std::ptrdiff_t>(at));
    }
    folders.push_back(std::move(folder));
  }
  return folders;
}

/// A test of one host or of many joins the survey of pairs that shares a host with it, or else the nearest.
std::vector<RunList> clusters_of_tests(const RunList& tests) {
  const std::vector<PairFolder> surveys = pair_folders(runs_where(tests, is_pair_test));
  if (surveys.empty()) return tests.empty() ? std::vector<RunList>() : std::vector<RunList>{tests};
  std::vector<RunList> clusters;
  std::vector<fs::path> folders;
  for (const PairFolder& survey : surveys)
    folders.push_back(common_folder(clusters.emplace_back(survey.runs)));
  for (const Run* test : runs_where(tests, std::not_fn(is_pair_test))) {
    std::vector<std::pair<bool, std::size_t>> nearness;
    for (std::size_t at = 0; at < surveys.size(); ++at)
      nearness.emplace_back(surveys[at].has_any(hosts_of(*test)),
                            shared_folder(folders[at], folder_of_test(test)).native().size());
    clusters[std::ranges::max_element(nearness) - nearness.begin()].push_back(test);
  }
  return clusters;
}

}  // namespace

bool is_pair_test(const Run& run) {
  return is_collective_test(run) && run.setup.hosts == 2 && hosts_of(run).size() == 2;
}

bool is_acceptance_run(const Run& run) {
  const auto tests_more = [](const Trial& trial) { return trial.kind != Trial::Kind::collective; };
  const auto is_examined = [](const Worker& worker) {
    return worker.checkup.host_gpus || !worker.checkup.hosts.empty();
  };
  return run.is<CollectiveTrials>() &&
         (std::ranges::any_of(run.trials(), tests_more) || std::ranges::any_of(run.ranks, is_examined));
}

std::vector<RunList> clusters_among(const RunList& runs) {
  std::vector<RunList> clusters;
  const RunList launches = runs_where(runs, is_acceptance_run);
  for (const Run* run : in_table_order(launches)) {
    const auto is_later = [&](const Run* other) {
      return other->started_unix_s > run->started_unix_s && run->workers == other->workers;
    };
    // A launch that could not start says nothing once a later one has.
    if (!run->trials().empty() || std::ranges::none_of(launches, is_later)) clusters.push_back({run});
  }
  std::ranges::move(clusters_of_tests(runs_where(runs, is_collective_test)), std::back_inserter(clusters));
  if (!clusters.empty()) return clusters;
  for (const Run* run : in_table_order(runs)) {
    if (run->is<CollectiveTrials>() && !run->ranks.empty() && run->setup.hosts) clusters.push_back({run});
  }
  return clusters;
}

fs::path common_folder(const RunList& runs) {
  fs::path common = folder_of_test(runs.front());
  for (const Run* run : runs) common = shared_folder(common, folder_of_test(run));
  return common;
}

Names hosts_of_cluster(const RunList& runs) {
  std::set<std::string, NaturalOrder> hosts;
  for (const Run* run : runs) {
    for (const Worker& worker : run->ranks) {
      hosts.insert(worker.host);
      hosts.insert(worker.checkup.hosts.begin(), worker.checkup.hosts.end());
    }
  }
  hosts.erase("");
  return {hosts.begin(), hosts.end()};
}

Names hosts_by_rank(const Run& run) {
  Names hosts = run.ranks.empty() ? Names() : run.ranks.front().checkup.hosts;
  hosts.resize(std::max(run.workers, run.ranks.empty() ? 0 : run.ranks.back().rank + 1));
  for (const Worker& worker : run.ranks) hosts[worker.rank] = worker.host;
  for (std::size_t rank = 0; rank < hosts.size(); ++rank) {
    if (hosts[rank].empty()) hosts[rank] = fmt::format("rank {}", rank);
  }
  return hosts;
}

}  // namespace lockstep
