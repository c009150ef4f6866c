#include "analyzer/formats/load.hpp"

#include <atomic>
#include <set>
#include <thread>

#include "analyzer/formats/dead_logs.hpp"
#include "analyzer/formats/nccl_tests.hpp"
#include "analyzer/formats/profiler/trace_run.hpp"
#include "analyzer/formats/readers.hpp"
#include "analyzer/formats/sheet.hpp"
#include "analyzer/formats/step_table.hpp"
#include "core/text.hpp"
#include "record/archive.hpp"
#include "record/case_rule.hpp"
#include "record/journal.hpp"

namespace lockstep {
namespace {

constexpr std::size_t sniff_bytes = 256 * std::size_t{1024};
constexpr int folder_depth = 64;

std::optional<Run> read_members(const fs::path& path) {
  const Members members(path);
  if (members.has(manifest_name)) return read_archive(members);
  return members.has(checkpoint_manifest_name) ? std::nullopt : read_mlbench(members);
}

constexpr std::array readers = {read_lockstep, read_dawnbench_run, read_dawnbench_entry, read_case_record,
                                read_fairchem};

/// Whether a folder is one run, and so is not searched further.
bool is_run_folder(const std::vector<fs::path>& entries) {
  return std::ranges::any_of(entries, [](const fs::path& entry) {
    const std::string name = lower(entry.filename().string());
    return name == manifest_name || name == "train_results.csv" ||
           (name.starts_with("result_") && name.find(" @ ") != std::string::npos);
  });
}

struct Candidate {
  fs::path path;
  bool named;  ///< By the user, who should hear if it is nothing that we read.
  std::optional<Run> run = {};
  std::string problem = {};
  std::optional<profiler::RankTrace> trace = {};  ///< One rank's part of a run.
  NcclTestRuns tests = {};
  std::vector<Run> rows = {};  ///< Of a step table.
  bool is_unknown = false;     ///< Whether no reader took it for its own.
};

class Search {
 public:
  void add(const fs::path& path, int depth) {
    std::error_code ignored;
    if (!seen_.insert(fs::weakly_canonical(path, ignored)).second) return;
    if (!fs::is_directory(path, ignored)) {
      if (depth == 0 || fs::is_regular_file(path, ignored)) found.push_back({path, depth == 0});
      return;
    }
    try {
      if (depth > folder_depth)
        throw InputError("{}: folders nest more than {} deep", path.string(), folder_depth);
      const std::vector<fs::path> entries = list_folder(path);
      const bool journals =
          std::ranges::any_of(entries, [](const fs::path& entry) { return entry.extension() == ".lsj"; });
      const bool is_run = is_run_folder(entries);
      if (is_run || journals) found.push_back({path, depth == 0});
      for (const fs::path& entry : entries) {
        // A run folder may also hold archives, as when one was unpacked where it lay.
        if (entry.extension() != ".lsj" && (!is_run || entry.extension() == ".zip")) add(entry, depth + 1);
      }
    } catch (const std::exception& error) {
      found.push_back({.path = path, .named = false, .problem = error.what()});
    }
  }

  std::vector<Candidate> found;

