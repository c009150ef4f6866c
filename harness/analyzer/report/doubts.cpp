#include "analyzer/report/run_warnings.hpp"

#include <algorithm>

namespace lockstep {
namespace {

/// A flaw that means that evidence is missing.
struct MissingEvidence {
  Flaw flaw;
  Claim undermines;
  bool is_in_other = false;  ///< Whether the unseen part is in the phase `other`, whose size so bounds it.
};

constexpr auto missing_evidence = std::to_array<MissingEvidence>({
    {Flaw::disturbed, Claim::speed},
    {Flaw::evaluation_unseen, Claim::speed},
    {Flaw::uneven_evaluation, Claim::speed},
    {Flaw::unknown_layout, Claim::phases},
    {Flaw::graph_captured, Claim::phases},
    {Flaw::host_timed, Claim::phases},
    {Flaw::backward_unseen, Claim::phases},
    {Flaw::collectives_unseen, Claim::phases},
    {Flaw::communication_untimed, Claim::phases},
    {Flaw::phases_untimed, Claim::phases},
    {Flaw::forward_unseen, Claim::phases, true},
    {Flaw::loader_unseen, Claim::phases, true},
    {Flaw::optimizer_unseen, Claim::phases, true},
    {Flaw::no_gpu_events, Claim::phases},
    {Flaw::no_passes, Claim::phases},
    {Flaw::no_whole_step, Claim::phases},
    {Flaw::lost_events, Claim::kernels},
});

bool has_much_other_time(const Run& run) {
  constexpr double negligible_share = 0.1;
  return run.steady_share(PhaseRole::other) > negligible_share;
}

const Warning* find_doubt(const Run& run, Claim claim) {
  for (const MissingEvidence& each : missing_evidence) {
    const auto warning = std::ranges::find(run.warnings, each.flaw, &Warning::flaw);
    if (warning == run.warnings.end() || each.undermines > claim) continue;
    // MLBench's own tables are of the host's times, and the kernels need no phases.
    const bool is_irrelevant =
        each.undermines == Claim::phases &&
        (!run.is_users_script() || (claim == Claim::kernels && each.flaw != Flaw::no_whole_step));
    if (!is_irrelevant && (!each.is_in_other || has_much_other_time(run))) return &*warning;
  }
  return nullptr;
}

}  // namespace

std::string doubt_about(const RunList& runs, Claim claim) {
  for (const Run* run : runs) {
    if (const Warning* warning = find_doubt(*run, claim))
      return runs.size() == 1 ? warning->text : fmt::format("in {}, {}", run->path, warning->text);
  }
  return "";
}

void open_with_doubts(Table& table, const RunList& runs, Claim claim) {
  const std::string doubt = doubt_about(runs, claim);
  if (doubt.empty() || table.lead.empty()) return;
  table.lead.front().insert(0, "At face value: ");
  table.lead.insert(table.lead.begin(), fmt::format("Cannot tell: {}.", doubt));
  table.lead_restates_rows = false;
}

RunList largest_runs(const RunList& runs) {
  if (runs.empty()) return {};
  const int most = std::ranges::max(runs, {}, &Run::workers)->workers;
  return runs_where(runs, [&](const Run& run) { return run.workers == most; });
}

}  // namespace lockstep
