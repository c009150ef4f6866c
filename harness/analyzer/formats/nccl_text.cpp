// Splits the text that nccl-tests prints into its tests.

#include <algorithm>
#include <array>
#include <map>

#include "analyzer/formats/dead_logs.hpp"
#include "analyzer/formats/nccl_output.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

/// The keys are those of the JSON that -J writes. A label that ends another comes after that one.
Json nccl_config_in(std::string line) {
  constexpr auto labels =
      std::to_array<std::pair<std::string_view, const char*>>({{"nThread", "nthreads"},
                                                               {"nThreads", "nthreads"},
                                                               {"nGpus", "ngpus"},
                                                               {"minBytes", "minimum_bytes"},
                                                               {"maxBytes", "maximum_bytes"},
                                                               {"warmup iters", "warmup_iters"},
                                                               {"agg iters", "aggregated_iterations"},
                                                               {"iters", "iterations"},
                                                               {"validation", "validation"},
                                                               {"graph", "graph"}});
  std::erase(line, ':');
  Json config = Json::object();
  for (const auto& [label, key] : labels) {
    const std::size_t at = line.find(std::string(label) + " ");
    if (at == std::string::npos) continue;
    line.erase(at, label.size());
    const std::vector<std::string_view> rest = words_in(std::string_view(line).substr(at));
    if (const auto value = rest.empty() ? std::nullopt : parse_integer(rest.front())) config[key] = *value;
  }
  return config;
}

/// "Rank 0 Group 0 Pid 12 on node1 device 0 [0x07] NVIDIA H100", of which old versions lack the group.
std::optional<NcclRank> nccl_rank_in(LogWords words, const std::string& place, std::size_t line) {
  const std::optional<LogWords> rest = words_after(words, {"Rank"});
  if (!rest || !words_after(*rest, {"Pid"})) return std::nullopt;
  const std::optional<std::int64_t> rank = parse_integer(rest->front());
  const std::optional<LogWords> host = words_after(*rest, {"on"});
  if (!rank || *rank < 0 || !host || host->size() < 3 || (*host)[1] != "device") return std::nullopt;
  if (*rank >= limits::workers)
    throw InputError("{}: line {}: rank {} is beyond the limit of {} ranks", place, line, *rank,
                     limits::workers);
  const std::int64_t group = (*rest)[1] == "Group" ? parse_integer((*rest)[2]).value_or(0) : 0;
  const LogWords gpu = host->subspan(std::min<std::size_t>(host->size(), 4));
  return NcclRank{static_cast<int>(*rank), static_cast<int>(group), std::string(host->front()),
                  join(Names(gpu.begin(), gpu.end()), " ")};
}

/// The parts of a test's output, in the order in which they are printed.
enum class NcclSection : std::uint8_t { version, name, config, ranks, table, footer };

/// The lines that have one label, such as srun's "0:" or pdsh's "node1:". Tests that ran side by side
/// write to one log under different labels.
struct NcclStream {
  std::size_t test = 0;
  NcclSection section = NcclSection::version;
  Names columns = {};
  Names row = {};  ///< The words of a row that other output has interrupted.
  std::size_t row_line = 0;
  std::size_t prefix_words = 0;
};

class NcclTextParser {
 public:
  explicit NcclTextParser(std::string place) : place_(std::move(place)) {}

  /// The last word of a line that has no end may lack digits.
  void read_line(std::string_view raw, bool has_end) {
    ++line_;
    const std::string line = without_log_noise(raw.substr(0, limits::nccl_line_bytes), hosts_);
    std::vector<std::string_view> words = words_in(line);
    if (words.empty()) return;
    const bool has_label = words.front().ends_with(':') && std::ranges::count(words.front(), ':') == 1;
    label_ = has_label ? words.front() : "";
    if (const std::string error = dead_test_error(line); !error.empty()) note_error(error);
    if (read_heading(line, words) || read_ending(line, words)) return;
    if (!has_end) words.pop_back();
    if (read_row(words)) return;
    for (const std::string_view word : words) {
      if (word.find("_perf") != std::string_view::npos && commands_.size() < limits::nccl_tests)
        commands_.emplace_back(word.substr(word.rfind('/', word.rfind("_perf")) + 1));
    }
  }

  std::vector<NcclOutput> finish() {
    for (auto& [label, stream] : streams_) end_row(stream);
    return std::move(tests_);
  }

 private:
  /// A section that comes again, or too late, begins another test.
  NcclOutput& enter(NcclSection section) {
    const auto [found, is_new] = streams_.try_emplace(label_);
    NcclStream& stream = found->second;
    end_row(stream);
    const bool repeats = section == stream.section && section != NcclSection::ranks &&
                         (section != NcclSection::table || !tests_.at(stream.test).rows.empty());
    if (is_new || section < stream.section || repeats) {
      if (tests_.size() == limits::nccl_tests)
        throw InputError("{}: holds more than {} tests; split it", place_, limits::nccl_tests);
      stream = {tests_.size()};
      tests_.push_back({.line = line_, .commands = std::exchange(commands_, {})});
      tests_.back().stray_error = std::exchange(early_error_, {});
    }
    stream.section = section;
    return tests_[stream.test];
  }

  void note_error(const std::string& error) {
    if (!tests_.empty() && (!tests_.back().finished || tests_.back().failed_check)) return;
    std::string& first = tests_.empty() ? early_error_ : tests_.back().stray_error;
    if (first.empty()) first = error;
  }

  void count_row() {
    if (++rows_ > limits::nccl_rows)
      throw InputError("{}: holds more than {} rows; split it", place_, limits::nccl_rows);
  }

