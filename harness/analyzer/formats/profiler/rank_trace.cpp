#include "analyzer/formats/profiler/rank_trace.hpp"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <utility>

#include "analyzer/formats/profiler/gpu_queue.hpp"
#include "core/limits.hpp"
#include "core/text.hpp"

namespace lockstep::profiler {
namespace {

std::optional<int> whole_below(const Json& value, int limit) {
  const std::optional<double> number = as_number(value);
  if (!number || *number < 0 || *number >= limit || *number != std::floor(*number)) return std::nullopt;
  return static_cast<int>(*number);
}

/// As in "rank3_trace.json" or "trace-rank-3.json".
std::optional<int> rank_in_name(const fs::path& path) {
  const std::string name = lower(path.filename().string());
  std::size_t at = name.find("rank");
  if (at == std::string::npos) return std::nullopt;
  at += 4;
  if (at < name.size() && std::ispunct(static_cast<unsigned char>(name[at])) != 0) ++at;
  return whole_below(name.substr(at, name.find_first_not_of("0123456789", at) - at), limits::workers);
}

/// tensorboard_trace_handler names a file "HOST_PID.TIME.pt.trace.json", unless it is given another name.
std::string host_in_name(const fs::path& path, std::int64_t process) {
  const std::string name = path.filename();
  const std::size_t end = name.rfind(fmt::format("_{}.", process));
  return end == std::string::npos || name.find(".pt.trace.json") == std::string::npos ? ""
                                                                                      : name.substr(0, end);
}

/// A job that names no back end has "undefined", or one for each device, as in "cpu:gloo,cuda:nccl".
std::string backend_of(const TraceEvents& events) {
  std::string named = lower(text_at(member(events.members, "distributedInfo"), "backend"));
  if (!named.empty() && named != "undefined" && named.find(':') == std::string::npos) return named;
  if (!events.communication_kernels.empty() ||
      std::ranges::any_of(events.collectives, &CollectiveEvent::only_launches))
    return "nccl";
  return named.empty() ? "" : events.gpu.empty() ? "gloo" : "nccl";
}

void identify_rank(const TraceEvents& events, RankTrace& trace) {
  const Json& info = member(events.members, "distributedInfo");
  if (!member(info, "rank").is_null()) {
    const Json& size = member(info, "world_size");
    trace.workers = whole_below(size, limits::workers + 1).value_or(0);
    trace.rank = whole_below(member(info, "rank"), size.is_null() ? limits::workers : trace.workers);
    if (!trace.rank) {
      throw InputError(
          "{}: its distributedInfo has no rank below a world_size of at most {}, so it is damaged",
          trace.path, limits::workers);
    }
  } else if (trace.communicates) {
    trace.rank = rank_in_name(trace.path);
    trace.rank_is_from_name = trace.rank.has_value();
  } else {
    trace.rank = 0;
    trace.workers = 1;
  }
}

void describe_trace(const TraceEvents& events, RankTrace& trace) {
  const Json& members = events.members;
  trace.backend = backend_of(events);
  trace.host = text_at(members, "host_name");
  if (trace.host.empty()) trace.host = host_in_name(trace.path, trace.process);
  const double base_s = std::clamp(number_at(members, "baseTimeNanoseconds").value_or(0) / 1e9, 0.0, 1e10);
  trace.start_unix_s = base_s + events.extent.start / 1e6;
  trace.length_s = events.extent.length() / 1e6;
  for (const Json& device : member(members, "deviceProperties")) {
    ++trace.visible_gpus;
    if (events.device && (trace.gpu_name.empty() || member(device, "id") == *events.device))
      trace.gpu_name = text_at(device, "name");
  }
  trace.nccl_version = text_at(member(members, "distributedInfo"), "nccl_version");
  for (const std::string option : {"with_stack", "record_shapes", "profile_memory"}) {
    if (number_at(members, option) > 0 || (option == "with_stack" && events.python_calls > 0))
      trace.costly_options.push_back(option);
  }
}

/// Gives each group that a collective names a place in RankTrace::groups.
class GroupList {
 public:
  GroupList(const TraceEvents& events, RankTrace& trace) : trace_(trace), ranks_(events.group_ranks) {
    trace_.groups = {{"world"}};
    for (const Json& group : member(member(events.members, "distributedInfo"), "pg_config")) {
      std::vector<int> ranks;
      for (const Json& rank : member(group, "ranks"))
        ranks.push_back(whole_below(rank, limits::workers).value_or(-1));
      const double size = number_at(group, "pg_size").value_or(static_cast<double>(ranks.size()));
      if (size > 1 && size < trace.workers && (ranks.empty() || is_own(ranks))) has_sub_groups_ = true;
      const std::string name = text_at(group, "pg_name");
      if (size == trace.workers || (size > 1 && is_own(ranks) && size == static_cast<double>(ranks.size())))
        trace_.declared.push_back(
            {{name == "0" ? "world" : "group " + name, size == trace.workers ? std::vector<int>() : ranks},
             text_at(group, "pg_desc")});
      if (is_own(ranks)) ranks_[name] = std::move(ranks);
    }
  }

