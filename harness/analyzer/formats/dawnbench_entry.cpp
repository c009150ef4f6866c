// DAWNBench's entries: NAME.tsv with the accuracy after each epoch, and NAME.json beside it.

#include "analyzer/formats/exports.hpp"
#include "analyzer/formats/readers.hpp"
#include "analyzer/formats/sheet.hpp"
#include "core/text.hpp"
#include "core/time.hpp"
#include "record/phases.hpp"

namespace lockstep {
namespace {

constexpr double entry_goal = 94;

Names entry_columns() { return {"epoch", "hours", "top1Accuracy"}; }

void read_entry_facts(const fs::path& table, Run& run) {
  fs::path path = fs::path(table).replace_extension(".json");
  if (!fs::exists(path)) path.replace_extension(".JSON");
  if (!fs::exists(path)) return;
  run.recorded.config = read_json(path);
  if (!run.recorded.config.is_object())
    throw InputError("{}: expected an object with model, hardware and framework", path.string());
  run.model = as_text(loose_member(run.recorded.config, "model"));
  for (const char* key : {"hardware", "framework"})
    run.recorded.environment[key] = loose_member(run.recorded.config, key);
  run.identity.settings["machine"] = run.recorded.environment["hardware"];
  run.setup.machine = text_at(run.recorded.environment, "hardware");
  const Json& cost = loose_member(run.recorded.config, "costPerHour");
  run.cost_per_hour = as_number(cost);
  if (!run.cost_per_hour && !trim(as_text(cost)).empty())
    throw InputError("{}: costPerHour '{}' is not a plain number", path.string(), printable(as_text(cost)));
  add_warnings(run, member(member(run.recorded.config, "misc"), "warnings"));
}

std::optional<Run> read_dawnbench_entry(const fs::path& path) {
  if (!has_header(read_start(path, 4096), entry_columns())) return std::nullopt;
  const Sheet sheet(read_file(path, limits::json_bytes), entry_columns(), path);
  if (sheet.rows() == 0) throw InputError("{}: has a header but no rows", path.string());
  Run run{
      .path = path, .source = "dawnbench-entry", .kind = PublishedEntry(), .schema = untimed_image_schema()};
  for (std::size_t row = 0; row < sheet.rows(); ++row) {
    const std::optional<double> percent = sheet.maybe(row, "top1Accuracy");
    if (percent && (*percent < 0 || *percent > 100))
      throw sheet.error(row, "top1Accuracy", "is not a percentage");
    run.epochs.push_back(
        {.mode = Mode::test,
         .epoch = sheet.number(row, "epoch"),
         .metrics = {std::nullopt, percent ? std::optional(*percent / 100) : std::nullopt, std::nullopt},
         .train_s = 3600 * sheet.number(row, "hours")});
  }
  std::ranges::stable_sort(run.epochs, {}, &Epoch::epoch);
  for (Epoch& epoch : run.epochs) epoch.elapsed_s = epoch.train_s;
  run.total_s = run.epochs.back().train_s;
  run.setup.name = path.stem();
  run.identity.workload["entry"] = run.identity.settings["entry"] = path.stem();
  read_entry_facts(path, run);
  run.model_facts = facts_of_model(run.model);
  run.aim_at(accuracy_goal(entry_goal));
  return run;
}

}  // namespace

Reader dawnbench_entry_reader() { return {.read = read_one_run<read_dawnbench_entry>}; }

Files export_dawnbench_entries(const RunList& runs, const fs::path& output) {
  Files files;
  for (const Run* run : runs) {
    if (!run->final_accuracy())
      throw InputError("{}: has no test accuracy, which an entry is made of", run->path);
    require_whole_training(*run);
    std::string table = join(entry_columns(), "\t") + "\n";
    for (const Epoch& epoch : run->epochs) {
      const std::optional<double> accuracy = epoch.metric(run->schema.metric_with(MetricRole::accuracy));
      if (epoch.mode == Mode::test && accuracy && epoch.train_s)
        table += fmt::format("{}\t{}\t{:.12g}\n", epoch.position(), *epoch.train_s / 3600, *accuracy * 100);
    }
    const std::string& machine = run->setup.machine;
    Json facts = {{"version", "v1.0"},
                  {"model", run->model},
                  {"hardware", run->workers > 0 && !machine.empty()
                                   ? fmt::format("{} on {}", count_of(run->workers, "worker"), machine)
                                   : machine},
                  {"framework", run->recorded.config_is_complete
                                    ? "Lockstep, LibTorch " + text_at(run->recorded.environment, "libtorch")
                                    : run->source},
                  {"misc", {{"warnings", warnings_to_json(*run)}, {"config", run->recorded.config}}}};
    if (run->cost_per_hour) facts["costPerHour"] = *run->cost_per_hour;
    if (run->started_unix_s) facts["timestamp"] = format_timestamp(*run->started_unix_s).substr(0, 10);
    fs::path path = export_path(*run, runs.size(), output, ".tsv", files);
    files[path.replace_extension(".tsv")] = table;
    files[path.replace_extension(".json")] =
        dump_json(run->is<PublishedEntry>() ? run->recorded.config : facts, 2) + "\n";
  }
  return files;
}

}  // namespace lockstep
