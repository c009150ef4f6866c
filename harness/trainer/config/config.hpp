#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/error.hpp"
#include "core/json.hpp"
#include "record/methods.hpp"
#include "record/shards.hpp"

namespace lockstep {

// The defaults are here, but for those of `aggregation` and `sharding`, which are in record/. keys.cpp gives
// each field its key, its range and its meaning.

struct DataConfig {
  std::string path;
  std::int64_t synthetic_train_samples = 8192;
  std::int64_t synthetic_test_samples = 1024;
  std::vector<double> mean = {0.4914, 0.4822, 0.4465};
  std::vector<double> deviation = {0.2023, 0.1994, 0.2010};
  std::optional<std::int64_t> image_size = {};
  std::optional<double> test_fraction = {};
};

struct AugmentConfig {
  std::int64_t pad = 4;
  std::string pad_mode = "zeros";
  bool flip = true;
  std::int64_t cutout = 0;
};

struct TrainConfig {
  std::int64_t batch_size = 128;
  std::string scaling = "weak";
  std::int64_t accumulate = 1;
  std::optional<std::int64_t> epochs;
  std::optional<std::int64_t> max_steps;
  std::optional<std::int64_t> max_samples;
  std::optional<double> target_accuracy;
  std::int64_t warmup_steps = 3;
  std::int64_t evaluate_every = 1;
  double label_smoothing = 0;
  bool freeze_norm = false;
  std::optional<std::int64_t> sequence_length = {};
  std::optional<double> target_loss = {};
  std::optional<std::int64_t> evaluate_every_steps = {};
  bool activation_checkpointing = false;
};

/// A language model's sizes. One that is unset is the named model's own.
struct TransformerConfig {
  std::optional<std::int64_t> layers = {};
  std::optional<std::int64_t> heads = {};
  std::optional<std::int64_t> kv_heads = {};
  std::optional<std::int64_t> width = {};
  std::optional<std::int64_t> mlp_width = {};
  std::optional<std::int64_t> vocabulary = {};
  std::optional<std::int64_t> positions = {};
};

struct OptimizerConfig {
  std::string name = "sgd";
  double learning_rate = 0.02;
  double weight_decay = 1e-4;
  double momentum = 0.9;
  bool nesterov = false;
  std::vector<double> betas = {0.9, 0.999};
  double epsilon = 1e-8;
  std::string decay = "all";
  std::optional<double> clip_norm = {};
};

struct ScheduleConfig {
  std::string name = "constant";
  std::string unit = "epochs";
  bool scale_by_workers = false;
  double warmup = 0;
  double warmup_per_doubling = 0;
  std::optional<double> warmup_from;
  std::vector<double> milestones;
  std::vector<double> multipliers;
  double factor = 0.1;
  double min_rate = 0;
  std::int64_t patience = 1;
  double threshold = 0.01;
};

struct CollectivesConfig {
  std::vector<std::string> ops = {"all_reduce", "all_gather", "reduce_scatter", "broadcast", "all_to_all"};
  std::vector<std::string> dtypes = {"fp32", "fp16"};
  std::int64_t min_elements = 1;
  std::int64_t max_elements = 10'000'000;
  double growth = 10;
  std::int64_t repeats = 100;
  double seconds_per_size = 0.5;
  bool compute = false;
  std::optional<double> soak_s = {};
  bool links = false;
  double link_mb = 8;
  double link_s = 1;
  bool all_pairs = false;
  std::vector<std::string> cards = {};
};

struct RehearseConfig {
  std::string from;
  std::optional<double> compute_ms = {};
  std::optional<double> gradient_mb = {};
  std::optional<std::int64_t> layers = {};
  std::string model = {};
  std::int64_t tp = 1;
  std::int64_t pp = 1;
  std::int64_t vpp = 1;
  std::int64_t cp = 1;
  std::int64_t ep = 1;
  bool sequence_parallel = true;
  std::string recompute = "none";

  bool has_layout() const {
    return tp * pp > 1 || vpp * cp * ep > 1 || !sequence_parallel || recompute != "none";
  }
};

struct CheckpointConfig {
  std::optional<std::int64_t> every_epochs;
  std::optional<std::int64_t> every_steps;
};

struct InjectConfig {
  std::optional<std::int64_t> rank;
  std::string phase = "fwd_pass";
  double delay_ms = 0;
  bool flip_bit = false;
};

struct Config {
  std::string name;
  std::vector<std::string> tags;
  std::string task = "train";
  std::string model = "resnet20";
  std::string backend = "auto";
  std::string device = "auto";
  std::string precision = "fp32";
  std::string kernels = "tuned";
  bool cuda_graphs = false;
  std::int64_t seed = 1;
  std::optional<std::int64_t> threads;
  double timeout_s = 300;
  std::string interface;
  std::optional<double> cost_per_hour;
  std::optional<double> peak_tflops;
  std::optional<double> memory_limit_gb;
  bool save_weights = false;
  std::string initial_weights;
  TransformerConfig transformer;
  DataConfig data;
  AugmentConfig augment;
  TrainConfig train;
  OptimizerConfig optimizer;
  ScheduleConfig schedule;
  AggregationSettings aggregation;
  ShardingSettings sharding;
  CollectivesConfig collectives;
  RehearseConfig rehearse;
  CheckpointConfig checkpoint;
  InjectConfig inject;

  /// Where each given key came from: "resnet.yaml:12", or "--set".
  std::map<std::string, std::string> origins;

  /// An error about one key that says where the key was set.
  InputError error(const std::string& key, const std::string& problem) const {
    const auto origin = origins.find(key);
    return InputError("{}{}: {}", origin == origins.end() ? "" : origin->second + ": ", key, problem);
  }
};

}  // namespace lockstep
