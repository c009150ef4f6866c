// What one program of nccl-tests reported, as the text and the JSON readers both give it.

#pragma once

#include <optional>
#include <set>
#include <span>
#include <vector>
#include "core/files.hpp"
#include "core/json.hpp"
#include "core/limits.hpp"
#include "core/names.hpp"
#include "record/run.hpp"

namespace lockstep {

/// docs/input.md lists these.
namespace limits {
constexpr std::size_t nccl_log_bytes = 256 * mebibyte;
constexpr std::size_t nccl_preamble_bytes = 16 * mebibyte;  ///< Of other output, before the first test.
constexpr std::size_t nccl_line_bytes = 4096;
constexpr std::size_t nccl_tests = 10'000;
constexpr std::size_t nccl_rows = 1'000'000;  ///< In a file, with a row for each size and for each rank.
}  // namespace limits

/// A figure that was rounded for printing.
struct PrintedNumber {
  double value = 0;
  double rounding = 0;  ///< The true value is at most this far away.

  double share_rounded() const { return value > 0 ? rounding / value : 1; }
};

/// One size. The figures are those out of place, unless the test ran only in place.
struct NcclRow {
  double bytes = 0;
  double count = 0;
  std::string type = {};
  std::optional<std::string> redop = {};  ///< Absent without that column; empty where the column is blank.
  bool has_root = false;
  std::optional<PrintedNumber> time_us = {};  ///< Absent under -C 1, which prints the CPU's time instead.
  PrintedNumber algbw = {};
  PrintedNumber busbw = {};
  double wrong = 0;  ///< Elements, out of place and in place together.

  /// Absent if the test checked nothing. All-to-all and send-receive never check their run in place.
  std::optional<bool> checked_in_place = {};
};

struct NcclRank {
  int rank = 0;
  int group = 0;  ///< Differs between ranks under NCCL_TESTS_SPLIT.
  std::string host = {};
  std::string gpu = {};
};

struct NcclOutput {
  std::size_t line = 0;      ///< Where it begins in a text; 0 in JSON.
  std::string program = {};  ///< Such as `all_reduce_perf`. Older versions do not print it.
  Names commands = {};       ///< Words that may name the program, from the other output before the test.
  Json config = Json::object();
  Json environment = Json::object();
  std::vector<NcclRank> ranks = {};
  std::vector<NcclRow> rows = {};
  std::vector<std::size_t> damaged_lines = {};  ///< Rows that begin, but cannot be read.
  bool has_old_columns = false;  ///< Whether it has `error` where later versions have `#wrong`.
  bool only_in_place = false;
  bool finished = false;         ///< Whether its closing lines are there.
  bool failed_check = false;     ///< Whether those say that values were wrong.
  std::string failure = {};      ///< The first error that it printed.
  std::string stray_error = {};  ///< One before it began or after it finished, which may be another test's.
};

/// Whether the text has a line that only nccl-tests prints. It is quick, for searching folders.
bool mentions_nccl_test(std::string_view text);

std::vector<NcclOutput> parse_nccl_text(std::string_view text, const std::string& place);

/// Whether the start of a JSON file is that of one from -J.
bool starts_nccl_json(std::string_view text);
NcclOutput parse_nccl_json(std::string_view text, const std::string& place);

/// The operations that the test may have been, by our names: one if its output, its command, its file's
/// name or else `given_op` tells.
Names possible_nccl_ops(const NcclOutput& test, int ranks, const std::string& file_name,
                        const std::string& given_op);

/// The number of ranks that the rows show, for an excerpt that lacks the list. 0 if they leave it open.
int implied_nccl_ranks(const NcclOutput& test);

/// Whether a bandwidth is `factor` times the row's bytes over its time, as far as the printed digits tell.
bool bandwidth_agrees(const NcclRow& row, const PrintedNumber& bandwidth, double factor);

/// Our name for one of NCCL's data types, and its bytes. An unknown type keeps its name, and has 0 bytes.
std::pair<std::string, int> nccl_data_type(std::string_view name);

// Finds nccl-tests' own words in a line of a log, between a launcher's prefix and NCCL's debug output.

using LogWords = std::span<const std::string_view>;
using HostNames = std::set<std::string, std::less<>>;

/// The line without colour codes, Open MPI's tags and NCCL's own log. That log lands in the middle of a row
/// with no space before it, and begins with one of `hosts`.
std::string without_log_noise(std::string_view line, const HostNames& hosts);

std::vector<std::string_view> words_in(std::string_view line);

/// The words after the first place where `phrase` stands.
std::optional<LogWords> words_after(LogWords words, std::initializer_list<std::string_view> phrase);

std::optional<PrintedNumber> printed_number(std::string_view word);

/// Where a row's `size count type` stand, after any prefix.
std::optional<std::size_t> start_of_row(LogWords words);

/// Whether the word can stand in a row after its type.
bool is_row_value(std::string_view word);

struct ParsedRow {
  std::optional<NcclRow> row = {};  ///< There once the first time and its bandwidths are.
  bool is_whole = false;            ///< Whether no further figure is to come.
};

/// `columns` are the header's names from `size` on, and `words` a row's from its size on.
ParsedRow parse_nccl_row(const Names& columns, const Names& words);

/// Both lists are empty for a file that is not from nccl-tests.
struct NcclTestRuns {
  std::vector<Run> runs = {};  ///< One for each test in the file.
  Names problems = {};         ///< One message for each test that could not be read.
  bool is_json = false;
};

/// Reads the text that nccl-tests prints, or the JSON that its -J writes. `given_op` is the user's --op, for
/// the tests that do not show their operation; it may be empty. Throws if the whole file is unusable.
NcclTestRuns parse_nccl_tests(std::string_view text, const fs::path& path, const std::string& given_op);

/// Our name for what the user gave to --op, such as `alltoall_perf`. Empty stays empty.
std::string checked_nccl_op(const std::string& given);

}  // namespace lockstep
