#include "record/planned_step.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/error.hpp"
#include "core/stats.hpp"

namespace lockstep {
namespace {

/// Cuts a model that names no blocks into runs of tensors of about equal size.
BlockChain even_blocks(const std::vector<TensorSize>& tensors) {
  double all = 0;
  for (const TensorSize& tensor : tensors) all += static_cast<double>(tensor.count);
  BlockChain chain;
  double held = 0;
  for (std::size_t tensor = 0; tensor < tensors.size(); ++tensor) {
    held += static_cast<double>(tensors[tensor].count);
    if (held < all / stand_in_layers && tensor + 1 < tensors.size()) continue;
    chain.ends.push_back(tensor + 1);
    held = 0;
  }
  return chain;
}

/// Follows the order of Learner::step and of the strategies, whose collectives the Plan lists.
class PlannedStepWriter {
 public:
  PlannedStepWriter(const Plan& plan, std::int64_t step, int rank)
      : plan_(plan),
        shares_(compute_shares(plan.inputs())),
        per_pass_(1 / static_cast<double>(plan.inputs().passes)),
        collectives_(plan.collectives(step, rank)) {}

  StepGraph write() && {
    for (pass_ = 0; pass_ < plan_.inputs().passes; ++pass_) {
      work(Work::data, per_pass_);
      if (plan_.inputs().sharding.shards_parameters()) {
        add_fully_sharded_pass();
      } else {
        add_whole_model_pass();
      }
    }
    wait(last_reduction_);
    // Mixing and its coding come after the optimizer, but the order makes no difference to the time.
    if (!collectives_.empty() || !plan_.method().periodic)
      work(Work::coding, static_cast<double>(plan_.period()));
    run_all(WaitsFor::backward);
    run_all(WaitsFor::norm);
    work(Work::update, share_of_update(plan_.inputs()));
    run_all(WaitsFor::optimizer);
    work(Work::other, 1);
    return StepGraph(std::move(operations_));
  }

 private:
  using Place = std::optional<std::size_t>;

  void add_whole_model_pass() {
    work(Work::forward, per_pass_);
    double left = 1;
    for (std::size_t bucket = 0; next_is(WaitsFor::gradients); ++bucket) {
      const double share = share_of(bucket);
      work(Work::backward, share * per_pass_);
      left -= share;
      last_reduction_ = start_all(WaitsFor::gradients, bucket);
    }
    work(Work::backward, left * per_pass_);
  }

  void add_fully_sharded_pass() {
    const std::size_t blocks = plan_.buckets().size();
    Place gather = start_all(WaitsFor::forward_block, 0);
    for (std::size_t block = 0; block < blocks; ++block) {
      wait(gather);
      gather = start_all(WaitsFor::forward_block, block + 1);
      work(Work::forward, share_of(block) * per_pass_);
    }
    for (std::size_t block = blocks; block-- > 0;) {
      wait(gather);
      if (block == 0 && plan_.inputs().blocks.first_is_lookup) wait(last_reduction_);
      if (block > 0) gather = start_all(WaitsFor::backward_block, block - 1);
      work(Work::backward, share_of(block) * per_pass_);
      wait(last_reduction_);
      last_reduction_ = start_all(WaitsFor::gradients, block);
    }
  }

  double share_of(std::size_t bucket) const {
    const auto [first, end] = plan_.buckets().at(bucket);
    return sum(std::span(shares_).subspan(first, end - first));
  }

  bool next_is(WaitsFor compute) const {
    if (next_ == collectives_.size()) return false;
    const PlannedCollective& next = collectives_[next_];
    return next.waits_for == compute && (!next.beside_compute || next.pass == pass_);
  }

  /// Gives the last one that it started, which is also the last to end.
  Place start_all(WaitsFor compute, std::size_t bucket) {
    Place last;
    while (next_is(compute) && std::cmp_equal(collectives_[next_].bucket, bucket))
      last = writer_.start(next_++);
    return last;
  }

  void run_all(WaitsFor compute) {
    while (next_is(compute)) writer_.run(next_++);
  }

  void wait(Place& started) {
    if (started) writer_.wait(*started);
    started.reset();
  }

  void work(Work kind, double share) {
    if (share > 1e-12) writer_.work(static_cast<std::size_t>(kind), share);
  }

