// The step of a ParallelJob: what each rank computes and sends, and in which order. The analyzer puts a price
// on it, and `task: rehearse` plays it on a real network.

#pragma once

#include "record/collective.hpp"
#include "record/parallel_job.hpp"
#include "record/step_graph.hpp"

namespace lockstep {

/// Work for a GPU, counted by what limits it.
struct Kernels {
  double layer_flops = 0;  ///< Of matrix products in the job's precision.
  double head_flops = 0;   ///< Of those that are never quantized.
  double attention_flops = 0;
  double operand_bytes = 0;      ///< What the products read and write.
  double elementwise_bytes = 0;  ///< Norms, activations, residuals and casts, each fused into one kernel.
  double scores = 0;             ///< Attention's, which only an unfused kernel writes to memory.
  double logits = 0;
  double gradients = 0;  ///< Values that are added to those of earlier micro-batches.
  double count = 0;

  double flops() const { return layer_flops + head_flops + attention_flops; }
};

/// Work for the host, in units of what a layer's forward pass takes to issue.
struct Launches {
  double layers = 0;
  double routers = 0;
  double collectives = 0;
};

struct PlannedMessage {
  Op op = Op::all_reduce;
  Group group = Group::tensor;
  CollectivePurpose purpose = CollectivePurpose::activations;
  double bytes = 0;  ///< Of the whole array, as nccl-tests counts it.
};

/// A step is made of these, over and over. The first six are one micro-batch's.
enum class StepPiece : std::uint8_t {
  embedding_forward,
  layer_forward,
  head_forward,
  head_backward,
  layer_backward,
  embedding_backward,
  hand_over,  ///< A micro-batch's activations or their gradients, to the next stage.
  tie,        ///< The sum of a tied embedding's gradients, between the ends of a pipeline.
  norm,       ///< All ranks agree on the gradients' norm.
};
constexpr std::size_t piece_count = 9;

/// What an operation of the graph does for its piece.
enum class Duty : std::uint8_t {
  compute,
  blocking,     ///< The messages that the step waits for.
  beside_each,  ///< Those that go beside the compute of every micro-batch.
  beside_once,  ///< Those that go beside the first micro-batch's forward pass, or the last one's backward
                ///< pass.
  update,       ///< The optimizer's step on its parameters.
};
constexpr std::size_t duty_count = 5;

struct PlannedPiece {
  Kernels kernels = {};
  Kernels recomputed = {};
  Launches launches = {};
  std::array<std::vector<PlannedMessage>, duty_count> messages = {};  ///< By Duty.
  double updated_parameters = 0;

  const std::vector<PlannedMessage>& sent(Duty duty) const {
    return messages.at(static_cast<std::size_t>(duty));
  }
};

/// What a StepOperation of a ParallelPlan stands for.
struct PlannedTask {
  StepPiece piece = StepPiece::layer_forward;
  Duty duty = Duty::compute;
  bool in_bubble = false;  ///< It is another stage's, and this one idles meanwhile.

  /// For a hand-over, which goes one way or both.
  bool with_next = false;
  bool sends = false;
  bool receives = false;

  std::size_t subject() const;
  static PlannedTask of(const StepOperation& operation);
};

class ParallelPlan {
 public:
  /// The job must have no problem().
  explicit ParallelPlan(ParallelJob job);

  const ParallelJob& job() const { return job_; }
  const PlannedPiece& operator[](StepPiece piece) const {
    return pieces_.at(static_cast<std::size_t>(piece));
  }

  /// Every operation of a stage, under 1F1B or its interleaved form. `rank` is the stage, and two stages meet
  /// in their hand-overs. Collectives follow each other, as they do on a rank with one queue.
  std::vector<StepOperation> stage_step(int stage) const;

  /// Why stage_step() cannot list it. Empty if it can.
  std::string why_unlisted() const;

  /// The step if that stage is the slowest, with each repeated operation once and its repeats as the
  /// `amount`, so that its size does not grow with the job. Each group has a queue of its own. A message that
  /// goes beside compute is there twice: on lane 1, and on lane 0 for the part that is not hidden.
  StepGraph folded_step(int stage) const;

  /// A rehearsal's wait for a piece. The stage with the most FLOPs computes for `compute_s` in a step.
  double rehearsed_s(StepPiece piece, double compute_s) const;

 private:
  PlannedPiece& at(StepPiece piece) { return pieces_.at(static_cast<std::size_t>(piece)); }
  void send(StepPiece piece, Duty duty, const PlannedMessage& message);
  void add_layer_kernels();
  void add_end_kernels();
  void add_activation_messages();
  void add_parameters(StepPiece forward, StepPiece backward, Group group, double parameters);

  ParallelJob job_;
  std::array<PlannedPiece, piece_count> pieces_;
};

}  // namespace lockstep
