#include "analyzer/formats/profiler/gpu_queue.hpp"

#include <algorithm>
#include <set>

namespace lockstep::profiler {
namespace {

/// A pause that is shorter than this is Python's, or the latency of a launch, unless a collective ends it.
constexpr double shortest_wait_us = 100;

/// How far to look, among events that follow each other, for those of one collective.
constexpr std::ptrdiff_t nearby_events = 64;

/// batch_isend_irecv notes each message, and then launches one kernel for them all.
void add_batch_of(const TracedCollective& kernel, double after, const std::vector<CollectiveEvent>& described,
                  std::vector<TracedCollective>& calls) {
  const std::size_t before = calls.size();
  for (auto note = std::ranges::upper_bound(described, after, {},
                                            [](const CollectiveEvent& event) { return event.time.start; });
       note != described.end() && note->time.start <= kernel.issued; ++note) {
    if (note->kind == HostEvent::collective_note && note->facts.direction != CollectiveFacts::Direction::none)
      calls.emplace_back(kernel).facts = note->facts;
  }
  if (calls.size() == before) calls.push_back(kernel);
}

/// A kernel's launch lies within the back end's annotation, within record_param_comms, within c10d's call.
void add_kernels(const TraceEvents& events, std::vector<TracedCollective>& calls) {
  const std::vector<CollectiveEvent>& described = events.collectives;
  std::set<double> launches = {-HUGE_VAL};
  for (const CommunicationKernel& kernel : events.communication_kernels)
    launches.insert(events.launch_time(kernel.correlation).value_or(-HUGE_VAL));
  for (const CommunicationKernel& kernel : events.communication_kernels) {
    // The host runs ahead, so a trace opens with kernels of the step before its first.
    if (kernel.correlation >= 0 && !events.launches.empty() &&
        kernel.correlation < events.launches.front().correlation)
      continue;
    const std::optional<double> launch = events.launch_time(kernel.correlation);
    TracedCollective call{launch.value_or(kernel.time.start), kernel.time, kernel.facts, /*is_kernel=*/true};
    const auto end = std::ranges::upper_bound(described, call.issued, {},
                                              [](const CollectiveEvent& event) { return event.time.start; });
    const std::span nearby(end - std::min(nearby_events, end - described.begin()), end);
    for (const HostEvent kind :
         {HostEvent::collective_note, HostEvent::collective_call, HostEvent::collective_work}) {
      const auto around = std::find_if(nearby.rbegin(), nearby.rend(), [&](const CollectiveEvent& event) {
        return launch && event.kind == kind && event.time.end >= call.issued;
      });
      if (around != nearby.rend()) call.facts.complete_from(around->facts);
    }
    // NCCL names a kernel after how it sends, so an all-to-all's is "SendRecv". The name is the last resort.
    if (!call.facts.op) call.facts.op = kernel.op_in_name;
    if (launch && call.facts.op == Op::exchange && call.facts.direction == CollectiveFacts::Direction::none) {
      add_batch_of(call, *std::prev(launches.find(*launch)), described, calls);
    } else {
      calls.push_back(std::move(call));
    }
  }
}

bool could_have_issued(const CollectiveEvent& call, const CollectiveEvent& work) {
  // Gloo does a reduce-scatter as an all-reduce.
  const bool same_kind = call.facts.op == work.facts.op ||
                         (call.facts.op == Op::reduce_scatter && work.facts.op == Op::all_reduce);
  return same_kind && call.facts.is_barrier == work.facts.is_barrier &&
         call.facts.direction == work.facts.direction;
}

/// Gloo and MPI run collectives on threads of their own, which take them in the order of c10d's calls.
void add_host_work(const TraceEvents& events, const HostSteps& host, std::vector<TracedCollective>& calls) {
  std::deque<const CollectiveEvent*> pending;
  double queue_free = events.extent.start;
  for (const CollectiveEvent& event : events.collectives) {
    if (event.kind == HostEvent::collective_call) pending.push_back(&event);
    if (event.kind != HostEvent::collective_work) continue;
    // A call whose work was not recorded must not take that of later steps.
    while (!pending.empty() && host.step_at(pending.front()->time.start) != host.step_at(event.time.start) &&
           queue_free < pending.front()->time.start && pending.size() > 1)
      pending.pop_front();
    const auto last = pending.begin() + std::min(nearby_events, std::ssize(pending));
    const auto call = std::find_if(
        pending.begin(), last, [&](const CollectiveEvent* each) { return could_have_issued(*each, event); });
    TracedCollective found{.issued = event.time.start, .time = event.time, .thread = event.thread};
    const bool is_message = event.facts.op == Op::exchange;  // It runs at once, beside all others.
    if (call != last) {
      // Its time begins with the call, unless it had to queue behind others.
      found.issued = (*call)->time.start;
      found.time.start = is_message ? found.issued : std::clamp(queue_free, found.issued, event.time.start);
      found.facts = (*call)->facts;
      pending.erase(call);
    }
    if (event.only_launches) continue;
    found.facts.complete_from(event.facts);
    if (!is_message) queue_free = std::max(queue_free, event.time.end);
    calls.push_back(std::move(found));
  }
}

/// Gloo's annotation of a message lasts until the script has waited for it, however much it does meanwhile.
/// So the wait began no earlier than the last thing that the script was seen to do.
void find_waits_for_messages(const TraceEvents& events, const HostSteps& host,
                             std::vector<TracedCollective>& calls) {
  const auto is_message = [](const TracedCollective& call) {
    return !call.is_kernel && call.facts.op == Op::exchange;
  };
  if (std::ranges::none_of(calls, is_message)) return;
  std::vector<double> doings;
  for (const Period& work : host.busy) doings.push_back(work.end);
  for (const TracedCollective& call : calls) doings.push_back(call.issued);
  for (const auto& [id, thread] : events.threads) {
    for (const Marker& marker : thread.markers) doings.push_back(marker.time.end);
  }
  std::ranges::sort(doings);
  for (TracedCollective& call : calls) {
    if (is_message(call)) call.awaited = *std::prev(std::ranges::upper_bound(doings, call.time.end));
  }
}

Periods running_periods(const std::vector<TracedCollective>& calls, bool kernels) {
  std::vector<Period> periods;
  for (const TracedCollective& call : calls) {
    if (call.is_kernel == kernels) periods.push_back(call.may_block());
  }
  return Periods(std::move(periods));
}

/// The parts of `stalls` that are waits for the collectives which are `running`.
Periods waits_among(const Periods& stalls, const Periods& running) {
  std::vector<Period> waits;
  for (const Period& stall : stalls.shared_with(running)) {
    if (stall.length() >= shortest_wait_us || running.touching(stall).front().end == stall.end)
      waits.push_back(stall);
  }
  return Periods(std::move(waits));
}

/// The profiler has no event for a wait on Gloo, so a wait shows only as a time without any operator.
Periods host_stalls(const TraceEvents& events, const HostSteps& host, const Periods& running) {
  std::vector<Period> in_calls;
  for (const CollectiveEvent& event : events.collectives) {
    if (event.kind == HostEvent::collective_call || event.kind == HostEvent::collective_wait)
      in_calls.push_back(event.time);
  }
  return running.without(host.busy.without(Periods(std::move(in_calls))));
}

}  // namespace

TracedCollectives find_collectives(const TraceEvents& events, const HostSteps& host, const GpuQueue* gpu) {
  TracedCollectives found;
  add_kernels(events, found.calls);
  found.lacks_kernels = found.calls.empty() && gpu == nullptr &&
                        std::ranges::any_of(events.collectives, &CollectiveEvent::only_launches);
  add_host_work(events, host, found.calls);
  std::ranges::stable_sort(found.calls, {}, &TracedCollective::issued);

  find_waits_for_messages(events, host, found.calls);
  const Periods on_host = running_periods(found.calls, false);
  const Periods on_gpu = running_periods(found.calls, true);
  found.running = on_host.united_with(on_gpu);
  found.exposed = waits_among(host_stalls(events, host, on_host), on_host);
  found.host_waits = found.exposed;
  if (gpu != nullptr) {
    const Periods in_runtime(events.waits_for_gpu);
    found.host_waits = found.host_waits.united_with(in_runtime.shared_with(gpu->busy()))
                           .united_with(in_runtime.shared_with(on_gpu));
    found.exposed = found.exposed.without(gpu->busy()).united_with(waits_among(gpu->stalls(), on_gpu));
  }

  std::vector<TracedCollective*> by_start;
  for (TracedCollective& call : found.calls) by_start.push_back(&call);
  std::ranges::stable_sort(by_start, {}, [](const TracedCollective* call) {
    return std::pair(call->may_block().start, call->facts.op == Op::exchange ? call->time.end : 0);
  });
  double counted_until = events.extent.start;
  for (TracedCollective* call : by_start) {
    call->exposed_us =
        found.exposed.length_within({std::max(counted_until, call->may_block().start), call->time.end});
    counted_until = std::max(counted_until, call->time.end);
  }
  return found;
}

}  // namespace lockstep::profiler
