#include "record/parallel_job.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/text.hpp"

namespace lockstep {

Recompute recompute_named(std::string_view name) {
  return static_cast<Recompute>(std::ranges::find(recompute_names, name) - recompute_names.begin());
}

std::string precision_named(std::string_view name) {
  std::string given = lower(trim(name));
  const Names known = {"fp32", "tf32", "bf16", "fp16", "fp8", "fp4"};
  if (std::ranges::count(known, given) > 0) return given;
  if (given == "mxfp8" || given.starts_with("fp8-") || given.starts_with("fp8_")) return "fp8";
  if (given == "nvfp4" || given == "mxfp4") return "fp4";
  throw InputError("{}", unknown_name("precision", name, known));
}

bool is_same_model(const TransformerShape& one, const TransformerShape& other) {
  return one.layers == other.layers && one.width == other.width &&
         std::abs(one.parameters() - other.parameters()) < one.parameters() / 50;
}

bool does_same_work(const ParallelJob& one, const ParallelJob& other) {
  return is_same_model(one.shape, other.shape) && one.sequence_length == other.sequence_length &&
         one.global_batch() == other.global_batch() && one.precision == other.precision;
}

// With more ranks than key-value heads, several ranks hold the same one.
double ParallelJob::kv_width() const {
  return static_cast<double>(std::max<std::int64_t>(shape.kv_heads / tp, 1) * shape.head_width());
}

double ParallelJob::dense_parameters() const {
  const double attention = shape.attention_parameters > 0
                               ? static_cast<double>(shape.attention_parameters) / tp
                               : 2 * static_cast<double>(shape.width) * (query_width() + kv_width());
  return attention + static_cast<double>(shape.mlp_elements(shape.dense_width())) / tp;
}

double ParallelJob::expert_parameters() const {
  return shape.expert_layer_share() *
         static_cast<double>(shape.experts * shape.mlp_elements(shape.mlp_width)) / (ep > 1 ? ep : tp);
}

double ParallelJob::vocabulary() const { return std::ceil(static_cast<double>(shape.vocabulary) / tp); }

std::int64_t ParallelJob::chunk_layers(int chunk) const {
  const int chunks = pp * vpp;
  const std::int64_t most = (shape.layers + chunks - 1) / chunks;
  const std::int64_t short_chunks = most * chunks - shape.layers;
  return chunk < short_chunks / 2 || chunks - chunk <= (short_chunks + 1) / 2 ? most - 1 : most;
}

std::int64_t ParallelJob::stage_layers(int stage) const {
  std::int64_t layers = 0;
  for (int chunk = stage; chunk < pp * vpp; chunk += pp) layers += chunk_layers(chunk);
  return layers;
}

std::vector<int> ParallelJob::distinct_stages() const {
  std::vector<int> stages = {0};
  for (int stage = 1; stage < pp; ++stage) {
    if (stage + 1 == pp || stage_layers(stage) > stage_layers(stages.back())) stages.push_back(stage);
  }
  return stages;
}

RankSet ParallelJob::ranks(Group group) const {
  const int stage = workers / pp;
  const int copies = stage / tp;
  const int sharers = sharding.shards() ? static_cast<int>(sharding.group_size.value_or(copies)) : copies;
  switch (group) {
    case Group::tensor:
      return {1, tp};
    case Group::context:
      return {tp, cp};
    case Group::expert:
      return {1, ep};
    case Group::data:
      return {tp, sharers};
    case Group::replicas:
      return {tp * sharers, copies / sharers};
    case Group::expert_data:
      return ep > 1 ? RankSet{ep, stage / ep} : RankSet{tp, shape.experts > 0 ? copies : 1};
    case Group::pipeline:
      return {stage, pp};
    case Group::ends:
      return shape.tied && pp > 1 ? RankSet{workers - stage, 2} : RankSet();
    case Group::world:
      break;
  }
  return {1, workers};
}

std::vector<int> ParallelJob::members(Group group, int rank) const {
  const auto [stride, size] = ranks(group);
  const int first = rank - rank / stride % size * stride;
  if (size == 1 || first + (size - 1) * stride >= workers) return {};
  std::vector<int> all = {first};
  while (std::ssize(all) < size) all.push_back(all.back() + stride);
  return all;
}

Mesh ParallelJob::mesh() const {
  const int experts = std::gcd(ep, dp());
  const int shards = sharding.shards() ? std::gcd(ranks(Group::data).size, dp() / experts) : 1;
  return {{tp, cp, experts, shards, dp() / experts / shards, pp}};
}

std::string ParallelJob::problem() const {
  if (workers % (std::int64_t{tp} * pp * cp) != 0)
    return fmt::format("tp {} x pp {} x cp {} does not divide {}", tp, pp, cp, count_of(workers, "worker"));
  if (shape.heads % tp != 0) return fmt::format("tp {} does not divide the {} heads", tp, shape.heads);
  if (shape.kv_heads % tp != 0 && tp % shape.kv_heads != 0)
    return fmt::format("tp {} does not divide the {} key-value heads", tp, shape.kv_heads);
  if (vpp > 1 && pp == 1) return fmt::format("vpp {} needs a pipeline, but pp is 1", vpp);
  // The embedding and the head may each be a chunk of their own.
  if (std::int64_t{pp} * vpp > shape.layers + 2)
    return fmt::format("pp {} x vpp {} is too many chunks for {}", pp, vpp, count_of(shape.layers, "layer"));
  if (vpp > 1 && accumulate < pp)
    return fmt::format("interleaving needs at least pp = {} micro-batches, but accumulate is {}", pp,
                       accumulate);
  // To balance the causal mask, each rank takes a piece from either half of the sequence.
  if (cp > 1 && sequence_length % (std::int64_t{2} * cp) != 0)
    return fmt::format("twice cp {} does not divide the sequence length {}", cp, sequence_length);
  if (sequence_parallel && sequence_length / cp % tp != 0)
    return fmt::format("tp {} x cp {} does not divide the sequence length {}", tp, cp, sequence_length);
  if (ep > 1 && shape.experts == 0) return fmt::format("ep {} needs a model with experts", ep);
  if (shape.experts % ep != 0) return fmt::format("ep {} does not divide the {} experts", ep, shape.experts);
  if (workers / pp % ep != 0)
    return fmt::format("ep {} does not divide the {} workers of a stage", ep, workers / pp);
  if (const int copies = dp() * cp; sharding.shards() && copies % sharding.group_size.value_or(1) != 0)
    return fmt::format("a shard group of {} does not divide dp x cp = {}", sharding.group_size.value_or(1),
                       copies);
  return "";
}

}  // namespace lockstep
