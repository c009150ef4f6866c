#include "analyzer/analysis/kernels.hpp"

#include <algorithm>

#include "core/stats.hpp"

namespace lockstep {
namespace {

std::vector<HeavyKernel> heaviest_kernels(const Run& run, std::size_t most) {
  std::map<std::string_view, std::vector<const KernelTotals*>> by_name;
  std::size_t gpus = 0;
  double whole_s = 0;
  for (const Worker& worker : run.ranks) {
    if (!worker.gpu_activity) continue;
    ++gpus;
    for (const KernelTotals& kernel : worker.gpu_activity->kernels) {
      by_name[kernel.name].push_back(&kernel);
      whole_s += kernel.seconds;
    }
  }
  std::vector<HeavyKernel> kernels;
  for (const auto& [name, on_ranks] : by_name) {
    KernelTotals totals{std::string(name), on_ranks.front()->communicates};
    std::vector<double> seconds(gpus - on_ranks.size());
    for (const KernelTotals* own : on_ranks) {
      totals.calls += own->calls;
      totals.seconds += seconds.emplace_back(own->seconds);
    }
    kernels.push_back({&run, totals, divide(totals.seconds, whole_s), least(seconds), greatest(seconds)});
  }
  std::ranges::stable_sort(kernels, std::greater(),
                           [](const HeavyKernel& each) { return each.totals.seconds; });
  kernels.resize(std::min(most, kernels.size()));
  return kernels;
}

}  // namespace

KernelUse kernel_use(const Study& study, std::size_t most_kernels) {
  KernelUse use{in_table_order(runs_where(study.runs, [](const Run& run) { return run.is_profiled(); }))};
  for (const Run* run : use.runs) {
    for (const Worker& worker : run->ranks) {
      use.ranks.push_back({run, &worker,
                           worker.gpu_activity ? divide(worker.gpu_activity->overlapped_s,
                                                        worker.gpu_activity->communication_s)
                                               : std::nullopt});
    }
    std::ranges::move(heaviest_kernels(*run, most_kernels), std::back_inserter(use.heaviest));
  }
  return use;
}

}  // namespace lockstep
