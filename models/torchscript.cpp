#include <torch/csrc/jit/python/update_graph_executor_opt.h>
#include <torch/csrc/jit/serialization/import.h>

#include <set>

#include "core/checksum.hpp"
#include "core/error.hpp"
#include "core/files.hpp"
#include "models/model.hpp"

namespace lockstep {
namespace {

void set_script_mode(torch::jit::Module& module, const Pass& pass) {
  module.train(pass.training);
  if (!pass.training || !pass.freeze_norm) return;
  for (torch::jit::Module part : module.modules()) {
    if (part.hasattr("running_mean")) part.eval();
  }
}

}  // namespace

Model load_torchscript(const std::string& path, const ModelRequest& request) {
  const std::string bytes = read_file(path, std::size_t{1} << 36);
  torch::jit::Module module;
  try {
    module = torch::jit::load(path, request.device);
  } catch (const std::exception&) {
    throw InputError(
        "'{}' is not a TorchScript file that this LibTorch reads; save it with "
        "torch.jit.script(model).save(...), not torch.save",
        path);
  }
  Model model{.family = "torchscript", .id = fmt::format("{:08x}", crc32_of(bytes))};
  std::set<const void*> seen;  // Tied weights appear under each of their names.
  for (const auto& parameter : module.named_parameters()) {
    if (!parameter.value.requires_grad() || parameter.value.numel() == 0 ||
        !seen.insert(parameter.value.unsafeGetTensorImpl()).second)
      continue;
    if (parameter.value.scalar_type() != at::kFloat)
      throw InputError("'{}': {} is not float32; save the model so, and set precision", path, parameter.name);
    model.parameters.emplace_back(parameter.name, parameter.value);
  }
  if (model.parameters.empty()) throw InputError("'{}' has no parameters to train; was it frozen?", path);
  for (const auto& buffer : module.named_buffers()) model.buffers.emplace_back(buffer.name, buffer.value);

  model.forward = [module, mode = std::optional<bool>()](const at::Tensor& images, const Pass& pass) mutable {
    // The optimizing executor recompiles after some steps, and fuses away the order of the gradients.
    const torch::jit::GraphOptimizerEnabledGuard as_written(false);
    if (std::exchange(mode, pass.training) != pass.training) set_script_mode(module, pass);
    const c10::IValue scores = module.forward({images});
    if (!scores.isTensor()) throw InputError("its forward method must return one tensor of class scores");
    return scores.toTensor();
  };
  return model;
}

}  // namespace lockstep
