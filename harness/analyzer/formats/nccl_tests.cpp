// Makes a Run of each test in the output of nccl-tests, with a warning for all that is doubtful in it.

#include "analyzer/formats/nccl_output.hpp"

#include <zlib.h>

#include <algorithm>
#include <set>

#include "analyzer/formats/dead_logs.hpp"
#include "analyzer/formats/readers.hpp"
#include "core/checksum.hpp"
#include "core/text.hpp"
#include "record/collective_test.hpp"
#include "record/variables.hpp"

namespace lockstep {
namespace {

/// A time of ten seconds or more is printed as "1.8e+07", and under -C 1 not at all. `algbw` then says more.
std::optional<double> nccl_row_seconds(const NcclRow& row, double algbw_factor) {
  constexpr double coarsest_share = 0.01;
  const double by_algbw_us = algbw_factor * row.bytes / 1e3 / row.algbw.value;
  if (!row.time_us) {
    const bool is_precise = row.algbw.share_rounded() <= coarsest_share && by_algbw_us > 0;
    return is_precise ? std::optional(by_algbw_us / 1e6) : std::nullopt;
  }
  const auto& [time_us, rounding_us] = *row.time_us;
  if (time_us < 1e-6) return std::nullopt;
  if (rounding_us < 1 || row.algbw.value <= 0 || !bandwidth_agrees(row, row.algbw, algbw_factor))
    return time_us / 1e6;
  // The middle of the times that round to both figures.
  const double least_us = std::max(time_us - rounding_us, by_algbw_us / (1 + row.algbw.share_rounded()));
  const double most_us = std::min(time_us + rounding_us, by_algbw_us / (1 - row.algbw.share_rounded()));
  return (least_us + most_us) / 2e6;
}

/// The ranks of one communicator are the run's workers, since they decide the bus bandwidth.
void add_nccl_ranks(const NcclOutput& test, const std::string& place, Run& run) {
  std::map<int, const NcclRank*> by_rank;
  std::set<int> groups;
  std::set<std::string> gpus;
  for (const NcclRank& each : test.ranks) {
    if (!by_rank.emplace(each.rank, &each).second)
      throw InputError(
          "{}: several processes call themselves rank {}, so each ran alone and their output is mixed. Build "
          "nccl-tests with MPI=1 and the MPI that launches it",
          place, each.rank);
    groups.insert(each.group);
    gpus.insert(each.gpu);
  }
  const int listed = by_rank.empty() ? 0 : by_rank.rbegin()->first + 1;
  if (const int implied = implied_nccl_ranks(test); implied > listed) {
    run.workers = implied;
    run.warnings.push_back(
        {Flaw::missing_ranks, fmt::format("it lists {}, but its columns show {}; its hosts are unknown",
                                          count_of(std::ssize(by_rank), "rank"), implied)});
    return;
  }
  if (by_rank.empty()) return;
  std::set<std::string> hosts;
  for (const auto& [rank, each] : by_rank) {
    run.ranks.push_back({.rank = rank, .host = each->host, .gpu = each->gpu});
    if (each->group != by_rank.begin()->second->group) continue;
    hosts.insert(each->host);
    ++run.workers;
  }
  if (groups.size() == 1) run.workers = listed;
  if (listed > std::ssize(by_rank))
    run.warnings.push_back(
        {Flaw::missing_ranks, fmt::format("only {} of its {} ranks are listed, so it may have "
                                          "had more hosts",
                                          by_rank.size(), listed)});
  // A log gives one version, which may not be that of its other hosts.
  if (hosts.size() == 1) run.ranks.front().checkup.nccl = text_at(test.environment, "nccl_version");
  run.setup.hosts = static_cast<int>(hosts.size());
  run.setup.machine = join({gpus.begin(), gpus.end()}, " and ");
  run.identity.settings["hosts"] = hosts.size();
  run.identity.settings["machine"] = or_null(run.setup.machine);
  if (groups.size() > 1) run.identity.settings["groups"] = groups.size();
}

std::string nccl_op_of(const NcclOutput& test, const Run& run, const std::string& place,
                       const std::string& given_op) {
  const Names possible =
      possible_nccl_ops(test, std::max(run.workers, 1), fs::path(run.path).filename(), given_op);
  if (possible.size() == 1) return possible.front();
  if (test.rows.empty()) return "";
  throw InputError(
      "{}: does not name its operation, and its columns fit {}{}. Say which with --op, or put it "
      "in the file's name",
      place, join(possible, " or "), given_op.empty() ? "" : ", but not " + given_op);
}

/// -m, -G and -z each change what a time means, so tests that differ in one are different workloads.
void add_nccl_modes(const NcclOutput& test, Run& run) {
  for (const auto& [key, usual] :
       {std::pair("aggregated_iterations", 1), {"graph", 0}, {"blocking_collectives", 0}}) {
    const Json& given = member(test.config, key);
    const double value = given == true || given == "true" ? 1 : as_number(given).value_or(usual);
    const std::string name = std::string("workload.") + key;
    if (value != usual) run.identity.workload[name] = run.identity.settings[name] = value;
  }
  run.identity.settings.update(tuning_among(test.environment));
}

void add_nccl_status(const NcclOutput& test, Run& run) {
  if (test.finished) return;
  const std::string op = tested_op(run);
  const std::string when =
      test.rows.empty() ? "before its first size" : fmt::format("after {:.0f} bytes", test.rows.back().bytes);
  run.status = test.failure.empty() ? Status::incomplete : Status::failed;
  run.stage = test.rows.empty() ? Stage::configured : Stage::first_step;
  run.error = test.failure.empty()
                  ? fmt::format("the log of {} is cut short {}", op.empty() ? "a test" : op, when)
                  : fmt::format("{} failed {}: {}", op.empty() ? "a test" : op, when, test.failure);
  run.mark_unfinished(run.status, run.error);
}

void warn_of_wrong_values(const NcclOutput& test, Run& run) {
  const auto is_wrong = [](const NcclRow& row) { return row.wrong > 0; };
  const auto first = std::ranges::find_if(test.rows, is_wrong);
  if (first == test.rows.end() && !test.failed_check) return;
  const std::string where =
      first == test.rows.end()
          ? ""
          : fmt::format(" at {}, first at {:.0f} bytes",
                        count_of(std::ranges::count_if(test.rows, is_wrong), "size"), first->bytes);
  run.warnings.push_back({Flaw::wrong_values, fmt::format("{} gave wrong values{}", tested_op(run), where)});
}

void add_nccl_trials(const NcclOutput& test, const std::string& redop, Run& run) {
  auto& timed = std::get<CollectiveTrials>(run.kind);
  const std::string op = tested_op(run);
  std::int64_t untimed = 0;
  std::int64_t inconsistent = 0;
  bool has_old_algbw = false;
  for (const NcclRow& row : test.rows) {
    // A size that is too small to share out between the ranks is run with no bytes at all.
    if (row.bytes == 0 || row.redop.value_or("") != redop) continue;
    const double algbw_factor = algorithm_factor(op, run.workers);
    const double busbw_factor = bus_factor(op, run.workers);
    const std::optional<double> seconds = nccl_row_seconds(row, algbw_factor);
    if (!seconds) {
      ++untimed;
      continue;
    }
    const bool usual_algbw = bandwidth_agrees(row, row.algbw, algbw_factor);
    if (!bandwidth_agrees(row, row.busbw, busbw_factor) ||
        (!usual_algbw && !bandwidth_agrees(row, row.algbw, busbw_factor))) {
      ++inconsistent;
    } else if (!usual_algbw) {
      has_old_algbw = true;
    }
    timed.trials.push_back({.op = op,
                            .dtype = nccl_data_type(row.type).first,
                            .device = "cuda",
                            .bytes = row.bytes,
                            .seconds = {*seconds},
                            .averaged = true});
  }
  if (!test.damaged_lines.empty()) timed.unread = "rows that cannot be read";
  if (!test.stray_error.empty()) timed.unread = "an error outside its tests: " + test.stray_error;
  const auto warn_if = [&](bool applies, Flaw flaw, const std::string& text) {
    if (applies) run.warnings.emplace_back(flaw, text);
  };
  warn_if(untimed > 0, Flaw::untimed_rows,
          fmt::format("left out {} whose time is not printed and cannot be had from algbw; run without -C 1",
                      count_of(untimed, "row")));
  warn_if(inconsistent > 0, Flaw::inconsistent,
          fmt::format("in {}, the log's bandwidths do not follow from its size and time for {} on {}; those "
                      "shown are from the time",
                      count_of(inconsistent, "row"), op, count_of(run.workers, "rank")));
  warn_if(has_old_algbw, Flaw::old_algbw,
          "this version left a rank's own part out of algbw; the algbw shown counts it, as current ones do");
  warn_if(!test.damaged_lines.empty(), Flaw::damaged_rows,
          fmt::format("left out {} that cannot be read, first {} {}",
                      count_of(std::ssize(test.damaged_lines), "row"), test.line > 0 ? "on line" : "result",
                      test.damaged_lines.empty() ? 0 : test.damaged_lines.front()));
  warn_if(test.only_in_place, Flaw::in_place, "the test ran only in place, so those are the times shown");
  warn_if(run.workers == 1 && !run.trials().empty(), Flaw::one_rank,
          "one rank ran alone, so nothing crossed a link; for more, give -g or build nccl-tests with MPI=1");
}

/// Two launches never measure the very same times, so a copy of a log is known by them.
std::string nccl_launch_id(const NcclOutput& test, const Run& run) {
  if (run.trials().empty()) return fmt::format("{}:{}", fs::weakly_canonical(run.path).string(), test.line);
  std::uint32_t times = 0;
  for (const Trial& trial : run.trials()) times = crc32_of(trial.seconds, times);
  const std::string setup =
      dump_json({run.identity.settings, hosts_of(run), run.workers, run.trials().front().dtype,
                 run.trials().back().bytes, run.error, run.warnings.size()});
  return fmt::format("{:08x}{:08x}", crc32_of(setup), times);
}

/// One run for each reduction, since `-o all` times several.
void add_nccl_runs(const NcclOutput& test, const fs::path& path, const std::string& place,
                   const std::string& given_op, std::vector<Run>& runs) {
  constexpr std::size_t most_reductions = 16;
  Run common{.path = path, .source = "nccl-tests", .backend = "nccl"};
  add_nccl_ranks(test, place, common);
  if (common.workers == 0 && !test.rows.empty())
    throw InputError(
        "{}: does not list its ranks, so their number is unknown; give the whole output, with "
        "the devices that it names at its start",
        place);
  declare_collective_test(common, nccl_op_of(test, common, place, given_op));
  common.recorded.config = test.config;
  common.recorded.environment = test.environment;
  common.identity.settings["nccl_version"] = member(test.environment, "nccl_version");
  add_nccl_modes(test, common);
  add_nccl_status(test, common);
  warn_of_wrong_values(test, common);

  std::set<std::string> reductions;
  for (const NcclRow& row : test.rows) reductions.insert(row.redop.value_or(""));
  if (reductions.empty()) reductions.insert("");
  if (reductions.size() > most_reductions)
    throw InputError("{}: has more than {} different words under redop, so it is garbled", place,
                     most_reductions);
  for (const std::string& redop : reductions) {
    Run run = common;
    if (!redop.empty() && redop != "sum" && redop != "none") run.identity.settings["redop"] = redop;
    add_nccl_trials(test, redop, run);
    if (run.complete() && run.trials().empty())
      throw InputError("{}: the test finished, but has no row with a size and a time that can be read",
                       place);
    run.attempt.run_id = nccl_launch_id(test, run);
    runs.push_back(std::move(run));
  }
}

/// The first bytes that a gzipped file holds.
std::string gunzipped_start(const fs::path& path) {
  constexpr unsigned most_bytes = 1U << 16U;
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rb"), gzclose);
  std::string text(most_bytes, '\0');
  text.resize(file ? std::max(0, gzread(file.get(), text.data(), most_bytes)) : 0);
  return text;
}

bool starts_as_json(std::string_view text) { return trim(text).starts_with('{'); }

/// With -J, one launch leaves both. The JSON stays, since its times are not rounded.
void drop_text_beside_json(const std::vector<NcclTestRuns*>& logs) {
  const auto prints_as = [](const Trial& exact, const Trial& printed) {
    const double microseconds = 1e6 * exact.seconds.front();
    const double last_digit = microseconds >= 1e4 ? 1 : microseconds >= 100 ? 0.1 : 0.01;
    return exact.bytes == printed.bytes &&
           std::abs(microseconds - 1e6 * printed.seconds.front()) <= 0.51 * last_digit;
  };
  const auto key = [](const Run& run) {
    return dump_json({tested_op(run), run.workers, hosts_of(run), member(run.identity.settings, "redop")});
  };
  std::multimap<std::string, const Run*> in_json;
  for (const NcclTestRuns* log : logs) {
    for (const Run& run : log->runs) {
      if (log->is_json && !run.trials().empty()) in_json.emplace(key(run), &run);
    }
  }
  if (in_json.empty()) return;
  for (NcclTestRuns* log : logs) {
    if (log->is_json) continue;
    std::erase_if(log->runs, [&](const Run& text) {
      const auto [first, last] = in_json.equal_range(key(text));
      return std::any_of(first, last, [&](const auto& json) {
        return std::ranges::equal(json.second->trials(), text.trials(), prints_as);
      });
    });
  }
}

NcclTestRuns read_nccl_tests(const fs::path& path, const std::string& given_op) {
  constexpr std::size_t first_look_bytes = 4096;
  if (!fs::is_regular_file(path)) return {};
  if (read_start(path, 2) == "\x1f\x8b") {
    const std::string held = gunzipped_start(path);
    // A tar file, which pads with zeros, is a bundle of results rather than one log.
    if (held.find('\0') != std::string::npos || !mentions_nccl_test(held)) return {};
    throw InputError("{}: is a compressed log of nccl-tests; unpack it with gunzip", path.string());
  }
  const std::string start = decode_fragment(read_start(path, first_look_bytes));
  if (start.find('\0') != std::string::npos && !mentions_nccl_test(start)) return {};
  if (starts_as_json(start) && !mentions_nccl_test(start)) {
    if (!starts_nccl_json(decode_fragment(read_start(path, limits::mebibyte)))) return {};
    return parse_nccl_tests(decode_fragment(read_file(path, limits::json_bytes)), path, given_op);
  }
  // A launcher may print a line for each of thousands of ranks before the test prints its first.
  if (!mentions_nccl_test(start) && !mentions_nccl_test(read_start(path, limits::nccl_preamble_bytes)))
    return {};
  return parse_nccl_tests(decode_fragment(read_file(path, limits::nccl_log_bytes)), path, given_op);
}

void join_nccl_logs(std::vector<Candidate>& all, const ReaderOptions& options, Loaded& loaded) {
  std::vector<NcclTestRuns*> logs;
  std::vector<fs::path> unknown;
  for (Candidate& each : all) {
    if (auto* log = std::any_cast<NcclTestRuns>(&each.part)) logs.push_back(log);
    if (each.is_unknown) unknown.push_back(each.path);
  }
  drop_text_beside_json(logs);
  for (NcclTestRuns* log : logs) {
    std::ranges::move(log->runs, std::back_inserter(loaded.runs));
    std::ranges::move(log->problems, std::back_inserter(loaded.skipped));
  }
  for (const std::string& path : options.dead_logs ? add_dead_logs(loaded.runs, unknown) : Names())
    std::erase_if(loaded.skipped,
                  [&](const std::string& problem) { return problem.starts_with(path + ": "); });
}

}  // namespace

NcclTestRuns parse_nccl_tests(std::string_view text, const fs::path& path, const std::string& given_op) {
  const bool is_json = starts_as_json(text) && starts_nccl_json(text);
  const std::vector<NcclOutput> tests =
      is_json ? std::vector{parse_nccl_json(text, path)} : parse_nccl_text(text, path);
  NcclTestRuns found{.is_json = is_json};
  for (const NcclOutput& test : tests) {
    const std::string place =
        tests.size() > 1 ? fmt::format("{}: the test on line {}", path.string(), test.line) : path.string();
    try {
      add_nccl_runs(test, path, place, given_op, found.runs);
    } catch (const InputError& error) {
      found.problems.emplace_back(error.what());
    }
  }
  return found;
}

Reader nccl_tests_reader() {
  const auto read = [](Candidate& candidate, const ReaderOptions& options) {
    NcclTestRuns log = read_nccl_tests(candidate.path, options.nccl_op);
    if (!log.runs.empty() || !log.problems.empty()) candidate.part = std::move(log);
    return candidate.part.has_value();
  };
  return {.file = "a log of nccl-tests", .read = read, .join = join_nccl_logs};
}

}  // namespace lockstep
