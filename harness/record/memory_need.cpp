#include "record/memory_need.hpp"

#include <algorithm>

namespace lockstep {
namespace {

double float_bytes(std::int64_t values) { return bytes_per_value * static_cast<double>(values); }

/// The parameters that a worker computes with. All sizes are bytes in float32.
struct HeldParameters {
  double whole = 0;
  double owned = 0;  ///< Those that its optimizer updates.
  double first_tensor = 0;
  double largest_tensor = 0;
  bool sharded = false;
  std::vector<double> blocks = {};  ///< Only under full sharding.
  BlockChain chain = {};
  double extra_copies = 0;  ///< Of the gradients, which a method keeps.
  bool sixteen_bits = false;

  /// As in Megatron, with a float32 copy in the optimizer. Otherwise autocast casts them in each pass.
  bool stored_in_sixteen_bits = false;
};

/// Autograd makes each gradient as a tensor of its own before it adds that to the flat buffer. A tied
/// tensor's two gradients and their sum exist together, but only at the end of the backward pass, when the
/// activations are gone.
double working_bytes_of_whole_model(const HeldParameters& held, const MemoryFactors& factors) {
  const double casts = held.sixteen_bits && !held.stored_in_sixteen_bits ? held.whole / 2 : 0;
  return std::max(factors.activation_bytes + casts + held.largest_tensor,
                  factors.tied ? 3 * held.first_tensor : 0);
}

/// Follows the backward pass, in which a block's parameters and gradients, the next block's parameters and
/// the last block's gradients exist together. The activations are taken to be freed evenly over the blocks.
double working_bytes_of_blocks(const HeldParameters& held, const MemoryFactors& factors) {
  const BlockChain& chain = held.chain;
  const std::size_t blocks = chain.ends.size();
  const auto size_of = [&](std::size_t block) { return block < blocks ? held.blocks[block] : 0; };
  // In 16 bits, the first block also has a copy in float32.
  const auto gathered = [&](std::size_t block) {
    if (!held.sixteen_bits) return size_of(block);
    return (block == 0 ? 1.5 : 0.5) * size_of(block);
  };
  const double sent = 1 + held.extra_copies;
  double most = 0;
  for (std::size_t block = 0; block < blocks; ++block) {
    const bool is_last = block + 1 == blocks;
    double bytes = factors.activation_bytes * static_cast<double>(block + 1) / static_cast<double>(blocks);
    // After the block's backward pass, its gradients' flat copy takes the place of its parameters.
    bytes += gathered(block) + size_of(block) + size_of(block + 1) * sent;
    if (block > 0 && chain.is_gathered_again(block - 1)) bytes += gathered(block - 1);
    if (block > 0 && chain.last_reads_first) bytes += size_of(0) + (is_last ? gathered(0) : 0);
    most = std::max(most, bytes);
  }
  return most;
}

MemoryNeed need_of(const HeldParameters& held, const MemoryFactors& factors) {
  const double optimizer = factors.optimizer_buffers * held.owned;
  if (!held.blocks.empty())
    return {2 * held.owned + optimizer, factors.library_bytes + working_bytes_of_blocks(held, factors)};
  const double checkpoint = factors.copies_state && !held.sharded ? held.whole + optimizer : 0;
  const double masters = held.stored_in_sixteen_bits || (held.sharded && held.sixteen_bits) ? held.owned : 0;
  const double copies = (held.stored_in_sixteen_bits ? 1.5 : 2) + held.extra_copies;
  return {copies * held.whole + optimizer + masters + checkpoint,
          factors.library_bytes + working_bytes_of_whole_model(held, factors)};
}

/// The values that a layer keeps of a token.
struct KeptValues {
  double stream = 0;    ///< The inputs of both norms.
  double normed = 0;    ///< Their outputs, and the copies that go to experts and come back.
  double products = 0;  ///< The queries, keys, values, attention's output, and the activation's input.
  double activated = 0;

