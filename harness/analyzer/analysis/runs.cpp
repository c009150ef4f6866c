#include "analyzer/analysis/runs.hpp"

#include <set>
#include "analyzer/analysis/incidents/incidents.hpp"
#include "catalog/gpus.hpp"

namespace lockstep {
namespace {

std::optional<double> last_of(const std::vector<double>& values) {
  return values.empty() ? std::nullopt : std::optional<double>(values.back());
}

std::optional<double> training_memory_bytes(const Overheads& memory) {
  if (memory.peak_gpu_bytes) return memory.peak_gpu_bytes;
  if (!memory.peak_memory_bytes || !memory.idle_memory_bytes) return std::nullopt;
  return *memory.peak_memory_bytes - *memory.idle_memory_bytes;
}

/// The floating-point operations a second that all of a run's devices could do together, in its precision:
/// from the config's `peak_tflops`, or else from the makers' data sheets. Nothing unless it is known for
/// every rank.
std::optional<double> peak_flops_of(const Run& run) {
  if (run.setup.peak_flops) return *run.setup.peak_flops * run.workers;
  if (run.ranks.empty() || std::ssize(run.ranks) != run.workers) return std::nullopt;
  double flops = 0;
  std::set<std::string> counted;
  for (const Worker& worker : run.ranks) {
    const GpuSpec* gpu = find_gpu_spec(worker.gpu);
    const std::optional<double> tflops =
        gpu == nullptr ? std::nullopt : gpu->peak_tflops(run.setup.precision);
    if (!tflops) return std::nullopt;
    // A GPU that several ranks share counts once.
    if (worker.gpu_uuid.empty() || counted.insert(worker.gpu_uuid).second) flops += 1e12 * *tflops;
  }
  return flops;
}

/// A run whose steps are damaged is still listed. The commands that need them say what is wrong.
std::optional<double> goodput_of(const RunList& attempts) {
  if (!attempts.front()->course) return std::nullopt;
  try {
    return history_of_job(attempts).goodput.value_or(Goodput()).share();
  } catch (const InputError&) {
    return std::nullopt;
  }
}

}  // namespace

RunFigures figures_of(const Run& run) {
  RunFigures figures{.run = &run,
                     .peak_memory_mb = divide(run.overheads.peak_memory_bytes, 1e6),
                     .peak_gpu_mb = divide(run.overheads.peak_gpu_bytes, 1e6),
                     .memory_estimate_mb = divide(run.overheads.memory_estimate_bytes, 1e6),
                     .training_memory_mb = divide(training_memory_bytes(run.overheads), 1e6)};
  if (!run.epochs.empty()) figures.epochs = run.epochs.back().epoch;
  if (run.samples_per_s) figures.work_per_s = *run.samples_per_s * run.schema.work.per_sample;
  if (run.samples_per_s && run.model_facts.forward_flops)
    figures.flops_per_s = training_flops_per_forward * *run.model_facts.forward_flops * *run.samples_per_s;
  const std::optional<double> peak_flops = peak_flops_of(run);
  figures.peak_tflops = divide(peak_flops, 1e12 * run.workers);
  figures.mfu = divide(figures.flops_per_s, peak_flops);
  const std::optional<double> paid_s = run.has_goal() ? run.time_to_target_s : run.total_s;
  if (paid_s && run.cost_per_hour) figures.cost_usd = *paid_s / 3600 * *run.cost_per_hour;
  return figures;
}

RunListing list_runs(const Study& study) {
  RunListing listing{study.runs};
  std::map<const Run*, std::optional<double>> goodputs;
  for (const RunList& attempts : attempts_by_job(study.candidates())) {
    const std::optional<double> share = goodput_of(attempts);
    for (const Run* run : attempts) goodputs[run] = share;
  }
  for (const Run* run : in_table_order(study.runs)) {
    const Losses losses = run->loss_curves();
    listing.rows.push_back({figures_of(*run), last_of(losses.train), last_of(losses.test), goodputs[run]});
  }
  return listing;
}

EpochListing list_epochs(const Study& study) {
  EpochListing listing{runs_where(study.runs, [](const Run& run) { return !run.epochs.empty(); })};
  for (const Run* run : in_table_order(listing.runs)) {
    for (const Epoch& epoch : run->epochs) {
      listing.rows.push_back(
          {run, &epoch, divide(epoch.samples, epoch.duration_s), divide(epoch.samples, epoch.batch_s)});
    }
  }
  return listing;
}

}  // namespace lockstep
