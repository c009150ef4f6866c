// A transformer's training, and how it is laid out over its workers.

#pragma once

#include <functional>

#include "catalog/model_shapes.hpp"
#include "core/json.hpp"
#include "core/names.hpp"
#include "record/mesh.hpp"
#include "record/shards.hpp"

namespace lockstep {

/// `selective` keeps the results of matrix products, and redoes norms, activations and attention's scores.
enum class Recompute : std::uint8_t { none, selective, full };
constexpr std::array<std::string_view, 3> recompute_names = {"none", "selective", "full"};
constexpr std::string_view name_of(Recompute recompute) {
  return recompute_names.at(static_cast<std::size_t>(recompute));
}

/// Takes one of recompute_names.
Recompute recompute_named(std::string_view name);

/// The ranks that meet in a collective. `data` share a copy of the parameters if those are sharded, and
/// `replicas` then join such groups. `ends` are a pipeline's first and last stage.
enum class Group : std::uint8_t {
  world,
  tensor,
  context,
  expert,
  data,
  replicas,
  expert_data,
  pipeline,
  ends
};
constexpr std::array<std::string_view, 9> group_names = {
    "world", "tensor", "context", "expert", "data", "replicas", "expert_data", "pipeline", "ends"};

/// `size` ranks, each `stride` after the last.
struct RankSet {
  int stride = 1;
  int size = 1;
};

/// The ranks are in Megatron's order: neighbours differ in tp, then in cp, dp and pp.
struct ParallelJob {
  std::string model = {};
  TransformerShape shape = {};
  std::int64_t sequence_length = 0;
  std::string precision = "bf16";  ///< Of the layers' matrix products.
  int workers = 1;
  std::int64_t batch_size = 1;  ///< Of a micro-batch.
  std::int64_t accumulate = 1;  ///< The micro-batches in a step.
  int tp = 1;
  int pp = 1;
  int vpp = 1;  ///< The interleaved chunks of a stage.
  int cp = 1;
  int ep = 1;  ///< Above 1, a rank holds whole experts. Otherwise tp splits each.
  bool sequence_parallel = false;
  ShardingSettings sharding = {};
  Recompute recompute = Recompute::none;

  int dp() const { return workers / (tp * pp * cp); }
  std::int64_t global_batch() const { return batch_size * accumulate * dp(); }
  double step_tokens() const {
    return static_cast<double>(global_batch()) * static_cast<double>(sequence_length);
  }

  /// The tokens of a micro-batch on one rank, and those whose norms and residuals it computes.
  double tokens() const {
    return static_cast<double>(batch_size) * static_cast<double>(sequence_length) / cp;
  }
  double stream_tokens() const { return tokens() / (sequence_parallel ? tp : 1); }

  /// Of an activation, and of a gathered parameter.
  double value_bytes() const { return precision == "fp32" || precision == "tf32" ? 4 : 2; }
  bool quantizes() const { return precision == "fp8" || precision == "fp4"; }

  /// A pipeline keeps its parameters gathered over all micro-batches, and so shards only its optimizer.
  bool gathers_each_pass() const {
    return sharding.shards_parameters() && pp == 1 && ranks(Group::data).size > 1;
  }

  // What one rank holds of a layer, and of the embedding.
  double query_width() const { return static_cast<double>(shape.query_width()) / tp; }
  double kv_width() const;
  double dense_parameters() const;
  double expert_parameters() const;
  double vocabulary() const;
  double embedding_parameters() const { return vocabulary() * static_cast<double>(shape.width); }
  bool head_has_parameters() const { return !shape.tied || pp > 1; }

  /// Chunk `c` lies on stage `c % pp`. If the layers do not divide evenly, the chunks nearest to the head and
  /// to the embedding have one less.
  std::int64_t chunk_layers(int chunk) const;
  std::int64_t stage_layers(int stage) const;

  /// One of these is the slowest, and one needs the most memory.
  std::vector<int> distinct_stages() const;

  RankSet ranks(Group group) const;

  /// Empty if the rank is in no such group.
  std::vector<int> members(Group group, int rank) const;
  Mesh mesh() const;

  /// Why it cannot be run. Empty if it can.
  std::string problem() const;
};

/// But for the padding of its vocabulary, and the like.
bool is_same_model(const TransformerShape& one, const TransformerShape& other);

/// Whether the two differ only in their workers and their layout.
bool does_same_work(const ParallelJob& one, const ParallelJob& other);

/// "fp8" for "mxfp8" and its other recipes, and so on. Throws an InputError for one that is not known.
std::string precision_named(std::string_view name);

/// Beside `hosts` and `gpu`, the columns by which a table gives a job.
const Names& job_columns();
Json columns_of(const ParallelJob& job);

/// The reverse. `model` is for cells that have no shape, and may be null. Throws an InputError, which does
/// not say where the cells are from.
ParallelJob job_in_columns(const Json& cells, const NamedShape* model);

}  // namespace lockstep