 private:
  std::set<fs::path> seen_;
};

void read_candidate(Candidate& candidate, const ReaderOptions& options) {
  const std::string place = candidate.path;
  try {
    // Traces go first, since other readers would try to hold a large JSON file whole.
    candidate.trace = profiler::read_rank_trace(candidate.path);
    if (candidate.trace) return;
    for (const auto reader : readers) {
      if (!candidate.run && candidate.problem.empty()) candidate.run = reader(candidate.path);
    }
    if (!candidate.run && candidate.problem.empty() && is_step_table(candidate.path)) {
      if (options.step_tables) candidate.rows = read_step_table(candidate.path);
      if (!options.step_tables && candidate.named)
        throw InputError("is a step table, which only `analyzer predict` reads");
      return;
    }
    if (!candidate.run && candidate.problem.empty())
      candidate.tests = read_nccl_tests(candidate.path, options.nccl_op);
    if (!candidate.tests.runs.empty() || !candidate.tests.problems.empty()) return;
    candidate.is_unknown = !candidate.run;
    const std::string name = lower(candidate.path.filename().string());
    if (!candidate.run && (candidate.named || (name.starts_with("metrics_") && name.ends_with(".zip")))) {
      candidate.problem = place +
                          ": is empty, damaged, or not a Lockstep, MLBench, DAWNBench or fairchem result, "
                          "nor a PyTorch profiler trace or a log of nccl-tests";
      if (options.step_tables)
        candidate.problem += ", nor a step table with workers, hosts, batch_size and step_s";
    }
  } catch (const std::exception& error) {
    candidate.problem = std::string_view(error.what()).find(place) == std::string_view::npos
                            ? place + ": " + error.what()
                            : error.what();
  }
}

}  // namespace

std::optional<Run> read_lockstep(const fs::path& path) {
  if (!fs::is_directory(path)) {
    if (is_journal(path)) return read_journals(path, {path});
    return is_zip(path) ? read_members(path) : std::nullopt;
  }
  std::vector<fs::path> journals = list_folder(path);
  std::erase_if(journals, [](const fs::path& entry) { return entry.extension() != ".lsj"; });
  return journals.empty() ? read_members(path) : read_journals(path, journals);
}

std::optional<Json> json_with(const fs::path& path, std::string_view word) {
  const std::string start = read_start(path, sniff_bytes);
  if (start.substr(0, 64).find('{') == std::string::npos) return std::nullopt;
  const std::string text = lower(decode_fragment(start));
  if (!trim(text).starts_with('{') || text.find(word) == std::string::npos) return std::nullopt;
  return read_json(path);
}

const Json& loose_member(const Json& object, std::string_view key) {
  if (object.is_object() && !object.contains(key)) {
    for (const auto& [name, value] : object.items()) {
      if (bare_name(name) == bare_name(key)) return value;
    }
  }
  return member(object, key);
}

Loaded load_runs(const std::vector<fs::path>& paths, const ReaderOptions& options) {
  Search search;
  for (const fs::path& path : paths) {
    if (!fs::exists(path)) throw InputError("{}: no such file or folder", path.string());
    search.add(path.has_filename() ? path : path.parent_path(), 0);
  }
  std::atomic<std::size_t> next = 0;
  const auto read_all = [&] {
    for (std::size_t index = next++; index < search.found.size(); index = next++)
      read_candidate(search.found[index], options);
  };
  std::vector<std::jthread> helpers;
  while (helpers.size() + 1 <
         std::min<std::size_t>({4, std::thread::hardware_concurrency(), search.found.size()}))
    helpers.emplace_back(read_all);
  read_all();
  helpers.clear();

  std::vector<NcclTestRuns*> logs;
  std::ranges::transform(search.found, std::back_inserter(logs), [](Candidate& each) { return &each.tests; });
  drop_text_beside_json(logs);

  Loaded loaded;
  loaded.runs.reserve(search.found.size());
  std::vector<profiler::RankTrace> traces;
  std::vector<fs::path> unknown;
  for (Candidate& candidate : search.found) {
    if (candidate.is_unknown) unknown.push_back(candidate.path);
    if (candidate.trace) traces.push_back(std::move(*candidate.trace));
    if (candidate.run) loaded.runs.push_back(std::move(*candidate.run));
    if (!candidate.problem.empty()) loaded.skipped.push_back(candidate.problem);
    std::ranges::move(candidate.rows, std::back_inserter(loaded.runs));
    std::ranges::move(candidate.tests.runs, std::back_inserter(loaded.runs));
    std::ranges::move(candidate.tests.problems, std::back_inserter(loaded.skipped));
  }
  std::ranges::move(profiler::runs_in_traces(std::move(traces)), std::back_inserter(loaded.runs));
  for (const std::string& path : options.dead_logs ? add_dead_logs(loaded.runs, unknown) : Names())
    std::erase_if(loaded.skipped,
                  [&](const std::string& problem) { return problem.starts_with(path + ": "); });
  loaded.runs = settle_attempts(std::move(loaded.runs));
  return loaded;
}

}  // namespace lockstep
