#include "sweep/launching.hpp"

#include <set>

#include "analyzer/formats/load.hpp"
#include "core/process.hpp"
#include "core/text.hpp"
#include "core/time.hpp"
#include "record/case_rule.hpp"
#include "record/secrets.hpp"
#include "record/variables.hpp"
#include "sweep/case_inputs.hpp"
#include "trainer/config/keys.hpp"
#include "trainer/config/load.hpp"
#include "trainer/launch/host.hpp"
#include "trainer/launch/launcher.hpp"
#include "trainer/launch/link_rate.hpp"
#include "trainer/launch/openmp.hpp"

namespace lockstep {
namespace {

constexpr std::size_t kept_output_bytes = 1'000'000;

std::string setting_in(const PlannedCase& planned, const std::string& key, const std::string& fallback) {
  return planned.settings.contains(key) ? planned.settings.at(key) : fallback;
}

fs::path record_path(const PlannedCase& planned) {
  return planned.folder / fmt::format("case_{}-{}.json",
                                      as_text(value_without_secrets(setting_in(planned, "backend", "auto"))),
                                      planned.workers);
}

/// Returns the record as it was written.
Json write_record(const PlannedCase& planned, Json record) {
  remove_secrets_from_case(record);
  write_file(record_path(planned), dump_json(record, 1) + "\n");
  return record;
}

/// The effective config, or what is known of it if it does not load.
Json effective_settings(const PlannedCase& planned) {
  try {
    return flatten(planned.load());
  } catch (const InputError&) {
    return planned.settings;
  }
}

/// Archives and journal folders, also those of repeats in numbered folders.
std::set<fs::path> results_in(const fs::path& folder) {
  std::set<fs::path> found;
  for (const fs::path& entry : list_folder(folder)) {
    if (entry.filename().string().starts_with("metrics_")) found.insert(entry);
    if (fs::is_directory(entry) && parse_integer(entry.filename().string())) found.merge(results_in(entry));
  }
  return found;
}

Names harness_words(const PlannedCase& planned) {
  Names words = {planned.harness, "--config", planned.config, "--output", planned.folder};
  for (const auto& [key, value] : planned.settings)
    words.insert(words.end(), {"--set", fmt::format("{}={}", key, value)});
  return words;
}

std::string describe_failure(const Exit& exit, const std::string& output, const PlannedCase& planned) {
  constexpr std::string_view mark = "harness: error: ";
  if (exit.timed_out) return fmt::format("timed out after {:g} s", planned.limit_s.value_or(0));
  if (const std::size_t at = output.find(mark); at != std::string::npos)
    return output.substr(at + mark.size(), output.find('\n', at) - at - mark.size());
  if (exit.status > exit_status::signal_base)
    return fmt::format("crashed with signal {}", exit.status - exit_status::signal_base);
  return fmt::format("exited with status {} and left no finished archive", exit.status);
}

/// Without a journal, the case got as far as its config at most.
std::string stage_without_records(const PlannedCase& planned) {
  Names words = harness_words(planned);
  words.emplace_back("--print-config");
  return run_process({.arguments = words, .limit_s = 60, .on_output = [](std::string_view) {}}).status == 0
             ? "configured"
             : "listed";
}

}  // namespace

Config PlannedCase::load() const {
  Names assignments;
  for (const auto& [key, value] : settings) assignments.push_back(fmt::format("{}={}", key, value));
  return load_config(config, flag_settings(assignments));
}

void PlannedCase::set_from(const Flags& flags, const std::string& flag) {
  for (const std::string& assignment : flags.all(flag)) {
    const auto [key, value] = split_assignment(assignment, "--" + flag);
    settings[lower(key)] = value;
  }
  if (flags.has("data") && flags.text("data").empty())
    throw InputError("--data is empty; name a dataset, or leave it out for the synthetic one");
  if (flags.has("data")) settings["data.path"] = flags.text("data");
}

std::vector<Flag> Launcher::flags() {
  return {{"set", "KEY=VALUE", "overrides one key in every launch", true},
          {"data", "PATH", "the dataset; the same as --set data.path=PATH"},
          {"launcher", "COMMAND", "what starts {n} workers, or slurm (default: mpirun, slurm or torchrun)"},
          {"hostfile", "FILE", "given to the launcher as --hostfile"},
          {"time-limit", "SECONDS", "ends a launch that takes longer"}};
}

Launcher::Launcher(const Flags& flags)
    : command_(flags),
      launcher_(flags.text("launcher") + read_start(flags.text("hostfile"), kept_output_bytes)) {}

Json Launcher::circumstances(const PlannedCase& planned) const {
  const Json host = host_environment();
  std::set<double> rates;
  for (const auto& [index, gbps] : shaped_rates_gbps()) rates.insert(gbps);
  const std::string driver = read_start("/proc/driver/nvidia/version", kept_output_bytes);
  return {{"build", file_checksum(planned.harness)},
          {"machine", digest_of(dump_json({host["cpu"], host["cpus"], driver, rates}))},
          {"launcher", digest_of(launcher_)},
          {"environment", digest_of(dump_json(tuning_among(host["variables"])))}};
}

int Launcher::fixed_threads(int most_workers) const {
  if (const auto count = parse_omp_num_threads(process_variable("OMP_NUM_THREADS").value_or("")))
    return static_cast<int>(*count);
  if (!command_.local()) return 1;  // The other hosts' processors are unknown here.
  const double cores = static_cast<double>(allowed_cpus().size()) / threads_per_core();
  return std::max(1, static_cast<int>(std::min(cores, cpu_quota().value_or(cores)) / most_workers));
}

EarlierLaunch Launcher::earlier_launch(const PlannedCase& planned) const {
  const Json record =
      Json::parse(read_start(record_path(planned), kept_output_bytes), nullptr, /*allow_exceptions=*/false);
  if (text_at(record, "status") != "complete") return {};
  if (!planned.suite.empty() && text_at(record, "case") != planned.name) return {};
  const Json settings = effective_settings(planned);
  const auto unlike = differences(settings_in(settings), settings_in(member(record, "settings")));
  if (!unlike.empty()) return {.why_outdated = "it now has " + describe(unlike)};
  if (const Names changed = changed_inputs(record, settings, planned.folder); !changed.empty())
    return {.why_outdated = fmt::format("the contents of its {} changed", join(changed, " and its "))};
  if (const Names unseen = unseen_inputs(settings, planned.folder); !unseen.empty())
    return {.why_outdated =
                fmt::format("this host cannot read its {}, which may have changed", unseen.front())};
  const Json now = circumstances(planned);
  for (const auto& [what, checksum] : now.items()) {
    if (member(member(record, "circumstances"), what) != checksum)
      return {.why_outdated = fmt::format("the {} has changed", what)};
  }
  const fs::path archive = planned.folder / text_at(record, "archive");
  const std::vector<Run> runs = fs::is_regular_file(archive) ? load_runs({archive}).runs : std::vector<Run>();
  if (runs.empty() || !runs.front().complete() || launch_id(runs.front()) != text_at(record, "run_id"))
    return {.why_outdated = "its archive is missing, damaged or another run's"};
  if (runs.front().disturbed) return {.why_outdated = "other processes disturbed it"};
  return {.is_current = true};
}

std::string Launcher::launch(const PlannedCase& planned) const {
  constexpr int most_launches = 3;
  Outcome outcome = launch_once(planned);
  for (int launches = 1; outcome.disturbed && launches < most_launches; ++launches) {
    fmt::print(stderr, "{}: runs again, since other processes disturbed it\n", printable(planned.name));
    outcome = launch_once(planned);
  }
  if (outcome.disturbed)
    fmt::print(
        stderr,
        "{}: was disturbed in all {} launches, so it will decide nothing; run it again on a quiet machine\n",
        printable(planned.name), most_launches);
  return outcome.error;
}

Launcher::Outcome Launcher::launch_once(const PlannedCase& planned) const {
  Names words = command_.words(planned.workers);
  make_folder(planned.folder);
  const Json settings = effective_settings(planned);
  // Written first, for a sweep that is itself killed.
  Json record = {{"lockstep_case", format_version},
                 {"case", planned.name},
                 {"suite", or_null(planned.suite)},
                 {"date", or_null(planned.date)},
                 {"unix_s", unix_seconds()},
                 {"model", fs::path(text_at(settings, "model")).filename()},
                 {"backend", member(settings, "backend")},
                 {"workers", planned.workers},
                 {"tags", member(settings, "tags")},
                 {"status", "incomplete"},
                 {"stage", "listed"},
                 {"error", "the sweep was cut off during this case"},
                 {"settings", settings},
                 {"inputs", input_checksums(settings, planned.folder)},
                 {"circumstances", circumstances(planned)}};
  write_record(planned, record);

  std::ranges::move(harness_words(planned), std::back_inserter(words));
  const std::set<fs::path> before = results_in(planned.folder);
  std::string output;
  const Exit exit = run_process(
      {.arguments = words, .limit_s = planned.limit_s, .on_output = [&](std::string_view text) {
         // The phase table at the end of each launch, and torchrun's own traceback, go to the log only.
         const std::size_t from = output.size();
         output.append(text);
         if (const std::size_t table = std::min(output.find("\n\n"), output.find("\nTraceback (most recent"));
             table >= from)
           fmt::print(stderr, "{}", text.substr(0, table == std::string::npos ? table : table - from + 1));
         if (output.size() > 2 * kept_output_bytes) output.erase(0, kept_output_bytes);
       }});
  if (exit.status == status_not_found && output.empty())
    throw InputError("cannot run '{}'; put it on PATH, or give --launcher", words.front());

  std::vector<fs::path> fresh;
  std::ranges::set_difference(results_in(planned.folder), before, std::back_inserter(fresh));
  const std::vector<Run> runs = load_runs(fresh).runs;
  const bool finished = !runs.empty() && runs.front().complete() && exit.status == 0;
  std::string error = finished ? "" : describe_failure(exit, output, planned);
  record.update(
      {{"status", exit.timed_out ? "incomplete" : "failed"},
       {"stage", runs.empty() ? stage_without_records(planned) : std::string(name_of(runs.front().stage))},
       {"error", or_null(error)},
       {"exit_status", exit.status}});
  if (finished) record["status"] = "complete";
  if (!runs.empty())
    record.update({{"run_id", or_null(runs.front().attempt.run_id)},
                   {"archive", fs::path(runs.front().path).lexically_relative(planned.folder)}});
  // The output would show again what was taken out of the error.
  const bool error_is_harmless = write_record(planned, record)["error"] == record["error"];
  if (!finished && error_is_harmless) write_file(record_path(planned).replace_extension(".log"), output);
  return {std::move(error), finished && runs.front().disturbed};
}

}  // namespace lockstep
