#include "record/plan.hpp"

#include <algorithm>
#include <limits>
#include <map>
#include <ranges>

#include "core/error.hpp"

namespace lockstep {
namespace {

std::vector<TensorRange> cut_buckets(const std::vector<TensorSize>& tensors, double bucket_bytes) {
  std::vector<TensorRange> buckets;
  for (std::size_t end = tensors.size(), first = end; end > 0; end = first) {
    double bytes = 0;
    do {
      bytes += bytes_per_value * static_cast<double>(tensors[--first].count);
    } while (first > 0 && bytes < bucket_bytes);
    buckets.push_back({first, end});
  }
  return buckets;
}

std::vector<TensorRange> buckets_of_blocks(const PlanInputs& inputs) {
  std::vector<TensorRange> buckets;
  for (const std::size_t end : inputs.blocks.ends)
    buckets.push_back({buckets.empty() ? 0 : buckets.back().end, end});
  if (buckets.empty() || buckets.back().end != inputs.tensors.size() ||
      std::ranges::any_of(buckets, [](const TensorRange& block) { return block.first >= block.end; }))
    throw InputError("full sharding needs blocks that hold all of the model's parameters, at least one each");
  return buckets;
}

Mesh mesh_of(const PlanInputs& inputs, const MethodInfo& method) {
  if (!inputs.sharding.shards()) return Mesh::data_parallel(inputs.workers);
  const auto size = static_cast<int>(inputs.sharding.group_size.value_or(inputs.workers));
  if (!method.shards || inputs.workers % size != 0)
    throw InputError("{} workers cannot shard in groups of {} with {}", inputs.workers, size, method.name);
  return Mesh::data_parallel(inputs.workers, size);
}

std::optional<int> inner_size_of(const PlanInputs& inputs, const MethodInfo& method, const Mesh& mesh) {
  if (inputs.sharding.shards()) return mesh[Axis::shard];
  if (!method.by_host || inputs.hosts.empty()) return inputs.workers;
  if (std::ssize(inputs.hosts) != inputs.workers) throw InputError("a plan needs one host for each worker");
  std::map<int, int> ranks_on;
  for (const int host : inputs.hosts) ++ranks_on[host];
  const auto [fewest, most] = std::ranges::minmax(ranks_on | std::views::values);
  if (fewest != most) return std::nullopt;
  return most == 1 ? inputs.workers : most;  // With one rank on each host there is nothing to reduce first.
}

}  // namespace

Plan::Plan(PlanInputs inputs)
    : inputs_(std::move(inputs)),
      method_(&find_named(method_table(), inputs_.aggregation.method, "method")),
      mesh_(mesh_of(inputs_, *method_)),
      inner_size_(inner_size_of(inputs_, *method_, mesh_)) {
  double bucket_bytes = std::numeric_limits<double>::infinity();
  if (overlaps()) bucket_bytes = inputs_.aggregation.bucket_mb * 1024 * 1024;
  if (method_->per_tensor) bucket_bytes = 0;
  const bool cuts_buckets = inputs_.sharding.shards() || has_two_levels();
  layout_ = FlatLayout(inputs_.tensors,
                       inputs_.sharding.shards_parameters() ? buckets_of_blocks(inputs_)
                                                            : cut_buckets(inputs_.tensors, bucket_bytes),
                       cuts_buckets ? inner_size_ : std::nullopt);
  mixes_ =
      strategy() == "sharded_optimizer" || (method_->local && !buckets().empty() && !messages_of(0).empty());
}

int Plan::inner_rank(int rank) const {
  if (!has_two_levels()) return rank;
  if (inputs_.sharding.shards()) return mesh_.place_of(rank)[Axis::shard];
  return static_cast<int>(std::ranges::count(std::span(inputs_.hosts).first(rank), inputs_.hosts.at(rank)));
}

std::vector<ProcessGroup> Plan::groups(int rank) const {
  if (!has_two_levels()) return {{"world"}};
  if (inputs_.sharding.shards())
    return {{"world"},
            {"shard", mesh_.ranks_along(Axis::shard, rank)},
            {"replica", mesh_.ranks_along(Axis::replicate, rank)}};
  std::vector<ProcessGroup> found = {{"world"}, {"host"}, {"across_hosts"}};
  const int own = inner_rank(rank);
  std::map<int, int> seen_on;
  for (int other = 0; other < inputs_.workers; ++other) {
    if (inputs_.hosts[other] == inputs_.hosts[rank]) found[1].ranks.push_back(other);
    if (seen_on[inputs_.hosts[other]]++ == own) found[outer_group].ranks.push_back(other);
  }
  if (!inner_size_ && own > 0) found.pop_back();
  return found;
}

Schema Plan::declared_in(Schema schema, int rank) const {
  schema.groups = groups(rank);
  schema.place = mesh_.place_of(rank);
  schema.mesh = mesh_;
  return schema;
}

std::string_view Plan::strategy() const {
  if (inputs_.sharding.shards())
    return inputs_.sharding.shards_parameters() ? "fully_sharded" : "sharded_optimizer";
  return method_->local ? "local" : "replicated";
}

bool Plan::overlaps() const {
  return inputs_.sharding.shards_parameters() || method_->overlap == MethodInfo::Overlap::always ||
         (method_->overlap == MethodInfo::Overlap::optional && inputs_.aggregation.overlap);
}

std::vector<BucketMessage> Plan::messages_of(std::size_t bucket) const {
  const auto [first, end] = buckets()[bucket];
  return method_->messages({std::span(slots()).subspan(first, end - first), layout_.extent(bucket).count,
                            inputs_.workers, inputs_.aggregation});
}

/// Writes down one rank's collectives of one step.
class Plan::Listing {
 public:
  Listing(const Plan& plan, int rank) : plan_(plan), inputs_(plan.inputs_), rank_(rank) {}

