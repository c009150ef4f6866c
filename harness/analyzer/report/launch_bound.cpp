#include "analyzer/report/run_warnings.hpp"

#include "analyzer/analysis/queues.hpp"
#include "analyzer/report/cause_wording.hpp"
#include "core/stats.hpp"

namespace lockstep {
namespace {

std::string launch_bound_warning(const Run& run, const TriedSettings& tried) {
  const std::optional<double> host_s = slowest_host_seconds(run);
  const std::vector<double> busy_s = gpu_busy_seconds(run);
  const std::string issuing =
      host_s ? fmt::format("takes {:.1f} ms to issue a step", 1000 * *host_s) : "is slow to issue a step";
  const std::string running =
      busy_s.empty()
          ? ", and its GPU waits for it"
          : fmt::format(" that a GPU runs in {}{:.1f} ms",
                        run.ranks.front().queues->busy_is_upper_bound ? "at most " : "", 1000 * sum(busy_s));
  return fmt::format("{} {}{}, so this run measures the host's processor and not the GPU. {}",
                     run.workers > 1 ? "the slowest host" : "the host", issuing, running,
                     remedy_for_launch_bound(run, tried));
}

}  // namespace

void check_for_launch_bound(std::span<Run> runs) {
  RunList all;
  for (const Run& run : runs) all.push_back(&run);
  const TriedSettingsIndex tried(all);
  for (Run& run : runs) {
    try {
      account_for_both_queues(run);
    } catch (const InputError& problem) {
      // The totals may still be sound, and other runs should not be held up by this one.
      run.warnings.push_back(
          {Flaw::damaged_steps,
           fmt::format("it is unknown whether the run is launch-bound: {}", problem.what())});
    }
    if (run.training().launch_bound && !run.has(Flaw::launch_bound))
      run.warnings.push_back({Flaw::launch_bound, launch_bound_warning(run, tried.beside(run))});
  }
}

}  // namespace lockstep
