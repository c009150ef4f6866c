#include "analyzer/analysis/explain.hpp"

#include <algorithm>
#include <utility>

#include "analyzer/analysis/queues.hpp"
#include "analyzer/analysis/shares.hpp"
#include "analyzer/analysis/workers.hpp"
#include "core/stats.hpp"

namespace lockstep {
namespace {

/// In the order in which a gap lists them.
constexpr std::array paced_causes = {
    Cause::compute,         Cause::data_loading,   Cause::waiting_straggler,
    Cause::stage_imbalance, Cause::work_imbalance, Cause::pipeline_bubble,
    Cause::waiting_jitter,  Cause::transfer,       Cause::communication_unsplit,
    Cause::encoding,        Cause::fixed_cost,     Cause::checkpoints,
    Cause::incidents};

/// Books the steady seconds in collectives as transfer and as waiting.
void split_collectives(const Run& run, double collective_s, Account& account) {
  std::map<Cause, double>& seconds = account.pace;
  const RunRanks& ranks = compare_ranks(run);
  const bool has_stages = run.mesh()[Axis::pipeline] > 1;
  const auto harm = [](const Straggler& each) { return std::pair(each.cost_s, each.pace.total_excess_s); };
  if (!ranks.stragglers.empty() && ranks.waiting)
    account.straggler = std::ranges::max(ranks.stragglers, {}, harm);
  if (!ranks.waiting || (has_stages && !ranks.replays)) {
    seconds[Cause::communication_unsplit] = collective_s;
    return;
  }
  const Replays replays = ranks.replays.value_or(Replays());
  double left_s = collective_s;
  const auto book = [&](Cause cause, double in_step_s) {
    left_s -= seconds[cause] = std::min(left_s, in_step_s * run.ranks.front().steady.steps);
  };
  book(Cause::transfer, has_stages ? replays.transfer_s : ranks.waiting->critical_transfer_s);
  book(Cause::waiting_straggler, replays.straggler_s);
  if (has_stages) book(Cause::stage_imbalance, replays.stage_imbalance_s);
  if (has_stages) book(Cause::pipeline_bubble, replays.bubble_s);
  if (replays.equal_work_gain_s) book(Cause::work_imbalance, replays.work_imbalance_s);
  seconds[Cause::waiting_jitter] = left_s;
}

/// Books the steady seconds of all the communication phases, whose parts are recorded only together.
void split_communication(const Run& run, Account& account) {
  const double whole_s = run.steady_role_s(PhaseRole::communication);
  const std::optional<CommunicationTotals> parts = steady_communication(run);
  if (!parts) {
    account.pace[Cause::communication_unsplit] = whole_s;
    return;
  }
  const double encoding_s = parts->encode_s + parts->decode_s;
  account.pace[Cause::encoding] = encoding_s;
  account.pace[Cause::fixed_cost] += whole_s - parts->exposed_s - encoding_s;
  split_collectives(run, parts->exposed_s, account);
}

/// A rank that saves or pauses has the time in its own phase, and the others have it as waiting.
void separate_pauses(const Run& run, Account& account) {
  std::map<Cause, double>& seconds = account.pace;
  const auto move = [&](double wanted_s, std::initializer_list<Cause> sources, Cause to) {
    for (const Cause from : sources) {
      const double moved_s = std::min(wanted_s, account.pace_of(from));
      if (!(moved_s > 0)) continue;
      seconds[from] -= moved_s;
      seconds[to] += moved_s;
      wanted_s -= moved_s;
    }
    return wanted_s;
  };
  const auto move_waiting = [&](double wanted_s, const std::vector<int>& for_ranks, Cause to) {
    // A rank that pauses often enough has been found as a straggler.
    if (std::ranges::any_of(compare_ranks(run).stragglers, [&](const Straggler& each) {
          return each.pace.fitful && std::ranges::count(for_ranks, each.worker->rank) > 0;
        }))
      wanted_s = move(wanted_s, {Cause::waiting_straggler}, to);
    move(wanted_s, {Cause::waiting_jitter, Cause::communication_unsplit, Cause::work_imbalance}, to);
  };
  const double saving_s = run.steady_mean([](const Totals& totals) { return totals.checkpoint_s; });
  move(saving_s, {Cause::fixed_cost, Cause::compute}, Cause::checkpoints);
  const Worker& saver =
      *std::ranges::max_element(run.ranks, {}, [](const Worker& each) { return each.steady.checkpoint_s; });
  move_waiting(saver.steady.checkpoint_s - account.pace_of(Cause::checkpoints), {saver.rank},
               Cause::checkpoints);
  const std::shared_ptr<const Slowdowns> slowdowns = slowdowns_of(run);
  for (const Incident& each : slowdowns->incidents) {
    if (each.cause == Incident::Cause::checkpoint) continue;
    const double lost_s = each.lost_s.value_or(0);
    if (each.cause == Incident::Cause::network) {
      move(lost_s, {Cause::transfer, Cause::communication_unsplit}, Cause::incidents);
      continue;
    }
    if (each.phase) move(each.own_s, {cause_of_phase(run.schema.phases[*each.phase])}, Cause::incidents);
    move_waiting(lost_s - each.own_s, each.ranks, Cause::incidents);
  }
}

/// A rank's compute and fixed cost in a step, less what is booked as saving, pauses or an idle GPU.
double own_step_s(const Run& run, const Worker& worker) {
  const Totals& steady = worker.steady;
  double seconds = steady.seconds - steady.seconds_in(run.schema.phases_with(PhaseRole::data)) -
                   steady.checkpoint_s - steady.starved_s.value_or(0);
  const std::optional<CommunicationTotals>& parts = steady.communication;
  seconds -= parts ? parts->encode_s + parts->exposed_s + parts->decode_s
                   : steady.seconds_in(run.schema.phases_with(PhaseRole::communication));
  const std::shared_ptr<const Slowdowns> slowdowns = slowdowns_of(run);
  for (const Incident& each : slowdowns->incidents) {
    if (each.cause != Incident::Cause::checkpoint && each.phase &&
        run.schema.phases[*each.phase].role != PhaseRole::data &&
        std::ranges::count(each.ranks, worker.rank) > 0)
      seconds -= each.own_s * static_cast<double>(run.ranks.size()) / static_cast<double>(each.ranks.size());
  }
  return seconds / steady.steps;
}

/// See Account::stragglers_pace.
void add_stragglers_pace(const Run& run, double steady_work, Account& account) {
  constexpr double least_part_of_excess = 0.1;  // Less is noise, as beside a slow loader.
  const RunRanks& compared = compare_ranks(run);
  if (compared.stragglers.empty()) return;
  const double to_pace = run.ranks.front().steady.steps / static_cast<double>(run.ranks.size()) / steady_work;
  for (const std::vector<std::size_t>& peers : run.peers()) {
    std::vector<double> others_s;
    for (const std::size_t at : peers) {
      if (!compared.ranks[at].is_straggler()) others_s.push_back(own_step_s(run, run.ranks[at]));
    }
    if (others_s.empty()) continue;
    const double usual_s = median(others_s);
    for (const std::size_t at : peers) {
      if (!compared.ranks[at].is_straggler()) continue;
      const Pace& pace = compared.ranks[at].pace.value();
      const bool is_fixed = cause_of_phase(run.schema.phases[pace.slow_phase]) == Cause::fixed_cost;
      const double excess_s = own_step_s(run, run.ranks[at]) - usual_s;
      if (excess_s > least_part_of_excess * pace.total_excess_s)
        account.stragglers_pace[is_fixed ? Cause::fixed_cost : Cause::compute] += excess_s * to_pace;
    }
  }
}

/// The causes that a host-bound step spends on issuing operators.
constexpr std::array issued_causes = {Cause::compute, Cause::encoding, Cause::fixed_cost};

std::optional<std::map<Cause, double>> gpu_pace_of(const Run& run, const Account& account,
                                                   double steady_work) {
  if (!account.host_bound) return account.pace;
  const std::vector<double> busy_s = gpu_busy_seconds(run);
  if (busy_s.empty()) return std::nullopt;
  std::map<Cause, double> pace;
  for (std::size_t phase = 0; phase < busy_s.size(); ++phase)
    pace[cause_of_phase(run.schema.phases[phase])] +=
        busy_s[phase] * run.ranks.front().steady.steps / steady_work;
  return pace;
}

/// Only what the GPUs need more of counts as compute. The rest of the growth is time in which they wait for a
/// host.
void separate_launch_bound(const Account& run, const Account& baseline, double scale, Gap& gap) {
  const auto gpu_pace = [](const Account& account, Cause cause) {
    return account.gpu_pace->contains(cause) ? account.gpu_pace->at(cause) : 0;
  };
  double launch_s = 0;
  for (LostTime& lost : gap.causes) {
    if (std::ranges::count(issued_causes, lost.cause) == 0) continue;
    const double gpu_s = run.gpu_pace && baseline.gpu_pace
                             ? run.work * (gpu_pace(run, lost.cause) - scale * gpu_pace(baseline, lost.cause))
                             : 0;
    launch_s += std::exchange(lost.seconds, gpu_s) - gpu_s;
  }
  gap.causes.push_back({Cause::launch_bound, launch_s});
}

/// The baseline's GPUs were idle for part of each step. Communication that only fills that time loses
/// nothing, so it is set against the idle time that the run no longer has.
void absorb_in_idle_time(Gap& gap) {
  for (LostTime& idle : gap.causes) {
    if (idle.cause != Cause::launch_bound && idle.cause != Cause::data_loading) continue;
    for (const Cause cause :
         {Cause::transfer, Cause::communication_unsplit, Cause::waiting_jitter, Cause::waiting_straggler}) {
      const auto lost = std::ranges::find(gap.causes, cause, &LostTime::cause);
      if (lost == gap.causes.end()) continue;
      const double absorbed_s = std::max(0.0, std::min(-idle.seconds, lost->seconds));
      idle.seconds += absorbed_s;
      lost->seconds -= absorbed_s;
    }
  }
}

}  // namespace

void add_residual(Gap& gap) {
  double explained_s = 0;
  for (const LostTime& lost : gap.causes) explained_s += lost.seconds;
  gap.causes.push_back({Cause::residual, gap.gap_s - explained_s});
}

Cause cause_of_phase(const PhaseInfo& phase) {
  if (phase.role == PhaseRole::compute && phase.per_sample) return Cause::compute;
  return phase.role == PhaseRole::data ? Cause::data_loading : Cause::fixed_cost;
}

double Account::pace_of(Cause cause) const { return pace.contains(cause) ? pace.at(cause) : 0; }

double Account::whole_pace() const {
  double total = 0;
  for (const auto& [cause, seconds] : pace) total += seconds;
  return total;
}

bool counts_samples(const Run& run) {
  return std::ranges::any_of(run.ranks, [](const Worker& worker) { return worker.steady.samples > 0; });
}

std::optional<Account> account_for(const Run& run) {
  if (!run.step_s && !run.epoch_s) return std::nullopt;
  double steady_work = run.ranks.front().steady.steps;
  double warmup_work = run.ranks.front().warmup.steps;
  if (run.has_steps() && !counts_samples(run)) {
    const int replicas = std::max(1, run.workers / run.mesh().replica_size());
    steady_work *= replicas;
    warmup_work *= replicas;
  } else if (run.has_steps()) {
    steady_work = warmup_work = 0;
    for (const Worker& worker : run.ranks) {
      if (!run.counts(worker)) continue;
      steady_work += worker.steady.samples;
      warmup_work += worker.warmup.samples;
    }
  }
  Account account{.work = steady_work + warmup_work, .total_s = run.total_s.value_or(0)};
  bool communication_booked = false;
  for (std::size_t phase = 0; phase < run.training().phase_s.size(); ++phase) {
    if (!run.training().phase_s[phase]) continue;
    const PhaseInfo& info = run.schema.phases[phase];
    account.warmup_s += run.warmup_phase_s(phase);
    if (info.role != PhaseRole::communication) {
      account.pace[cause_of_phase(info)] += run.steady_phase_s(phase);
    } else if (!communication_booked) {
      split_communication(run, account);
      communication_booked = true;
    }
  }
  if (run.has_steps()) separate_pauses(run, account);
  for (auto& [cause, seconds] : account.pace) seconds /= steady_work;
  account.starved_pace =
      run.steady_mean([](const Totals& totals) { return totals.starved_s.value_or(0); }) / steady_work;
  account.host_bound = run.training().launch_bound;
  account.host_sets_pace = a_host_sets_the_pace(run);
  account.gpu_pace = gpu_pace_of(run, account, steady_work);
  // Where hosts set the pace, the ideal is the GPUs' work, which has no slow host's excess.
  if (run.has_steps() && !(account.host_bound && account.gpu_pace))
    add_stragglers_pace(run, steady_work, account);
  account.warmup_s -= warmup_work * account.whole_pace();
  return account;
}

void add_earlier_attempts(const JobHistory& job, Account& account) {
  const Worker& worker = job.attempts.back()->ranks.front();
  const double work = account.work * job.kept_steps / (worker.warmup.steps + worker.steady.steps);
  for (const Incident& each : job.incidents) {
    if (each.run != job.attempts.back() && (each.ends_the_job() || each.kind == Incident::Kind::restart))
      account.restarts_s += each.lost_s.value_or(0);
  }
  account.restarts_s -= std::max(0.0, account.warmup_s);  // A restart includes the first steps after it.
  account.work += work;
  account.total_s += work * account.whole_pace() + account.restarts_s;
}

Account account_until_goal(const Run& run, Account account) {
  if (!run.time_to_target_s || !run.samples_to_target) return account;
  account.work = *run.samples_to_target;
  account.total_s = *run.time_to_target_s;
  return account;
}

Gap explain_gap(const Account& run, const Account& baseline, double scale, bool to_goal) {
  const double work_ratio = to_goal ? 1 : run.work / baseline.work;
  Gap gap{.ideal_s = scale * work_ratio * baseline.total_s};
  gap.gap_s = run.total_s - gap.ideal_s;
  for (const Cause cause : paced_causes) {
    if (run.pace.contains(cause) ||
        ((cause == Cause::checkpoints || cause == Cause::incidents) && baseline.pace.contains(cause)))
      gap.causes.push_back({cause, run.work * (run.pace_of(cause) - scale * baseline.pace_of(cause))});
  }
  if (run.host_bound || baseline.host_bound) separate_launch_bound(run, baseline, scale, gap);
  if (baseline.host_sets_pace) absorb_in_idle_time(gap);
  if (to_goal)
    gap.causes.push_back({Cause::extra_epochs, scale * baseline.whole_pace() * (run.work - baseline.work)});
  if (run.restarts_s > 0) gap.causes.push_back({Cause::restarts, run.restarts_s});
  gap.causes.push_back({Cause::warm_up, run.warmup_s - scale * work_ratio * baseline.warmup_s});
  add_residual(gap);
  return gap;
}

Gap gap_to_own_work(const Account& run) {
  const double own_pace = run.pace_of(Cause::compute) + run.pace_of(Cause::fixed_cost);
  double idle_pace = run.starved_pace;
  if (run.host_bound && run.gpu_pace) {
    idle_pace = own_pace;
    for (const auto& [cause, seconds] : *run.gpu_pace)
      idle_pace -= cause == Cause::data_loading ? 0 : seconds;
  }
  Gap gap{.ideal_s = run.work * (own_pace - idle_pace)};
  for (const auto& [cause, pace] : run.stragglers_pace) {
    gap.causes.push_back({cause, run.work * pace});
    gap.ideal_s -= run.work * pace;
  }
  gap.gap_s = run.total_s - gap.ideal_s;
  for (const Cause cause : paced_causes) {
    if (cause == Cause::encoding && run.pace_of(cause) == 0) continue;
    if (run.pace.contains(cause) && cause != Cause::compute && cause != Cause::fixed_cost)
      gap.causes.push_back({cause, run.work * run.pace_of(cause)});
  }
  if (idle_pace != 0) gap.causes.push_back({Cause::launch_bound, run.work * idle_pace});
  if (run.restarts_s > 0) gap.causes.push_back({Cause::restarts, run.restarts_s});
  gap.causes.push_back({Cause::warm_up, run.warmup_s});
  add_residual(gap);
  return gap;
}

}  // namespace lockstep
