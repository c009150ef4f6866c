#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/random.hpp"

namespace lockstep {

/// What one forward pass needs to know.
struct Pass {
  bool training = false;
  bool freeze_norm = false;  ///< Batch norm uses its running statistics even in training.
  bool tuned = false;        ///< Whether Lockstep's own kernels may be used.
  Random* random = nullptr;  ///< Given in training.
};

using Layer = std::function<at::Tensor(const at::Tensor&, const Pass&)>;
using TensorList = std::vector<std::pair<std::string, at::Tensor>>;

struct Model {
  std::string family;
  std::string id;         ///< For a file, a checksum of it.
  TensorList parameters;  ///< In the order of the forward pass.
  TensorList buffers;
  Layer forward;

  std::int64_t parameter_count() const;
};

struct ModelRequest {
  std::int64_t classes = 10;
  std::int64_t height = 32;
  std::int64_t width = 32;
  c10::Device device = c10::kCPU;
  std::optional<std::int64_t> seed =
      {};  ///< Without one the weights are zeros, which is enough for counting.
};

class Builder;

struct ModelEntry {
  std::string name;
  std::string family;
  std::function<Layer(Builder&)> build;
};

const std::vector<ModelEntry>& model_table();

/// Throws unless `name` is built in or is a file.
void check_model_name(const std::string& name);
Model make_model(const std::string& name, const ModelRequest& request);
Model load_torchscript(const std::string& path, const ModelRequest& request);

/// Two for each multiply-add of the convolutions and matrix products, for one image.
/// Throws if the model does not turn such an image into one score a class.
double forward_flops(const Model& model, const ModelRequest& request);

}  // namespace lockstep
