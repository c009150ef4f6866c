// DAWNBench's run folders: a row for each batch of training and of testing, and a config for each start.

#include <algorithm>
#include <cmath>

#include "analyzer/formats/exports.hpp"
#include "analyzer/formats/readers.hpp"
#include "analyzer/formats/sheet.hpp"
#include "core/stats.hpp"
#include "core/text.hpp"
#include "core/time.hpp"
#include "record/phases.hpp"
#include "record/secrets.hpp"

namespace lockstep {
namespace {

constexpr const char* dawnbench_run_source = "dawnbench-run";

struct BatchRow {
  bool trains = true;
  double time_s = 0;  ///< At the batch's end, since BatchLog::origin_s.
  double batch_s = 0;
  double epoch = 0;
  double samples = 0;
  double top1 = 0;
  std::optional<double> top5 = {};
  std::optional<double> loss = {};
};

struct BatchLog {
  std::optional<double> origin_s;
  std::vector<BatchRow> rows;
};

/// Python's "0:00:00.521863" or "1 day, 2:03:04", or plain seconds.
std::optional<double> parse_timedelta(std::string text) {
  double seconds = 0;
  if (const std::size_t day = text.find(" day"); day != std::string::npos) {
    seconds = 24 * parse_number(text.substr(0, day)).value_or(NAN);
    text.erase(0, text.find(',') + 1);
  }
  std::ranges::replace(text, ',', '.');
  const std::vector<std::string> parts = split(text, ':');
  for (std::size_t at = 0; at < parts.size(); ++at)
    seconds = seconds * (at > 0 ? 60 : 1) + parse_number(parts[at]).value_or(NAN);
  return (parts.size() == 1 || parts.size() == 3) && seconds >= 0 ? std::optional<double>(seconds)
                                                                  : std::nullopt;
}

std::optional<fs::path> file_named(const fs::path& folder, std::string_view name) {
  for (const fs::path& entry : list_folder(folder)) {
    if (lower(entry.filename().string()) == name) return entry;
  }
  return std::nullopt;
}

void read_batch_file(const fs::path& path, bool trains, BatchLog& log) {
  const Sheet sheet(read_file(path, limits::sheet_bytes),
                    {"timestamp", "batch_duration", "epoch", "batch_size", "top1_correct"}, path);
  for (std::size_t row = 0; row < sheet.rows(); ++row) {
    const std::string_view stamp = sheet.text(row, "timestamp");
    if (!log.origin_s) log.origin_s = std::floor(parse_timestamp(stamp).value_or(0));
    const std::optional<double> time_s = parse_timestamp(stamp, *log.origin_s);
    const std::optional<double> batch_s = parse_timedelta(std::string(sheet.text(row, "batch_duration")));
    if (!time_s)
      throw sheet.error(row, "timestamp",
                        "is not like 2017-07-14 02:40:00.522557; a spreadsheet may have reformatted it");
    if (!batch_s)
      throw sheet.error(row, "batch_duration",
                        "is not like 0:00:00.521863; a spreadsheet may have reformatted it");
    log.rows.push_back({trains, *time_s, *batch_s, sheet.number(row, "epoch"),
                        sheet.number(row, "batch_size"), sheet.number(row, "top1_correct"),
                        sheet.maybe(row, "top5_correct"), sheet.maybe(row, "loss")});
    if (log.rows.back().top1 > log.rows.back().samples)
      throw sheet.error(row, "top1_correct", "is more than the batch_size");
  }
}

BatchLog read_batch_log(const fs::path& folder) {
  BatchLog log;
  if (const auto train = file_named(folder, "train_results.csv")) read_batch_file(*train, true, log);
  if (log.rows.empty()) throw InputError("{}: train_results.csv has no rows", folder.string());
  const auto test = file_named(folder, "test_results.csv");
  if (const auto file = test ? test : file_named(folder, "valid_results.csv"))
    read_batch_file(*file, false, log);
  std::ranges::stable_sort(log.rows, {}, &BatchRow::time_s);
  return log;
}

std::vector<Epoch> epochs_in(const std::vector<BatchRow>& rows) {
  const double began_s = std::ranges::find(rows, true, &BatchRow::trains)->time_s;
  std::map<std::pair<double, bool>, Epoch> sums;
  const auto add = [](std::optional<double>& total, std::optional<double> value) {
    total = value ? std::optional<double>(total.value_or(0) + *value) : total;
  };
  double trained_s = 0;
  for (std::size_t at = 0; at < rows.size(); ++at) {
    const BatchRow& row = rows[at];
    const double seconds = at == 0 ? row.batch_s : row.time_s - rows[at - 1].time_s;
    Epoch& epoch =
        sums.try_emplace({row.epoch, !row.trains}, Epoch{row.trains ? Mode::train : Mode::test, row.epoch})
            .first->second;
    const std::vector<std::optional<double>> metrics = {
        row.loss ? std::optional(*row.loss * row.samples) : std::nullopt, row.top1, row.top5};
    epoch.metrics.resize(metrics.size());
    for (std::size_t metric = 0; metric < metrics.size(); ++metric)
      add(epoch.metrics[metric], metrics[metric]);
    add(epoch.samples, row.samples);
    add(epoch.duration_s, seconds);
    add(epoch.batch_s, row.batch_s);
    epoch.elapsed_s = row.time_s - began_s;
    epoch.train_s = trained_s += row.trains ? seconds : 0;
  }
  std::vector<Epoch> epochs;
  for (auto& [key, epoch] : sums) {
    for (std::optional<double>& metric : epoch.metrics)
      metric = metric && epoch.samples > 0 ? std::optional(*metric / *epoch.samples) : std::nullopt;
    epochs.push_back(epoch);
  }
  return epochs;
}

/// In name order. A key whose value changes becomes the list of its values.
Json merged_configs(const fs::path& folder) {
  // A config holds all of a script's arguments, whatever its user has added.
  constexpr auto known_keys = std::to_array<std::string_view>(
      {"arch", "batch_size", "epochs", "optimizer", "timestamp", "backend", "workers", "warnings"});
  Json history = Json::object();
  for (const fs::path& file : list_folder(folder)) {
    const std::string name = lower(file.filename().string());
    if (!name.starts_with("config") || !name.ends_with(".json")) continue;
    const Json config = read_json(file);
    if (!config.is_object()) throw InputError("{}: expected an object of settings", file.string());
    for (const auto& [key, given] : config.items()) {
      const bool is_ours = std::ranges::count(known_keys, lower(key)) > 0;
      const Json value = is_ours ? given : value_without_secrets(given);
      Json& values = history[lower(key)];
      if (values.empty() || values.back() != value) values.push_back(value);
    }
  }
  for (Json& values : history) values = values.size() == 1 ? Json(values[0]) : values;
  return history;
}

/// The places in a run's schema of what DAWNBench's rows hold.
struct BatchMetrics {
  explicit BatchMetrics(const Schema& schema)
      : loss(schema.metric_with(MetricRole::loss)),
        top1(schema.metric_with(MetricRole::accuracy)),
        top5(schema.metric_index("top5")) {}

