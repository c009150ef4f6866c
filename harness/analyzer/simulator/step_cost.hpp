// The time of a ParallelPlan's step: a roofline for its kernels, and a latency and a bandwidth for each link.

#pragma once

#include "analyzer/simulator/gpu_cluster.hpp"

namespace lockstep {

struct Traits {
#define TRAIT(name, median, deviation) double name = median;
#include "analyzer/simulator/traits.def"
#undef TRAIT

  bool unfused_attention = false;  ///< Otherwise it is FlashAttention or the like.
};

/// Where a step's time goes. `launch` is the GPU's wait for its host, and `unexplained` is what measurements
/// add.
enum class StepPart : std::uint8_t {
  compute,
  recompute,
  launch,
  tensor,
  context,
  expert,
  pipeline,
  bubble,
  data,
  update,
  jitter,
  unexplained
};
constexpr std::size_t step_part_count = 12;

struct StepParts {
  std::array<double, step_part_count> seconds = {};

  double& operator[](StepPart part) { return seconds.at(static_cast<std::size_t>(part)); }
  double operator[](StepPart part) const { return seconds.at(static_cast<std::size_t>(part)); }
};

class StepCost {
 public:
  /// Throws an InputError if the GPU lacks the job's precision.
  StepCost(const ParallelJob& job, const GpuCluster& cluster);

  double seconds(const Traits& traits) const;

  /// They add up to seconds().
  StepParts parts(const Traits& traits) const;

  /// Leaves out the stages that are not the slowest, which makes seconds() quicker for traits near these.
  void keep_slowest_stage(const Traits& traits);

 private:
  struct RoutedMessage {
    StepPiece piece = {};
    Duty duty = {};
    Group group = {};
    Route route = {};
  };
  struct Prices;

  double kernels_s(const Kernels& kernels, const Traits& traits) const;
  Prices prices(const Traits& traits) const;
  std::pair<const StepGraph*, double> slowest_stage(const Prices& prices) const;
  double slowdown(const Traits& traits) const;

  ParallelPlan plan_;
  double peak_ = 0;
  double doublings_ = 0;  ///< Of that peak, in the layers' precision.
  double memory_bytes_per_s_ = 0;
  LinkModel within_;
  LinkModel between_;
  std::vector<RoutedMessage> messages_;
  std::vector<StepGraph> stages_;
};

}  // namespace lockstep
