#include "analyzer/formats/nccl_output.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/text.hpp"

namespace lockstep {
namespace {

constexpr std::array<std::string_view, 7> nccl_reductions = {"sum", "prod",   "max", "min",
                                                             "avg", "mulsum", "none"};

bool is_size_or_count(std::string_view word) {
  return !word.empty() && word.find_first_not_of("0123456789") == std::string_view::npos;
}

/// The length of the value at the start of a word, as in "19.41node7" or "sumnode7".
std::size_t leading_value_size(std::string_view word) {
  if (word.starts_with("N/A")) return 3;
  for (const std::string_view name : nccl_reductions) {
    if (word.starts_with(name)) return name.size();
  }
  return std::min(word.size(), word.find_first_not_of("-.0123456789"));
}

/// NCCL logs "HOST:PID:THREAD [GPU] NCCL INFO ...", and its warnings have a file and a line before "NCCL".
void cut_nccl_log(std::string& line, const HostNames& hosts) {
  std::size_t end = std::string::npos;
  for (const char* level : {" NCCL INFO", " NCCL WARN", " NCCL TRACE", " NCCL CALL", "NCCL version "})
    end = std::min(end, line.find(level));
  if (end == std::string::npos) return;
  line.resize(end);
  const std::size_t gpu = line.rfind(" [");
  if (gpu == std::string::npos) return;
  const std::size_t start = gpu == 0 ? 0 : line.find_last_of(" \t", gpu - 1) + 1;
  const std::string_view word = std::string_view(line).substr(start, line.find(':', start) - start);
  for (std::size_t kept = 0; kept < word.size(); ++kept) {
    if (hosts.contains(word.substr(kept))) return line.resize(start + kept);
  }
  line.resize(start + leading_value_size(word));
}

/// Reads one of the figures that a row has once out of place and once in place.
bool read_figure(const std::string& column, std::string_view word, bool first_half, NcclRow& row) {
  const std::optional<PrintedNumber> number = printed_number(word);
  if (column == "#wrong" || column == "error") {
    // The old `error` is the largest difference, which rounding alone makes positive.
    if (column == "#wrong" && number) row.wrong += number->value;
    if (first_half && number) row.checked_in_place = true;
    if (!first_half && row.checked_in_place) row.checked_in_place = number.has_value();
    return true;
  }
  if (!first_half || (column != "time" && column != "algbw" && column != "busbw")) return true;
  if (!number || number->value < 0) return false;
  if (column == "time") row.time_us = number;
  if (column == "algbw") row.algbw = *number;
  if (column == "busbw") row.busbw = *number;
  return true;
}

}  // namespace

std::string without_log_noise(std::string_view line, const HostNames& hosts) {
  std::string text = plain_log_line(line);
  // Open MPI tags each piece that it forwards, so "[1,0]<stdout>:" may stand within a line too.
  for (const std::string_view tag : {"]<stdout>:", "]<stderr>:"}) {
    for (std::size_t at = text.find(tag); at != std::string::npos; at = text.find(tag)) {
      const std::size_t start = std::min(text.rfind('[', at), at);
      text.replace(start, at + tag.size() - start, " ");
    }
  }
  cut_nccl_log(text, hosts);
  return text;
}

std::vector<std::string_view> words_in(std::string_view line) {
  constexpr std::string_view blanks = " \t";
  std::vector<std::string_view> words;
  for (std::size_t at = line.find_first_not_of(blanks); at != std::string_view::npos;) {
    const std::size_t end = line.find_first_of(blanks, at);
    words.push_back(line.substr(at, end - at));
    at = line.find_first_not_of(blanks, end);
  }
  return words;
}

std::optional<LogWords> words_after(LogWords words, std::initializer_list<std::string_view> phrase) {
  const auto found = std::ranges::search(words, phrase);
  return found.empty() ? std::nullopt : std::optional(LogWords(found.end(), words.end()));
}

std::optional<PrintedNumber> printed_number(std::string_view word) {
  const std::optional<double> value = parse_number(word);
  if (!value || std::abs(*value) > 1e18) return std::nullopt;
  const std::size_t exponent_at = std::min(word.find_first_of("eE"), word.size());
  const std::size_t point_at = word.find('.');
  const double decimals = point_at < exponent_at ? static_cast<double>(exponent_at - point_at - 1) : 0;
  const double exponent =
      exponent_at < word.size() ? parse_number(word.substr(exponent_at + 1)).value_or(0) : 0;
  return PrintedNumber{*value, 0.5 * std::pow(10.0, std::min(exponent - decimals, 18.0))};
}

bool is_row_value(std::string_view word) {
  return parse_number(word) || word == "N/A" || word.ends_with("nan") || word == "inf" ||
         std::ranges::count(nccl_reductions, word) > 0;
}

std::optional<std::size_t> start_of_row(LogWords words) {
  constexpr std::size_t fewest_values = 4;
  for (std::size_t at = 0; at + 2 < words.size(); ++at) {
    if (!is_size_or_count(words[at]) || !is_size_or_count(words[at + 1]) || is_row_value(words[at + 2]))
      continue;
    if (nccl_data_type(words[at + 2]).second > 0) return at;
    // A type that a later version adds is known by the reduction after it.
    const LogWords rest = words.subspan(at + 3);
    if (rest.size() > fewest_values && std::ranges::count(nccl_reductions, rest.front()) > 0) return at;
  }
  return std::nullopt;
}

ParsedRow parse_nccl_row(const Names& columns, const Names& words) {
  const std::optional<PrintedNumber> bytes = printed_number(words.at(0));
  const std::optional<PrintedNumber> count = printed_number(words.at(1));
  if (!bytes || !count) return {};
  NcclRow row{bytes->value, count->value, words.at(2)};
  int halves = 0;
  int checks = 0;
  bool has_figures = false;
  std::size_t column = 3;
  for (std::size_t at = 3; column < columns.size() && at < words.size(); ++column) {
    const std::string& name = columns[column];
    if (name == "redop") {
      row.redop = parse_number(words[at]) ? "" : words[at++];
      continue;
    }
    const std::string& word = words[at++];
    if (name == "root") {
      const std::optional<std::int64_t> root = parse_integer(word);
      if (!root) return {};
      row.has_root = *root >= 0;
    }
    if (name == "time" || name == "cputime") ++halves;
    if (name == "#wrong" || name == "error") ++checks;
    if (!read_figure(name, word, halves == 1, row)) return {};
    has_figures = has_figures || name == "busbw";
  }
  if (!has_figures) return {};
  if (checks < 2) row.checked_in_place.reset();
  return {std::move(row), column == columns.size()};
}

}  // namespace lockstep
