#include "record/measurements.hpp"

#include <cmath>

#include "core/stats.hpp"
#include "record/collective_test.hpp"

namespace lockstep {
namespace {

Json six_statistics(const std::vector<double>& values) {
  const double variance = squared_deviations(values) / static_cast<double>(values.size());
  return {{"num_samples", values.size()}, {"min", least(values)},     {"max", greatest(values)},
          {"mean", mean(values)},         {"median", median(values)}, {"std_dev", std::sqrt(variance)}};
}

using Samples = std::vector<double>;

/// The steady steps of all ranks of some runs, by one clock: each phase, and last the whole step.
class PhaseSamples {
 public:
  explicit PhaseSamples(std::size_t phases) : samples_(phases + 1) {}

  void add(const Steps& steps, const std::vector<std::vector<double>>& seconds) {
    for (std::size_t row = 0; row < steps.size() && seconds.size() + 1 == samples_.size(); ++row) {
      if (steps.warmup[row]) continue;
      double whole_s = 0;
      for (std::size_t phase = 0; phase < seconds.size(); ++phase)
        whole_s += samples_[phase].emplace_back(seconds[phase][row]);
      samples_.back().push_back(whole_s);
    }
  }

  const Samples& operator[](std::size_t phase) const { return samples_.at(phase); }

 private:
  std::vector<Samples> samples_;
};

/// Reads one clock at a time, which bounds the memory. A run on the CPU has zeros for CUDA's time, as in
/// fairchem.
void add_step_metrics(const RunList& repeats, std::vector<Json>& by_phase) {
  const bool on_gpu = repeats.front()->setup.device == "cuda";
  const auto add = [&](const char* metric, StepColumns wanted, std::vector<Samples> Steps::* clock,
                       bool zeros) {
    PhaseSamples samples(by_phase.size() - 1);
    for (const Run* run : repeats) {
      for (const Worker& worker : run->ranks) {
        const Steps steps = run->timeline().steps(worker.rank, wanted);
        samples.add(steps, steps.*clock);
      }
    }
    for (std::size_t phase = 0; phase < by_phase.size(); ++phase) {
      if (!samples[phase].empty())
        by_phase[phase][metric] = six_statistics(zeros ? Samples(samples[phase].size()) : samples[phase]);
    }
  };
  add("wall_time_sec", {.phases = !on_gpu, .host = on_gpu}, on_gpu ? &Steps::host_s : &Steps::phase_s, false);
  add("cpu_time_sec", {.cpu = true}, &Steps::cpu_s, false);
  add("cuda_time_sec", {.phases = true}, &Steps::phase_s, !on_gpu);
}

void add_epoch_metrics(const RunList& repeats, std::vector<Json>& by_phase) {
  const std::size_t whole = by_phase.size() - 1;
  const std::vector<std::optional<double>>& timed = repeats.front()->training().phase_s;
  for (std::size_t phase = 0; phase <= whole && !timed.empty(); ++phase) {
    if (phase < whole && !timed.at(phase)) continue;
    Samples samples;
    for (const Run* run : repeats) {
      for (const Worker& worker : run->ranks) {
        for (std::size_t at = worker.warmup.steps > 0 ? 1 : 0; at < worker.epochs.size(); ++at) {
          const Totals& epoch = worker.epochs[at];
          if (epoch.steps == 1)
            samples.push_back(phase == whole ? epoch.seconds : epoch.phases.at(phase).seconds);
        }
      }
    }
    if (!samples.empty()) by_phase[phase]["wall_time_sec"] = six_statistics(samples);
  }
}

/// One measurement for each size, such as "all_reduce fp32 1048576 B". A sample is one test's mean.
Json collective_test_measurements(const RunList& repeats) {
  std::map<std::tuple<std::string, std::string, double>, Samples> by_size;
  for (const Run* run : repeats) {
    for (const Trial& trial : run->trials()) {
      if (trial.kind == Trial::Kind::collective)
        by_size[{trial.op, trial.dtype, trial.bytes}].push_back(mean(trial.seconds));
    }
  }
  Json all = Json::object();
  for (const auto& [size, samples] : by_size) {
    const auto& [op, dtype, bytes] = size;
    all[fmt::format("{} {} {:.0f} B", op, dtype, bytes)]["wall_time_sec"] = six_statistics(samples);
  }
  return all;
}

}  // namespace

Json measurements_of(const RunList& repeats) {
  Json all = Json::object();
  if (repeats.empty()) return all;
  const Run& first = *repeats.front();
  if (first.is<GivenStatistics>()) return first.as<GivenStatistics>().by_measurement;
  if (first.is<CollectiveTrials>()) return collective_test_measurements(repeats);
  if (first.training().detail < Detail::epochs) return all;
  RunList alike = repeats;
  std::erase_if(alike, [&](const Run* run) {
    return run->schema.phases != first.schema.phases || run->has_steps() != first.has_steps();
  });
  Names names = first.schema.phase_names();
  std::string whole = first.has_steps() ? "step" : "epoch";
  while (first.schema.phase_index(whole)) whole.insert(0, "whole_");
  names.push_back(whole);
  std::vector<Json> by_phase(names.size());
  first.has_steps() ? add_step_metrics(alike, by_phase) : add_epoch_metrics(alike, by_phase);
  for (std::size_t phase = 0; phase < names.size(); ++phase) {
    const bool unseparated = phase < first.training().phase_s.size() && !first.training().phase_s[phase];
    if (!by_phase[phase].empty() && !unseparated) all[names[phase]] = std::move(by_phase[phase]);
  }
  return all;
}

}  // namespace lockstep
