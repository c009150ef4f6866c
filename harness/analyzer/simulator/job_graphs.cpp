#include "analyzer/simulator/simulated_step.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

namespace lockstep {
namespace {

/// Gives each distinct Transmission a place.
class TransmissionList {
 public:
  std::size_t place_of(const Transmission& sent) {
    const auto [entry, is_new] = places_.try_emplace(sent, all.size());
    if (is_new) all.push_back(sent);
    return entry->second;
  }

  std::vector<Transmission> all;

 private:
  std::map<Transmission, std::size_t> places_;
};

JobGraphs planned_graphs(const PlanInputs& model, const SyncSettings& sync, Cluster cluster) {
  // Consecutive ranks share a host, as launchers place them.
  std::vector<int> hosts(cluster.workers);
  for (int rank = 0; rank < cluster.workers; ++rank)
    hosts[rank] = static_cast<int>(std::int64_t{rank} * cluster.hosts / cluster.workers);
  const Plan plan = plan_for(model, sync.aggregation, sync.sharding, hosts);
  std::vector<Transmission> groups;
  for (const ProcessGroup& group : plan.groups(0)) {
    std::set<int> spanned;
    for (const int rank : group.ranks) spanned.insert(hosts.at(rank));
    const Cluster among = {static_cast<int>(group.ranks.size()), static_cast<int>(spanned.size())};
    groups.push_back(cluster.within(group.ranks.empty() ? cluster : among));
    if (!plan.inner_size()) groups.back().sharing = 1;
  }
  const double mixing = 1 / static_cast<double>(plan.period());
  JobGraphs job{.share_of_update = share_of_update(plan.inputs()),
                .awaited = plan.method().op == Op::exchange ? std::min(3, cluster.workers) : cluster.workers,
                .meetings = mixing};
  TransmissionList list;
  const auto add = [&](std::int64_t step, double share_of_steps) {
    const std::vector<PlannedCollective> collectives = plan.collectives(step, 0);
    std::vector<StepOperation> operations = planned_step(plan, step, 0).operations();
    for (StepOperation& each : operations) {
      if (each.kind != StepOperation::Kind::collective) continue;
      const PlannedCollective& planned = collectives.at(each.subject);
      each.subject = list.place_of(groups.at(planned.group).carrying(name_of(planned.op), planned.bytes));
    }
    job.steps.emplace_back(share_of_steps, std::move(operations));
  };
  add(plan.period() - 1, mixing);
  if (plan.period() > 1) add(0, 1 - mixing);
  job.transmissions = std::move(list.all);
  return job;
}

Cluster group_on(const ObservedCall& call, Cluster cluster) {
  if (!call.group) return cluster;
  const int per_host = cluster.per_host();
  int workers = call.group->workers;
  // A group that spanned hosts has as few ranks on each again.
  int on_a_host = call.group->hosts > 1 && !call.joins_replicas ? std::min(per_host, call.group->per_host())
                                                                : per_host / call.stride;
  if (call.joins_replicas) {
    workers = static_cast<int>(
        std::max<std::int64_t>(1, std::int64_t{workers} * cluster.workers / call.measured_workers));
    on_a_host = per_host >= call.measured_workers ? per_host * call.group->workers / call.measured_workers
                                                  : std::min(on_a_host, call.group->workers);
  }
  if (workers >= cluster.workers) return cluster;
  Cluster among = cluster_of(workers, std::max(1, on_a_host));
  among.hosts = std::min(among.hosts, cluster.hosts);
  return among;
}

JobGraphs observed_graphs(const std::vector<ObservedCall>& calls, Cluster cluster) {
  std::vector<StepOperation> operations;
  RankWriter rank(operations);
  TransmissionList list;
  const auto work = [&](Work kind, double share) { rank.work(static_cast<std::size_t>(kind), share); };
  const auto sent = [&](const ObservedCall& call) {
    const Cluster among = group_on(call, cluster);
    const double bytes = call.bytes * (call.grows_with_workers ? among.workers : 1);
    return list.place_of(cluster.within(among).carrying(name_of(call.op), bytes));
  };
  work(Work::data, 1);
  for (const Work pass : {Work::forward, Work::backward}) {
    std::vector<ObservedCall> beside = calls;
    std::erase_if(beside, [pass](const ObservedCall& call) { return call.beside != pass; });
    std::ranges::stable_sort(beside, {}, &ObservedCall::ready);
    double done = 0;
    std::optional<std::size_t> gather;
    std::optional<std::size_t> last;
    for (const ObservedCall& call : beside) {
      work(pass, call.ready - std::exchange(done, call.ready));
      // A gather fetches the next block's parameters, so it must have ended when the one after it is due.
      const bool prefetches = call.op == Op::all_gather && !call.grows_with_workers;
      if (prefetches && gather) rank.wait(*gather);
      last = rank.start(sent(call), call.per_step);
      if (prefetches) gather = last;
    }
    if (gather) rank.wait(*gather);
    work(pass, 1 - done);
    if (last) rank.wait(*last);
  }
  for (const Work rest : {Work::coding, Work::update, Work::other}) work(rest, 1);
  JobGraphs job{.awaited = cluster.workers, .meetings = calls.empty() ? 1.0 : 0.0};
  for (const ObservedCall& call : calls) {
    if (!call.beside) rank.run(sent(call), call.per_step);
    job.meetings = std::min(1.0, std::max(job.meetings, call.per_step));
  }
  job.steps.emplace_back(1, std::move(operations));
  job.transmissions = std::move(list.all);
  return job;
}

}  // namespace

JobGraphs graphs_on(const SimulatedJob& job, Cluster cluster) {
  if (cluster.workers % job.replica_workers != 0)
    throw InputError("a replica of this job takes {} workers, and {} is no multiple of that",
                     job.replica_workers, cluster.workers);
  if (job.most_workers > 0 && cluster.workers > job.most_workers)
    throw InputError(
        "the job has one replica, and the size of its gradients is unknown; record it with two to predict "
        "more");
  return job.model ? planned_graphs(*job.model, job.sync, cluster) : observed_graphs(job.observed, cluster);
}

double JobGraphs::step_s(const StepWork& work, const std::vector<double>& transmissions_s) const {
  const auto seconds = [&](const StepOperation& each) {
    return each.amount * (each.kind == StepOperation::Kind::work ? work.seconds[each.subject]
                                                                 : transmissions_s[each.subject]);
  };
  double mean_s = 0;
  for (const auto& [share, graph] : steps) mean_s += share * graph.replay(seconds).front();
  return mean_s;
}

}  // namespace lockstep
