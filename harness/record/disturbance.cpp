#include "record/summary.hpp"

#include <algorithm>
#include <cstdlib>

namespace lockstep {
namespace {

constexpr double tolerated_share = 0.1;

/// A pass of the model on the CPU never sleeps, so it lacked a processor whenever its process used none.
double share_without_processor(const Run& run, const Totals& steady) {
  constexpr double one_time_slice_s = 0.003;
  double lost_s = 0;
  for (std::size_t phase = 0; phase < steady.phases.size(); ++phase) {
    const PhaseInfo& info = run.schema.phases[phase];
    const PhaseTotals& totals = steady.phases[phase];
    if (info.role == PhaseRole::compute && info.per_sample && totals.cpu_s > 0 && !totals.host_s)
      lost_s += totals.seconds - *totals.cpu_s;
  }
  return lost_s > one_time_slice_s ? lost_s / steady.seconds : 0;
}

/// The ranks that may run on the same processors.
struct SharedProcessors {
  double cores = 0;
  double threads = 0;
  double wall_s = 0;
  double busy_s = 0;  ///< Of all processes.
  double own_s = 0;   ///< Of these ranks.

  /// A rank with several threads hides their waiting by spinning, so this looks at what the others used.
  double share_taken() const {
    const double rounding_s = 0.02 * cores;  // The kernel counts in hundredths of a second.
    const double spare_s = std::max(0.0, cores - threads) * wall_s;
    return wall_s > 0 ? (busy_s - own_s - spare_s - rounding_s) / (std::min(threads, cores) * wall_s) : 0;
  }
};

double greatest_share_taken(const std::vector<const WorkerSummary*>& ranks) {
  std::map<std::string, SharedProcessors> by_id;
  for (const WorkerSummary* rank : ranks) {
    std::map<std::string, SharedProcessors> own;  // A resumed run may have had several.
    for (const Json* stretch : rank->events("train")) {
      const Json& use = member(*stretch, "processors");
      if (use.is_null()) continue;
      SharedProcessors& sums = own[text_at(use, "id")];
      sums.cores = number_at(use, "cores").value_or(1);
      sums.wall_s += number_at(*stretch, "wall_s").value_or(0);
      sums.busy_s += number_at(use, "busy_s").value_or(0);
      sums.own_s += number_at(use, "own_s").value_or(0);
    }
    for (const auto& [id, sums] : own) {
      const auto [shared, is_first] = by_id.try_emplace(id, sums);
      if (!is_first) shared->second.own_s += sums.own_s;
      shared->second.threads += number_at(member(rank->last("start"), "environment"), "threads").value_or(1);
    }
  }
  double greatest = 0;
  for (const auto& [id, shared] : by_id) greatest = std::max(greatest, shared.share_taken());
  return greatest;
}

}  // namespace

void check_for_disturbance(Run& run, const std::vector<const WorkerSummary*>& ranks) {
  // A script, an injected delay and a rehearsal may sleep, and oversubscribed ranks disturb each other.
  if (!run.complete() || run.is_users_script() || run.setup.injected_delay_ms > 0 ||
      run.has(Flaw::rehearsal) || run.has(Flaw::oversubscribed) ||
      std::getenv("LOCKSTEP_KEEP_DISTURBED") != nullptr)
    return;
  double share = greatest_share_taken(ranks);
  for (const Worker& worker : run.ranks) share = std::max(share, share_without_processor(run, worker.steady));
  if (share <= tolerated_share) return;
  run.disturbed = true;
  run.warnings.push_back(
      {Flaw::disturbed,
       fmt::format("other processes took {:.0f}% of the processor time that its workers wanted; run it "
                   "again on a quiet machine",
                   100 * std::min(share, 1.0))});
}

}  // namespace lockstep
