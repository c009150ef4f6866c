// The JSON that nccl-tests writes with -J.

#include <algorithm>

#include "analyzer/formats/nccl_output.hpp"
#include "core/text.hpp"
#include "record/secrets.hpp"
#include "record/variables.hpp"

namespace lockstep {
namespace {

const Json& list_at(const Json& object, std::string_view key) {
  static const Json empty = Json::array();
  const Json& value = member(object, key);
  return value.is_array() ? value : empty;
}

int small_count_at(const Json& object, std::string_view key, int fallback, const std::string& place) {
  const double value = number_at(object, key).value_or(fallback);
  if (value < 0 || value >= limits::workers)
    throw InputError("{}: '{}' is {}, but must be from 0 to {}", place, key, value, limits::workers - 1);
  return static_cast<int>(value);
}

/// The list has only the first GPU of each process.
std::vector<NcclRank> nccl_json_ranks(const Json& file, const std::string& place) {
  const Json& config = member(file, "config");
  std::vector<NcclRank> listed;
  for (const Json& device : list_at(member(config, "devices").is_array() ? config : file, "devices")) {
    listed.push_back({small_count_at(device, "rank", static_cast<int>(listed.size()), place),
                      small_count_at(device, "group", 0, place), text_at(device, "hostname"),
                      text_at(device, "device_info")});
  }
  const std::int64_t each =
      std::int64_t{small_count_at(config, "nthreads", 1, place)} * small_count_at(config, "ngpus", 1, place);
  if (each < 2 || std::ranges::any_of(listed, [&](const NcclRank& first) { return first.rank % each != 0; }))
    return listed;
  std::vector<NcclRank> ranks;
  for (const NcclRank& first : listed) {
    if (first.rank + each > limits::workers || std::ssize(ranks) + each > limits::workers)
      throw InputError("{}: has more than {} ranks", place, limits::workers);
    for (int gpu = 0; gpu < each; ++gpu) ranks.emplace_back(first).rank += gpu;
  }
  return ranks;
}

std::optional<PrintedNumber> json_figure(const Json& object, std::string_view key) {
  const std::optional<double> value = number_at(object, key);
  if (!value || *value < 0 || *value > 1e18) return std::nullopt;
  // nccl-tests writes six decimals, but a tool that passed the file on may have kept only the log's two.
  return PrintedNumber{*value, 0.005};
}

std::optional<NcclRow> nccl_json_row(const Json& result, bool& only_in_place) {
  const Json& in_place = member(result, "in_place");
  const Json& out_of_place = member(result, "out_of_place");
  const Json& figures = out_of_place.is_object() ? out_of_place : in_place;
  const std::optional<PrintedNumber> bytes = json_figure(result, "size");
  const std::optional<PrintedNumber> algbw = json_figure(figures, "alg_bw");
  const std::optional<PrintedNumber> busbw = json_figure(figures, "bus_bw");
  if (!bytes || !algbw || !busbw) return std::nullopt;
  only_in_place = only_in_place || !out_of_place.is_object();
  const std::optional<double> wrong = number_at(out_of_place, "nwrong");
  const std::optional<double> wrong_in_place = number_at(in_place, "nwrong");
  return NcclRow{.bytes = bytes->value,
                 .count = number_at(result, "count").value_or(0),
                 .type = lower(trim(text_at(result, "type"))),
                 .redop = text_at(result, "redop"),
                 .has_root = number_at(result, "root") >= 0,
                 .time_us = json_figure(figures, "time"),
                 .algbw = *algbw,
                 .busbw = *busbw,
                 .wrong = wrong.value_or(0) + wrong_in_place.value_or(0),
                 .checked_in_place = wrong && in_place.is_object() ? std::optional(wrong_in_place.has_value())
                                                                   : std::nullopt};
}

Json parse_whole_json(std::string_view text, const std::string& place) {
  try {
    return parse_json(text, place);
  } catch (const InputError&) {
    if (std::ranges::count(text, '{') <= std::ranges::count(text, '}')) throw;
    throw InputError(
        "{}: is cut short: nccl-tests ended before it had closed this JSON file. Give the text that it "
        "printed instead, or run it again",
        place);
  }
}

}  // namespace

bool starts_nccl_json(std::string_view text) {
  const auto has = [&](std::string_view key) {
    return text.find(fmt::format("\"{}\"", key)) != std::string_view::npos;
  };
  return (has("results") && has("alg_bw") && has("bus_bw")) ||
         (has("start_time") && has("args") && text.substr(0, 1024).find("_perf") != std::string_view::npos &&
          text.substr(0, 32).find("\"version\"") != std::string_view::npos);
}

NcclOutput parse_nccl_json(std::string_view text, const std::string& place) {
  const Json file = parse_whole_json(text, place);
  NcclOutput test{.ranks = nccl_json_ranks(file, place)};
  if (const Json& words = list_at(file, "args"); !words.empty()) test.program = as_text(words.front());
  if (const Json& config = member(file, "config"); config.is_object()) test.config = config;
  test.config.erase("devices");
  if (const std::string version = text_at(file, "nccl_version"); !version.empty())
    test.environment["nccl_version"] = version;
  // The file has the job's whole environment, tokens and all, which must not end up in a report.
  for (const Json& entry : list_at(file, "env")) {
    const std::string variable = as_text(entry);
    if (const std::size_t equals = variable.find('=');
        variable.starts_with("NCCL_") && equals != std::string::npos) {
      const std::string name = variable.substr(0, equals);
      const Json value = variable.substr(equals + 1);
      test.environment[name] = is_recorded_variable(name) ? value : value_without_secrets(value);
    }
  }
  std::size_t number = 0;
  for (const Json& result : list_at(file, "results")) {
    ++number;
    if (std::optional<NcclRow> row = nccl_json_row(result, test.only_in_place)) {
      test.rows.push_back(std::move(*row));
    } else {
      test.damaged_lines.push_back(number);
    }
  }
  // A test that fails still closes its file, but without this summary.
  const Json& check = member(file, "out_of_bounds");
  test.finished = check.is_object() || member(file, "average_bus_bandwidth").is_object();
  test.failed_check = number_at(check, "count") > 0;
  if (const Json& errors = list_at(file, "errors"); !errors.empty() && !test.finished)
    test.failure = as_text(errors.front()).substr(0, 200);
  return test;
}

}  // namespace lockstep