  /// Nothing if the job has sub-groups, and the collective does not name its own.
  std::optional<std::size_t> place_of(const CollectiveFacts& facts) {
    const std::vector<int>& ranks = ranks_[facts.group_name];
    const bool is_listed = !facts.group_name.empty() && is_own(ranks);
    const bool is_everyone = is_listed
                                 ? std::ssize(ranks) == trace_.workers
                                 : (facts.group_size ? facts.group_size == trace_.workers : !has_sub_groups_);
    if (!is_listed && !is_everyone && trace_.workers > 0) return std::nullopt;
    // PyTorch calls its default group "0".
    if (facts.group_name.empty() || facts.group_name == "0" || (!is_listed && !is_everyone)) return 0;
    const std::string name = "group " + facts.group_name;
    const auto known = std::ranges::find(trace_.groups, name, &ProcessGroup::name);
    if (known != trace_.groups.end()) return known - trace_.groups.begin();
    trace_.groups.push_back({name, is_everyone ? std::vector<int>() : ranks});
    return trace_.groups.size() - 1;
  }

  /// 0 when unknown.
  int size_of(std::size_t place, const CollectiveFacts& facts) const {
    const std::vector<int>& ranks = trace_.groups[place].ranks;
    return facts.group_size.value_or(!ranks.empty()    ? std::ssize(ranks)
                                     : has_sub_groups_ ? 0
                                                       : trace_.workers);
  }

 private:
  bool is_own(const std::vector<int>& ranks) const {
    return std::ranges::count(ranks, trace_.rank.value_or(0)) == 1 && std::ranges::min(ranks) >= 0 &&
           std::ranges::max(ranks) < trace_.workers;
  }

  RankTrace& trace_;
  std::map<std::string, std::vector<int>> ranks_;
  bool has_sub_groups_ = false;
};

/// As nccl-tests counts them. NaN if the trace does not say.
double whole_array_bytes(const CollectiveFacts& facts, int group_size) {
  if (facts.is_barrier) return 0;
  double elements = facts.input_elements.value_or(NAN);
  if (facts.op == Op::all_gather)
    elements = facts.output_elements > elements ? *facts.output_elements
               : group_size > 0                 ? elements * group_size
                                                : NAN;
  // A rank that only receives has no input.
  if (elements == 0) elements = facts.output_elements.value_or(0);
  return elements * facts.bytes_per_element.value_or(NAN);
}

CollectivePurpose purpose_of(const CollectiveFacts& facts, TracePhase phase) {
  if (facts.is_barrier) return CollectivePurpose::control;
  const bool reduces = facts.op == Op::all_reduce || facts.op == Op::reduce_scatter;
  return reduces && phase == TracePhase::backward ? CollectivePurpose::gradients : CollectivePurpose::unknown;
}

/// How many batches of one size a step trains on, where that is sure. Two passes may share a batch, as in a
/// GAN. The first and the last rank of a pipeline send twice in each pass, but once where the model ends.
std::optional<double> micro_batches_in(const HostStep& host, const std::vector<CallClues>& calls) {
  const std::int64_t passes = host.backward_passes;
  const auto sends = std::ranges::count(calls, CollectiveFacts::Direction::send, &CallClues::direction);
  const std::int64_t count = sends > 0 ? 2 * passes - sends : passes;
  const bool is_sure = count > 0 && (sends > 0 ? passes % count == 0 : passes == 1 || passes == host.batches);
  return is_sure ? std::optional(static_cast<double>(count)) : std::nullopt;
}

class StepBuilder {
 public:
  StepBuilder(const TraceEvents& events, const GpuQueue* gpu, const TracedCollectives& collectives,
              RankTrace& trace)
      : origin_(events.extent.start),
        work_(events.work),
        gpu_(gpu),
        collectives_(collectives),
        groups_(events, trace),
        trace_(trace) {}

