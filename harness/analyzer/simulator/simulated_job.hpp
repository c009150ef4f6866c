// All that the simulator knows of a job, whatever the cluster.

#pragma once

#include "analyzer/simulator/transmission.hpp"
#include "record/planned_step.hpp"

namespace lockstep {

/// A worker's own work in a step, as it was measured with one batch.
struct JobCompute {
  StepWork work = {};  ///< With the optimizer's step on the whole model.
  double batch = 1;

  /// The share of the data and of the passes that does not grow with the batch. Unset if only one batch was
  /// measured; all of it is then taken to grow, and the interval allows for a part that does not.
  std::optional<double> fixed_share = {};
  double decode_s_per_worker = 0;  ///< Beside `work`, for a method that unpacks every worker's message.

  /// On a GPU, the host's time to issue a step, which no faster link shortens. Of it, only the loading
  /// shrinks with the batch.
  double host_s = 0;
  double host_loading_s = 0;
  bool gpu_time_unknown = false;  ///< Then `work` is the host's, and may leave the GPU time to spare.

  LogSpread spread = {};  ///< Between launches.
};

/// How much longer than the usual worker the slowest one takes, as a share of its work.
struct JobJitter {
  std::vector<double> measured = {};  ///< Sorted, for single workers in single steps.
  double deviation = 0;               ///< Of a normal distribution, where no single steps were seen.

  double of_slowest(int workers) const;
};

/// A collective that was seen in the steps of a job that follows no Plan of ours.
struct ObservedCall {
  Op op = Op::all_reduce;
  double bytes = 0;
  bool grows_with_workers = false;    ///< Then `bytes` are those of one worker's part.
  double per_step = 1;                ///< Below 1 for one that comes only every few steps.
  std::optional<Cluster> group = {};  ///< For a sub-group, which is taken to keep its size and its links.

  /// How far apart the sub-group's ranks are, among how many workers.
  int stride = 1;
  int measured_workers = 1;
  bool joins_replicas = false;  ///< Then the sub-group grows instead, in proportion to the workers.

  /// The pass that it runs beside, and how far through that it can begin. Unset if it blocks the step.
  std::optional<Work> beside = {};
  double ready = 1;
};

/// How workers keep their copies of the model alike.
struct SyncSettings {
  AggregationSettings aggregation = {};
  ShardingSettings sharding = {};

  std::string variant() const { return variant_name(aggregation.method, aggregation.overlap); }
  bool operator==(const SyncSettings&) const = default;
};

/// With the default for each setting that the method does not read, so that equal jobs have equal settings.
SyncSettings without_unused_settings(const SyncSettings& sync);

/// By config key, the settings beside its variant that the job reads.
Json used_settings(const SyncSettings& sync);

/// "topk (aggregation.topk_fraction 0.01)"
std::string describe(const SyncSettings& sync);

/// `sync` with the method and the overlap of a variant, such as "fp16+overlap".
SyncSettings with_variant(SyncSettings sync, const std::string& variant);

struct SimulatedJob {
  JobCompute compute = {};
  JobJitter jitter = {};
  std::optional<PlanInputs> model = {};  ///< Its Plan under `sync` gives the collectives.
  SyncSettings sync = {};
  std::vector<ObservedCall> observed = {};  ///< Replayed if there is no `model`.
  int replica_workers = 1;                  ///< The workers must be a multiple of this.
  int most_workers = 0;                     ///< If not 0, nothing says what further replicas would send.
  LogSpread step_spread = {};               ///< Of the whole step, where its parts were not measured apart.
};

/// The mean of the greatest of `count` draws from sorted values.
double expected_greatest(const std::vector<double>& sorted, int count);

}  // namespace lockstep
