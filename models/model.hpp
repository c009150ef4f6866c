#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/random.hpp"
#include "record/warning.hpp"

namespace lockstep {

/// What one forward pass needs to know.
struct Pass {
  bool training = false;
  bool freeze_norm = false;                      ///< Batch norm uses its running statistics even in training.
  bool tuned = false;                            ///< Whether Lockstep's own kernels may be used.
  Random* random = nullptr;                      ///< Given in training.
  std::vector<at::Tensor>* auxiliary = nullptr;  ///< Receives the scores of auxiliary classifiers.
};

using Layer = std::function<at::Tensor(const at::Tensor&, const Pass&)>;
using TensorList = std::vector<std::pair<std::string, at::Tensor>>;

/// What an auxiliary classifier's loss counts for beside the main one. It is the GoogLeNet paper's weight.
constexpr double auxiliary_loss_weight = 0.3;

/// A model as a chain of blocks, which is what full sharding gathers one at a time. Every pass runs every
/// block once, in order, and only a block's one output leads on to the next. The loss may still read the last
/// block's parameters.
struct Blocks {
  using Body = std::function<at::Tensor(const at::Tensor& input)>;
  using Runner = std::function<at::Tensor(std::size_t block, const at::Tensor& input, const Body& body)>;

  std::vector<std::size_t> ends;  ///< For each block, the place in Model::parameters after its last one.
  bool first_is_lookup = false;   ///< The first block is an embedding, whose backward pass reads no weights.
  bool last_reads_first =
      false;      ///< The last block uses the first one's parameters too, as a tied head does.
  Runner runner;  ///< Set by a strategy that has work to do around each block.
};

/// What a forward pass in fp32 keeps for its backward pass, for each image.
struct PassMemory {
  double kept_bytes = 0;
  double largest_bytes = 0;  ///< Of one of those tensors.
};

struct Model {
  std::string family;
  std::string id;         ///< For a file, or with initial weights, a checksum of those.
  TensorList parameters;  ///< Those that train, each once, in the order of the forward pass.
  TensorList buffers;
  Layer forward;
  std::shared_ptr<Blocks> blocks = std::make_shared<Blocks>();  ///< Without any for a model from a file.

  /// Makes the first values of one of `parameters`, on the CPU. Where this is set, the parameters themselves
  /// may be placeholders, so that a rank need never hold a whole model that it is going to shard.
  std::function<at::Tensor(std::size_t parameter)> initial_values;

  // Only a model from a file sets the rest.
  TensorList other_parameters;               ///< The frozen ones, and the further names of tied ones.
  std::function<TensorList()> read_buffers;  ///< Replaces `buffers`, since a script may assign new ones.
  std::optional<double> counted_flops;
  std::optional<PassMemory> measured_memory;
  bool channels_last = true;         ///< The memory format of the images and of the 4-D parameters.
  bool may_skip_parameters = false;  ///< Whether a pass may leave a parameter without a gradient.
  bool evaluates_in_training_mode = false;
  TensorList untrained_tensors;  ///< Whatever else a pass might write to, plain attributes too.
  std::string graph_obstacle;    ///< Why a graph cannot stand for its pass, to follow "because it".
  std::string unsaved_state;     ///< An attribute that its passes change, and that no checkpoint holds.
  std::vector<Warning> warnings;

  /// Makes `body` the next block. It owns the parameters that were added since the block before.
  Layer add_block(Layer body);

  /// From initial_values, or else the parameter as it is.
  at::Tensor initial_value_of(std::size_t parameter) const;

  /// Gives every placeholder memory of its own, and its first values.
  void materialize() const;

  TensorList current_buffers() const { return read_buffers ? read_buffers() : buffers; }

  /// Every tensor that PyTorch's `state_dict()` has, under each of its names.
  TensorList state_dict() const;

  /// As PyTorch counts them: frozen parameters too, and tied ones once.
  std::int64_t parameter_count() const;
  std::int64_t trainable_count() const;
};

/// Zeros of that shape that take no memory.
at::Tensor placeholder(at::IntArrayRef shape, c10::Device device);

struct ModelRequest {
  std::int64_t classes = 10;
  std::int64_t height = 32;
  std::int64_t width = 32;
  c10::Device device = c10::kCPU;
  std::optional<std::int64_t> seed =
      {};  ///< Without one the weights are zeros, which is enough for counting.
  bool freeze_norm = false;
  bool deferred = false;  ///< Leaves a built-in model's parameters as placeholders.
};

class Builder;

struct ModelEntry {
  std::string name;
  std::string family;
  std::function<Layer(Builder&)> build;
};

const std::vector<ModelEntry>& model_table();

/// Whether `name` is in model_table() or in language_model_table().
bool is_built_in_model(const std::string& name);

/// Throws unless `name` is built in or is a file.
void check_model_name(const std::string& name);

/// An image model. make_transformer() makes the language models.
Model make_model(const std::string& name, const ModelRequest& request);
Model load_torchscript(const std::string& path, const ModelRequest& request);

/// Seeds the generators that a pass on `device` draws from. A model on a GPU may use the CPU's too.
void seed_generators(c10::Device device, std::uint64_t seed);

/// Two for each multiply-add of the convolutions and matrix products, for one image.
double forward_flops(const Model& model, const ModelRequest& request);

/// The same count for the operators that `work` runs. A fused operator counts as the products that it fuses.
double count_flops(const std::function<void()>& work);

PassMemory pass_memory(const Model& model, const ModelRequest& request);

/// The same for what `forward` makes from that many images and leaves alive. It must hold on to its result.
PassMemory measure_pass_memory(const std::function<void()>& forward, std::int64_t images,
                               const std::vector<at::Tensor>& weights);

/// For each parameter, whether backpropagation from `result` would reach it. The host alone works this out.
std::vector<bool> parameters_behind(const at::Tensor& result, const TensorList& parameters);

}  // namespace lockstep
