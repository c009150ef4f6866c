#include "trainer/tasks/train/trainer.hpp"

#include <ATen/ops/from_blob.h>
#include <ATen/ops/tensor.h>

#include <algorithm>
#include <cmath>

#include "core/stats.hpp"
#include "core/text.hpp"
#include "trainer/launch/host.hpp"
#include "trainer/launch/nvml.hpp"
#include "trainer/strategies/safetensors.hpp"
#include "trainer/tasks/train/capture.hpp"
#include "trainer/tasks/train/loading.hpp"
#include "trainer/tasks/train/memory_check.hpp"
#include "trainer/tasks/train/pauses.hpp"

namespace lockstep {
namespace {

AgreedError divergence(const std::string& where) {
  return {exit_status::failed,
          fmt::format("the loss is not finite {}; lower optimizer.learning_rate, or add a warm-up", where)};
}

}  // namespace

Trainer::Trainer(const TaskContext& task)
    : task_(task),
      config_(task.config),
      workload_(load_workload(task)),
      memory_(check_memory(task, *workload_)),
      learner_(config_, *workload_, task.device, task.group, host_numbers(task.rank_hardware)),
      schema_(strategy().plan().declared_in(workload_->schema(), task.group.rank())),
      loss_metric_(schema_.metric_with(MetricRole::loss).value()),
      schedule_(fresh_schedule()),
      log_(task.journal, schema_, task.origin_s, task.device.clock().asynchronous()),
      timer_(
          task.device.clock(), schema_.phases, [this](const StepTimes& times) { record(times); },
          task.injection(schema_)) {
  constexpr std::size_t events_per_collective = 8;  // For its span, encoding, decoding and the wait for it.
  timer_.reserve(schema_.phases.size() * (config_.train.accumulate + 1) +
                 events_per_collective * strategy().plan().most_collectives());
}

Schedule Trainer::fresh_schedule() const {
  return {config_, task_.group.size(), learner_.batching(), learner_.batching().total_steps()};
}

void Trainer::prepare_steps() {
  if (!config_.cuda_graphs) return;
  const double began_s = monotonic_seconds();
  const std::size_t count = learner_.capture(step_, schedule_.rate(step_));
  graphs_ = describe_graphs(schema_.phases, count, monotonic_seconds() - began_s);
  warn_of_eager_compute(task_, strategy().plan());
}

Json Trainer::describe() const {
  const Plan& plan = strategy().plan();
  Json setup = workload_->describe();
  setup.update({{"steps_per_epoch", learner_.batching().steps_per_epoch()},
                {"gradient_bytes", std::llround(plan.gradient_bytes())},
                {"lossy", plan.method().lossy},
                {"plan", plan_inputs_to_json(plan.inputs())}});
  setup.update(memory_);
  if (learner_.batching().shift() != 0) setup["step_shift"] = learner_.batching().shift();
  if (!graphs_.is_null()) setup["graphs"] = graphs_;
  return setup;
}

std::optional<Stop> Trainer::run(const Save& save) {
  const Batching& batching = learner_.batching();
  learner_.strategy().start(step_);
  if (task_.group.rank() == 0)
    progress_.emplace(batching.total_steps(), batching.step_samples(), schema_.work, stderr_is_terminal());

  std::optional<Stop> stop;
  while (!finished() && !stop) {
    stop = run_stretch();
    check_health();
    if (!stop && (finished() || evaluation_is_due(config_, batching, step_))) evaluate();
    const bool keeps_checkpoints = config_.checkpoint.every_epochs || config_.checkpoint.every_steps;
    if (stop || (finished() && keeps_checkpoints) || checkpoint_is_due(config_, batching, step_))
      checkpoint(save, stop || finished());
  }
  if (!stop && evaluated_step_ != step_) evaluate();
  if (!stop) learner_.strategy().finish();
  // The watchdog knows of this wait for the device, but would not know of one in a later copy to the host.
  task_.device.synchronize();
  progress_.reset();
  return stop;
}

/// Runs to the end of the epoch or to the next evaluation or checkpoint, unless a stop comes first.
std::optional<Stop> Trainer::run_stretch() {
  const std::int64_t epoch = epoch_of(step_);
  const bool checks_waits = process_variable("LOCKSTEP_FORBID_SYNC") == "1";
  task_.record_clock_offset();
  const Json before = task_.device.telemetry();
  // Without this barrier, the first step's time would include the wait for ranks that are still busy.
  task_.device.synchronize();
  task_.host.run({Op::all_reduce, at::tensor(0.0F)});

  Watchdog& watchdog = task_.session.watchdog();
  std::optional<Stop> stop;
  task_.group.report_to(&timer_);
  const ProcessorUse processors;
  const double began_s = monotonic_seconds();
  timer_.start();
  for (bool pauses = false; !pauses && !finished();) {
    stop = watchdog.stop_before(step_);
    if (stop) break;
    // Agreeing on a stop holds ranks up, so the steps around it are not steady.
    const bool warmup = step_ - first_step_ < config_.train.warmup_steps || watchdog.stopping();
    const double rate = schedule_.rate(step_);
    facts_.at(timer_.slot()) = {static_cast<double>(step_), static_cast<double>(epoch),
                                static_cast<double>(learner_.step_samples()), warmup, rate};
    // The workspace of cuDNN's search is no part of what training needs. With graphs the peak counts from
    // their capture, since a replay allocates nothing.
    if (!config_.cuda_graphs && step_ - first_step_ == config_.train.warmup_steps)
      task_.device.reset_peak_memory();
    if (checks_waits) task_.device.forbid_synchronizing(!warmup);
    learner_.step(step_, rate, timer_);
    timer_.end_step();
    ++step_;
    pauses = epoch_of(step_) != epoch || evaluation_is_due(config_, learner_.batching(), step_) ||
             checkpoint_is_due(config_, learner_.batching(), step_);
  }
  task_.device.forbid_synchronizing(false);
  const Json busy = task_.device.telemetry();
  timer_.stop();
  const double wall_s = monotonic_seconds() - began_s;
  Json event = {{"epoch", epoch}, {"wall_s", wall_s}, {"peak_memory_bytes", peak_memory_bytes()}};
  event["processors"] = processors.since_start();
  task_.group.report_to(nullptr);
  if (!busy.is_null()) event["gpu"] = epoch_telemetry(before, busy, task_.device.telemetry(), wall_s);
  task_.journal.event("train", event);
  return stop;
}

void Trainer::record(const StepTimes& times) {
  StepFacts& facts = facts_.at(times.slot);
  facts.metric_sums = learner_.metric_sums(times.slot);
  const double loss = facts.metric_sums.at(loss_metric_) / facts.samples;
  log_.append(facts, times);
  if (progress_) progress_->note(facts, loss, sum(times.device));
  if (!std::isfinite(loss) && !diverged_step_) diverged_step_ = facts.step;
  if (diverged_step_ || task_.journal.failure())
    task_.session.watchdog().request_stop({exit_status::failed, "a rank has failed"});
}

void Trainer::check_health() {
  std::vector<double> steps;
  for (const Json& step : task_.session.all_gather(or_null(diverged_step_))) {
    if (step.is_number()) steps.push_back(step);
  }
  if (!steps.empty()) throw divergence(fmt::format("at step {:.0f}", least(steps) + 1));
  task_.session.agree([this] {
    if (const auto failure = task_.journal.failure()) throw RunError("{}", *failure);
  });
}

void Trainer::evaluate() {
  const double began_s = monotonic_seconds();
  const Evaluation own = learner_.evaluate();

  std::vector<double> all = own.sums;
  all.push_back(own.samples);
  task_.host.run({Op::all_reduce, at::from_blob(all.data(), {std::ssize(all)}, at::kDouble)});
  const double samples = all.back();
  all.pop_back();
  const double loss = all.at(loss_metric_) / samples;
  if (!std::isfinite(loss)) throw divergence(fmt::format("on the test set after step {}", step_));
  const double seconds = monotonic_seconds() - began_s;
  log_.append({.epoch = epoch_of(step_ - 1),
               .step = step_,
               .began_s = began_s,
               .seconds = seconds,
               .batch_s = seconds - own.load_s,
               .samples = samples,
               .all = all,
               .own_samples = own.samples,
               .own = own.sums});
  if (progress_) {
    progress_->say(fmt::format("epoch {}  step {}  {}", epoch_of(step_ - 1), step_,
                               workload_->model().evaluates_in_training_mode
                                   ? "no test scores, since the model was traced"
                                   : workload_->describe_scores(all, samples)));
  }
  if (schedule_sees_evaluation(config_, learner_.batching(), step_)) schedule_.observe(step_, loss);
  evaluated_step_ = step_;
  last_score_ = all.at(schema_.headline_metric().value()) / samples;
  goal_met_ = schema_.meets_goal(*last_score_);
}

void Trainer::checkpoint(const Save& save, bool last) {
  const double began_s = monotonic_seconds();
  const DataPosition in_data = learner_.batching().position(step_);
  const Json position = {{"step", step_},
                         {"total_steps", learner_.batching().total_steps()},
                         {"epoch", in_data.epoch},
                         {"samples_of_epoch", in_data.samples},
                         {"evaluated_step", evaluated_step_},
                         {"last_score", or_null(last_score_)},
                         {"schedule", schedule_.state()},
                         {"data_id", workload_->data().id},
                         {"data_checksum", workload_->data().checksum},
                         {"model_id", workload_->model().id}};
  const bool in_first_group = task_.group.rank() < strategy().plan().inner_size();
  save({position, task_.group.rank() == 0 ? encode_safetensors(strategy().shared_state()) : "",
        encode_safetensors(strategy().own_state()), last,
        in_first_group ? strategy().sharded_state() : std::vector<StateSlice>()});
  task_.journal.event(
      "checkpoint",
      {{"step", step_}, {"at_s", began_s - task_.origin_s}, {"seconds", monotonic_seconds() - began_s}});
}

void Trainer::restore(const Snapshot& snapshot, const EarlierTraining& earlier) {
  const std::string& place = earlier.checkpoint;
  const Json& position = snapshot.position;
  if (text_at(position, "data_id") != workload_->data().id ||
      position.value("data_checksum", workload_->data().checksum) != workload_->data().checksum)
    throw InputError("{} was trained on other data than this; give the same --data", place);
  if (text_at(position, "model_id") != workload_->model().id)
    throw InputError("{} was trained from another model file or other initial_weights than these", place);
  if (const std::string& lost = workload_->model().unsaved_state; !lost.empty())
    throw InputError(
        "{} lacks the model's attribute '{}', which training changes; to resume, keep it in a buffer", place,
        printable(lost));
  restore_safetensors(snapshot.shared, strategy().shared_state(), place);
  restore_safetensors(snapshot.own, strategy().own_state(), place);
  first_step_ = step_ = position.at("step");
  if (position.contains("epoch"))
    learner_.continue_from(step_, {position.at("epoch"), position.at("samples_of_epoch")});
  schedule_ = fresh_schedule();
  // Only the plateau schedule has a state. The others' stored rate may have been scaled by other workers.
  if (config_.schedule.name == "plateau") schedule_.restore(position.at("schedule"));
  evaluated_step_ = position.at("evaluated_step");
  last_score_ = number_at(position, "last_score");
  goal_met_ =
      check_continuation(config_, earlier, position, learner_.batching(), *workload_, task_.group.size());
  if (!earlier.resharded_from) return;
  evaluated_step_ = -1;  // The new record has no evaluation yet, and must end with one.
  task_.warn(
      Flaw::resharded,
      fmt::format("this run went on from step {} of a run on {} with other shards. It records only the steps "
                  "since then, so its times are not those of a whole run",
                  step_, count_of(*earlier.resharded_from, "worker")));
}

}  // namespace lockstep
