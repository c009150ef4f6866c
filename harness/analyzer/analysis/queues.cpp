#include "analyzer/analysis/queues.hpp"

#include <algorithm>
#include <cmath>

#include "core/stats.hpp"

namespace lockstep {
namespace {

double exposed_seconds(const Totals& totals) {
  return totals.communication ? totals.communication->exposed_s : 0;
}

/// A back end that stages tensors through the host makes it sit through each collective. No host then runs
/// ahead from one step into the next, and the GPU's times can be read as they are.
bool hosts_wait_for_collectives(const Run& run) {
  return std::ranges::all_of(run.ranks, [&](const Worker& worker) {
    double host_s = 0;
    for (const std::size_t phase : run.schema.phases_with(PhaseRole::communication))
      host_s += worker.steady.phases[phase].host_s.value_or(0);
    return host_s >= 0.9 * exposed_seconds(worker.steady);
  });
}

bool in_most_steps(const std::vector<bool>& holds) {
  return 2 * std::ranges::count(holds, true) >= std::ssize(holds);
}

QueueBalance balance_of(const Run& run, const Worker& worker, const QueueHistory& history, bool hosts_wait,
                        double transfer_s) {
  const Totals& steady = worker.steady;
  QueueBalance balance{.as_recorded = steady};
  const double device_s = (steady.seconds - exposed_seconds(steady)) / steady.steps;
  if (hosts_wait) {
    // The host's times hold its waits for the GPU, so they measure its work only if there was nothing to wait
    // for.
    balance.sets_pace = in_most_steps(history.starved);
    if (balance.sets_pace) balance.host_work_s = device_s;
    balance.bound_by = balance.sets_pace ? Queue::host : Queue::device;
    return balance;
  }
  for (std::size_t phase = 0; phase < history.host_work_s.size(); ++phase) {
    const double seconds = mean(history.host_work_s[phase]);
    balance.host_work_s = balance.host_work_s.value_or(0) + seconds;
    if (run.schema.phases[phase].role == PhaseRole::data) balance.host_loading_s += seconds;
    if (run.schema.phases[phase].role == PhaseRole::compute) balance.host_compute_s += seconds;
  }
  // The GPU's queue holds the transfer too.
  balance.sets_pace = in_most_steps(history.paced);
  balance.bound_by =
      balance.sets_pace || balance.host_work_s > 0.98 * (device_s + transfer_s) ? Queue::host : Queue::device;
  return balance;
}

/// A host that is slower than its GPU only through its data loader shows that rightly in the GPU's data
/// phase.
bool issues_slower_than_gpu_runs(const Run& run, const QueueBalance& balance, bool starves) {
  const Totals& steady = balance.as_recorded;
  const double device_compute_s =
      steady.seconds_in(run.schema.phases_with(PhaseRole::compute)) / steady.steps;
  return balance.host_work_s && balance.bound_by == Queue::host &&
         (starves || balance.host_compute_s > device_compute_s);
}

/// The step keeps its length, and what the host's work leaves of it is the rank's wait for the others.
void book_host_times(const Schema& schema, const std::vector<double>& host_work_s, Totals& steady) {
  const std::vector<std::size_t> communicating = schema.phases_with(PhaseRole::communication);
  const double work_s = sum(host_work_s) * steady.steps;
  const double wait_s = communicating.empty() ? 0 : std::max(0.0, steady.seconds - work_s);
  for (std::size_t phase = 0; phase < host_work_s.size(); ++phase)
    steady.phases[phase].seconds = host_work_s[phase] * steady.steps * (steady.seconds - wait_s) / work_s;
  if (!communicating.empty()) steady.phases[communicating.back()].seconds += wait_s;
  if (steady.communication) {
    steady.communication->exposed_s = wait_s;
    steady.communication->encode_s = steady.communication->decode_s = 0;
  }
}

/// What is kept of one rank's history: for each phase, figures of a steady step.
struct RankQueue {
  bool starves = false;
  std::vector<double> host_work_s = {};
  std::vector<std::optional<double>> busy_s = {};
  std::vector<double> shortest_s = {};
};

RankQueue reduce_history(const QueueHistory& history) {
  RankQueue rank{.starves = in_most_steps(history.starved), .shortest_s = history.shortest_s};
  for (const std::vector<double>& seconds : history.host_work_s) rank.host_work_s.push_back(mean(seconds));
  for (const std::vector<double>& seconds : history.busy_s)
    rank.busy_s.push_back(seconds.empty() ? std::nullopt : std::optional(median(seconds)));
  return rank;
}

/// A rank whose GPU always waited in a phase takes the others' median, or else the shortest visit of any
/// rank, which is an upper bound. No time is given unless a good part of the compute was seen without
/// waiting.
void add_busy_times(Run& run, const std::vector<RankQueue>& ranks) {
  std::vector<double> usual_s;
  double compute_s = 0;
  double seen_s = 0;
  for (std::size_t phase = 0; phase < run.schema.phases.size(); ++phase) {
    std::vector<double> seen;
    double shortest_s = INFINITY;
    for (const RankQueue& rank : ranks) {
      if (rank.busy_s[phase]) seen.push_back(*rank.busy_s[phase]);
      shortest_s = std::min(shortest_s, rank.shortest_s[phase]);
    }
    usual_s.push_back(seen.empty() ? shortest_s : median(seen));
    if (run.schema.phases[phase].role != PhaseRole::compute) continue;
    compute_s += run.steady_phase_s(phase);
    if (!seen.empty()) seen_s += run.steady_phase_s(phase);
  }
  if (seen_s < compute_s / 4) return;
  for (std::size_t at = 0; at < ranks.size(); ++at) {
    QueueBalance& balance = *run.ranks[at].queues;
    balance.busy_is_upper_bound = seen_s < 0.9 * compute_s;
    const Totals& recorded = balance.as_recorded;
    const double communicating_s = recorded.seconds_in(run.schema.phases_with(PhaseRole::communication));
    for (std::size_t phase = 0; phase < usual_s.size(); ++phase) {
      double own_s = recorded.phases[phase].seconds / recorded.steps;
      if (run.schema.phases[phase].role == PhaseRole::communication && communicating_s > 0)
        own_s *= std::max(0.0, 1 - exposed_seconds(recorded) / communicating_s);
      const double busy_s = ranks[at].busy_s[phase].value_or(usual_s[phase]);
      balance.busy_s.push_back(balance.bound_by == Queue::host ? std::min(own_s, busy_s) : own_s);
    }
  }
}

}  // namespace

void account_for_both_queues(Run& run) {
  const auto has_host_clock = [](const Worker& worker) {
    return worker.steady.steps > 0 && std::isfinite(worker.steady.seconds) &&
           std::ranges::all_of(worker.steady.phases,
                               [](const PhaseTotals& phase) { return phase.host_s >= 0; });
  };
  if (!run.has_steps() || !run.step_s || run.training().untimed >= Untimed::communication ||
      !std::ranges::all_of(run.ranks, has_host_clock) || run.ranks.front().queues)
    return;
  const bool hosts_wait = run.workers > 1 && hosts_wait_for_collectives(run);
  double least_exposed_s = INFINITY;
  // The rank that waits least has hardly more than the transfer in the collectives of a step.
  double transfer_s = INFINITY;
  for (const Worker& worker : run.ranks) {
    least_exposed_s = std::min(least_exposed_s, exposed_seconds(worker.steady));
    transfer_s = std::min(transfer_s, exposed_seconds(worker.steady) / worker.steady.steps);
  }
  std::vector<RankQueue> ranks;
  std::vector<QueueBalance> balances;
  std::map<std::int64_t, bool> starved_anywhere;
  for (const Worker& worker : run.ranks) {
    const std::optional<QueueHistory> history = queue_history(run, worker);
    if (!history) return;
    balances.push_back(balance_of(run, worker, *history, hosts_wait, transfer_s));
    ranks.push_back(reduce_history(*history));
    // Where hosts wait for each collective, only the rank that arrives last can hold the others up.
    if (hosts_wait && exposed_seconds(worker.steady) > least_exposed_s + 0.05 * worker.steady.seconds)
      continue;
    for (std::size_t at = 0; at < history->numbers.size(); ++at)
      starved_anywhere[history->numbers[at]] |= history->starved[at];
  }
  // All ranks meet in every step, so one GPU that waits for its host holds up the rest.
  const auto starved = std::ranges::count_if(starved_anywhere, [](const auto& step) { return step.second; });
  auto& training = std::get<Training>(run.kind);
  training.launch_bound = 2 * starved >= std::ssize(starved_anywhere);
  for (std::size_t at = 0; at < ranks.size(); ++at) {
    Worker& worker = run.ranks[at];
    QueueBalance& balance = worker.queues.emplace(std::move(balances[at]));
    balance.on_host_clock = run.training().launch_bound && !hosts_wait &&
                            issues_slower_than_gpu_runs(run, balance, ranks[at].starves);
    if (balance.on_host_clock) book_host_times(run.schema, ranks[at].host_work_s, worker.steady);
  }
  for (std::size_t phase = 0; phase < run.training().phase_s.size(); ++phase)
    training.phase_s[phase] = run.steady_phase_s(phase);
  add_busy_times(run, ranks);
}

bool a_host_sets_the_pace(const Run& run) {
  return run.training().launch_bound || std::ranges::any_of(run.ranks, [](const Worker& worker) {
           return worker.queues && worker.queues->sets_pace;
         });
}

double hidden_host_compute_seconds(const Run& run) {
  double seconds = 0;
  for (const Worker& worker : run.ranks) {
    if (!worker.queues || worker.on_host_clock()) continue;
    const double device_s = worker.steady.seconds_in(run.schema.phases_with(PhaseRole::compute));
    seconds += std::max(0.0, worker.queues->host_compute_s * worker.steady.steps - device_s) /
               static_cast<double>(run.ranks.size());
  }
  return seconds;
}

std::vector<double> gpu_busy_seconds(const Run& run) {
  std::vector<double> means(run.schema.phases.size());
  for (const Worker& worker : run.ranks) {
    if (!worker.queues || worker.queues->busy_s.empty()) return {};
    for (std::size_t phase = 0; phase < means.size(); ++phase)
      means[phase] += worker.queues->busy_s[phase] / static_cast<double>(run.ranks.size());
  }
  return means;
}

std::optional<double> slowest_host_seconds(const Run& run) {
  std::optional<double> slowest_s;
  for (const Worker& worker : run.ranks) {
    if (worker.queues) slowest_s = std::max(slowest_s, worker.queues->host_work_s);
  }
  return slowest_s;
}

}  // namespace lockstep
