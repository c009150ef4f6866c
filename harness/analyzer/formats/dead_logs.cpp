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

/// "gpu1_try2" and "old-gpu1" are no new hosts beside gpu1, but "gpu12" is.
bool could_be_host(const std::string& name, const std::set<std::string>& known) {
  if (known.contains(name)) return true;
  for (std::size_t at = 0; at < name.size(); ++at) {
    if (std::isalnum(static_cast<unsigned char>(name[at])) == 0 &&
        (known.contains(name.substr(0, at)) || known.contains(name.substr(at + 1))))
      return false;
  }
  return !name.empty() && name.find('/') == std::string::npos;
}

/// The separator may stand within a host's name, so at least one of the two must be a known host.
Names hosts_in_path(std::string_view path, const PathPattern& pattern, const std::set<std::string>& known) {
  const auto& [before, between, after] = pattern;
  if (path.size() <= before.size() + after.size() || !path.starts_with(before) || !path.ends_with(after))
    return {};
  path = path.substr(before.size(), path.size() - before.size() - after.size());
  for (std::size_t at = path.find(between); at != std::string_view::npos; at = path.find(between, at + 1)) {
    const Names hosts = {std::string(path.substr(0, at)), std::string(path.substr(at + between.size()))};
    if ((known.contains(hosts[0]) || known.contains(hosts[1])) && hosts[0] != hosts[1] &&
        could_be_host(hosts[0], known) && could_be_host(hosts[1], known))
      return hosts;
  }
  return {};
}

std::string first_error_in(const std::string& text) {
  for (const std::string& line : split(text, '\n')) {
    if (std::string error = dead_test_error(line); !error.empty()) return error;
  }
  return "";
}

/// It is empty when all goes well. PBS ends its name in `.e` and the job's number.
bool is_error_stream(const fs::path& path) {
  return lower(path.filename().string()).find("err") != std::string::npos ||
         path.extension().string().starts_with(".e");
}

void place_on(const Names& hosts, Run& run) {
  for (const std::string& host : hosts) run.ranks.push_back({.rank = run.workers++, .host = host});
  if (!hosts.empty()) run.setup.hosts = run.workers;
}

Run dead_test(const fs::path& path, const std::string& error, bool is_empty) {
  Run run{.path = path, .source = "nccl-tests", .backend = "nccl"};
  declare_collective_test(run, "");
  run.status = error.empty() ? Status::incomplete : Status::failed;
  run.stage = Stage::listed;
  run.error = !error.empty() ? "a test failed before it began: " + error
                             : (is_empty ? "the log is empty" : "the log holds no test");
  run.mark_unfinished(run.status, run.error);
  run.attempt.run_id = fs::weakly_canonical(path);
  return run;
}

/// What the readable logs are named like.
class LogNames {
 public:
  explicit LogNames(const std::vector<Run>& runs) {
    for (const Run& run : runs) {
      if (!is_collective_test(run)) continue;
      const fs::path path = run.path;
      const Names own = hosts_of(run);
      hosts_.insert(own.begin(), own.end());
      places_.emplace(path.parent_path(), path.extension());
      nested_.emplace(path.parent_path().parent_path(), path.filename());
      if (own.size() != 2) continue;
      if (const auto pattern = pattern_of(run.path, own)) paths_.insert(*pattern);
      if (const auto pattern = pattern_of(bare_name_of(path), own)) bare_names_.insert(*pattern);
    }
  }

  bool any() const { return !places_.empty(); }

  /// A log may have been moved aside or given another ending. The hosts are known from then on.
  Names hosts_of_file(const fs::path& path) {
    Names found = hosts_among(path, paths_);
    if (found.empty()) found = hosts_among(bare_name_of(path), bare_names_);
    hosts_.insert(found.begin(), found.end());
    return found;
  }

  bool is_named_as_logs(const fs::path& path) const { return !hosts_among(path, paths_).empty(); }

  /// Notes and summaries often have no ending, so such a file does not count by its folder unless it is
  /// empty.
  bool could_be_log(const fs::path& path, bool is_empty) const {
    return ((is_empty || path.has_extension()) && places_.contains({path.parent_path(), path.extension()})) ||
           nested_.contains({path.parent_path().parent_path(), path.filename()}) ||
           !hosts_among(bare_name_of(path), bare_names_).empty();
  }

 private:
  static std::string bare_name_of(const fs::path& path) {
    const std::string name = path.filename();
    return name.substr(0, name.find('.'));
  }

  Names hosts_among(const std::string& text, const std::set<PathPattern>& patterns) const {
    for (const PathPattern& pattern : patterns) {
      if (Names found = hosts_in_path(text, pattern, hosts_); !found.empty()) return found;
    }
    return {};
  }

  std::set<std::string> hosts_;
  std::set<std::pair<fs::path, fs::path>> places_;  ///< A folder, and the ending of its logs.
  std::set<std::pair<fs::path, fs::path>>
      nested_;  ///< A folder, and the name of the log in each of its subfolders.
  std::set<PathPattern> paths_;
  std::set<PathPattern> bare_names_;
};

/// Whether a file that holds no test was meant to.
bool stands_for_test(const fs::path& path, const std::string& text, const LogNames& names) {
  if (is_error_stream(path)) return hints_at_trouble(text);
  const bool is_empty = trim(text).empty();
  return names.is_named_as_logs(path) ||
         ((is_empty || hints_at_trouble(text)) && names.could_be_log(path, is_empty));
}

}  // namespace

Names add_dead_logs(std::vector<Run>& runs, const std::vector<fs::path>& unread) {
  LogNames names(runs);
  if (!names.any()) return {};
  const auto stem_of = [](fs::path path) { return path.replace_extension(); };
  std::map<fs::path, bool> finished;
  for (const Run& run : runs) finished.emplace(stem_of(run.path), true).first->second &= run.complete();

  // A job's output and its errors are often two files of one stem, and one test.
  std::map<fs::path, Run> dead;
  Names taken;
  for (const fs::path& path : unread) {
    const auto sibling = finished.find(stem_of(path));
    if (sibling != finished.end() && !sibling->second) continue;
    const std::string text = decode_fragment(read_start(path, dead_log_bytes));
    if (text.starts_with("#!")) continue;  // The script that ran the tests may name errors too.
    const std::string error = first_error_in(text);
    const bool lacks_test = sibling == finished.end() && stands_for_test(path, text, names);
    if (error.empty() && !lacks_test) continue;
    taken.push_back(path);
    if (!error.empty() || !dead.contains(stem_of(path)))
      dead[stem_of(path)] = dead_test(path, error, trim(text).empty());
  }
  for (auto& [stem, run] : dead) runs.push_back(std::move(run));
  // Twice, since a log of two dead hosts names no host that is known at first.
  for (int pass = 0; pass < 2; ++pass) {
    for (Run& run : runs) {
      if (is_collective_test(run) && run.ranks.empty() && run.trials().empty())
        place_on(names.hosts_of_file(run.path), run);
    }
  }
  return taken;
}

}  // namespace lockstep
