// The parts of load_torchscript().

#pragma once

#include <torch/csrc/jit/api/module.h>

#include <set>

#include "models/model.hpp"

namespace lockstep {

/// If the file is not TorchScript, the error says what it is and what to save instead.
torch::jit::Module open_script(const std::string& path, std::string_view bytes, c10::Device device);

/// The cause of a failure, without TorchScript's traceback.
std::string script_failure(const std::exception& error);

/// What a module's code shows without being run.
struct ScriptCode {
  /// The kinds of layer, such as "dropout", that a trace has fixed in training mode, and in evaluation mode.
  std::set<std::string> always_training;
  std::set<std::string> never_training;
  bool has_traced_code = false;     ///< Of its user's own, in which an `if self.training` has left no sign.
  bool reads_strides = false;       ///< Its results depend on the memory format.
  bool branches_on_values = false;  ///< Which layers run may differ between steps and between ranks.
  bool assigns_attributes = false;  ///< It keeps state on the host, such as a counter or a new tensor.
  std::string plain_state;          ///< One of those attributes that is no buffer, if there is any.
  bool forks = false;
};

ScriptCode inspect_script(const torch::jit::Module& module);

/// The tensors in what `forward` returned, under names such as `output`, `output[1]` and `output.logits`.
TensorList tensors_in_output(const c10::IValue& output, const std::string& name = "output");

/// What each of those tensors is used for.
struct OutputRoles {
  std::string scores;
  std::vector<std::string> auxiliary;
  std::vector<std::string> ignored;
};

/// `outputs` are from a training pass on `images` images. Throws unless they hold one score for each class.
OutputRoles assign_roles(const TensorList& outputs, const TensorList& parameters, std::int64_t images,
                         std::int64_t classes);

/// Returns the class scores, and adds the auxiliary classifiers' to `auxiliary` if that is given.
at::Tensor pick_scores(const TensorList& outputs, const OutputRoles& roles,
                       std::vector<at::Tensor>* auxiliary);

/// Calls a module as Python's `module(images)` does, in the mode that the pass asks for.
class ScriptCaller {
 public:
  explicit ScriptCaller(const torch::jit::Module& module);
  TensorList operator()(const at::Tensor& images, const Pass& pass);

 private:
  void set_mode(const Pass& pass);

  torch::jit::Module module_;
  /// Scripting drops an override of train(), but keeps the modes that the override has set.
  std::vector<torch::jit::Module> frozen_;
  std::optional<bool> training_;
};

/// What a few passes over made-up images show.
struct ScriptProbe {
  OutputRoles roles;
  std::int64_t outputs = 0;  ///< Scores for each image.
  std::vector<std::string> unused_parameters;
  bool takes_one_image = true;  ///< A model that calls `squeeze()`, for one, needs two or more.
  double flops = 0;
  PassMemory memory;
};

/// Trains and evaluates a copy, so the module's state stays as it was saved. Throws if either fails.
ScriptProbe probe_script(const torch::jit::Module& module, const ModelRequest& request, bool channels_last);

/// The parameters that train, each once. The others are added to `others` if that is given.
TensorList trainable_parameters(const torch::jit::Module& module, TensorList* others = nullptr);

}  // namespace lockstep
