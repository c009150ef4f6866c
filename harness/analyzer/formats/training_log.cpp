#include "analyzer/formats/training_log.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>

#include "analyzer/formats/ending_signs.hpp"
#include "analyzer/formats/readers.hpp"
#include "core/limits.hpp"
#include "core/text.hpp"
#include "core/time.hpp"

namespace lockstep {
namespace {

using Ending = TrainingLog::Ending;
using Extra = TrainingLog::Extra;

constexpr std::size_t log_bytes = 1024 * limits::mebibyte;
constexpr std::size_t log_sniff_bytes = 8 * limits::mebibyte;  // Each rank's launcher may print much first.
constexpr double greatest_figure = 1e15;

/// Steps at an earlier batch size, as in a ramp, count as start-up.
std::vector<TrainingLog::Line> lines_of(const LoggedLaunch& launch) {
  std::vector<TrainingLog::Line> lines;
  const std::vector<LoggedLaunch::Line>& logged = launch.lines;
  const std::int64_t interval = logged.size() > 1 ? logged[1].step - logged[0].step : logged[0].step;
  std::int64_t first_step =
      std::clamp<std::int64_t>(launch.first_step.value_or(logged[0].step - interval + 1), 1, logged[0].step);
  std::optional<double> before_unix_s = launch.training_unix_s;
  for (const LoggedLaunch::Line& each : logged) {
    TrainingLog::Line line{std::exchange(first_step, each.step + 1), each.step};
    line.extra = each.samples == logged.back().samples ? each.extra : Extra::start_up;
    line.wall_s = each.step_s.value_or(0) * line.steps();
    // Megatron's stamps are whole seconds, so they only show what its own timer leaves out.
    if (each.unix_s && before_unix_s && (!each.step_s || line.extra != Extra::nothing))
      line.wall_s = std::max(line.wall_s, *each.unix_s - *before_unix_s);
    line.step_s = each.step_s.value_or(line.wall_s / line.steps());
    before_unix_s = each.unix_s;
    lines.push_back(line);
  }
  return lines;
}

void add_logged_figures(const LoggedLaunch& launch, const TrainingLog& log, Run& run) {
  double steady_s = 0;
  double steady_steps = 0;
  for (std::size_t at = 0; at < log.lines.size(); ++at) {
    const TrainingLog::Line& line = log.lines[at];
    run.total_s = run.total_s.value_or(0) + line.wall_s;
    if (const auto samples = launch.lines[at].samples)
      run.samples = run.samples.value_or(0) + *samples * line.steps();
    if (line.extra != Extra::nothing) continue;
    steady_s += line.step_s * line.steps();
    steady_steps += line.steps();
  }
  if (!(steady_s > 0)) {
    run.warnings.emplace_back(Flaw::no_steady_steps,
                              "it logged no steps but its first, which include the start-up");
    return;
  }
  run.step_s = steady_s / steady_steps;
  if (const auto samples = launch.lines.back().samples) run.samples_per_s = *samples / *run.step_s;
}

/// A job that Slurm ends long after its last line was hanging by then.
void add_course(const LoggedLaunch& launch, const EndingSigns& signs, TrainingLog& log, Run& run) {
  constexpr double shortest_hang_s = 300;
  const std::optional<double> began_unix_s =
      launch.began_unix_s ? launch.began_unix_s : launch.training_unix_s;
  if (!began_unix_s) return;
  run.started_unix_s = began_unix_s;
  run.overheads.setup_s = launch.training_unix_s.value_or(*began_unix_s) - *began_unix_s;
  const double last_line_unix_s = launch.training_unix_s.value_or(*began_unix_s) + run.total_s.value_or(0);
  const double ended_unix_s = launch.finished ? std::max(last_line_unix_s, launch.finished_unix_s.value_or(0))
                                              : signs.ended_unix_s(last_line_unix_s);
  run.course = {*began_unix_s, ended_unix_s, launch.saved_steps};
  if (log.ending != Ending::stopped || log.lines.empty()) return;
  const double silent_s = ended_unix_s - last_line_unix_s;
  if (silent_s <
      std::max(shortest_hang_s, 3 * std::ranges::max(log.lines, {}, &TrainingLog::Line::wall_s).wall_s))
    return;
  log.ending = Ending::hang;
  run.error += fmt::format(", {} after its last step", format_duration(silent_s));
}

Run run_of_launch(LoggedLaunch launch, const EndingSigns& signs, const LogDialect& dialect,
                  const fs::path& path) {
  dialect.describe(launch);
  Run run = std::move(launch.run);
  run.path = path;
  run.source = dialect.source;
  run.setup.device = "cuda";
  run.identity.workload["model"] = run.model;
  run.identity.settings.update(run.identity.workload);
  run.identity.settings["machine"] = or_null(run.setup.machine);
  run.recorded.config = run.identity.settings;
  run.add_layout_to_identity();
  TrainingLog log;
  if (!launch.lines.empty()) log.lines = lines_of(launch);
  signs.describe(log, run);
  add_logged_figures(launch, log, run);
  if (launch.finished) std::tie(log.ending, log.last_extra) = std::pair(Ending::finished, launch.next_extra);
  add_course(launch, signs, log, run);
  if (log.ending == Ending::unknown)
    run.error = "its log ends without saying why, so it may still be running";
  if (launch.finished) run.error.clear();
  if (!launch.finished) {
    run.stage = log.lines.empty() ? Stage::configured : Stage::first_step;
    run.mark_unfinished(log.ending >= Ending::hang ? Status::failed : Status::incomplete, run.error);
  }
  run.kind = std::move(log);
  return run;
}

/// Slurm appends a requeued job's output to the same file, and so does torchrun when it restarts one.
bool read_training_log(Candidate& candidate, const ReaderOptions& /*options*/) {
  if (!fs::is_regular_file(candidate.path)) return false;
  const std::string start = plain_log_line(decode_fragment(read_start(candidate.path, log_sniff_bytes)));
  const std::array dialects = {megatron_dialect(), torchtitan_dialect()};
  const auto* dialect =
      std::ranges::find_if(dialects, [&](const LogDialect& each) { return each.is_spoken_in(start); });
  if (dialect == dialects.end()) return false;
  const std::string text = decode_fragment(read_file(candidate.path, log_bytes));
  LoggedLaunch launch;
  EndingSigns signs;
  const auto end_launch = [&] {
    candidate.runs.push_back(
        run_of_launch(std::exchange(launch, {}), std::exchange(signs, {}), *dialect, candidate.path));
  };
  for (const auto piece : std::views::split(text, '\n')) {
    const std::string line = plain_log_line({piece.begin(), piece.end()});
    if (!launch.lines.empty() && dialect->begins_launch(line)) end_launch();
    const std::size_t steps = launch.lines.size();
    dialect->take(line, launch);
    launch.lines.size() > steps ? signs.note_step() : signs.take(line);
  }
  end_launch();
  // A script that prints such lines holds their words too.
  std::erase_if(candidate.runs, [](const Run& run) { return run.workers == 0 && !run.total_s; });
  return !candidate.runs.empty();
}

}  // namespace

void LoggedLaunch::add(Line line) {
  if (line.step < 1 || (!lines.empty() && line.step <= lines.back().step)) return;
  line.extra = std::exchange(next_extra, Extra::nothing);
  // Another rank may have written into the line's batch size.
  if (!line.samples && !lines.empty()) line.samples = lines.back().samples;
  for (std::size_t at = lines.size(); line.samples && at > 0 && !lines[at - 1].samples; --at)
    lines[at - 1].samples = line.samples;
  lines.push_back(line);
}

void LoggedLaunch::note_finish(std::string_view line) {
  finished = true;
  finished_unix_s = std::max(finished_unix_s, time_in(line));
}

void LoggedLaunch::note_memory(double bytes) {
  run.overheads.peak_gpu_bytes = std::max(run.overheads.peak_gpu_bytes, {bytes});
}

void LoggedLaunch::set_layout(double workers, const std::map<Axis, double>& sizes) {
  if (workers < 1 || workers > limits::workers) return;
  run.workers = static_cast<int>(workers);
  Mesh mesh;
  int left = run.workers;
  for (const auto& [axis, size] : sizes) {
    mesh[axis] = static_cast<int>(std::clamp(size, 1.0, workers));
    // Megatron may fold the experts' ranks into those of the tensors, so that they do not lie within dp.
    if (axis != Axis::expert && axis != Axis::shard) {
      if (left % mesh[axis] != 0) return;
      left /= mesh[axis];
    }
  }
  left /= mesh[Axis::expert] = std::gcd(left, mesh[Axis::expert]);
  left /= mesh[Axis::shard] = std::gcd(left, mesh[Axis::shard]);
  mesh[Axis::replicate] = left;
  run.schema.mesh = mesh;
}

bool says(std::string_view line, std::string_view words) {
  return line.find(words) != std::string_view::npos;
}

std::optional<std::string_view> text_after(std::string_view line, std::string_view label) {
  const std::size_t at = line.find(label);
  return at == std::string_view::npos ? std::nullopt : std::optional(line.substr(at + label.size()));
}

std::optional<double> number_after(std::string_view line, std::string_view label) {
  const std::string_view rest = trim(text_after(line, label).value_or(""));
  std::string digits;
  for (const char c : rest.substr(0, rest.find_first_not_of("0123456789.,"))) {
    if (c != ',') digits += c;
  }
  if (digits.ends_with('.')) digits.pop_back();
  const std::optional<double> number = parse_number(digits);
  return number < greatest_figure ? number : std::nullopt;
}

std::optional<double> time_in(std::string_view line) {
  constexpr std::string_view form = "2021-05-23 08:41:04";
  for (std::size_t dash = line.find('-', 4); dash != std::string_view::npos;
       dash = line.find('-', dash + 1)) {
    const std::string_view rest = line.substr(dash - 4);
    if (rest.size() < form.size() || rest[7] != '-' || rest[13] != ':') continue;
    const bool has_fraction = rest.size() > form.size() + 1 &&
                              std::string_view(",.").find(rest[form.size()]) != std::string_view::npos;
    std::string stamp(
        rest.substr(0, has_fraction ? rest.find_first_not_of("0123456789", form.size() + 1) : form.size()));
    std::ranges::replace(stamp, ',', '.');
    if (const std::optional<double> unix_s = parse_timestamp(stamp)) return unix_s;
  }
  return std::nullopt;
}

Reader training_log_reader() {
  return {.file = "a log of Megatron-LM or torchtitan", .read = read_training_log};
}

}  // namespace lockstep
