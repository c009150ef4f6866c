#include "analyzer/formats/dead_logs.hpp"

#include <algorithm>
#include <set>

#include "core/text.hpp"
#include "record/collective_test.hpp"

namespace lockstep {
namespace {

constexpr std::size_t dead_log_bytes = 1 << 16;

/// A pair's path without its hosts: what stands before, between and after them.
using PathPattern = std::array<std::string, 3>;

/// A host's name may stand in a folder's too, so the last place is taken.
std::optional<PathPattern> pattern_of(const std::string& path, const Names& hosts) {
  const std::string stem = fs::path(path).replace_extension();
  for (const std::size_t first : {0, 1}) {
    const std::string& one = hosts[first];
    const std::string& other = hosts[1 - first];
    const std::size_t later = stem.rfind(other);
    if (later == std::string::npos || later <= one.size()) continue;
    const std::size_t earlier = stem.rfind(one, later - one.size() - 1);
    constexpr std::size_t longest_separator = 5;
    if (earlier == std::string::npos || later - earlier - one.size() > longest_separator) continue;
    return PathPattern{path.substr(0, earlier),
                       path.substr(earlier + one.size(), later - earlier - one.size()),
                       path.substr(later + other.size())};
  }
  return std::nullopt;
}

/// The separator may stand within a host's name, so at least one of the two must be a known host.
Names hosts_in_path(std::string_view path, const PathPattern& pattern, const std::set<std::string>& known) {
  const auto& [before, between, after] = pattern;
  if (path.size() <= before.size() + after.size() || !path.starts_with(before) || !path.ends_with(after))
    return {};
  path = path.substr(before.size(), path.size() - before.size() - after.size());
  for (std::size_t at = path.find(between); at != std::string_view::npos; at = path.find(between, at + 1)) {
    const Names hosts = {std::string(path.substr(0, at)), std::string(path.substr(at + between.size()))};
    if ((known.contains(hosts[0]) || known.contains(hosts[1])) && hosts[0] != hosts[1] && !hosts[0].empty() &&
        !hosts[1].empty())
      return hosts;
  }
  return {};
}

/// A line with `=` may be an echo of the environment, and hold a secret.
std::string first_error_in(const std::string& text) {
  for (const std::string& line : split(text, '\n')) {
    const std::string words = lower(line);
    for (const char* sign : {"error", "fail", "refused", "timed out", "unable", "no route", "not found",
                             "killed", "cancelled"}) {
      if (words.find(sign) != std::string::npos && line.find('=') == std::string::npos)
        return line.substr(0, 200);
    }
  }
  return "";
}

void place_on(const Names& hosts, Run& run) {
  for (const std::string& host : hosts) run.ranks.push_back({.rank = run.workers++, .host = host});
  if (!hosts.empty()) run.setup.hosts = run.workers;
}

Run dead_test(const fs::path& path, const Names& hosts, const std::string& error, bool is_empty) {
  Run run{.path = path, .source = "nccl-tests", .backend = "nccl"};
  declare_collective_test(run, "");
  run.status = error.empty() ? Status::incomplete : Status::failed;
  run.stage = Stage::listed;
  run.error = !error.empty() ? "a test failed before it began: " + error
                             : (is_empty ? "the log is empty" : "the log holds no test");
  run.warnings.push_back({std::string(name_of(run.status)), run.error});
  run.attempt.run_id = fs::weakly_canonical(path);
  place_on(hosts, run);
  return run;
}

/// What the readable logs are named like.
struct LogNames {
  explicit LogNames(const std::vector<Run>& runs) {
    for (const Run& run : runs) {
      if (!is_collective_test(run)) continue;
      const fs::path path = run.path;
      const Names own = hosts_of(run);
      hosts.insert(own.begin(), own.end());
      stems.insert(fs::path(path).replace_extension());
      places.emplace(path.parent_path(), path.extension());
      nested.emplace(path.parent_path().parent_path(), path.filename());
      if (const auto pattern = own.size() == 2 ? pattern_of(run.path, own) : std::nullopt)
        patterns.insert(*pattern);
    }
  }

  Names hosts_of_path(const fs::path& path) const {
    for (const PathPattern& pattern : patterns) {
      if (Names found = hosts_in_path(path.native(), pattern, hosts); !found.empty()) return found;
    }
    return {};
  }

  bool has_ending_of_logs(const fs::path& path) const {
    return places.contains({path.parent_path(), path.extension()}) ||
           nested.contains({path.parent_path().parent_path(), path.filename()});
  }

  std::set<std::string> hosts;
  std::set<fs::path> stems;
  std::set<std::pair<fs::path, fs::path>> places;  ///< A folder, and the ending of its logs.
  std::set<std::pair<fs::path, fs::path>>
      nested;  ///< A folder, and the name of the log in each of its subfolders.
  std::set<PathPattern> patterns;
};

}  // namespace

Names add_dead_logs(std::vector<Run>& runs, const std::vector<fs::path>& unread) {
  const LogNames names(runs);
  if (names.stems.empty()) return {};
  const auto start_of = [](const fs::path& path) {
    return decode_fragment(read_start(path, dead_log_bytes));
  };
  for (Run& run : runs) {
    if (is_collective_test(run) && run.ranks.empty() && run.trials.empty())
      place_on(names.hosts_of_path(run.path), run);
  }
  Names taken;
  for (const fs::path& path : unread) {
    if (names.stems.contains(fs::path(path).replace_extension())) continue;
    const Names hosts = names.hosts_of_path(path);
    if (hosts.empty() && !names.has_ending_of_logs(path)) continue;
    const std::string text = start_of(path);
    // Slurm keeps a job's errors beside its output.
    const std::string error =
        first_error_in(text + "\n" + start_of(fs::path(path).replace_extension(".err")));
    const bool is_empty = trim(text).empty();
    if (hosts.empty() && !is_empty && error.empty()) continue;
    runs.push_back(dead_test(path, hosts, error, is_empty));
    taken.push_back(path);
  }
  return taken;
}

}  // namespace lockstep