  const Plan& plan_;
  std::vector<double> shares_;
  double per_pass_;
  std::vector<PlannedCollective> collectives_;
  std::vector<StepOperation> operations_;
  RankWriter writer_{operations_};
  std::int64_t pass_ = 0;
  std::size_t next_ = 0;
  Place last_reduction_;
};

}  // namespace

double StepWork::total_s() const { return sum(seconds); }

double StepWork::per_sample_s() const {
  double total = 0;
  for (const Work work : all_work) total += grows_with_batch(work) ? (*this)[work] : 0;
  return total;
}

Work work_in_phase(const Schema& schema, std::size_t phase) {
  const PhaseInfo& info = schema.phases.at(phase);
  if (info.role == PhaseRole::communication) return Work::coding;
  if (info.pass == ModelPass::backward) return Work::backward;
  if (info.per_sample) return info.role == PhaseRole::data ? Work::data : Work::forward;
  const bool follows_backward =
      std::ranges::count(std::span(schema.phases).first(phase), ModelPass::backward, &PhaseInfo::pass) > 0;
  return info.role == PhaseRole::compute && follows_backward ? Work::update : Work::other;
}

StepWork work_in(const Schema& schema, const Totals& totals) {
  StepWork work;
  if (!(totals.steps > 0)) return work;
  for (std::size_t phase = 0; phase < totals.phases.size(); ++phase)
    work[work_in_phase(schema, phase)] += totals.phases[phase].seconds / totals.steps;
  work[Work::coding] =
      totals.communication
          ? std::max(0.0, work[Work::coding] - totals.communication->exposed_s / totals.steps)
          : 0;
  return work;
}

StepWork stated_work(double compute_s) {
  StepWork work;
  work[Work::forward] = compute_s / 3;
  work[Work::backward] = 2 * compute_s / 3;
  return work;
}

PlanInputs stand_in_model(double gradient_bytes, std::int64_t layers) {
  constexpr double most_values = 1e13;
  const double values = gradient_bytes / bytes_per_value / static_cast<double>(layers);
  const std::int64_t count = std::llround(std::clamp(values, 1.0, most_values));
  PlanInputs model{.tensors = std::vector<TensorSize>(layers, {count, std::llround(std::sqrt(count))})};
  for (std::size_t end = 1; end <= model.tensors.size(); ++end) model.blocks.ends.push_back(end);
  return model;
}

Plan plan_for(PlanInputs model, const AggregationSettings& aggregation, const ShardingSettings& sharding,
              const std::vector<int>& hosts) {
  model.workers = static_cast<int>(hosts.size());
  model.aggregation = aggregation;
  model.hosts = hosts;
  model.sharding = {};
  if (sharding.shards()) {
    const std::int64_t workers = model.workers;
    model.sharding = {sharding.mode, std::min(sharding.group_size.value_or(workers), workers)};
  }
  if (sharding.shards_parameters() && model.blocks.ends.empty()) model.blocks = even_blocks(model.tensors);
  return Plan(std::move(model));
}

double share_of_update(const PlanInputs& inputs) {
  return inputs.sharding.shards()
             ? 1 / static_cast<double>(inputs.sharding.group_size.value_or(inputs.workers))
             : 1;
}

// In a transformer every weight meets every token, so compute follows the size of a matrix. A convolutional
// network doubles its channels as it halves its images, so its layers take about equally long whatever their
// size. An embedding only looks rows up, unless the output layer shares it.
std::vector<double> compute_shares(const PlanInputs& model) {
  const std::vector<TensorSize>& tensors = model.tensors;
  const bool embeds = model.blocks.first_is_lookup && !model.blocks.ends.empty();
  std::vector<double> shares;
  for (const TensorSize& tensor : tensors) {
    const bool is_matrix = tensor.rows > 1 && tensor.rows < tensor.count;
    const double weight = embeds ? static_cast<double>(tensor.count) : 1;
    shares.push_back(is_matrix ? weight : 0);
  }
  if (embeds && !shares.empty()) {
    if (model.blocks.last_reads_first) shares.back() += shares.front();
    std::fill_n(shares.begin(), std::min(shares.size(), model.blocks.ends.front()), 0);
  }
  if (sum(shares) == 0) std::ranges::fill(shares, 1);
  const double total = sum(shares);
  for (double& share : shares) share /= total;
  return shares;
}

StepGraph planned_step(const Plan& plan, std::int64_t step, int rank) {
  return PlannedStepWriter(plan, step, rank).write();
}

}  // namespace lockstep
