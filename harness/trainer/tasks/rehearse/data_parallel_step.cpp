// The step of a job whose ranks are all alike, from an archive or from a few numbers.

#include <algorithm>
#include <cmath>

#include "core/checksum.hpp"
#include "record/archive.hpp"
#include "trainer/strategies/strategy.hpp"
#include "trainer/strategies/subgroups.hpp"
#include "trainer/tasks/rehearse/rehearsed_step.hpp"

namespace lockstep {
namespace {

struct RehearsedJob {
  std::string name;
  PlanInputs model;
  StepWork work;  ///< With the optimizer's step on the whole model.
  double step_samples = 0;

  /// Equal for rehearsals that may be set against each other.
  std::string checksum() const;
};

Run read_rehearsed_run(const fs::path& path) {
  if (!fs::is_regular_file(path) || !is_zip(path) || !Members(path).has(manifest_name))
    throw InputError("{} is not a Lockstep archive; name a file such as metrics_nccl-1.zip", path.string());
  Run run = read_archive(Members(path));
  if (!run.step_s || !run.complete())
    throw InputError("{} is not a finished run with steady steps", path.string());
  if (!run.setup.aggregation.gradient_bytes) {
    throw InputError(
        "{} does not record the size of its gradients; state rehearse.compute_ms and "
        "rehearse.gradient_mb instead",
        path.string());
  }
  return run;
}

RehearsedJob job_of(const Run& run, const Config& config) {
  RehearsedJob job{
      .name = run.model,
      .model = recorded_plan(run).value_or(stand_in_model(run.setup.aggregation.gradient_bytes.value_or(0),
                                                          config.rehearse.layers.value_or(stand_in_layers)))};
  // The slowest rank set that run's pace, and so it sets this one's.
  for (const Worker& worker : run.ranks) {
    const StepWork work = work_in(run.schema, worker.steady);
    if (work.total_s() <= job.work.total_s()) continue;
    job.work = work;
    job.step_samples = worker.steady.samples / worker.steady.steps;
  }
  job.work[Work::update] /= share_of_update(job.model);
  return job;
}

std::string RehearsedJob::checksum() const {
  StepWork compute = work;
  compute[Work::coding] = 0;
  const std::uint32_t of_model = crc32_of(model.tensors, static_cast<std::uint32_t>(model.passes));
  return fmt::format("{:08x}", crc32_of(compute.seconds, of_model));
}

RehearsedJob rehearsed_job(const Config& config) {
  const RehearseConfig& stated = config.rehearse;
  if (stated.from.empty()) {
    RehearsedJob job{
        "stated numbers",
        stand_in_model(1e6 * stated.gradient_mb.value(), stated.layers.value_or(stand_in_layers)),
        stated_work(stated.compute_ms.value() / 1000),
        static_cast<double>(config.train.batch_size * config.train.accumulate)};
    job.model.passes = config.train.accumulate;
    return job;
  }
  try {
    const Run run = read_rehearsed_run(stated.from);
    RehearsedJob job = job_of(run, config);
    // Another method packs its messages in another way, which that run did not time.
    if (run.setup.aggregation.method != config.aggregation.method) job.work[Work::coding] = 0;
    return job;
  } catch (const InputError& problem) {
    throw config.error("rehearse.from", problem.what());
  }
}

Plan rehearsed_plan(const TaskContext& task, const RehearsedJob& job) {
  check_group_size(task.config, task.group.size());
  return plan_for(job.model, task.config.aggregation, task.config.sharding, host_numbers(task.rank_hardware));
}

class DataParallelStep : public RehearsedStep {
 public:
  explicit DataParallelStep(const TaskContext& task)
      : world_(task.group),
        job_(rehearsed_job(task.config)),
        plan_(rehearsed_plan(task, job_)),
        groups_(plan_, world_),
        usual_(listed(0)),
        mixing_(listed(plan_.period() - 1)) {}

  Json describe() const override {
    return {{"model", {{"id", job_.checksum()}, {"name", "rehearsal of " + job_.name}}},
            {"gradient_bytes", std::llround(plan_.gradient_bytes())},
            {"lossy", plan_.method().lossy},
            {"plan", plan_inputs_to_json(plan_.inputs())}};
  }

  Schema declared_in(Schema schema) const override {
    return plan_.declared_in(std::move(schema), world_.rank());
  }
  double samples() const override { return job_.step_samples; }

  double buffer_bytes() const override {
    double bytes = 0;
    for (const PlannedCollective& each : mixing_.collectives)
      bytes = std::max(bytes, each.op == Op::exchange ? 2 * each.bytes : each.bytes);
    return bytes;
  }

  void connect() override { groups_.connect(); }

  const std::vector<StepOperation>& begin(std::int64_t step) override {
    current_ = plan_.mixes_after(step) ? &mixing_ : &usual_;
    return current_->graph.operations();
  }

  Wait wait_for(const StepOperation& work) const override {
    return {all_work.at(work.subject), work.amount * job_.work[all_work.at(work.subject)]};
  }

  void send(const StepOperation& collective, const at::Tensor& buffer) const override {
    const PlannedCollective& sent = current_->collectives.at(collective.subject);
    Communicator* group = sent.group == 0 ? &world_ : &groups_.inner();
    if (sent.group == Plan::outer_group) group = groups_.outer();
    at::ScalarType type = at::kFloat;
    if (sent.purpose == CollectivePurpose::gradients)
      type = plan_.method().op == Op::all_gather ? at::kByte : groups_.sent_type();
    const at::Tensor values = buffer.view(type);
    Operation operation =
        operation_on(values, std::llround(sent.bytes) / values.element_size(), sent.op, *group);
    operation.from = sent.from;
    operation.to = sent.to;
    group->run(operation, sent.purpose, sent.bucket);
  }

 private:
  struct ListedStep {
    StepGraph graph;
    std::vector<PlannedCollective> collectives;
  };

  ListedStep listed(std::int64_t step) const {
    return {planned_step(plan_, step, world_.rank()), plan_.collectives(step, world_.rank())};
  }

  Communicator& world_;
  RehearsedJob job_;
  Plan plan_;
  Subgroups groups_;
  ListedStep usual_;
  ListedStep mixing_;
  const ListedStep* current_ = &usual_;
};

}  // namespace

std::unique_ptr<RehearsedStep> data_parallel_step(const TaskContext& task) {
  return std::make_unique<DataParallelStep>(task);
}

}  // namespace lockstep
