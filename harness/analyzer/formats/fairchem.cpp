// fairchem's performance reports: statistics by measurement and metric, and an environment.

#include "analyzer/formats/exports.hpp"
#include "analyzer/formats/readers.hpp"
#include "core/text.hpp"
#include "record/measurements.hpp"

namespace lockstep {
namespace {

void require_object(const Json& value, const fs::path& path, std::string_view what) {
  if (!value.is_object()) throw InputError("{}: {} must be an object", path.string(), printable(what));
}

std::optional<Run> read_fairchem(const fs::path& path) {
  const std::optional<Json> report = json_with(path, "\"measurements\"");
  if (!report) return std::nullopt;
  const Json& measurements = loose_member(*report, "measurements");
  if (measurements.is_null() || member(measurements, "total_changes").is_array())
    return std::nullopt;  // A comparison.
  Run run{.path = path, .source = "fairchem"};
  if (const Json& environment = loose_member(*report, "environment"); !environment.is_null())
    run.recorded.environment = environment;
  require_object(run.recorded.environment, path, "environment");
  require_object(measurements, path, "measurements");
  Json kept = Json::object();
  for (const auto& [name, metrics] : measurements.items()) {
    require_object(metrics, path, name);
    for (const auto& [metric, stats] : metrics.items()) {
      require_object(stats, path, fmt::format("{}.{}", name, metric));
      for (const auto& [stat, value] : stats.items()) {
        if (!value.is_null() && !as_number(value))
          throw InputError("{}: {} of {} in {} is not a number", path.string(), printable(stat),
                           printable(metric), printable(name));
        kept[name][lower(metric)][lower(stat)] = value.is_number() ? value : or_null(as_number(value));
      }
    }
  }
  // An export of ours says so, since our CPU and CUDA times are not fairchem's.
  run.kind = GivenStatistics{std::move(kept), run.recorded.environment.contains("lockstep")};
  add_warnings(run, member(*report, "warnings"));
  return run;
}

}  // namespace

Reader fairchem_reader() { return {.tool = "fairchem", .read = read_one_run<read_fairchem>}; }

Files export_fairchem(const RunList& runs, const fs::path& output) {
  Files files;
  for (const Run* run : runs) {
    Json report = {{"environment", run->recorded.environment}, {"measurements", measurements_of({run})}};
    if (report["measurements"].empty()) throw InputError("{}: has no phase times to report", run->path);
    if (!run->warnings.empty()) report["warnings"] = warnings_to_json(*run);
    const fs::path path = export_path(*run, runs.size(), output, ".json", files);
    files[path] = dump_json(report, 4) + "\n";
  }
  return files;
}

}  // namespace lockstep
