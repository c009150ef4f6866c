#include "trainer/tasks/rehearse/rehearsal.hpp"

#include <ATen/ops/zeros.h>

#include <algorithm>
#include <cmath>

#include "trainer/data/memory.hpp"
#include "trainer/strategies/strategy.hpp"
#include "trainer/tasks/collectives/trial_log.hpp"

namespace lockstep {
namespace {

Plan rehearsed_plan(const TaskContext& task, const RehearsedJob& job) {
  check_group_size(task.config, task.group.size());
  return plan_for(job.model, task.config.aggregation, task.config.sharding, host_numbers(task.rank_hardware));
}

/// An exchange sends from one half of it, and receives into the other.
at::Tensor buffer_for(const TaskContext& task, const Plan& plan) {
  double bytes = bytes_per_value;
  for (const PlannedCollective& each : plan.collectives(plan.period() - 1, task.group.rank()))
    bytes = std::max(bytes, each.op == Op::exchange ? 2 * each.bytes : each.bytes);
  const std::vector<int> hosts = host_numbers(task.rank_hardware);
  const MemoryLimits limits = memory_limits();
  const double own_part =
      limits.host_bytes / static_cast<double>(std::ranges::count(hosts, hosts.at(task.group.rank())));
  const double room = task.device.free_memory_bytes().value_or(std::min(own_part, limits.process_bytes));
  if (bytes > room) {
    throw InputError(
        "the largest collective needs {} on each worker, which has {}; cut the gradients into buckets with "
        "aggregation.overlap or sharding.mode: full",
        memory_size(bytes), memory_size(room));
  }
  return at::zeros({std::llround(std::ceil(bytes / bytes_per_value))}, task.device.where());
}

Schema rehearsal_schema(const Plan& plan, int rank) {
  return plan.declared_in({.phases = training_phases()}, rank);
}

Phase phase_for(Work work) {
  constexpr std::array phases = {Phase::batch_load, Phase::fwd_pass, Phase::backprop,
                                 Phase::agg,        Phase::opt_step, Phase::comp_metrics};
  return phases.at(static_cast<std::size_t>(work));
}

}  // namespace

Rehearsal::Rehearsal(const TaskContext& task)
    : task_(task),
      job_(rehearsed_job(task.config)),
      plan_(rehearsed_plan(task, job_)),
      groups_(plan_, task.group),
      buffer_(buffer_for(task, plan_)),
      log_(task.journal, rehearsal_schema(plan_, task.group.rank()), task.origin_s,
           task.device.clock().asynchronous()),
      timer_(
          task.device.clock(), training_phases(),
          [this](const StepTimes& times) { log_.append(facts_.at(times.slot), times); },
          task.injection(rehearsal_schema(plan_, 0))) {}

Json Rehearsal::describe() const {
  return {{"model", {{"id", job_.checksum()}, {"name", "rehearsal of " + job_.name}}},
          {"gradient_bytes", std::llround(plan_.gradient_bytes())},
          {"lossy", plan_.method().lossy},
          {"plan", plan_inputs_to_json(plan_.inputs())}};
}

std::optional<Stop> Rehearsal::run() {
  const TrainConfig& train = task_.config.train;
  const double all_samples = std::max(1.0, job_.step_samples * task_.group.size());
  std::int64_t steps = train.max_steps.value_or(std::numeric_limits<std::int64_t>::max());
  if (train.max_samples)
    steps = std::min<std::int64_t>(
        steps, std::llround(std::ceil(static_cast<double>(*train.max_samples) / all_samples)));
  const auto player = [this, rank = task_.group.rank()](std::int64_t step) {
    return [this, graph = planned_step(plan_, step, rank), collectives = plan_.collectives(step, rank)] {
      play(graph, collectives);
    };
  };
  const auto play_usual = player(0);
  const auto play_mixing = player(plan_.period() - 1);

  groups_.connect();
  task_.record_clock_offset();
  measure_latency();

  Watchdog& watchdog = task_.session.watchdog();
  std::optional<Stop> stop;
  task_.group.report_to(&timer_);
  timer_.start();
  for (std::int64_t step = 0; step < steps; ++step) {
    stop = watchdog.stop_before(step);
    if (stop) break;
    facts_.at(timer_.slot()) = {.step = static_cast<double>(step),
                                .epoch = 1,
                                .samples = job_.step_samples,
                                .warmup = step < train.warmup_steps || watchdog.stopping()};
    plan_.mixes_after(step) ? play_mixing() : play_usual();
    timer_.enter(Phase::end);
    timer_.end_step();
    phase_ = Phase::batch_load;
  }
  timer_.stop();
  task_.group.report_to(nullptr);
  return stop;
}

/// The steps' own collectives may all be large, and then could not tell latency from bandwidth. The first of
/// these brings the ranks together, and makes NCCL connect.
void Rehearsal::measure_latency() {
  constexpr std::int64_t repeats = 16;
  const Operation smallest{Op::all_reduce, buffer_.narrow(0, 0, 1)};
  std::vector<double> seconds = time_repeats(task_.device, repeats, [&] { task_.group.run(smallest); });
  seconds.erase(seconds.begin());
  TrialLog(task_).record(
      0, {{"kind", "collective"}, {"op", "all_reduce"}, {"dtype", "fp32"}, {"bytes", smallest.bytes()}},
      seconds);
}

void Rehearsal::play(const StepGraph& graph, const std::vector<PlannedCollective>& collectives) {
  std::deque<std::pair<std::size_t, Handle>> started;
  for (std::size_t at = 0; at < graph.operations().size(); ++at) {
    const StepOperation& each = graph.operations()[at];
    if (each.lane != 0) {
      started.emplace_back(at,
                           task_.group.start([this, &sent = collectives.at(each.subject)] { send(sent); }));
      continue;
    }
    for (; each.after != StepOperation::none && !started.empty() && started.front().first <= each.after;
         started.pop_front())
      started.front().second.wait();
    if (each.kind == StepOperation::Kind::work) pause(all_work.at(each.subject), each.amount);
    if (each.kind == StepOperation::Kind::collective) send(collectives.at(each.subject));
  }
}

/// A sleep ends late, so the next one is shortened by as much, and a step's waits add up to its compute.
void Rehearsal::pause(Work work, double share) {
  if (std::exchange(phase_, phase_for(work)) != phase_for(work)) timer_.enter(phase_);
  Clock& clock = task_.device.clock();
  const double due_s = share * job_.work[work];
  const double began_s = monotonic_seconds();
  if (due_s > overslept_s_) clock.delay(due_s - overslept_s_);
  if (!clock.asynchronous()) overslept_s_ += monotonic_seconds() - began_s - due_s;
}

void Rehearsal::send(const PlannedCollective& collective) {
  Communicator* group = collective.group == 0 ? &task_.group : &groups_.inner();
  if (collective.group == Plan::outer_group) group = groups_.outer();
  group->run(operation_for(collective, *group), collective.purpose, collective.bucket);
}

Operation Rehearsal::operation_for(const PlannedCollective& collective, const Communicator& group) const {
  at::ScalarType type = at::kFloat;
  if (collective.purpose == CollectivePurpose::gradients)
    type = plan_.method().op == Op::all_gather ? at::kByte : groups_.sent_type();
  const at::Tensor values = buffer_.view(type);
  const std::int64_t count = std::llround(collective.bytes) / values.element_size();
  const at::Tensor whole = values.narrow(0, 0, count);
  const at::Tensor part = whole.narrow(0, group.rank() * (count / group.size()), count / group.size());
  if (collective.op == Op::all_gather) return {collective.op, part, whole};
  if (collective.op == Op::reduce_scatter) return {collective.op, whole, part};
  if (collective.op == Op::exchange)
    return {collective.op, whole, values.narrow(0, count, count), collective.from, collective.to};
  return {collective.op, whole};
}

}  // namespace lockstep
