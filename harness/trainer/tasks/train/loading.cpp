#include "trainer/tasks/train/loading.hpp"

#include <algorithm>
#include <cstdio>

namespace lockstep {

std::unique_ptr<Workload> load_workload(const TaskContext& task) {
  const RankHardware& own = task.rank_hardware.at(task.session.rank());
  int ranks = 0;
  int ranks_on_own_cpus = 0;
  for (const RankHardware& hardware : task.rank_hardware) {
    if (hardware.machine_id != own.machine_id) continue;
    ++ranks;
    if (std::ranges::find_first_of(hardware.cpus, own.cpus) != hardware.cpus.end()) ++ranks_on_own_cpus;
  }
  // Not the key `threads`: that is 1 on a GPU, and a sweep holds it low for the sake of its timings.
  int threads = static_cast<int>(own.cpus.size()) / std::max(1, ranks_on_own_cpus);
  if (own.cpu_quota > 0) threads = std::min(threads, static_cast<int>(own.cpu_quota / ranks));
  // Containers on one machine may each have a memory limit, so only the ranks in this one count against it.
  LoadOptions options{.threads = std::clamp(threads, 1, 32),
                      .ranks_on_host = static_cast<int>(
                          std::ranges::count(task.rank_hardware, own.host_id, &RankHardware::host_id))};
  if (task.session.rank() == 0)
    options.say = [](const std::string& line) {
      static_cast<void>(std::fputs((line + "\n").c_str(), stderr));
    };

  return make_workload({task.config, task.device, task.group.size(), options,
                        [&task](Flaw flaw, const std::string& text) { task.warn(flaw, text); }});
}

}  // namespace lockstep
