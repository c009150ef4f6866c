#include "analyzer/analysis/shares.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "analyzer/analysis/queues.hpp"
#include "analyzer/analysis/workers.hpp"
#include "record/phases.hpp"

namespace lockstep {
namespace {

std::string phase_label(const Study& study, const std::string& phase) {
  for (const auto* custom : {&study.custom_compute, &study.custom_comm}) {
    if (custom->contains(phase)) return custom->at(phase);
  }
  return phase;
}

/// The mean over ranks of one of a phase's other clocks. Nothing if the run has no such clock.
std::optional<double> steady_clock_s(const Run& run, std::size_t phase,
                                     std::optional<double> PhaseTotals::* clock) {
  if (!(run.ranks.front().steady.phases.at(phase).*clock)) return std::nullopt;
  return run.steady_mean([&](const Totals& totals) { return (totals.phases.at(phase).*clock).value_or(0); });
}

std::optional<CommunicationTotals> mean_communication(const Run& run, bool as_recorded) {
  const auto recorded = [](const Worker& worker) { return worker.steady.communication.has_value(); };
  if (std::ranges::none_of(run.ranks, recorded)) return std::nullopt;
  CommunicationTotals means;
  for (const auto part :
       {&CommunicationTotals::encode_s, &CommunicationTotals::exposed_s, &CommunicationTotals::decode_s,
        &CommunicationTotals::hidden_s, &CommunicationTotals::sent_bytes}) {
    for (const Worker& worker : run.ranks) {
      const Totals& totals = as_recorded ? worker.steady_as_recorded() : worker.steady;
      means.*part += totals.communication.value_or(CommunicationTotals()).*part;
    }
    means.*part /= static_cast<double>(run.ranks.size());
  }
  return means;
}

/// Where the time of the device goes, by phase, and last the time in which a launch-bound GPU is idle.
std::vector<std::optional<double>> device_seconds(const Run& run) {
  const std::size_t phases = run.schema.phases.size();
  std::vector<std::optional<double>> seconds = run.training().phase_s;
  seconds.resize(phases + 1);
  const std::vector<double> busy_s = gpu_busy_seconds(run);
  if (!run.training().launch_bound || busy_s.empty()) return seconds;
  for (std::size_t phase = 0; phase < phases; ++phase) {
    seconds[phase] = 0;
    for (const Worker& worker : run.ranks)
      *seconds[phase] +=
          worker.steady_as_recorded().phases[phase].seconds / static_cast<double>(run.ranks.size());
  }

  const double steps = run.steady_mean(&Totals::steps);
  const std::optional<Waiting>& waiting = compare_ranks(run).waiting;
  double transfer_s = mean_communication(run, true).value_or(CommunicationTotals()).exposed_s;
  for (const Worker& worker : run.ranks)
    transfer_s = std::min(
        transfer_s, worker.steady_as_recorded().communication.value_or(CommunicationTotals()).exposed_s);
  if (waiting) transfer_s = waiting->transfer_s * steps;
  double communicating_s = 0;
  for (const std::size_t phase : run.schema.phases_with(PhaseRole::communication))
    communicating_s += *seconds[phase];
  seconds.back() = 0;
  for (std::size_t phase = 0; phase < phases; ++phase) {
    double working_s = busy_s[phase] * steps;
    if (run.schema.phases[phase].role == PhaseRole::communication)
      working_s += transfer_s * divide(seconds[phase], communicating_s).value_or(0);
    working_s = std::min(working_s, *seconds[phase]);
    *seconds.back() += *std::exchange(seconds[phase], working_s) - working_s;
  }
  return seconds;
}

void add_step_figures(const Run& run, std::size_t phase, PhaseShare& share) {
  share.step_ms = divide(1000 * *share.seconds, run.ranks.front().steady.steps);
  share.warmup_s = run.warmup_phase_s(phase);
  share.cpu_s = steady_clock_s(run, phase, &PhaseTotals::cpu_s);
  share.host_s = steady_clock_s(run, phase, &PhaseTotals::host_s);
}

}  // namespace

PhaseGroup phase_group(const Study& study, const PhaseInfo& phase) {
  if (study.custom_compute.contains(phase.name)) return PhaseGroup::compute;
  if (study.custom_comm.contains(phase.name) || phase.role == PhaseRole::communication)
    return PhaseGroup::communication;
  return phase.role == PhaseRole::compute ? PhaseGroup::compute : PhaseGroup::other;
}

std::vector<std::size_t> timed_phases(const Run& run) {
  std::vector<std::size_t> phases;
  for (std::size_t phase = 0; phase < run.training().phase_s.size(); ++phase) {
    if (run.training().phase_s[phase]) phases.push_back(phase);
  }
  std::ranges::sort(phases, {},
                    [&](std::size_t phase) -> const std::string& { return run.schema.phases[phase].name; });
  return phases;
}

std::optional<double> seconds_in_group(const Study& study, const Run& run, PhaseGroup group,
                                       bool with_warmup) {
  std::optional<double> total;
  for (const std::size_t phase : timed_phases(run)) {
    if (phase_group(study, run.schema.phases[phase]) == group)
      total =
          total.value_or(0) + *run.training().phase_s[phase] + (with_warmup ? run.warmup_phase_s(phase) : 0);
  }
  return total;
}

double timed_seconds(const Run& run) {
  double total = 0;
  for (const std::size_t phase : timed_phases(run)) total += *run.training().phase_s[phase];
  return total;
}

std::optional<CommunicationTotals> steady_communication(const Run& run) {
  return mean_communication(run, false);
}

const PhaseInfo& gpu_idle_phase() {
  static const PhaseInfo phase{"gpu_idle"};
  return phase;
}

RunShares shares_of(const Study& study, const Run& run) {
  RunShares shares{.run = &run};
  const std::optional<CommunicationTotals> parts = run.step_s ? mean_communication(run, true) : std::nullopt;
  const std::vector<std::optional<double>> seconds = device_seconds(run);
  const bool several_communicate = run.schema.phases_with(PhaseRole::communication).size() > 1;
  for (std::size_t phase = 0; phase < run.schema.phases.size(); ++phase) {
    const PhaseInfo& info = run.schema.phases[phase];
    if (!study.phases.empty() && std::ranges::count(study.phases, info.name) == 0) continue;
    PhaseShare share{&run, &info, phase_label(study, info.name), phase_group(study, info), seconds[phase]};
    if (run.step_s && share.seconds) add_step_figures(run, phase, share);
    if (info.role == PhaseRole::communication)
      (several_communicate ? shares.joint_parts : share.parts) = parts;
    shares.whole_s += share.seconds.value_or(0);
    shares.phases.push_back(std::move(share));
  }
  const PhaseInfo& idle = gpu_idle_phase();
  if (run.training().launch_bound &&
      (study.phases.empty() || std::ranges::count(study.phases, idle.name) > 0)) {
    shares.phases.push_back({.run = &run,
                             .phase = &idle,
                             .label = idle.name,
                             .seconds = seconds.back(),
                             .step_ms = divide(seconds.back(), run.ranks.front().steady.steps / 1000)});
    shares.whole_s += seconds.back().value_or(0);
  }
  for (PhaseShare& share : shares.phases) share.share = divide(share.seconds, shares.whole_s);
  return shares;
}

void check_phase_names(const Study& study, const RunList& runs) {
  if (study.phases.empty()) return;
  // One list of phases may serve many archives, of which some lack a phase of the usual step.
  const Names usual = names_of(training_phases());
  std::set<std::string> known(usual.begin(), usual.end());
  for (const Run* run : runs) {
    for (const PhaseInfo& phase : run->schema.phases) known.insert(phase.name);
    if (run->training().launch_bound) known.insert(gpu_idle_phase().name);
  }
  for (const std::string& phase : study.phases) {
    if (!known.contains(phase))
      throw InputError("--phases: {}", unknown_name("phase", phase, {known.begin(), known.end()}));
  }
}

std::vector<RunShares> shares_of(const Study& study) {
  const RunList runs = in_table_order(runs_where(study.runs, is_training));
  check_phase_names(study, runs);
  std::vector<RunShares> shares;
  for (const Run* run : runs) shares.push_back(shares_of(study, *run));
  return shares;
}

}  // namespace lockstep