  std::vector<PlannedCollective> of_step(std::int64_t step) && {
    const bool local = plan_.method_->local;
    const std::size_t buckets = plan_.buckets().size();
    if (inputs_.sharding.shards_parameters()) {
      for (pass_ = 0; pass_ < inputs_.passes; ++pass_) add_fully_sharded_pass();
    }
    pass_ = inputs_.passes - 1;
    if (!local && !inputs_.sharding.shards_parameters()) {
      wait_for(plan_.overlaps() ? WaitsFor::gradients : WaitsFor::backward);
      for (std::size_t bucket = 0; bucket < buckets; ++bucket) add_reduction(bucket);
    }
    wait_for(WaitsFor::backward);
    if (inputs_.scales_loss) add_control(1);
    if (inputs_.tracks_usage && !local) add_control(inputs_.tensors.size());
    wait_for(WaitsFor::norm);
    if (inputs_.clips && inputs_.sharding.shards()) add_control(1, plan_.inner_group());
    wait_for(WaitsFor::optimizer);
    for (std::size_t bucket = 0; bucket < buckets && plan_.mixes_after(step); ++bucket) {
      if (local) {
        add_messages(bucket, CollectivePurpose::parameters);
      } else {
        add_gather(bucket);
      }
    }
    return std::move(planned_);
  }

 private:
  /// Each block's parameters are asked for when the block before it in that direction begins.
  void add_fully_sharded_pass() {
    const std::size_t blocks = plan_.buckets().size();
    for (std::size_t block = 0; block < blocks; ++block) {
      wait_for(WaitsFor::forward_block, block == 0 ? 0 : block - 1);
      add_gather(block);
    }
    for (std::size_t block = blocks; block-- > 0;) {
      wait_for(WaitsFor::backward_block, block);
      if (block > 0 && inputs_.blocks.is_gathered_again(block - 1)) add_gather(block - 1);
      wait_for(WaitsFor::gradients, block);
      add_reduction(block);
    }
  }

  void add_reduction(std::size_t bucket) {
    if (!inputs_.sharding.shards() && !plan_.has_two_levels())
      return add_messages(bucket, CollectivePurpose::gradients);
    const double bytes = bytes_of(bucket) * plan_.method_->size_ratio(inputs_.aggregation);
    const auto add_gradients = [&](Op op, int group, double size) {
      add_on_bucket({.op = op, .group = group, .bytes = size}, bucket);
    };
    const std::optional<int> parts = plan_.inner_size();
    add_gradients(parts ? Op::reduce_scatter : Op::all_reduce, plan_.inner_group(), bytes);
    if (plan_.has_two_levels() && (parts || plan_.inner_rank(rank_) == 0) && pass_ + 1 == inputs_.passes)
      add_gradients(Op::all_reduce, outer_group, bytes / parts.value_or(1));
    if (!inputs_.sharding.shards())
      add_gradients(parts ? Op::all_gather : Op::broadcast, plan_.inner_group(), bytes);
  }

  void add_gather(std::size_t bucket) {
    add_on_bucket({.op = Op::all_gather,
                   .purpose = CollectivePurpose::parameters,
                   .group = plan_.inner_group(),
                   .bytes = bytes_of(bucket) / (inputs_.sixteen_bits ? 2 : 1)},
                  bucket);
  }

  void add_messages(std::size_t bucket, CollectivePurpose purpose) {
    const auto peer = [this](int shift) {
      return shift == 0 ? 0 : (rank_ + shift + inputs_.workers) % inputs_.workers;
    };
    for (const BucketMessage& message : plan_.messages_of(bucket)) {
      add_on_bucket({.op = message.op,
                     .purpose = purpose,
                     .bytes = message.bytes,
                     .to = peer(message.shift),
                     .from = peer(-message.shift)},
                    bucket);
    }
  }

  void add_control(std::size_t values, int group = 0) {
    add({.purpose = CollectivePurpose::control,
         .group = group,
         .bytes = bytes_per_value * static_cast<double>(values)});
  }

  void add_on_bucket(PlannedCollective collective, std::size_t bucket) {
    collective.bucket = static_cast<int>(bucket);
    collective.tensors = plan_.buckets()[bucket];
    add(collective);
  }

  /// A rank runs one collective at a time, so each waits for the one before it.
  void add(PlannedCollective collective) {
    if (!planned_.empty()) collective.after = planned_.size() - 1;
    collective.waits_for = waits_for_;
    collective.beside_compute = waits_for_ == WaitsFor::gradients || waits_for_ == WaitsFor::forward_block ||
                                waits_for_ == WaitsFor::backward_block;
    collective.pass = pass_;
    collective.block = block_;
    planned_.push_back(collective);
  }

  /// Holds for the collectives that are added next.
  void wait_for(WaitsFor compute, std::size_t block = 0) {
    waits_for_ = compute;
    block_ = block;
  }

  double bytes_of(std::size_t bucket) const {
    return bytes_per_value * static_cast<double>(plan_.layout_.extent(bucket).count);
  }

  const Plan& plan_;
  const PlanInputs& inputs_;
  int rank_;
  std::int64_t pass_ = 0;
  WaitsFor waits_for_ = WaitsFor::backward;
  std::size_t block_ = 0;
  std::vector<PlannedCollective> planned_;
};

std::vector<PlannedCollective> Plan::collectives(std::int64_t step, int rank) const {
  return Listing(*this, rank).of_step(step);
}

}  // namespace lockstep
