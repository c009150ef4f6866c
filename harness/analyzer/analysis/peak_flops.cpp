#include "analyzer/analysis/peak_flops.hpp"

#include <set>

#include "catalog/gpus.hpp"

namespace lockstep {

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

}  // namespace lockstep