  bool read_heading(const std::string& line, LogWords words) {
    if (const auto version = words_after(words, {"#", "nccl-tests", "version"});
        version && !version->empty()) {
      Json& environment = enter(NcclSection::version).environment;
      environment["nccl_tests"] = version->front();
      for (const std::string_view word : *version) {
        if (word.starts_with("nccl-library=")) environment["nccl_version"] = word.substr(word.find('=') + 1);
      }
    } else if (const auto name = words_after(words, {"Collective", "test", "starting:"});
               name && !name->empty()) {
      enter(NcclSection::name).program = name->front();
    } else if (line.find("nThread") != std::string::npos && nccl_config_in(line).contains("minimum_bytes")) {
      enter(NcclSection::config).config = nccl_config_in(line);
    } else if (words_after(words, {"Blocking", "Enabled:"})) {
      if (const auto own = streams_.find(label_); own != streams_.end())
        tests_[own->second.test].config["blocking_collectives"] =
            line.find("no barrier") == std::string::npos ? 1 : 2;
    } else if (std::optional<NcclRank> rank = nccl_rank_in(words, place_, line_)) {
      count_row();
      hosts_.insert(rank->host);
      enter(NcclSection::ranks).ranks.push_back(std::move(*rank));
    } else if (words_after(words, {"algbw", "busbw"})) {
      return read_header(words);
    } else if (words_after(words, {"in-place"})) {
      says_out_of_place_ = words_after(words, {"out-of-place"}).has_value();
    } else {
      return false;
    }
    return true;
  }

  bool read_header(LogWords words) {
    if (words_after(words, {"bytes", "N", "type"}))
      throw InputError("{}: line {}: this table is from an nccl-tests too old to read; run a current one",
                       place_, line_);
    const std::optional<LogWords> rest = words_after(words, {"size", "count", "type"});
    if (!rest) return false;
    NcclOutput& test = enter(NcclSection::table);
    test.has_old_columns = words_after(*rest, {"error"}).has_value();
    test.only_in_place = !std::exchange(says_out_of_place_, true);
    Names& columns = streams_.at(label_).columns = {"size", "count", "type"};
    columns.insert(columns.end(), rest->begin(), rest->end());
    return true;
  }

  bool read_ending(const std::string& line, LogWords words) {
    const auto own = streams_.find(label_);
    // Any rank may report an error, under a label of its own.
    if (is_test_failure(line) && !tests_.empty()) {
      NcclOutput& test = own == streams_.end() ? tests_.back() : tests_[own->second.test];
      if (!test.finished && test.failure.empty()) test.failure = dead_test_error(line);
      return true;
    }
    if (const auto name = words_after(words, {"Collective", "test", "concluded:"})) {
      // One version names the test only here.
      if (own != streams_.end() && !name->empty() && tests_[own->second.test].program.empty())
        tests_[own->second.test].program = name->front();
      return true;
    }
    const std::optional<LogWords> check = words_after(words, {"Out", "of", "bounds", "values"});
    if (own == streams_.end() || (!check && !words_after(words, {"Avg", "bus", "bandwidth"}))) return false;
    end_row(own->second);
    own->second.section = NcclSection::footer;
    NcclOutput& test = tests_[own->second.test];
    test.finished = true;
    if (check && (words_after(*check, {"FAILED"}) || (check->size() > 1 && parse_number((*check)[1]) > 0)))
      test.failed_check = true;
    return true;
  }

  bool read_row(LogWords words) {
    const auto own = streams_.find(label_);
    if (own == streams_.end() || own->second.section != NcclSection::table) return false;
    NcclStream& stream = own->second;
    if (const std::optional<std::size_t> start = start_of_row(words)) {
      end_row(stream);
      count_row();
      stream.row_line = line_;
      stream.prefix_words = *start;
    } else if (stream.row.empty() || words.size() <= stream.prefix_words ||
               !std::ranges::all_of(words.subspan(stream.prefix_words)
                                        .first(std::min<std::size_t>(3, words.size() - stream.prefix_words)),
                                    is_row_value)) {
      return false;
    }
    words = words.subspan(stream.prefix_words);
    stream.row.insert(stream.row.end(), words.begin(), words.end());
    if (stream.row.size() > stream.columns.size() || parse_nccl_row(stream.columns, stream.row).is_whole)
      end_row(stream);
    return true;
  }

  void end_row(NcclStream& stream) {
    if (stream.row.empty()) return;
    NcclOutput& test = tests_[stream.test];
    if (ParsedRow parsed = parse_nccl_row(stream.columns, stream.row); parsed.row) {
      test.rows.push_back(std::move(*parsed.row));
    } else {
      test.damaged_lines.push_back(stream.row_line);
    }
    stream.row.clear();
  }

  std::string place_;
  std::size_t line_ = 0;
  std::size_t rows_ = 0;
  std::string label_;
  std::map<std::string, NcclStream> streams_;
  std::vector<NcclOutput> tests_;
  HostNames hosts_;
  Names commands_;
  std::string early_error_;
  bool says_out_of_place_ = true;
};

}  // namespace

bool mentions_nccl_test(std::string_view text) {
  return std::ranges::any_of(std::array{" minBytes", " algbw ", "Collective test starting:"},
                             [&](const char* sign) { return text.find(sign) != std::string_view::npos; });
}

std::vector<NcclOutput> parse_nccl_text(std::string_view text, const std::string& place) {
  NcclTextParser parser(place);
  while (!text.empty()) {
    const std::size_t end = std::min(text.find('\n'), text.size());
    parser.read_line(text.substr(0, end), end < text.size());
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return parser.finish();
}

}  // namespace lockstep
