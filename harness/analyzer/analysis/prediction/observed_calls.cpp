#include "analyzer/analysis/prediction/run_profile.hpp"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "analyzer/analysis/cases.hpp"
#include "analyzer/analysis/workers.hpp"
#include "core/stats.hpp"

namespace lockstep {
namespace {

/// Collectives of different steps that are equal in all of this are one ObservedCall.
struct CallKind {
  std::size_t group = 0;
  Op op = Op::all_reduce;
  double bytes = 0;
  int bucket = 0;
  CollectivePurpose purpose = CollectivePurpose::unknown;
  MessagePeers peers = {};
  int repeat = 0;  ///< How many alike came before it in its step.

  auto operator<=>(const CallKind&) const = default;
};

struct CallSightings {
  std::vector<double> ready;  ///< Below 0 before the backward pass, and from 0 to 1 within it.
  std::vector<double> seconds;
  bool was_hidden = false;
};

/// Of one of the first rank's groups or, for a pipeline's message, of that rank and the next stage's.
std::vector<int> members_in_call(const Run& run, std::size_t group, Op op) {
  const Worker& first = run.ranks.front();
  if (op != Op::exchange || run.mesh()[Axis::pipeline] == 1) return first.groups.at(group).ranks;
  MeshPlace place = first.place;
  place[Axis::pipeline] = (place[Axis::pipeline] + 1) % run.mesh()[Axis::pipeline];
  const auto next = std::ranges::find(run.ranks, place, &Worker::place);
  return {first.rank, next == run.ranks.end() ? first.rank + 1 : next->rank};
}

/// A Transmission among those, without its operation and its bytes.
Transmission measured_group(const Run& run, std::size_t group, Op op) {
  const Cluster world = cluster_of(run);
  const std::vector<int> ranks = members_in_call(run, group, op);
  if (ranks.empty() || std::ssize(ranks) >= run.workers) return {"", 0, world};
  std::set<std::string> hosts;
  for (const Worker& worker : run.ranks) {
    if (std::ranges::count(ranks, worker.rank) > 0) hosts.insert(worker.host);
  }
  const auto size = static_cast<int>(ranks.size());
  const bool named = std::ssize(run.ranks) == run.workers && !hosts.empty() && !hosts.contains("");
  return world.within(
      named ? Cluster{size, static_cast<int>(hosts.size())}
            : cluster_of(size,
                         std::max(1, world.per_host() / std::max(1, std::abs(ranks.back() - ranks.front()) /
                                                                        std::max(1, size - 1)))));
}

/// A GPU's host enqueues ahead of it, so only the start says when the GPU had come that far.
double place_in_backward_pass(const Run& run, const Steps& steps, const Collective& call) {
  const std::size_t row = steps.row_of(call.step).value();
  double began_s = steps.start_s.at(row);
  std::optional<double> backward_s;
  for (std::size_t phase = 0; phase < run.schema.phases.size(); ++phase) {
    const double seconds = steps.phase_s.at(phase).at(row);
    if (run.schema.phases[phase].pass == ModelPass::backward) {
      backward_s = backward_s.value_or(0) + seconds;
    } else if (!backward_s) {
      began_s += seconds;
    }
  }
  const double at_s = run.setup.device == "cuda" ? call.start_s : call.enqueue_s;
  const double share = std::min(1.0, divide(at_s - began_s, backward_s).value_or(1));
  if (!call.issued_in || *call.issued_in >= run.schema.phases.size()) return share;
  const ModelPass pass = run.schema.phases[*call.issued_in].pass;
  if (pass == ModelPass::forward) return -1;
  return pass == ModelPass::backward ? std::max(0.0, share) : share;
}

std::map<CallKind, CallSightings> sight_calls(const Run& run, const std::vector<std::int64_t>& numbers) {
  const Worker& worker = run.ranks.front();
  const Steps steps = run.timeline().steps(worker.rank, {.progress = true, .phases = true});
  std::map<CallKind, CallSightings> kinds;
  std::map<CallKind, std::pair<std::int64_t, int>> last_seen;  // Its step, and how often in that.
  for (const Collective& call : run.timeline().collectives(worker.rank, among(numbers))) {
    CallKind kind{call.group,  call.op,      call.bytes > 0 ? call.bytes : 0,
                  call.bucket, call.purpose, call.peers};
    auto& [step, count] = last_seen[kind];
    if (std::exchange(step, call.step) != call.step) count = 0;
    kind.repeat = count++;
    CallSightings& seen = kinds[kind];
    seen.ready.push_back(place_in_backward_pass(run, steps, call));
    seen.seconds.push_back(call.seconds());
    seen.was_hidden = seen.was_hidden || call.hidden_s > 0;
  }
  return kinds;
}

ObservedCall observed_call(const Run& run, const CallKind& kind, const CallSightings& seen, double steps) {
  const Cluster group = measured_group(run, kind.group, kind.op).among;
  const bool gathers_parts =
      kind.op == Op::all_gather && !is_sharded(run) && kind.purpose != CollectivePurpose::parameters;
  ObservedCall call{.op = kind.op,
                    .bytes = gathers_parts ? kind.bytes / group.workers : kind.bytes,
                    .grows_with_workers = gathers_parts,
                    .per_step = static_cast<double>(seen.ready.size()) / steps};
  const Mesh mesh = run.mesh();
  const std::vector<int> ranks = members_in_call(run, kind.group, kind.op);
  const std::optional<LayoutAxis> axis = axis_of(run, {"", ranks}, kind.op);
  const bool splits_replica = axis && axis->axis != Axis::replicate && axis->axis != Axis::expert;
  if (group.workers < run.workers || splits_replica) call.group = group;
  if (ranks.size() > 1) call.stride = std::max(1, std::abs(ranks[1] - ranks[0]));
  call.measured_workers = run.workers;
  // More workers make more replicas. Shards grow only in a job that has no other way to.
  const auto is_of_another_replica = [&](const Worker& worker) {
    return std::ranges::count(ranks, worker.rank) > 0 &&
           worker.place[Axis::replicate] != run.ranks.front().place[Axis::replicate];
  };
  const bool has_copies = mesh[Axis::replicate] > 1 && mesh[Axis::replicate] < mesh.replicas();
  call.joins_replicas =
      run.schema.mesh && axis && axis->axis == Axis::replicate &&
      (has_copies ? std::ranges::any_of(run.ranks, is_of_another_replica) : group.workers >= mesh.replicas());
  // A lone worker hides nothing, since it sends nothing. The model needs activations before it can go on.
  const bool would_hide = (overlaps_communication(run) || run.setup.sharding == "full") &&
                          kind.purpose != CollectivePurpose::activations &&
                          kind.purpose != CollectivePurpose::control;
  const double ready = median(seen.ready);
  if (splits_replica) return call;
  if (seen.was_hidden || (would_hide && (ready >= 0 || is_sharded(run)))) {
    call.beside = ready < 0 ? Work::forward : Work::backward;
    call.ready = std::max(0.0, ready);
  }
  return call;
}

/// A collective that queued behind others started later than it could have, so they are spread evenly from
/// the first. The forward pass asks for its first parameters at its start.
void spread_over_passes(std::vector<ObservedCall>& calls, bool starts_are_queued) {
  for (const Work pass : {Work::forward, Work::backward}) {
    std::vector<ObservedCall*> beside;
    for (ObservedCall& call : calls) {
      if (call.beside == pass) beside.push_back(&call);
    }
    std::ranges::stable_sort(beside, {}, &ObservedCall::ready);
    const auto count = static_cast<double>(beside.size());
    for (std::size_t at = 0; at < beside.size(); ++at) {
      const auto place = static_cast<double>(at);
      if (pass == Work::forward) {
        beside[at]->ready = std::max(0.0, place - 1) / count;
      } else if (starts_are_queued && at > 0) {
        beside[at]->ready =
            std::min(beside[at]->ready, std::lerp(beside[0]->ready, 1.0, place / (count - 1)));
      }
    }
  }
}

/// The mean time of each size, without any waiting. Where waiting cannot be told apart, the quicker quarter
/// of the first rank's calls stands for those that waited for nobody.
MeasuredTransmissions measured_times(const Run& run, const std::map<CallKind, CallSightings>& kinds,
                                     double steps, double& transfer_s) {
  const std::optional<Waiting>& waiting = compare_ranks(run).waiting;
  Waiting::Transfers sizes = waiting ? waiting->transfers : Waiting::Transfers();
  for (const auto& [kind, seen] : kinds) {
    if (waiting) break;
    auto& [count, seconds] = sizes[{kind.group, kind.op, kind.bytes}];
    count += static_cast<double>(seen.seconds.size());
    seconds += static_cast<double>(seen.seconds.size()) * quantile(seen.seconds, 0.25);
  }
  MeasuredTransmissions times;
  for (const auto& [size, total] : sizes) {
    const auto [group, op, bytes] = size;
    const Transmission sent = measured_group(run, group, op).carrying(name_of(op), bytes);
    transfer_s += total.seconds / steps;
    if (sent.among.workers > 1 && bytes > 0 && total.seconds > 0)
      times.push_back({sent, total.seconds / total.count});
  }
  return times;
}

}  // namespace

Cluster cluster_of(const Run& run) {
  const int workers = std::max(1, run.workers);
  if (!run.setup.hosts) return cluster_of(workers, run.setup.likely_per_host.value_or(1));
  return {workers, std::clamp(*run.setup.hosts, 1, workers)};
}

bool records_collectives(const Run& run) {
  return run.has_steps() && !run.ranks.empty() && run.ranks.front().steady.communication;
}

ObservedTraffic observe_traffic(const Run& run) {
  const std::vector<std::int64_t>& numbers = compare_ranks(run).steps;
  const auto steps = static_cast<double>(numbers.size());
  const std::map<CallKind, CallSightings> kinds = sight_calls(run, numbers);
  ObservedTraffic traffic;
  traffic.times = measured_times(run, kinds, steps, traffic.transfer_s);
  double all_s = 0;
  double unsized_s = 0;
  for (const auto& [kind, seen] : kinds) {
    all_s += sum(seen.seconds);
    unsized_s += kind.bytes > 0 ? 0 : sum(seen.seconds);
  }
  // A barrier has no size either, and must not cost the run its others.
  traffic.knows_bytes = unsized_s <= all_s / 2;
  for (const auto& [kind, seen] : kinds) {
    ObservedCall& call = traffic.calls.emplace_back(observed_call(run, kind, seen, steps));
    if (traffic.knows_bytes) continue;
    call.bytes = sum(seen.seconds) / all_s / call.per_step;
    call.grows_with_workers = false;
    call.group.reset();
  }
  if (!traffic.knows_bytes) traffic.times.clear();
  spread_over_passes(traffic.calls, run.setup.device == "cuda");
  return traffic;
}

}  // namespace lockstep