  TracedStep build(const HostStep& host) {
    const Period whole = on_device(host.time);
    TracedStep step{.number = host.number,
                    .evaluates = host.evaluates,
                    .start_s = seconds_at(whole.start),
                    .hidden_s = std::max(0.0, collectives_.running.length_within(whole) -
                                                  collectives_.exposed.length_within(whole)) /
                                1e6};
    int pass = 0;
    bool after_backward = false;
    for (const Visit& visit : host.visits) {
      if (visit.phase <= TracePhase::forward && std::exchange(after_backward, false)) ++pass;
      if (visit.phase == TracePhase::backward) after_backward = true;
      step.host_s[static_cast<std::size_t>(visit.phase)] += visit.time.length() / 1e6;
      step.issuing_s[static_cast<std::size_t>(visit.phase)] +=
          (visit.time.length() - collectives_.host_waits.length_within(visit.time)) / 1e6;
      Period left = on_device(visit.time);
      for (const Period& wait : collectives_.exposed.touching(left)) {
        const Period blocked{std::max(wait.start, left.start), std::min(wait.end, left.end)};
        add_interval(step, pass, visit.phase, {left.start, blocked.start});
        add_interval(step, pass, TracePhase::communication, blocked);
        left.start = blocked.end;
      }
      add_interval(step, pass, visit.phase, left);
    }
    add_collectives(host, step);
    const std::optional<double> batch_size = work_.batch_size_in(host.time);
    const std::optional<double> micro_batches = micro_batches_in(host, step.clues);
    if (batch_size && micro_batches) step.samples = *batch_size * *micro_batches;
    return step;
  }

 private:
  double seconds_at(double time) const { return (time - origin_) / 1e6; }

  Period on_device(Period time) const {
    return gpu_ == nullptr ? time : Period{gpu_->reaches(time.start), gpu_->reaches(time.end)};
  }

  void add_interval(TracedStep& step, int pass, TracePhase phase, Period time) const {
    if (time.length() <= 0) return;
    const auto place = static_cast<std::size_t>(phase);
    step.phase_s[place] += time.length() / 1e6;
    if (gpu_ != nullptr && phase != TracePhase::load && phase != TracePhase::communication)
      step.starved_s += (time.length() - gpu_->busy().length_within(time)) / 1e6;
    if (step.intervals.empty() || step.intervals.back().phase != place || step.intervals.back().pass != pass)
      step.intervals.push_back({step.number, pass, place, seconds_at(time.start)});
    step.intervals.back().end_s = seconds_at(time.end);
  }