  KeptValues(const TransformerShape& shape, double query_width, double kv_width, int tp) {
    const auto width = static_cast<double>(shape.width);
    stream = 2 * width;
    normed = 2 * width * (1 + shape.expert_layer_share() * static_cast<double>(shape.experts_per_token));
    activated = (static_cast<double>(shape.dense_width()) + shape.routed_width()) / tp;
    products = 2 * (query_width + kv_width) + (shape.gated ? 2 : 1) * activated;
  }
};

double activation_bytes(const ParallelJob& job, int stage, bool unfused_attention) {
  const KeptValues kept(job.shape, job.query_width(), job.kv_width(), job.tp);
  const double for_stream = job.value_bytes() * job.stream_tokens();
  const double for_all = job.value_bytes() * job.tokens();
  // Under sequence parallelism, Megatron gathers a norm's output again for the backward pass, and PyTorch's
  // own tensor parallelism keeps it. The estimate lies between them.
  constexpr double kept_gathered = 0.2;
  const double gathered = kept_gathered * (for_all - for_stream) * kept.stream;
  // Only a product reads these again, so they are kept as it was given them.
  const double operands =
      (job.quantizes() ? 0.5 : 1) * (for_stream * kept.normed + gathered + for_all * kept.activated);
  // Softmax's output, dropout's, and its mask.
  const double scores =
      unfused_attention ? 2.5 * for_all * static_cast<double>(job.shape.heads * job.sequence_length) / job.tp
                        : 0;
  const double whole_layer = for_stream * kept.stream + for_all * kept.products + operands + scores;
  double layer = whole_layer;
  if (job.recompute == Recompute::selective) layer -= operands + scores;
  if (job.recompute == Recompute::full) layer = for_stream * kept.stream / 2;

  // A stage holds the activations of each chunk from its forward pass until the gradients have come back.
  const std::int64_t later = job.pp - 1 - stage;
  const std::int64_t ahead = job.vpp == 1 ? later : 2 * later + std::int64_t{job.vpp - 1} * job.pp;
  const auto chunks = static_cast<double>(std::min(ahead + 1, job.accumulate * job.vpp));
  const double held = chunks * static_cast<double>(job.stage_layers(stage)) / job.vpp * layer;

  // The logits, their copy in float32 and its gradient exist together.
  const double in_loss =
      later == 0 ? (job.value_bytes() + 2 * bytes_per_value) * job.tokens() * job.vocabulary() : 0;
  const double in_layer = whole_layer - layer + for_all * (kept.products + kept.stream);
  return held + std::max(in_loss, in_layer);
}

HeldParameters held_by_stage(const ParallelJob& job, int stage) {
  const auto layers = static_cast<double>(job.stage_layers(stage));
  const double dense = bytes_per_value * job.dense_parameters();
  const double experts = bytes_per_value * job.expert_parameters();
  const double embedding = bytes_per_value * job.embedding_parameters();
  const double head = stage + 1 == job.pp && job.head_has_parameters() ? embedding : 0;
  const double ends = (stage == 0 ? embedding : 0) + head;
  const auto sharers = [&](Group group) { return job.sharding.shards() ? job.ranks(group).size : 1; };
  HeldParameters held{.whole = layers * (dense + experts) + ends,
                      .owned = (layers * dense + ends) / sharers(Group::data) +
                               layers * experts / sharers(Group::expert_data),
                      .sharded = job.sharding.shards(),
                      .sixteen_bits = job.value_bytes() == 2,
                      .stored_in_sixteen_bits = job.value_bytes() == 2};
  if (!job.gathers_each_pass()) return held;
  held.blocks.assign(job.shape.layers + 2, dense + experts);
  held.blocks.front() = embedding;
  held.blocks.back() = head;
  held.chain = {std::vector<std::size_t>(held.blocks.size()), true, job.shape.tied};
  return held;
}

}  // namespace

MemoryNeed memory_need(const Plan& plan, const MemoryFactors& factors) {
  const ShardingSettings& sharding = plan.inputs().sharding;
  HeldParameters held{
      .whole = plan.gradient_bytes(),
      .owned = sharding.shards() ? float_bytes(plan.layout().shard_size()) : plan.gradient_bytes(),
      .sharded = sharding.shards(),
      .extra_copies = static_cast<double>(plan.method().extra_copies),
      .sixteen_bits = plan.inputs().sixteen_bits};
  if (!plan.slots().empty()) {
    held.first_tensor = float_bytes(plan.slots()[0].count);
    held.largest_tensor = float_bytes(std::ranges::max(plan.slots(), {}, &Slot::count).count);
  }
  if (sharding.shards_parameters()) held.chain = plan.inputs().blocks;
  for (std::size_t block = 0; block < held.chain.ends.size(); ++block)
    held.blocks.push_back(float_bytes(plan.layout().extent(block).count));
  return need_of(held, factors);
}

double state_bytes(double gradient_bytes, const ShardingSettings& sharding, int workers) {
  const std::int64_t sharers =
      sharding.shards() ? std::min<std::int64_t>(sharding.group_size.value_or(workers), workers) : 1;
  HeldParameters held{.whole = gradient_bytes,
                      .owned = gradient_bytes / static_cast<double>(sharers),
                      .sharded = sharding.shards()};
  if (sharding.shards_parameters()) held.blocks = {gradient_bytes};
  return need_of(held, {.optimizer_buffers = 2}).state_bytes;
}

MemoryNeed memory_need(const ParallelJob& job, bool unfused_attention) {
  // CUDA's context and NCCL's buffers, and what the caching allocator holds beyond the tensors.
  constexpr double library_bytes = 2.5 * 0x1p30;
  constexpr double fragmentation = 1.1;
  MemoryNeed most;
  for (const int stage : job.distinct_stages()) {
    const MemoryNeed need =
        need_of(held_by_stage(job, stage),
                {.optimizer_buffers = 2,
                 .activation_bytes = fragmentation * activation_bytes(job, stage, unfused_attention),
                 .library_bytes = library_bytes});
    if (need.bytes() > most.bytes()) most = need;
  }
  return most;
}

double kept_by_fused_layer(const TransformerShape& shape, double stream_value_bytes, double value_bytes) {
  const KeptValues kept(shape, static_cast<double>(shape.query_width()),
                        static_cast<double>(shape.kv_width()), 1);
  return stream_value_bytes * kept.stream + value_bytes * (kept.normed + kept.products + kept.activated);
}

}  // namespace lockstep
