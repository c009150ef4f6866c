// What the user asks to have predicted.

#pragma once

#include "analyzer/analysis/prediction/fitted_job.hpp"
#include "analyzer/simulator/measured_network.hpp"
#include "catalog/gpus.hpp"

namespace lockstep {

/// One row of a list of cases. What it leaves out comes from the Scenarios.
struct AskedCase {
  int workers = 1;
  std::optional<int> hosts = {};
  std::optional<double> batch = {};  ///< Each worker's.
  std::string method = {};
  std::string sharding = {};
  std::optional<double> bandwidth_gbps = {};
  std::optional<double> measured_s = {};  ///< It is only set beside the prediction.
};

/// Either every combination of the lists, or the `cases`. An empty list means what was measured.
struct Scenarios {
  std::vector<int> workers = {};
  std::vector<double> bandwidths_gbps = {};
  Names methods = {};
  Names shardings = {};
  std::vector<double> batches = {};  ///< As `train.batch_size`, and so of all workers under strong scaling.
  std::vector<AskedCase> cases = {};

  std::optional<std::int64_t> shard_group_size = {};
  StatedLinks links = {};  ///< But for the bandwidth between hosts.
  StatedJob job = {};
  std::string backend = {};  ///< For a job that is only stated.
  std::optional<int> workers_per_host = {};
  const GpuSpec* gpu = nullptr;
  double efficiency = 0.7;
  bool holds_out = true;  ///< Whether to test the simulator on the runs too.
};

/// The settings to predict, without repeats. Those that a run has keep its other settings, such as each
/// `topk_fraction` that was run.
std::vector<SyncSettings> sync_choices(const Evidence& evidence, const Names& methods, const Names& shardings,
                                       std::optional<std::int64_t> group_size);

/// Rising. If the runs do not know their batch, this is only 1.
std::vector<double> measured_batches(const Evidence& evidence);

}  // namespace lockstep
