#pragma once

#include <any>

#include "analyzer/formats/load.hpp"
#include "record/zip.hpp"

namespace lockstep {

/// A file, or a folder that is one run, and what a reader made of it.
struct Candidate {
  fs::path path;
  bool named = false;  ///< By the user, who should hear if it is nothing that we read.
  std::vector<Run> runs = {};
  std::any part = {};  ///< What becomes runs only beside other files, as one rank's trace does.
  std::string problem = {};
  bool is_unknown = false;  ///< Whether no reader took it for its own.
};

struct Reader {
  /// For lists of what can be read: a tool whose results it reads, or else what a file is. Either may be
  /// empty.
  std::string tool = {};
  std::string file = {};

  /// False for what is not in its format. Throws for what is, but is damaged. Several threads call it at
  /// once.
  bool (*read)(Candidate& candidate, const ReaderOptions& options) = nullptr;

  /// Whether a file of this name, in lower case, makes its folder one run, which is then not searched
  /// further.
  bool (*marks_run_folder)(const std::string& name) = nullptr;

  /// Once all has been read, adds the runs that the candidates' parts make up.
  void (*join)(std::vector<Candidate>& all, const ReaderOptions& options, Loaded& loaded) = nullptr;
};

#define READER(function) Reader function();
#include "analyzer/formats/readers.def"
#undef READER

/// Reader::read for a format that has one run in a file or a folder.
template <std::optional<Run> (*read)(const fs::path&)>
bool read_one_run(Candidate& candidate, const ReaderOptions& /*options*/) {
  if (std::optional<Run> run = read(candidate.path)) candidate.runs.push_back(std::move(*run));
  return !candidate.runs.empty();
}

/// A JSON file, if the start of it holds `word` in any letter case.
std::optional<Json> json_with(const fs::path& path, std::string_view word);

/// The member whose name is `key` but for case and punctuation, or null.
const Json& loose_member(const Json& object, std::string_view key);

}  // namespace lockstep
