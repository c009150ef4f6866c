#include "analyzer/formats/load.hpp"

#include <set>

#include "analyzer/formats/readers.hpp"
#include "analyzer/formats/sheet.hpp"
#include "core/parallel.hpp"
#include "core/text.hpp"
#include "record/archive.hpp"
#include "record/case_rule.hpp"

namespace lockstep {
namespace {

constexpr std::size_t sniff_bytes = 256 * std::size_t{1024};
constexpr int folder_depth = 64;

const std::vector<Reader>& readers() {
  static const std::vector<Reader> all = {
#define READER(function) function(),
#include "analyzer/formats/readers.def"
#undef READER
  };
  return all;
}

bool marks_run_folder(const fs::path& entry) {
  return std::ranges::any_of(readers(), [name = lower(entry.filename().string())](const Reader& reader) {
    return reader.marks_run_folder != nullptr && reader.marks_run_folder(name);
  });
}

bool is_named_as_journal(const fs::path& entry) { return entry.extension() == ".lsj"; }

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
      const bool is_run = std::ranges::any_of(entries, marks_run_folder);
      if (is_run || std::ranges::any_of(entries, is_named_as_journal)) found.push_back({path, depth == 0});
      for (const fs::path& entry : entries) {
        // A run folder may also hold archives, as when one was unpacked where it lay.
        if (!is_named_as_journal(entry) && (!is_run || entry.extension() == ".zip")) add(entry, depth + 1);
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
    const auto takes = [&](const Reader& reader) { return reader.read(candidate, options); };
    if (!candidate.problem.empty() || std::ranges::any_of(readers(), takes)) return;
    candidate.is_unknown = true;
    const std::string name = lower(candidate.path.filename().string());
    if (candidate.named || (name.starts_with("metrics_") && name.ends_with(".zip")))
      candidate.problem = fmt::format("{}: is empty, damaged, or not {}", place, readable_formats());
  } catch (const std::exception& error) {
    candidate.problem = std::string_view(error.what()).find(place) == std::string_view::npos
                            ? place + ": " + error.what()
                            : error.what();
  }
}

std::optional<Run> read_lockstep(const fs::path& path, const ReaderOptions& options) {
  const bool is_folder = fs::is_directory(path);
  std::vector<fs::path> journals = is_folder ? list_folder(path) : std::vector{path};
  std::erase_if(journals, std::not_fn(is_folder ? is_named_as_journal : is_journal));
  if (!journals.empty()) return read_journals(path, journals, options.layout);
  if (!is_folder && !is_zip(path)) return std::nullopt;
  const Members members(path);
  return members.has(manifest_name) ? std::optional(read_archive(members, options.layout)) : std::nullopt;
}

}  // namespace

Reader lockstep_reader() {
  const auto read = [](Candidate& candidate, const ReaderOptions& options) {
    if (std::optional<Run> run = read_lockstep(candidate.path, options))
      candidate.runs.push_back(std::move(*run));
    return !candidate.runs.empty();
  };
  return {.tool = "Lockstep", .read = read, .marks_run_folder = [](const std::string& name) {
            return name == manifest_name;
          }};
}

std::string readable_formats() {
  Names tools;
  Names files;
  for (const Reader& reader : readers()) {
    if (!reader.tool.empty()) tools.push_back(reader.tool);
    if (!reader.file.empty()) files.push_back(reader.file);
  }
  files.insert(files.begin(), fmt::format("a {} result", listed(tools, "or")));
  return listed(files, "or");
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
  for_each_in_parallel(search.found.size(),
                       [&](std::size_t at) { read_candidate(search.found[at], options); });
  Loaded loaded;
  for (Candidate& candidate : search.found) {
    std::ranges::move(candidate.runs, std::back_inserter(loaded.runs));
    if (!candidate.problem.empty()) loaded.skipped.push_back(candidate.problem);
  }
  for (const Reader& reader : readers()) {
    if (reader.join != nullptr) reader.join(search.found, options, loaded);
  }
  loaded.runs = settle_attempts(std::move(loaded.runs));
  return loaded;
}

}  // namespace lockstep
