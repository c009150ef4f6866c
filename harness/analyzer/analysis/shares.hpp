#pragma once

#include "analyzer/analysis/cases.hpp"

namespace lockstep {

/// MLBench's three groups of phases. Loading data is in `other`.
enum class PhaseGroup : std::uint8_t { compute, communication, other };

/// By the phase's role, unless --custom-compute or --custom-comm names it.
PhaseGroup phase_group(const Study& study, const PhaseInfo& phase);

/// The phases that have a time in Run::phase_s, sorted by name. Sums in this order do not depend, even in
/// their last digit, on the order in which a source lists its phases.
std::vector<std::size_t> timed_phases(const Run& run);

/// The sum of Run::phase_s over a group, which is nothing if none of its phases was timed, and over all.
std::optional<double> seconds_in_group(const Study& study, const Run& run, PhaseGroup group,
                                       bool with_warmup = false);
double timed_seconds(const Run& run);

/// The figures after `share` are means over ranks, and only runs with steady steps have them.
struct PhaseShare {
  const Run* run = nullptr;
  const PhaseInfo* phase = nullptr;
  std::string label = {};  ///< The name, or what --custom-compute or --custom-comm calls the phase.
  PhaseGroup group = PhaseGroup::other;
  std::optional<double> seconds = {};  ///< Absent if the phase was not timed apart from the others.
  std::optional<double> share = {};
  std::optional<double> step_ms = {};
  std::optional<double> warmup_s = {};
  std::optional<double> cpu_s = {};
  std::optional<double> host_s = {};
  std::optional<CommunicationTotals> parts = {};  ///< For a run's only communication phase.
};

struct RunShares {
  const Run* run = nullptr;
  double whole_s = 0;
  std::vector<PhaseShare> phases = {};

  /// The parts of several communication phases, which are recorded only for all of them together.
  std::optional<CommunicationTotals> joint_parts = {};
};

/// A launch-bound run has this beside its phases: the time in which a GPU waits for its own host or
/// another's. The phases then hold only the GPU's work. Where that never showed, they keep the wait, and this
/// has no time.
const PhaseInfo& gpu_idle_phase();

RunShares shares_of(const Study& study, const Run& run);

/// For each training run, in table order. Throws an InputError if --phases names an unknown phase.
std::vector<RunShares> shares_of(const Study& study);
void check_phase_names(const Study& study, const RunList& runs);

/// The steady steps' totals, as the mean over ranks. Nothing if the run did not record them.
std::optional<CommunicationTotals> steady_communication(const Run& run);

}  // namespace lockstep
