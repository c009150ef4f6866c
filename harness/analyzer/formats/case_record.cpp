// What a sweep records of each case, so that one which left no archive still counts.

#include <algorithm>

#include "analyzer/formats/readers.hpp"
#include "core/text.hpp"
#include "core/time.hpp"
#include "record/secrets.hpp"
#include "record/summary.hpp"

namespace lockstep {

namespace {

std::optional<Run> read_case_record(const fs::path& path) {
  std::optional<Json> record = json_with(path, "\"lockstep_case\"");
  if (!record) return std::nullopt;
  remove_secrets_from_case(*record);
  check_format_version(number_at(*record, "lockstep_case").value_or(0), path.string());
  const auto* stage = std::ranges::find(stage_names, text_at(*record, "stage"));
  if (stage == stage_names.end()) throw InputError("{}: names no stage that a case can reach", path.string());
  Run run{.path = path,
          .source = "sweep",
          .kind = LaunchNote(),
          .status = status_named(text_at(*record, "status")),
          .stage = static_cast<Stage>(stage - stage_names.begin()),
          .error = text_at(*record, "error"),
          .started_unix_s = number_at(*record, "unix_s"),
          .model = text_at(*record, "model"),
          .backend = text_at(*record, "backend"),
          .workers = static_cast<int>(
              std::clamp<double>(number_at(*record, "workers").value_or(0), 0, limits::workers))};
  // Dates are put in order as text.
  if (const std::string date = text_at(*record, "date");
      !date.empty() && (date.size() != 10 || !parse_timestamp(date + " 00:00:00")))
    throw InputError("{}: its date '{}' is not a date like 2026-03-02", path.string(), printable(date));
  if (member(*record, "settings").is_object()) run.recorded.config = member(*record, "settings");
  run.identity.workload["case"] = member(*record, "case");
  run.attempt = {.run_id = text_at(*record, "run_id"),
                 .swept = true,
                 .suite = text_at(*record, "suite"),
                 .date = text_at(*record, "date"),
                 .case_name = text_at(*record, "case")};
  run.setup = setup_in_config(run.recorded.config);
  run.setup.tags = setup_in_config(*record).tags;
  // A record's name and seed are those that the sweep planned, not those of a launch.
  run.setup.name.clear();
  run.setup.seed.reset();
  run.model_facts = facts_of_model(run.model);
  // A finished case's record is seen only when no archive takes its place.
  run.mark_unfinished(std::max(run.status, Status::incomplete),
                      run.complete() ? "the case finished, but its archive is not here" : run.error);
  return run;
}

}  // namespace

Reader case_record_reader() { return {.read = read_one_run<read_case_record>}; }

}  // namespace lockstep
