// Reads MLBench's metrics_<backend>-<workers>.zip, or its members in a folder.

#include <algorithm>
#include <cmath>
#include <regex>

#include "analyzer/formats/mlbench_series.hpp"
#include "analyzer/formats/readers.hpp"
#include "core/stats.hpp"
#include "core/text.hpp"
#include "record/phases.hpp"

namespace lockstep {
namespace {

constexpr const char* epoch_metric = "CumulativeTrainTimeEpoch";

void read_name(const fs::path& path, const MlbenchSeries& series, Run& run) {
  // Whatever follows the count, such as " (1)", comes from a browser or a file manager.
  static const std::regex archive(R"(_([a-z][a-z0-9]*)(?:-[a-z]+)*-(\d{1,5})(?:[ (.][^_]*)?$)");
  static const std::regex folder(R"(^run_(\d{1,5})\b)");
  const std::string name = lower(fs::absolute(path).lexically_normal().filename().string());
  std::smatch found;
  if (std::regex_search(name, found, archive)) {
    run.backend = found[1];
    run.workers = std::stoi(found[2]);
  } else if (std::regex_search(name, found, folder)) {
    run.workers = std::stoi(found[1]);
  } else {
    run.workers = series.ranks();
    run.warnings.push_back({Flaw::unnamed,
                            "its name is not metrics_<backend>-<workers>.zip, so the back end is unknown and "
                            "the workers were counted"});
  }
  if (run.workers < std::max(1, series.ranks())) {
    throw InputError("{}: its name says {}, but it holds rank {}; rename it", path.string(),
                     count_of(run.workers, "worker"), series.ranks() - 1);
  }
}

std::vector<Trial> sweep_trials(const MlbenchSeries& series, const std::string& place) {
  const std::vector<double> seconds = series.values("val_avg_time", 0);
  const std::vector<double> elements = series.values("val_tensor_size", 0);
  const std::vector<double> bits = series.values("val_dtype", 0);
  const std::vector<double> on_gpu = series.values("val_cuda", 0);
  if (elements.size() != seconds.size() || bits.size() != seconds.size() || on_gpu.size() != seconds.size()) {
    throw InputError("{}: the four lists of its collective sweep differ in length", place);
  }
  std::vector<Trial> trials(seconds.size());
  for (std::size_t at = 0; at < seconds.size(); ++at) {
    trials[at] = {.kind = Trial::Kind::collective,
                  .op = "all_reduce",
                  .dtype = fmt::format("fp{}", bits[at]),
                  .device = on_gpu[at] != 0 ? "cuda" : "cpu",
                  .bytes = elements[at] * bits[at] / 8,
                  .seconds = {seconds[at]},
                  .averaged = true};
  }
  return trials;
}

/// MLBench's usual phases are ours. A user's own timers come after them, and have no known role.
void read_phases(const MlbenchSeries& series, Run& run) {
  std::map<std::string, double> totals;
  for (const std::string& metric : series.metrics()) {
    if (!metric.starts_with("global_cum_")) continue;
    const std::vector<double> total = series.values(metric, 0);
    const std::string phase = metric.substr(std::string_view("global_cum_").size());
    if (total.empty()) continue;
    if (!(total.back() >= 0)) throw InputError("{}: {} is not a time", run.path, metric);
    if (phase == epoch_metric) {
      run.total_s = total.back();
    } else {
      totals[phase] = total.back();
    }
  }
  // Communication is declared even where it was not timed apart, so that it never reads as zero.
  for (const PhaseInfo& phase : training_phases()) {
    if (totals.contains(phase.name) || phase.role == PhaseRole::communication)
      run.schema.phases.push_back(phase);
  }
  for (const auto& [name, seconds] : totals) {
    if (!run.schema.phase_index(name)) run.schema.phases.push_back({name});
  }
  for (const PhaseInfo& phase : run.schema.phases) {
    if (!totals.empty())
      std::get<Training>(run.kind).phase_s.push_back(
          totals.contains(phase.name) ? std::optional(totals[phase.name]) : std::nullopt);
  }
}

void add_epoch(Totals& totals, const Totals& epoch) {
  totals.steps += epoch.steps;
  totals.seconds += epoch.seconds;
  for (std::size_t phase = 0; phase < epoch.phases.size(); ++phase)
    totals.phases[phase].seconds += epoch.phases[phase].seconds;
}

/// MLBench counts no steps, so an epoch stands in for one. The first is the warm-up, and a last one
/// that was cut short counts for its share of the usual time.
Worker read_rank(const MlbenchSeries& series, int rank, const Run& run) {
  const Totals empty{.phases = std::vector<PhaseTotals>(run.schema.phases.size()),
                     .metrics = std::vector<std::optional<double>>(run.schema.metrics.size())};
  Worker worker{.rank = rank, .warmup = empty, .steady = empty};
  const std::vector<double> seconds = series.values(epoch_metric, rank);
  for (const double each : seconds) {
    EpochTotals& epoch =
        worker.epochs.emplace_back(EpochTotals{empty, static_cast<double>(worker.epochs.size() + 1)});
    epoch.steps = 1;
    epoch.seconds = each;
  }
  for (std::size_t phase = 0; phase < run.training().phase_s.size(); ++phase) {
    if (!run.training().phase_s[phase]) continue;
    const std::vector<double> values = series.values(run.schema.phases[phase].name, rank);
    for (std::size_t at = 0; at < std::min(values.size(), seconds.size()); ++at)
      worker.epochs[at].phases[phase].seconds = values[at];
  }
  if (seconds.size() > 2) {
    const double share = seconds.back() / median({seconds.begin() + 1, seconds.end() - 1});
    if (share < 0.85) worker.epochs.back().steps = share;
  }
  for (std::size_t at = 0; at < seconds.size(); ++at)
    add_epoch(at == 0 && seconds.size() > 1 ? worker.warmup : worker.steady, worker.epochs[at]);
  return worker;
}

void read_epochs(const MlbenchSeries& series, Run& run) {
  const std::vector<EpochTotals>& epochs = run.ranks.front().epochs;
  const auto either = [&](const std::string& metric) {
    return series.has("val_global_" + metric, 0) ? series.values("val_global_" + metric, 0)
                                                 : series.mean_over_ranks("val_" + metric);
  };
  const std::vector<double> losses = either("loss");
  const std::vector<double> top1 = either("Prec@1");
  const std::vector<double> top5 = either("Prec@5");
  const auto value = [](const std::vector<double>& values, std::size_t at, double unit) {
    return at < values.size() ? std::optional<double>(values[at] / unit) : std::nullopt;
  };
  const std::size_t tests = std::max(losses.size(), top1.size());
  const auto add_test = [&](std::size_t at, double epoch, std::optional<double> train_s) {
    run.epochs.push_back({.mode = Mode::test,
                          .epoch = epoch,
                          .metrics = {value(losses, at, 1), value(top1, at, 100), value(top5, at, 100)},
                          .train_s = train_s});
  };
  double trained_s = 0;
  for (std::size_t at = 0; at < epochs.size(); ++at) {
    const auto number = static_cast<double>(at + 1);
    trained_s += epochs[at].seconds;
    run.epochs.push_back(
        {.mode = Mode::train, .epoch = number, .duration_s = epochs[at].seconds, .train_s = trained_s});
    if (tests == epochs.size()) add_test(at, number, trained_s);
  }
  // When validation ran several times an epoch, only the last has a known place.
  if (tests > 0 && tests != epochs.size())
    add_test(tests - 1, static_cast<double>(epochs.size()), run.total_s);
}

void read_goal(const Members& members, Run& run) {
  const std::string sentence =
      members.has(mlbench_result_name) ? decode_fragment(members.read(mlbench_result_name)) : "";
  const std::size_t reached = sentence.find(" reached");
  if (reached == std::string::npos) return;
  const bool missed = sentence.substr(0, reached).ends_with(" not");
  const std::string goal = sentence.substr(0, missed ? reached - 4 : reached);
  run.identity.workload["goal"] = goal;
  const std::optional<double> percent =
      goal.find("% Top 1") == std::string::npos ? std::nullopt : parse_number(goal.substr(0, goal.find('%')));
  run.schema.goal = percent ? accuracy_goal(*percent) : Goal();
  if (missed) return;
  run.time_to_target_s = run.total_s;
  run.stage = Stage::goal_met;
  if (run.epoch_s) run.epochs_to_target = run.ranks.front().warmup.steps + run.ranks.front().steady.steps;
}

void read_training(const Members& members, const MlbenchSeries& series, Run& run) {
  run.schema = untimed_image_schema();
  read_phases(series, run);
  for (int rank = 0; rank < series.ranks(); ++rank) {
    if (rank == 0 || series.has(epoch_metric, rank)) run.ranks.push_back(read_rank(series, rank, run));
  }
  const Worker& first = run.ranks.front();
  auto& training = std::get<Training>(run.kind);
  training.detail = first.epochs.empty() ? Detail::totals : Detail::epochs;
  if (first.steady.seconds > 0) run.epoch_s = first.steady.seconds / first.steady.steps;
  if (!run.total_s) {
    if (!run.epoch_s) throw InputError("{}: holds no training times of rank 0", run.path);
    run.total_s = first.warmup.seconds + first.steady.seconds;
    run.stage = Stage::first_step;
    run.mark_unfinished(Status::incomplete, "it has no totals, so it was cut off before its end");
  }
  if (run.epoch_s && std::ssize(run.ranks) < run.workers) {
    run.warnings.push_back({Flaw::missing_ranks, fmt::format("only {} of {} ranks' records are here",
                                                             run.ranks.size(), run.workers)});
  }
  read_epochs(series, run);
  read_goal(members, run);
  training.sampled_losses = [path = members.path()] {
    const MlbenchSeries again{Members(path)};
    return Losses{again.mean_over_ranks("train_loss"), again.mean_over_ranks("val_loss")};
  };
  run.warnings.push_back({Flaw::host_timed,
                          "MLBench times phases with the host clock, so on GPUs their split is unreliable; "
                          "its totals are sound"});
  if (!run.times_communication())
    run.warnings.push_back(
        {Flaw::unseparated, "communication was not timed apart; it is inside backprop or opt_step"});
}

std::optional<Run> read_mlbench(const fs::path& path) {
  if (!fs::is_directory(path) && !is_zip(path)) return std::nullopt;
  const Members members(path);
  const MlbenchSeries series(members);
  if (series.ranks() == 0) return std::nullopt;
  Run run{.path = members.path(), .source = "mlbench"};
  read_name(members.path(), series, run);
  // The archive does not name its model, so only runs that lie side by side count as one workload.
  const fs::path folder = members.path().lexically_normal().parent_path();
  run.identity.workload["folder"] = folder.empty() ? "." : folder.string();
  if (series.has("val_avg_time", 0)) {
    run.identity.settings["archive"] =
        members.path().stem().string().substr(0, members.path().stem().string().rfind('-'));
    run.kind = CollectiveTrials{sweep_trials(series, run.path)};
  } else {
    read_training(members, series, run);
  }
  run.identity.settings.update(run.identity.workload);
  return run;
}

}  // namespace

Reader mlbench_reader() {
  return {
      .tool = "MLBench", .read = read_one_run<read_mlbench>, .marks_run_folder = [](const std::string& name) {
        return name.starts_with("result_") && name.find(" @ ") != std::string::npos;
      }};
}

}  // namespace lockstep
