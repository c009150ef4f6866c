#include "trainer/tasks/rehearse/rehearsal.hpp"

#include <ATen/ops/zeros.h>

#include <algorithm>
#include <cmath>

#include "trainer/data/memory.hpp"
#include "trainer/tasks/collectives/trial_log.hpp"

namespace lockstep {
namespace {

at::Tensor buffer_for(const TaskContext& task, const RehearsedStep& step) {
  const double bytes = std::max<double>(bytes_per_value, step.buffer_bytes());
  const std::vector<int> hosts = host_numbers(task.rank_hardware);
  const MemoryLimits limits = memory_limits();
  const double own_part =
      limits.host_bytes / static_cast<double>(std::ranges::count(hosts, hosts.at(task.group.rank())));
  const double room = task.device.free_memory_bytes().value_or(std::min(own_part, limits.process_bytes));
  if (bytes > room) {
    throw InputError("the largest collective needs {} on each worker, which has {}; {}", memory_size(bytes),
                     memory_size(room),
                     task.config.rehearse.model.empty()
                         ? "cut the gradients into buckets with aggregation.overlap or sharding.mode: full"
                         : "raise rehearse.tp, or put fewer workers on each host");
  }
  return at::zeros({std::llround(std::ceil(bytes / bytes_per_value))}, task.device.where());
}

Phase phase_for(Work work) {
  constexpr std::array phases = {Phase::batch_load, Phase::fwd_pass, Phase::backprop,
                                 Phase::agg,        Phase::opt_step, Phase::comp_metrics};
  return phases.at(static_cast<std::size_t>(work));
}

}  // namespace

Rehearsal::Rehearsal(const TaskContext& task)
    : task_(task),
      step_(task.config.rehearse.model.empty() ? data_parallel_step(task) : layout_step(task)),
      schema_(step_->declared_in({.phases = training_phases()})),
      buffer_(buffer_for(task, *step_)),
      log_(task.journal, schema_, task.origin_s, task.device.clock().asynchronous()),
      timer_(
          task.device.clock(), training_phases(),
          [this](const StepTimes& times) { log_.append(facts_.at(times.slot), times); },
          task.injection(schema_)) {}

std::optional<Stop> Rehearsal::run() {
  const TrainConfig& train = task_.config.train;
  const double all_samples = std::max(1.0, step_->samples() * schema_.mesh.value().replicas());
  std::int64_t steps = train.max_steps.value_or(std::numeric_limits<std::int64_t>::max());
  if (train.max_samples)
    steps = std::min<std::int64_t>(
        steps, std::llround(std::ceil(static_cast<double>(*train.max_samples) / all_samples)));

  step_->connect();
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
                                .samples = step_->samples(),
                                .warmup = step < train.warmup_steps || watchdog.stopping()};
    play(step_->begin(step));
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

void Rehearsal::play(const std::vector<StepOperation>& operations) {
  std::deque<std::pair<std::size_t, Handle>> started;
  for (std::size_t at = 0; at < operations.size(); ++at) {
    const StepOperation& each = operations[at];
    if (each.lane != 0) {
      started.emplace_back(at, task_.group.start([this, &each] { step_->send(each, buffer_); }));
      continue;
    }
    for (; each.after != StepOperation::none && !started.empty() && started.front().first <= each.after;
         started.pop_front())
      started.front().second.wait();
    if (each.kind == StepOperation::Kind::work) pause(step_->wait_for(each));
    if (each.kind == StepOperation::Kind::collective) step_->send(each, buffer_);
  }
}

/// A sleep ends late, so the next one is shortened by as much, and a step's waits add up to its compute.
void Rehearsal::pause(const RehearsedStep::Wait& wait) {
  const auto [work, due_s] = wait;
  if (std::exchange(phase_, phase_for(work)) != phase_for(work)) timer_.enter(phase_);
  Clock& clock = task_.device.clock();
  const double began_s = monotonic_seconds();
  if (due_s > overslept_s_) clock.delay(due_s - overslept_s_);
  if (!clock.asynchronous()) overslept_s_ += monotonic_seconds() - began_s - due_s;
}

Operation operation_on(const at::Tensor& values, std::int64_t count, Op op, const Communicator& group) {
  const at::Tensor whole = values.narrow(0, 0, count);
  const at::Tensor part = whole.narrow(0, group.rank() * (count / group.size()), count / group.size());
  if (op == Op::all_gather) return {op, part, whole};
  if (op == Op::reduce_scatter) return {op, whole, part};
  if (op == Op::exchange || op == Op::all_to_all) return {op, whole, values.narrow(0, count, count)};
  return {op, whole};
}

}  // namespace lockstep
