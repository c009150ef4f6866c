#include "analyzer/report/trace.hpp"

#include <algorithm>
#include <cmath>

namespace lockstep {
namespace {

constexpr double comfortable_slices = 500'000;
constexpr std::size_t fewest_slices_in_a_step = 10;

/// Turns a rank's time into rank 0's, by the offsets measured before each epoch.
class AlignedClock {
 public:
  explicit AlignedClock(const Worker& worker) : readings_(worker.clock) {
    std::ranges::stable_sort(readings_, {}, &ClockReading::at_s);
  }

  /// Clocks drift between two measurements, and jump between two launches.
  double operator()(double own_s) const {
    const auto next = std::ranges::upper_bound(readings_, own_s, {}, &ClockReading::at_s);
    if (next == readings_.begin()) return own_s + (readings_.empty() ? 0 : next->offset_s);
    const ClockReading& last = *std::prev(next);
    if (next == readings_.end() || next->launch != last.launch) return own_s + last.offset_s;
    return own_s + std::lerp(last.offset_s, next->offset_s, (own_s - last.at_s) / (next->at_s - last.at_s));
  }

 private:
  std::vector<ClockReading> readings_;
};

/// One thread of the timeline. Slices are cut so that rounding never makes two overlap.
class Track {
 public:
  Track(std::string& text, const Worker& worker, std::size_t thread, const char* category,
        const std::string& name)
      : text_(text), clock_(worker), rank_(worker.rank), thread_(thread), category_(category) {
    text_ += ",\n" + dump_json({{"ph", "M"},
                                {"name", "thread_name"},
                                {"pid", rank_},
                                {"tid", thread_},
                                {"args", {{"name", name}}}});
  }

  /// `quoted_name` is a JSON string, and `arguments` are the members of a JSON object.
  void add(const std::string& quoted_name, double from_s, double to_s, const std::string& arguments) {
    if (!std::isfinite(from_s + to_s)) return;
    // In eighths of a microsecond, which binary floating point holds exactly.
    const double from = std::max(end_, std::round(clock_(from_s) * 8e6));
    end_ = std::max(from, std::round(clock_(to_s) * 8e6));
    text_ += fmt::format(
        ",\n{{\"ph\":\"X\",\"name\":{},\"cat\":\"{}\",\"pid\":{},\"tid\":{},\"ts\":{:.3f},\"dur\":{:.3f},"
        "\"args\":{{{}}}}}",
        quoted_name, category_, rank_, thread_, from / 8, (end_ - from) / 8, arguments);
  }

 private:
  std::string& text_;
  AlignedClock clock_;
  int rank_;
  std::size_t thread_;
  const char* category_;
  double end_ = 0;
};

void add_phase_slices(const Run& run, const Worker& worker, const StepFilter& range, Track& track) {
  Names quoted_names;
  for (const PhaseInfo& phase : run.schema.phases) quoted_names.push_back(dump_json(phase.name));
  const std::vector<Interval> intervals = run.timeline().intervals(worker.rank, range);
  const bool has_passes = std::ranges::any_of(intervals, [](const Interval& each) { return each.pass > 0; });
  for (const Interval& each : intervals) {
    track.add(quoted_names.at(each.phase), each.start_s, each.end_s,
              has_passes ? fmt::format(R"("step":{},"pass":{})", each.step, each.pass)
                         : fmt::format(R"("step":{})", each.step));
  }
}

std::string collective_arguments(const Collective& call) {
  std::string arguments =
      fmt::format(R"("step":{},"sequence":{},"bucket":{},"bytes":{})", call.step, call.sequence, call.bucket,
                  std::isfinite(call.bytes) ? fmt::format("{}", call.bytes) : "null");
  if (call.purpose != CollectivePurpose::unknown)
    arguments += fmt::format(R"(,"purpose":"{}")", name_of(call.purpose));
  return arguments;
}

std::string rank_events(const Run& run, const Worker& worker, const StepFilter& range) {
  std::string text =
      ",\n" + dump_json({{"ph", "M"},
                         {"name", "process_name"},
                         {"pid", worker.rank},
                         {"args", {{"name", fmt::format("rank {} on {}", worker.rank, worker.host)}}}});
  const std::size_t phase_thread = 2 * static_cast<std::size_t>(worker.rank) + 1;
  Track phases(text, worker, phase_thread, "phases", "phases");
  // Collectives of different groups may run at the same time, so each group has a track.
  std::vector<Track> groups;
  for (const ProcessGroup& group : worker.groups) {
    const std::size_t thread = phase_thread + 1 + 2 * static_cast<std::size_t>(run.workers) * groups.size();
    groups.emplace_back(text, worker, thread, "collectives",
                        worker.groups.size() == 1 ? "collectives" : "collectives in " + group.name);
  }
  add_phase_slices(run, worker, range, phases);
  for (const Collective& call : run.timeline().collectives(worker.rank)) {
    if (range(call.step))
      groups.at(call.group)
          .add(dump_json(name_of(call.op)), call.start_s, call.end_s, collective_arguments(call));
  }
  return text;
}

/// As many steps as make a trace that Perfetto opens quickly, judged by the phases of one step.
double comfortable_steps(const Run& run, std::int64_t step) {
  const std::size_t phases =
      run.timeline()
          .intervals(run.ranks.front().rank, [step](std::int64_t each) { return each == step; })
          .size();
  const std::size_t slices = std::max<std::size_t>(phases + 1, fewest_slices_in_a_step);
  return std::ceil(comfortable_slices / static_cast<double>(slices * run.ranks.size()));
}

}  // namespace

TracedSteps write_trace(const Run& run, const StepWindow& window, const fs::path& path) {
  const std::vector<std::int64_t> numbers = run.timeline().steps(run.ranks.front().rank).number;
  if (numbers.empty()) throw InputError("{}: rank {} recorded no step", run.path, run.ranks.front().rank);
  std::span<const std::int64_t> kept = window.of(numbers);
  if (kept.empty())
    throw InputError("{} has only {} steps, numbered from {} to {}", run.path, numbers.size(),
                     numbers.front(), numbers.back());
  if (!window.count && !window.last)
    kept = StepWindow{.count = std::llround(comfortable_steps(run, kept.front()))}.of(kept);
  const StepFilter range = [&](std::int64_t step) { return step >= kept.front() && step <= kept.back(); };

  if (path.has_parent_path()) make_folder(path.parent_path());
  AtomicFile file(path);
  file.write(R"({"displayTimeUnit":"ms","traceEvents":[)");
  for (const Worker& worker : run.ranks) {
    const std::string text = rank_events(run, worker, range);
    file.write(std::string_view(text).substr(&worker == &run.ranks.front() ? 1 : 0));
  }
  file.write("\n]}\n");
  file.commit();
  return {std::ssize(kept), std::ssize(numbers)};
}

}  // namespace lockstep
