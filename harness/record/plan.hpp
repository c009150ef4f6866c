// The collectives that a strategy issues in a step, and what each waits for. The trainer takes its layout and
// its buckets from here, and tests/torch/plan_contract_test.cpp holds real steps to the rest.

#pragma once

#include "record/schema.hpp"
#include "record/shards.hpp"

namespace lockstep {

/// A model as a chain of blocks, which full sharding gathers one at a time.
struct BlockChain {
  std::vector<std::size_t> ends = {};  ///< For each block, the place of the tensor after its last one.
  bool first_is_lookup = false;        ///< The first block's backward pass reads no parameters.
  bool last_reads_first = false;       ///< The last block uses the first one's parameters too.

  /// Whether a block stays gathered from its forward pass until the backward pass begins.
  bool stays_gathered(std::size_t block) const {
    return block + 1 == ends.size() || (block == 0 && last_reads_first);
  }

  /// Whether a block is gathered a second time, for its backward pass.
  bool is_gathered_again(std::size_t block) const {
    return !stays_gathered(block) && (block > 0 || !first_is_lookup);
  }

  bool operator==(const BlockChain&) const = default;
};

/// All that a Plan follows from. The "setup" event records it as `plan`.
struct PlanInputs {
  int workers = 1;
  std::vector<TensorSize> tensors = {};  ///< Those that train, in the order of the forward pass.
  AggregationSettings aggregation = {};
  std::int64_t passes = 1;    ///< Forward and backward passes in a step.
  bool scales_loss = false;   ///< With fp16, the ranks agree on whether a gradient overflowed.
  bool sixteen_bits = false;  ///< With bf16 or fp16, sharded parameters are gathered in that type.
  bool tracks_usage = false;  ///< For a model that may skip parameters, they agree on which were used.
  ShardingSettings sharding = {};
  bool clips = false;           ///< Sharded gradients need a sum over the ranks for their norm.
  BlockChain blocks = {};       ///< Only full sharding goes by them.
  std::vector<int> hosts = {};  ///< Only for a method that goes by them: a number for each rank's host.

  bool operator==(const PlanInputs&) const = default;
};

Json plan_inputs_to_json(const PlanInputs& inputs);

/// Throws an InputError that begins with `place` if a value is missing or out of range.
PlanInputs plan_inputs_from_json(const Json& recorded, std::string_view place);

/// The compute that must be done before a collective can begin.
enum class WaitsFor : std::uint8_t {
  gradients,      ///< The backward pass has completed the gradients of the collective's `tensors`.
  backward,       ///< The last backward pass has ended.
  optimizer,      ///< The optimizer has stepped.
  norm,           ///< The optimizer has found the norm of its part of the gradients, and has not yet stepped.
  forward_block,  ///< The forward pass has reached the collective's `block`.
  backward_block,  ///< The backward pass has reached it.
};

struct PlannedCollective {
  Op op = Op::all_reduce;
  CollectivePurpose purpose = CollectivePurpose::gradients;
  int group = 0;             ///< A place in Plan::groups().
  int bucket = 0;            ///< 0 for a control collective too.
  double bytes = 0;          ///< Of the whole array, as nccl-tests counts it.
  TensorRange tensors = {};  ///< Whose values it carries; none for a control collective.
  int to = 0;  ///< For an exchange, the ranks in the group that this one sends to and receives from.
  int from = 0;
  WaitsFor waits_for = WaitsFor::backward;
  std::optional<std::size_t> after =
      {};  ///< The place in the step's list of a collective that must end first.

  /// If true, compute goes on meanwhile: until the block that it gathers, until the next block's gradients
  /// are to be reduced under full sharding, or else until the optimizer. Otherwise it blocks the step.
  bool beside_compute = false;
  std::int64_t pass = 0;  ///< The one that it waits for.
  std::size_t block = 0;
};

class Plan {
 public:
  /// Throws an InputError for a method that is not in method_table(), or inputs that do not go together.
  explicit Plan(PlanInputs inputs);

  const PlanInputs& inputs() const { return inputs_; }
  const MethodInfo& method() const { return *method_; }

  /// The name of the strategy that runs it: "replicated", "local", "sharded_optimizer" or "fully_sharded".
  std::string_view strategy() const;

  /// Whether buckets are reduced beside the backward pass.
  bool overlaps() const;

  const Mesh& mesh() const { return mesh_; }

  /// A sum over all ranks may be a sum within inner groups, which share a copy of the model or a host, and
  /// then one across those. These are a rank's groups, as its Schema declares them: the world, and with two
  /// levels its inner group and then its outer one. Where hosts differ in their ranks, only their first ones
  /// have an outer.
  std::vector<ProcessGroup> groups(int rank) const;
  bool has_two_levels() const { return inner_size_ != inputs_.workers; }

  /// Places in groups().
  int inner_group() const { return has_two_levels() ? 1 : 0; }
  static constexpr int outer_group = 2;

  /// The size of every inner group, unless they differ.
  std::optional<int> inner_size() const { return inner_size_; }
  int inner_rank(int rank) const;

  /// Writes the mesh, and the rank's place and groups, into its schema.
  Schema declared_in(Schema schema, int rank) const;

  const FlatLayout& layout() const { return layout_; }
  const std::vector<Slot>& slots() const { return layout_.slots(); }

  /// The size of the flat buffer, with its padding.
  double gradient_bytes() const { return bytes_per_value * static_cast<double>(layout_.size()); }

  /// From the last tensors to the first, which is the order in which backpropagation completes them. Under
  /// full sharding they are the model's blocks instead, from the first to the last.
  const std::vector<TensorRange>& buckets() const { return layout_.buckets(); }

  /// The Plan repeats itself after this many steps.
  std::int64_t period() const { return method_->periodic ? inputs_.aggregation.period : 1; }

  /// Whether the ranks mix their parameters after the optimizer in this step. Steps count from 0.
  bool mixes_after(std::int64_t step) const { return mixes_ && (step + 1) % period() == 0; }

  /// What one rank issues in one step, in order. A lone worker records its collectives too, but sends
  /// nothing.
  std::vector<PlannedCollective> collectives(std::int64_t step, int rank) const;

  /// The most collectives that any step has.
  std::size_t most_collectives() const { return collectives(period() - 1, 0).size(); }

 private:
  class Listing;

  std::vector<BucketMessage> messages_of(std::size_t bucket) const;

  PlanInputs inputs_;
  const MethodInfo* method_;
  Mesh mesh_;
  std::optional<int> inner_size_;
  FlatLayout layout_;
  bool mixes_ = false;
};

}  // namespace lockstep
