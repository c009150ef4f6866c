// The step of a transformer in a layout, as its ParallelPlan lists it.

#include <algorithm>
#include <cmath>

#include "core/checksum.hpp"
#include "record/parallel_plan.hpp"
#include "trainer/tasks/rehearse/rehearsed_step.hpp"

namespace lockstep {
namespace {

ParallelPlan plan_in_config(const Config& config, int workers) {
  const RehearseConfig& stated = config.rehearse;
  try {
    const NamedShape model = shape_named(stated.model);
    ParallelPlan plan(job_in_columns({{"workers", workers},
                                      {"tp", stated.tp},
                                      {"pp", stated.pp},
                                      {"vpp", stated.vpp},
                                      {"cp", stated.cp},
                                      {"ep", stated.ep},
                                      {"sequence_parallel", stated.sequence_parallel},
                                      {"recompute", stated.recompute},
                                      {"precision", config.precision},
                                      {"sequence_length", or_null(config.train.sequence_length)},
                                      {"batch_size", config.train.batch_size},
                                      {"accumulate", config.train.accumulate},
                                      {"sharding", config.sharding.mode},
                                      {"shard_group_size", or_null(config.sharding.group_size)}},
                                     &model));
    if (const std::string problem = plan.why_unlisted(); !problem.empty()) throw InputError("{}", problem);
    return plan;
  } catch (const InputError& problem) {
    throw config.error("rehearse.model", problem.what());
  }
}

class LayoutStep : public RehearsedStep {
 public:
  explicit LayoutStep(const TaskContext& task)
      : world_(task.group),
        plan_(plan_in_config(task.config, world_.size())),
        job_(plan_.job()),
        stage_(world_.rank() / job_.ranks(Group::pipeline).stride),
        operations_(plan_.stage_step(stage_)) {
    for (std::size_t piece = 0; piece < piece_count; ++piece)
      waits_s_.at(piece) =
          plan_.rehearsed_s(static_cast<StepPiece>(piece), task.config.rehearse.compute_ms.value() / 1000);
    list_groups();
  }

  Json describe() const override {
    const std::string name = "rehearsal of " + job_.model;
    const std::string sizes = dump_json(columns_of({.shape = job_.shape}));
    return {{"model", {{"id", fmt::format("{:08x}", crc32_of(sizes, 0))}, {"name", name}}},
            {"parallel_job", columns_of(job_)}};
  }

  Schema declared_in(Schema schema) const override {
    schema.mesh = job_.mesh();
    schema.place = job_.mesh().place_of(world_.rank());
    schema.work = {"tokens", static_cast<double>(job_.sequence_length)};
    schema.groups = {{"world"}};
    for (const Split& each : splits_) {
      if (!each.group.ranks.empty()) schema.groups.push_back(each.group);
    }
    return schema;
  }

  double samples() const override { return static_cast<double>(job_.batch_size * job_.accumulate); }

  double buffer_bytes() const override {
    double bytes = 0;
    for (const StepOperation& each : operations_) {
      const PlannedTask task = PlannedTask::of(each);
      for (const PlannedMessage& message : plan_[task.piece].sent(task.duty)) {
        const double own = bytes_per_value * static_cast<double>(values_in(message, bytes_per_value));
        bytes = std::max(bytes, message.op == Op::exchange || message.op == Op::all_to_all ? 2 * own : own);
      }
    }
    return bytes;
  }

  void connect() override {
    for (Split& each : splits_) {
      const std::vector<int>& ranks = each.group.ranks;
      each.joined = world_.split(ranks.empty() ? Communicator::no_color : ranks.front(), world_.rank(),
                                 each.group.name);
    }
  }

  const std::vector<StepOperation>& begin(std::int64_t /*step*/) override { return operations_; }

  Wait wait_for(const StepOperation& work) const override {
    const StepPiece piece = PlannedTask::of(work).piece;
    return {piece <= StepPiece::head_forward ? Work::forward : Work::backward,
            waits_s_.at(static_cast<std::size_t>(piece))};
  }

  void send(const StepOperation& collective, const at::Tensor& buffer) const override {
    const PlannedTask task = PlannedTask::of(collective);
    for (const PlannedMessage& message : plan_[task.piece].sent(task.duty)) {
      Communicator& group =
          joined(message.group == Group::pipeline ? neighbour_name(task.with_next)
                                                  : group_names.at(static_cast<std::size_t>(message.group)));
      const bool is_narrow = job_.value_bytes() == 2 && message.purpose != CollectivePurpose::gradients &&
                             message.purpose != CollectivePurpose::control;
      const at::Tensor values = buffer.view(is_narrow ? at::kBFloat16 : at::kFloat);
      Operation operation = operation_on(
          values, values_in(message, static_cast<double>(values.element_size())), message.op, group);
      if (message.op == Op::exchange) {
        operation.from = operation.to = 1 - group.rank();
        if (!task.sends) operation.input = at::Tensor();
        if (!task.receives) operation.output = at::Tensor();
      }
      group.run(operation, message.purpose);
    }
  }

 private:
  /// All ranks split the world as often, and in the same order. One that is in no such group has no ranks
  /// here.
  struct Split {
    ProcessGroup group = {};
    std::unique_ptr<Communicator> joined = {};
  };

  static std::string_view neighbour_name(bool is_next) { return is_next ? "next_stage" : "previous_stage"; }

  /// A whole number for each member, where the collective divides them.
  std::int64_t values_in(const PlannedMessage& message, double value_bytes) const {
    const std::int64_t parts =
        message.op == Op::all_reduce || message.op == Op::exchange ? 1 : job_.ranks(message.group).size;
    return parts * std::llround(std::ceil(message.bytes / value_bytes / static_cast<double>(parts)));
  }

  void list_groups() {
    for (const Group group : {Group::tensor, Group::context, Group::expert, Group::data, Group::replicas,
                              Group::expert_data, Group::ends}) {
      if (job_.ranks(group).size > 1)
        splits_.push_back({{std::string(group_names.at(static_cast<std::size_t>(group))),
                            job_.members(group, world_.rank())}});
    }
    // Each two neighbouring stages are a group. A ring of an odd number of them takes three splits.
    const std::vector<int> stages = job_.members(Group::pipeline, world_.rank());
    const int pairs = job_.vpp > 1 ? job_.pp : job_.pp - 1;
    for (int turn = 0; turn < std::min(pairs, 3); ++turn) {
      Split& split = splits_.emplace_back();
      for (const int earlier : {stage_, (stage_ + job_.pp - 1) % job_.pp}) {
        if (earlier >= pairs || turn != (earlier + 1 == job_.pp && job_.pp % 2 != 0 ? 2 : earlier % 2))
          continue;
        const int later = stages.at((earlier + 1) % job_.pp);
        split.group = {std::string(neighbour_name(earlier == stage_)),
                       {std::min(stages.at(earlier), later), std::max(stages.at(earlier), later)}};
      }
    }
  }

  Communicator& joined(std::string_view name) const {
    const auto found =
        std::ranges::find_if(splits_, [&](const Split& each) { return each.group.name == name; });
    return found == splits_.end() ? world_ : *found->joined;
  }

  Communicator& world_;
  ParallelPlan plan_;
  const ParallelJob& job_;
  int stage_;
  std::vector<StepOperation> operations_;
  std::array<double, piece_count> waits_s_ = {};
  std::vector<Split> splits_;
};

}  // namespace

std::unique_ptr<RehearsedStep> layout_step(const TaskContext& task) {
  return std::make_unique<LayoutStep>(task);
}

}  // namespace lockstep