  void add_collectives(const HostStep& host, TracedStep& step) {
    const std::vector<TracedCollective>& calls = collectives_.calls;
    int bucket = 0;
    for (auto call = std::ranges::lower_bound(calls, host.time.start, {}, &TracedCollective::issued);
         call != calls.end() && call->issued < host.time.end; ++call) {
      const TracePhase phase =
          std::ranges::upper_bound(host.visits, call->issued, {}, [](const Visit& visit) {
            return visit.time.end;
          })->phase;
      const std::optional<std::size_t> known_group = groups_.place_of(call->facts);
      const std::size_t group = known_group.value_or(0);
      trace_.groups_unknown = trace_.groups_unknown || !known_group;
      step.clues.push_back({call->thread, !known_group, call->facts.direction, call->facts.peer_in_group});
      std::optional<int> peer = call->facts.peer;
      if (!peer && known_group) peer = peer_in(trace_.groups[group], trace_, call->facts.peer_in_group);
      const CollectivePurpose purpose = purpose_of(call->facts, phase);
      step.collectives.push_back(
          {.step = step.number,
           .group = group,
           .op = call->facts.op.value_or(Op::exchange),
           .purpose = purpose,
           .bucket = purpose == CollectivePurpose::gradients ? bucket++ : 0,
           .peers = peers_of(call->facts.direction, peer),
           .issued_in = static_cast<std::size_t>(phase),
           .bytes = whole_array_bytes(call->facts, groups_.size_of(group, call->facts)),
           .enqueue_s = seconds_at(call->issued),
           .start_s = seconds_at(call->time.start),
           .end_s = seconds_at(call->time.end),
           .hidden_s = std::max(0.0, call->time.length() - call->exposed_us) / 1e6});
    }
  }

  double origin_;
  const TracedWork& work_;
  const GpuQueue* gpu_;
  const TracedCollectives& collectives_;
  GroupList groups_;
  RankTrace& trace_;
};

}  // namespace

std::optional<int> peer_in(const ProcessGroup& group, const RankTrace& trace, std::optional<int> place) {
  const int size = group.ranks.empty() ? trace.workers : static_cast<int>(group.ranks.size());
  const auto rank_at = [&](int at) { return group.ranks.empty() ? at : group.ranks.at(at); };
  if (!place && size == 2) place = rank_at(0) == trace.rank ? 1 : 0;
  return place && *place < size && rank_at(*place) != trace.rank ? std::optional(rank_at(*place))
                                                                 : std::nullopt;
}

MessagePeers peers_of(CollectiveFacts::Direction direction, std::optional<int> peer) {
  if (!peer || direction == CollectiveFacts::Direction::none) return {};
  return direction == CollectiveFacts::Direction::send ? MessagePeers{.to = *peer}
                                                       : MessagePeers{.from = *peer};
}

std::optional<RankTrace> read_rank_trace(const fs::path& path) {
  const std::optional<TraceEvents> events = read_trace_events(path);
  if (!events) return std::nullopt;
  const HostSteps host = find_host_steps(*events, path);
  const std::unique_ptr<const GpuQueue> gpu =
      events->gpu.empty() ? nullptr : std::make_unique<GpuQueue>(*events);
  const TracedCollectives collectives = find_collectives(*events, host, gpu.get());
  RankTrace trace{.path = path,
                  .process = host.process,
                  .marks = host.marks,
                  .unfinished_step = host.unfinished,
                  .optimizer = events->optimizer,
                  .parameter_tensors = host.parameter_tensors,
                  .passes_in_a_step = host.passes_in_a_step,
                  .work = events->work.summary(host.steps.size()),
                  .events = events->count,
                  .badly_timed = events->badly_timed,
                  .is_sharded = events->is_sharded,
                  .is_replicated = events->is_replicated,
                  .communicates = !events->collectives.empty() || !collectives.calls.empty(),
                  .lacks_kernels = collectives.lacks_kernels ||
                                   (!gpu && std::ranges::any_of(events->launches, &Launch::starts_kernel))};
  identify_rank(*events, trace);
  describe_trace(*events, trace);
  if (gpu) trace.gpu = gpu->activity();
  StepBuilder builder(*events, gpu.get(), collectives, trace);
  for (const HostStep& step : host.steps) {
    trace.steps.emplace_back(builder.build(step)).lost_kernels =
        std::ranges::lower_bound(events->lost_kernels, step.time.end) -
        std::ranges::lower_bound(events->lost_kernels, step.time.start);
  }
  return trace;
}

}  // namespace lockstep::profiler
