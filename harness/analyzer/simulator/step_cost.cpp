#include "analyzer/simulator/step_cost.hpp"

#include <cmath>

#include "core/stats.hpp"

namespace lockstep {
namespace {

/// What a card at its power limit sustains of what another would.
constexpr double power_capped_share = 0.8;

/// Tiles that are in the cache, and loads beside the arithmetic, hide this much of a product's memory
/// traffic.
constexpr double hidden_operand_share = 0.5;

double share_at(double odds) { return odds / (1 + odds); }

StepPart part_of(Group group) {
  if (group == Group::tensor) return StepPart::tensor;
  if (group == Group::context) return StepPart::context;
  if (group == Group::expert) return StepPart::expert;
  return group == Group::pipeline || group == Group::ends ? StepPart::pipeline : StepPart::data;
}

/// The host runs ahead of the GPU, so the slower of the two sets the pace. Where they are about equal, each
/// is the slower for some of a layer's kernels.
double wait_for_host_s(double gpu_s, double host_s) {
  const double gpu = gpu_s * gpu_s;
  const double host = host_s * host_s;
  return std::sqrt(std::sqrt(gpu * gpu + host * host)) - gpu_s;
}

}  // namespace

struct StepCost::Prices {
  struct OfPiece {
    std::array<double, duty_count> seconds = {};
    StepParts parts = {};  ///< Of its compute and its blocking messages.

    double& operator[](Duty duty) { return seconds.at(static_cast<std::size_t>(duty)); }
  };

  std::array<OfPiece, piece_count> pieces = {};
  double exposed_share = 0;

  OfPiece& operator[](StepPiece piece) { return pieces.at(static_cast<std::size_t>(piece)); }

