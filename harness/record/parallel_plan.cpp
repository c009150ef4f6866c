// What each piece of a step computes and sends. parallel_schedule.cpp has their order.

#include "record/parallel_plan.hpp"

#include <algorithm>

namespace lockstep {
namespace {

/// Megatron and torchtitan both sum gradients in float32, unless they are told otherwise.
constexpr double gradient_value_bytes = 4;

}  // namespace

ParallelPlan::ParallelPlan(ParallelJob job) : job_(std::move(job)) {
  using enum StepPiece;
  add_layer_kernels();
  add_end_kernels();
  add_activation_messages();
  add_parameters(layer_forward, layer_backward, Group::data, job_.dense_parameters());
  add_parameters(layer_forward, layer_backward, Group::expert_data, job_.expert_parameters());
  add_parameters(embedding_forward, embedding_backward, Group::data, job_.embedding_parameters());
  if (job_.head_has_parameters())
    add_parameters(head_forward, head_backward, Group::data, job_.embedding_parameters());
  send(tie, Duty::blocking,
       {Op::all_reduce, Group::ends, CollectivePurpose::gradients,
        gradient_value_bytes * job_.embedding_parameters()});
  send(norm, Duty::blocking, {Op::all_reduce, Group::world, CollectivePurpose::control, sizeof(float)});
}

void ParallelPlan::send(StepPiece piece, Duty duty, const PlannedMessage& message) {
  if (job_.ranks(message.group).size > 1 && message.bytes > 0)
    at(piece).messages.at(static_cast<std::size_t>(duty)).push_back(message);
}

void ParallelPlan::add_layer_kernels() {
  const TransformerShape& shape = job_.shape;
  const double tokens = job_.tokens();
  const auto width = static_cast<double>(shape.width);
  const double parameters = job_.dense_parameters() + job_.expert_parameters();
  const double routed = shape.routed_width() / job_.tp;
  const double inner = static_cast<double>(shape.dense_width()) / job_.tp + routed;
  const double copies = shape.expert_layer_share() * static_cast<double>(shape.experts_per_token);

  // Values that a kernel reads or writes, in the attention, in the MLP and in the residual stream.
  const double in_attention = 2 * tokens * (job_.query_width() + job_.kv_width());
  const double in_mlp = tokens * inner * (shape.gated ? 3 : 2);
  const double in_stream = job_.stream_tokens() * width;
  // Two norms read and write the stream, and two residual sums read it twice and write it. Each copy of a
  // token is sorted to its expert and back.
  const double elementwise = in_attention + in_mlp + (10 + 4 * copies) * in_stream;
  const double casts = job_.quantizes() ? in_attention + in_mlp + 2 * in_stream : 0;

  const double pairs = tokens * shape.attended(job_.sequence_length);
  const Kernels forward{
      .layer_flops =
          2 * tokens * (job_.dense_parameters() + static_cast<double>(shape.mlp_elements(1)) * routed),
      .attention_flops = 2 * pairs * job_.query_width(),  // Half of them are masked.
      .operand_bytes = job_.value_bytes() * (4 * tokens * width + in_attention + in_mlp + parameters),
      .elementwise_bytes = job_.value_bytes() * (elementwise + casts / 2),
      .scores = pairs * static_cast<double>(shape.heads) / job_.tp,
      .count = 12};
  at(StepPiece::layer_forward).kernels = forward;

  // Each product has two gradients. Fused attention has five products where its forward pass has two.
  PlannedPiece& backward = at(StepPiece::layer_backward);
  backward.kernels = {.layer_flops = 2 * forward.layer_flops,
                      .attention_flops = 2.5 * forward.attention_flops,
                      .operand_bytes = 2 * forward.operand_bytes,
                      .elementwise_bytes = 2 * forward.elementwise_bytes,
                      .scores = 1.5 * forward.scores,
                      .gradients = parameters,
                      .count = 2 * forward.count};
  if (job_.recompute == Recompute::full) backward.recomputed = forward;
  if (job_.recompute == Recompute::selective)
    backward.recomputed = {
        .elementwise_bytes = forward.elementwise_bytes, .scores = forward.scores, .count = 8};

  const Launches issued{1, shape.expert_layer_share(), job_.tp > 1 ? 2.0 : 0.0};
  const double passes = job_.recompute == Recompute::full ? 2.5 : 1.5;
  at(StepPiece::layer_forward).launches = issued;
  backward.launches = {passes * issued.layers, passes * issued.routers, passes * issued.collectives};
}

void ParallelPlan::add_end_kernels() {
  const double tokens = job_.tokens();
  const double parameters = job_.embedding_parameters();
  const double logits = tokens * job_.vocabulary();
  const double flops = 2 * tokens * parameters;
  const double bytes =
      job_.value_bytes() * (tokens * static_cast<double>(job_.shape.width) + logits + parameters);
  at(StepPiece::head_forward) = {
      .kernels = {.head_flops = flops, .operand_bytes = bytes, .logits = logits / 2},
      .launches = {.layers = 1}};
  at(StepPiece::head_backward) = {.kernels = {.head_flops = 2 * flops,
                                              .operand_bytes = 2 * bytes,
                                              .logits = logits / 2,
                                              .gradients = parameters},
                                  .launches = {.layers = 1}};
  at(StepPiece::embedding_forward).launches = {.layers = 1};
  at(StepPiece::embedding_backward).kernels = {.gradients = parameters};
}

void ParallelPlan::add_activation_messages() {
  using enum StepPiece;
  const auto width = static_cast<double>(job_.shape.width);
  const double whole = job_.value_bytes() * job_.tokens() * width;
  const double own = job_.value_bytes() * job_.stream_tokens() * width;
  const auto block = [&](StepPiece piece, Op op, Group group, double bytes) {
    send(piece, Duty::blocking, {op, group, CollectivePurpose::activations, bytes});
  };
  // A region of tensor parallelism sums its partial results where it ends, which in the backward pass is
  // where it began. With sequence parallelism that sum is scattered, and the other end gathers.
  const auto enter = [&](StepPiece piece) {
    if (job_.sequence_parallel) block(piece, Op::all_gather, Group::tensor, whole);
  };
  const auto leave = [&](StepPiece piece) {
    block(piece, job_.sequence_parallel ? Op::reduce_scatter : Op::all_reduce, Group::tensor, whole);
  };
  const double keys_and_values = 2 * job_.value_bytes() * job_.tokens() * job_.cp * job_.kv_width();
  const double routed =
      own * job_.shape.expert_layer_share() * static_cast<double>(job_.shape.experts_per_token);
  const auto add_layer = [&](StepPiece piece) {
    enter(piece);
    block(piece, Op::all_gather, Group::context, keys_and_values);
    leave(piece);
    block(piece, Op::all_to_all, Group::expert, routed);
    if (job_.ep == 1 || job_.shape.dense_width() > 0) {
      enter(piece);
      leave(piece);
    }
    block(piece, Op::all_to_all, Group::expert, routed);
  };
  add_layer(layer_forward);
  if (job_.recompute == Recompute::full) add_layer(layer_backward);
  add_layer(layer_backward);
  block(layer_backward, Op::reduce_scatter, Group::context, keys_and_values);

  leave(embedding_forward);
  enter(embedding_backward);
  enter(head_forward);
  leave(head_backward);
  // The loss over a split vocabulary needs each token's greatest logit, its target's, and a sum.
  for (int figure = 0; figure < 3; ++figure)
    send(head_forward, Duty::blocking,
         {Op::all_reduce, Group::tensor, CollectivePurpose::control, sizeof(float) * job_.tokens()});
  block(hand_over, Op::exchange, Group::pipeline, own);
}

void ParallelPlan::add_parameters(StepPiece forward, StepPiece backward, Group group, double parameters) {
  const double gradient_bytes = gradient_value_bytes * parameters;
  if (!job_.sharding.shards()) {
    at(backward).updated_parameters += parameters;
    return send(backward, Duty::beside_once,
                {Op::all_reduce, group, CollectivePurpose::gradients, gradient_bytes});
  }
  const int sharers = job_.ranks(group).size;
  at(backward).updated_parameters += parameters / sharers;
  const Duty when = job_.gathers_each_pass() ? Duty::beside_each : Duty::beside_once;
  const PlannedMessage gather{Op::all_gather, group, CollectivePurpose::parameters,
                              job_.value_bytes() * parameters};
  send(forward, when, gather);
  // The head is still gathered, and the embedding's backward pass reads no parameters.
  if (job_.gathers_each_pass() && backward == StepPiece::layer_backward) send(backward, when, gather);
  send(backward, when, {Op::reduce_scatter, group, CollectivePurpose::gradients, gradient_bytes});
  if (group == Group::data) {
    send(backward, Duty::beside_once,
         {Op::all_reduce, Group::replicas, CollectivePurpose::gradients, gradient_bytes / sharers});
  }
}

double ParallelPlan::rehearsed_s(StepPiece piece, double compute_s) const {
  const auto flops = [&](StepPiece each) {
    return (*this)[each].kernels.flops() + (*this)[each].recomputed.flops();
  };
  double most = 0;
  for (const int stage : job_.distinct_stages()) {
    const double head =
        stage + 1 == job_.pp ? flops(StepPiece::head_forward) + flops(StepPiece::head_backward) : 0;
    most = std::max(most, head + static_cast<double>(job_.stage_layers(stage)) *
                                     (flops(StepPiece::layer_forward) + flops(StepPiece::layer_backward)));
  }
  return compute_s * flops(piece) / most / static_cast<double>(job_.accumulate);
}

}  // namespace lockstep