  std::optional<std::size_t> loss;
  std::optional<std::size_t> top1;
  std::optional<std::size_t> top5;
};

/// One row for each step of all ranks together, with the first rank's times. Its loss is still a sum.
std::vector<BatchRow> step_rows(const Run& run, const BatchMetrics& metrics) {
  const Steps first = run.timeline().steps(run.ranks.front().rank, {.progress = true, .phases = true});
  std::vector<BatchRow> rows(first.size());
  for (std::size_t at = 0; at < rows.size(); ++at) {
    rows[at].epoch = first.epoch[at];
    for (const std::vector<double>& phase : first.phase_s) rows[at].time_s += phase[at];
    rows[at].batch_s = rows[at].time_s;
    for (const std::size_t phase : run.schema.phases_with(PhaseRole::data))
      rows[at].batch_s -= first.phase_s[phase][at];
  }
  for (const Worker& worker : run.ranks) {
    const Steps own = run.timeline().steps(worker.rank, {.metrics = true});
    for (std::size_t at = 0; at < own.size(); ++at) {
      const std::optional<std::size_t> place = first.row_of(own.number[at]);
      if (!place) continue;
      BatchRow& row = rows[*place];
      row.samples += own.samples[at];
      row.top1 += own.metrics[*metrics.top1][at];
      if (metrics.top5) row.top5 = row.top5.value_or(0) + own.metrics[*metrics.top5][at];
      if (metrics.loss) row.loss = row.loss.value_or(0) + own.metrics[*metrics.loss][at];
    }
  }
  return rows;
}

/// One row for each step, and one for each evaluation, end to end.
BatchLog batch_log_of(const Run& run) {
  if (run.source == dawnbench_run_source) return read_batch_log(run.path);
  if (!run.has_steps() || run.epochs.empty())
    throw InputError("{}: has no record of single batches, which a DAWNBench run is made of", run.path);
  const BatchMetrics metrics(run.schema);
  if (!run.epochs.front().metric(metrics.top1))
    throw InputError("{}: has no training accuracy, which each row of a DAWNBench run holds", run.path);
  require_whole_training(run);
  if (run.evaluates_within_epochs()) {
    throw InputError(
        "{}: has several evaluations in an epoch, and a DAWNBench run holds one; export it as an entry "
        "instead",
        run.path);
  }
  const std::vector<BatchRow> steps = step_rows(run, metrics);
  BatchLog log{std::floor(run.started_unix_s.value_or(0)), {}};
  double now_s = 0;
  for (const Epoch& epoch : run.epochs) {
    const double end_s = now_s + epoch.duration_s.value_or(0);
    const double samples = epoch.samples.value_or(0);
    if (epoch.mode == Mode::test) {
      const std::optional<double> top5 = epoch.metric(metrics.top5);
      log.rows.push_back({false, now_s = end_s, epoch.batch_s.value_or(0), epoch.epoch, samples,
                          std::round(epoch.metric(metrics.top1).value_or(0) * samples),
                          top5 ? std::optional(std::round(*top5 * samples)) : std::nullopt});
      continue;
    }
    double batches_s = 0;
    for (BatchRow step : std::ranges::equal_range(steps, epoch.epoch, {}, &BatchRow::epoch)) {
      if (log.rows.empty())
        step.batch_s = step.time_s;  // The format takes the first row's whole time from here.
      batches_s += step.batch_s;
      step.time_s = now_s += step.time_s;
      if (step.loss) *step.loss /= step.samples;
      log.rows.push_back(step);
    }
    if (log.rows.empty()) continue;
    // The rows have the first rank's times, and the epoch ends with the slowest rank.
    log.rows.back().time_s = now_s = end_s;
    if (log.rows.size() > 1)
      log.rows.back().batch_s =
          std::max(0.0, log.rows.back().batch_s + epoch.batch_s.value_or(0) - batches_s);
  }
  return log;
}

/// Rounded, since 0.57 times 100 is not quite 57.
std::optional<double> goal_percent(const Run& run) {
  const std::optional<Goal>& goal = run.schema.goal;
  if (!goal || !goal->value ||
      run.schema.metric_index(goal->metric) != run.schema.metric_with(MetricRole::accuracy))
    return std::nullopt;
  return std::round(*goal->value * 1e12) / 1e10;
}

std::string python_time(double seconds, bool whole_date, double origin_s) {
  const auto micros = std::llround(seconds * 1e6);
  const auto whole = static_cast<std::int64_t>(std::floor(static_cast<double>(micros) / 1e6));
  std::string text = fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
  if (whole_date)
    text = format_timestamp(origin_s + static_cast<double>(whole)).substr(0, 19).replace(10, 1, " ");
  const std::int64_t fraction = micros - whole * 1'000'000;
  return fraction == 0 ? text : fmt::format("{}.{:06}", text, fraction);
}

std::string batch_file(const BatchLog& log, bool trains) {
  std::string text = fmt::format(
      "timestamp,batch_duration,epoch,batch,batch_size,top1_correct,top1_accuracy,top5_correct,top5_accuracy{"
      "}\n",
      trains ? ",loss" : "");
  std::map<double, int> batches;
  for (const BatchRow& row : log.rows) {
    if (row.trains != trains) continue;
    text += fmt::format("{},{},{},{},{},{},{},{}", python_time(row.time_s, true, log.origin_s.value_or(0)),
                        python_time(row.batch_s, false, 0), row.epoch, batches[row.epoch]++, row.samples,
                        row.top1, 100 * row.top1 / row.samples,
                        row.top5 ? fmt::format("{},{}", *row.top5, 100 * *row.top5 / row.samples) : ",");
    text += trains ? fmt::format(",{}\n", as_text(or_null(row.loss))) : "\n";
  }
  return text;
}

std::optional<Run> read_dawnbench_run(const fs::path& path) {
  const bool names_file = lower(path.filename().string()) == "train_results.csv";
  const fs::path folder = names_file ? fs::relative(fs::absolute(path).parent_path()) : path;
  if (!fs::is_directory(folder) || !file_named(folder, "train_results.csv")) return std::nullopt;
  const BatchLog log = read_batch_log(folder);
  Run run{.path = folder,
          .source = dawnbench_run_source,
          .started_unix_s = log.origin_s,
          .schema = untimed_image_schema()};
  run.epochs = epochs_in(log.rows);
  run.recorded.config = merged_configs(folder);
  add_warnings(run, member(run.recorded.config, "warnings"));
  run.recorded.config.erase("warnings");
  run.model = member(run.recorded.config, "arch").is_string()
                  ? text_at(run.recorded.config, "arch")
                  : fs::weakly_canonical(folder).parent_path().filename().string();
  run.cost_per_hour = number_at(run.recorded.config, "cost_per_hour");
  run.backend = text_at(run.recorded.config, "backend");
  run.workers = static_cast<int>(
      std::clamp<double>(number_at(run.recorded.config, "workers").value_or(0), 0, limits::workers));
  run.identity.workload = {{"model", run.model},
                           {"train.batch_size", member(run.recorded.config, "batch_size")}};
  run.identity.settings = run.identity.workload;
  for (const char* key : {"learning_rate", "optimizer", "epochs"})
    run.identity.settings[key] = member(run.recorded.config, key);
  for (const Epoch& epoch : run.epochs) {
    if (epoch.mode != Mode::train) continue;
    run.samples = run.samples.value_or(0) + epoch.samples.value_or(0);
    run.total_s = epoch.train_s;
  }
  if (run.total_s > 0) run.samples_per_s = run.samples.value_or(0) / run.total_s.value_or(1);
  run.model_facts = facts_of_model(run.model);
  if (const std::optional<double> target = number_at(run.recorded.config, "target_accuracy"))
    run.aim_at(accuracy_goal(*target));
  return run;
}

}  // namespace

Reader dawnbench_run_reader() {
  return {.tool = "DAWNBench",
          .read = read_one_run<read_dawnbench_run>,
          .marks_run_folder = [](const std::string& name) { return name == "train_results.csv"; }};
}

Files export_dawnbench_runs(const RunList& runs, const fs::path& output) {
  Files files;
  for (const Run* run : runs) {
    const BatchLog log = batch_log_of(*run);
    auto start = static_cast<std::int64_t>(log.origin_s.value_or(0));
    const auto folder = [&] { return output / path_part(run->model) / std::to_string(start); };
    while (files.contains(folder() / "train_results.csv")) ++start;
    Json config = run->recorded.config;
    if (run->recorded.config_is_complete) {
      config = {{"arch", run->model},
                {"batch_size", member(config, "train.batch_size")},
                {"learning_rate", member(config, "optimizer.learning_rate")},
                {"epochs", member(config, "train.epochs")},
                {"optimizer", member(config, "optimizer.name")},
                {"timestamp", std::to_string(start)},
                {"backend", run->backend},
                {"workers", run->workers},
                {"target_accuracy", or_null(goal_percent(*run))},
                {"cost_per_hour", or_null(run->cost_per_hour)}};
    }
    if (!run->warnings.empty()) config["warnings"] = warnings_to_json(*run);
    files[folder() / "train_results.csv"] = batch_file(log, true);
    files[folder() / "test_results.csv"] = batch_file(log, false);
    files[folder() / fmt::format("config_{}.json", start)] = dump_json(config) + "\n";
  }
  return files;
}

}  // namespace lockstep