  double of(const StepOperation& operation) const {
    const PlannedTask task = PlannedTask::of(operation);
    const double whole_s =
        operation.amount *
        pieces[static_cast<std::size_t>(task.piece)].seconds[static_cast<std::size_t>(task.duty)];
    if (task.duty != Duty::beside_each && task.duty != Duty::beside_once) return whole_s;
    return whole_s * (operation.lane == 0 ? exposed_share : 1 - exposed_share);
  }
};

StepCost::StepCost(const ParallelJob& job, const GpuCluster& cluster)
    : plan_(job),
      peak_(cluster.peak(job.precision, false)),
      doublings_(std::log2(cluster.peak(job.precision, true) / peak_)),
      memory_bytes_per_s_(1e9 * cluster.gpu->memory_gb_per_s),
      within_(cluster.within()),
      between_(cluster.between()) {
  if (cluster.gpu->power_capped) peak_ *= power_capped_share;
  for (std::size_t piece = 0; piece < piece_count; ++piece) {
    for (const Duty duty : {Duty::blocking, Duty::beside_each, Duty::beside_once}) {
      for (const PlannedMessage& message : plan_[static_cast<StepPiece>(piece)].sent(duty))
        messages_.push_back(
            {static_cast<StepPiece>(piece), duty, message.group, cluster.route(job, message)});
    }
  }
  for (const int stage : job.distinct_stages()) stages_.push_back(plan_.folded_step(stage));
}

double StepCost::kernels_s(const Kernels& kernels, const Traits& traits) const {
  const double gain =
      doublings_ > 0 && kernels.layer_flops > 0 ? std::pow(2 * traits.quantized_efficiency, doublings_) : 1;
  const double flops = (kernels.layer_flops / gain + kernels.head_flops) / traits.matmul_efficiency +
                       kernels.attention_flops / traits.attention_efficiency;
  const double bytes = (1 - hidden_operand_share) * kernels.operand_bytes +
                       traits.elementwise_passes * kernels.elementwise_bytes +
                       traits.logit_bytes * kernels.logits + traits.gradient_bytes * kernels.gradients +
                       (traits.unfused_attention ? traits.score_bytes * kernels.scores : 0);
  return flops / peak_ + bytes / (traits.memory_efficiency * memory_bytes_per_s_) +
         kernels.count * traits.kernel_s;
}

StepCost::Prices StepCost::prices(const Traits& traits) const {
  const ParallelJob& job = plan_.job();
  const LinkModel within{within_.latency_s * traits.within_latency,
                         within_.s_per_byte / traits.within_bandwidth};
  const LinkModel between{between_.latency_s * traits.between_latency,
                          between_.s_per_byte / traits.between_bandwidth};
  Prices prices{.exposed_share = share_at(traits.parameters_exposed)};
  for (const auto& [piece, duty, group, route] : messages_) {
    double seconds = route.seconds(within, between);
    if (group == Group::context || (group == Group::tensor && job.sequence_parallel))
      seconds *= share_at(traits.activations_exposed);
    if (group == Group::pipeline)
      seconds = seconds * share_at(traits.hand_over_exposed) + traits.collective_launch_s;
    prices[piece][duty] += seconds;
    if (duty == Duty::blocking) prices[piece].parts[part_of(group)] += seconds;
  }
  for (std::size_t at = 0; at <= static_cast<std::size_t>(StepPiece::embedding_backward); ++at) {
    const PlannedPiece& planned = plan_[static_cast<StepPiece>(at)];
    Prices::OfPiece& price = prices.pieces.at(at);
    StepParts& parts = price.parts;
    parts[StepPart::compute] = kernels_s(planned.kernels, traits);
    if (planned.recomputed.count > 0)
      parts[StepPart::recompute] = traits.recomputed_share * kernels_s(planned.recomputed, traits);
    const double gpu_s = parts[StepPart::compute] + parts[StepPart::recompute];
    const double host_s = planned.launches.layers * traits.layer_launch_s +
                          planned.launches.routers * traits.router_launch_s +
                          planned.launches.collectives * traits.collective_launch_s;
    parts[StepPart::launch] = wait_for_host_s(gpu_s + price[Duty::blocking], host_s);
    price[Duty::compute] = gpu_s + parts[StepPart::launch];
    price[Duty::update] =
        planned.updated_parameters * traits.update_bytes / (traits.memory_efficiency * memory_bytes_per_s_);
  }
  return prices;
}

std::pair<const StepGraph*, double> StepCost::slowest_stage(const Prices& prices) const {
  std::pair<const StepGraph*, double> slowest = {&stages_.front(), 0};
  for (const StepGraph& stage : stages_) {
    const double seconds = stage.replay([&](const StepOperation& each) { return prices.of(each); }).front();
    if (seconds > slowest.second) slowest = {&stage, seconds};
  }
  return slowest;
}

// The greatest of n normal values lies about sqrt(2 ln n) deviations above their mean.
double StepCost::slowdown(const Traits& traits) const {
  return 1 + traits.rank_deviation * std::sqrt(2 * std::log(plan_.job().workers));
}

double StepCost::seconds(const Traits& traits) const {
  return (slowest_stage(prices(traits)).second + traits.step_s) * slowdown(traits);
}

StepParts StepCost::parts(const Traits& traits) const {
  Prices priced = prices(traits);
  const auto [stage, replayed_s] = slowest_stage(priced);
  StepParts parts;
  for (const StepOperation& each : stage->operations()) {
    const PlannedTask task = PlannedTask::of(each);
    if (each.kind != StepOperation::Kind::work) continue;
    if (task.in_bubble) {
      parts[StepPart::bubble] += priced.of(each);
    } else if (task.duty == Duty::update) {
      parts[StepPart::update] += priced.of(each);
    } else if (task.duty == Duty::compute || task.duty == Duty::blocking) {
      for (std::size_t at = 0; at < step_part_count; ++at) {
        const bool is_message = static_cast<StepPart>(at) >= StepPart::tensor;
        if (is_message == (task.duty == Duty::blocking))
          parts.seconds.at(at) += each.amount * priced[task.piece].parts.seconds.at(at);
      }
    }
  }
  // Only parameters and gradients go beside compute, so the rest is the wait for them.
  parts[StepPart::data] += std::max(0.0, replayed_s - sum(parts.seconds));
  parts[StepPart::update] += traits.step_s;
  parts[StepPart::jitter] = (replayed_s + traits.step_s) * (slowdown(traits) - 1);
  return parts;
}

void StepCost::keep_slowest_stage(const Traits& traits) {
  std::swap(stages_.front(), stages_[slowest_stage(prices(traits)).first - stages_.data()]);
  stages_.erase(stages_.begin() + 1, stages_.end());
}

}  // namespace lockstep
