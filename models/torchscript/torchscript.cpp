#include <ATen/ops/cat.h>
#include <fmt/ranges.h>
#include <torch/csrc/jit/python/update_graph_executor_opt.h>

#include <algorithm>

#include "core/checksum.hpp"
#include "core/error.hpp"
#include "core/files.hpp"
#include "models/torchscript/script.hpp"

namespace lockstep {
namespace {

std::string first_few(const std::vector<std::string>& names) {
  constexpr std::ptrdiff_t shown = 3;
  if (std::ssize(names) <= shown) return fmt::format("{}", fmt::join(names, ", "));
  return fmt::format("{} and {} more", fmt::join(names.begin(), names.begin() + shown, ", "),
                     std::ssize(names) - shown);
}

/// Pairs of tensors whose memory overlaps, of which one trains. Parameters move into one flat buffer, which
/// parts them.
std::vector<std::string> memory_sharers(const torch::jit::Module& module) {
  struct Extent {
    std::uintptr_t begin;
    std::uintptr_t end;
    std::string name;
    at::Tensor tensor;
  };
  std::vector<Extent> extents;
  for (const auto& [name, value] : module.named_attributes()) {
    const at::Tensor tensor = value.isTensor() ? value.toTensor() : at::Tensor();
    if (!tensor.defined() || !tensor.has_storage() || tensor.numel() == 0) continue;
    std::int64_t last = 0;
    for (std::int64_t axis = 0; axis < tensor.dim(); ++axis)
      last += (tensor.size(axis) - 1) * tensor.stride(axis);
    const auto begin = reinterpret_cast<std::uintptr_t>(tensor.const_data_ptr());
    extents.push_back({begin, begin + (last + 1) * tensor.itemsize(), name, tensor});
  }
  std::ranges::stable_sort(extents, {}, &Extent::begin);
  std::vector<std::string> pairs;
  for (auto one = extents.begin(); one != extents.end(); ++one) {
    for (auto other = one + 1; other != extents.end() && other->begin < one->end; ++other) {
      if (!one->tensor.is_same(other->tensor) &&
          (one->tensor.requires_grad() || other->tensor.requires_grad()))
        pairs.push_back(fmt::format("{} with {}", other->name, one->name));
    }
  }
  return pairs;
}

void take_parameters(const torch::jit::Module& module, Model& model) {
  model.parameters = trainable_parameters(module, &model.other_parameters);
  if (model.parameters.empty())
    throw InputError(
        "it has no parameters to train; save it without torch.jit.freeze, and with requires_grad on");
  for (const auto& [name, tensor] : model.parameters) {
    if (tensor.scalar_type() != at::kFloat)
      throw InputError("{} is not float32; save the model so, and set precision", name);
  }
  if (const std::vector<std::string> sharing = memory_sharers(module); !sharing.empty()) {
    throw InputError(
        "separate tensors share a parameter's memory ({}), which training here would end; to tie them, use "
        "one Parameter in both places",
        first_few(sharing));
  }
}

void take_buffers(const torch::jit::Module& module, Model& model) {
  model.read_buffers = [module] {
    TensorList buffers;
    for (const auto& buffer : module.named_buffers()) buffers.emplace_back(buffer.name, buffer.value);
    return buffers;
  };
  // Averaging and resuming write to the buffers, and the result of `expand()` cannot be written to.
  for (const auto& [name, buffer] : model.read_buffers()) {
    if (!buffer.is_non_overlapping_and_dense()) buffer.set_data(buffer.contiguous());
  }
}

/// Channels-last is the faster format for convolutions, so it is used unless the model cannot take it.
ScriptProbe choose_memory_format(const torch::jit::Module& module, const ScriptCode& code,
                                 const ModelRequest& request, Model& model) {
  std::string reason = "calls as_strided, whose result depends on the memory format";
  if (!code.reads_strides) {
    try {
      return probe_script(module, request, /*channels_last=*/true);
    } catch (const InputError&) {
      // If the format is not the cause, the next probe fails too, and its error is the one to show.
      reason = "fails on channels-last tensors, most often in a .view() that could be a .reshape()";
    }
  }
  model.channels_last = false;
  model.warnings.push_back(
      {Flaw::contiguous_input,
       fmt::format("the model {}, so its images and weights are contiguous (NCHW), which is often slower",
                   reason)});
  return probe_script(module, request, /*channels_last=*/false);
}

/// A trace keeps the one mode in which it was made.
void check_trace(const torch::jit::Module& module, const ScriptCode& code, const ModelRequest& request,
                 Model& model) {
  if (request.freeze_norm && code.always_training.contains("batch norm")) {
    throw InputError(
        "it was traced in training mode, so train.freeze_norm cannot freeze its batch norm; save it with "
        "torch.jit.script");
  }
  const auto with_own_code = [&](std::set<std::string> parts) {
    if (code.has_traced_code) parts.insert("any `if self.training`");
    return fmt::to_string(fmt::join(parts, " and "));
  };
  if (code.always_training.empty() && !module.is_training() && !with_own_code(code.never_training).empty()) {
    throw InputError(
        "it was traced, and the trace keeps {} in evaluation mode, so its steps would not be those of "
        "training; call "
        "model.train() before torch.jit.trace, or save it with torch.jit.script",
        with_own_code(code.never_training));
  }
  std::vector<std::string> effects;
  model.evaluates_in_training_mode = !with_own_code(code.always_training).empty();
  if (model.evaluates_in_training_mode)
    effects.push_back(with_own_code(code.always_training) +
                      " in training mode, so the run has no test accuracy");
  if (!code.never_training.empty())
    effects.push_back(fmt::format("{} in evaluation mode, also in the timed training steps",
                                  fmt::join(code.never_training, " and ")));
  if (effects.empty()) return;
  model.warnings.push_back(
      {Flaw::traced_mode,
       fmt::format(
           "the model was traced, and the trace keeps {}; save it with torch.jit.script to get both modes",
           fmt::join(effects, ", and "))});
}

void check_outputs(const ScriptProbe& probe, const ModelRequest& request, Model& model) {
  if (probe.outputs > request.classes) {
    model.warnings.push_back(
        {Flaw::extra_classes,
         fmt::format(
             "the model scores {} classes and the data has {}; all of its head is trained, counted and sent",
             probe.outputs, request.classes)});
  }
  const OutputRoles& roles = probe.roles;
  if (roles.auxiliary.empty() && roles.ignored.empty()) return;
  std::string text =
      fmt::format("the model returns several tensors, and {} is taken as its scores", roles.scores);
  if (!roles.auxiliary.empty()) {
    text += fmt::format("; the training loss adds {} times the cross-entropy of {}", auxiliary_loss_weight,
                        first_few(roles.auxiliary));
  }
  if (!roles.ignored.empty()) text += "; the loss leaves out " + first_few(roles.ignored);
  model.warnings.push_back({Flaw::several_outputs, text});
}

void check_usage(const ScriptCode& code, const ScriptProbe& probe, Model& model) {
  if (!code.branches_on_values && probe.unused_parameters.size() == model.parameters.size())
    throw InputError(
        "its scores depend on no parameter that trains; look for detach() or torch.no_grad() in it");
  model.may_skip_parameters = code.branches_on_values || !probe.unused_parameters.empty();
  if (!model.may_skip_parameters) return;
  const std::string finding = code.branches_on_values
                                  ? "the model branches on values, so a step may skip parameters"
                                  : "no gradient reaches " + first_few(probe.unused_parameters);
  model.warnings.push_back(
      {Flaw::unused_parameters,
       finding + "; as with DDP's find_unused_parameters, a small all-reduce in each step finds "
                 "the unused ones, which stay as they are"});
}

void note_what_graphs_need(const torch::jit::Module& module, const ScriptCode& code, Model& model) {
  if (code.forks) model.graph_obstacle = "calls torch.jit.fork, whose work would run outside the capture";
  if (code.branches_on_values) model.graph_obstacle = "branches on values, and a graph would keep one branch";
  if (code.assigns_attributes)
    model.graph_obstacle = "assigns to its own attributes, which a replay would not do";
  for (const auto& [name, value] : module.named_attributes()) {
    for (const auto& [place, tensor] : tensors_in_output(value, name)) {
      if (tensor.defined() && !tensor.requires_grad()) model.untrained_tensors.emplace_back(place, tensor);
    }
  }
}

Model adopt_script(const torch::jit::Module& module, const ModelRequest& request) {
  if (!module.find_method("forward")) throw InputError("it has no forward method");
  Model model{.family = "torchscript"};
  take_parameters(module, model);
  take_buffers(module, model);
  const ScriptCode code = inspect_script(module);
  check_trace(module, code, request, model);
  const ScriptProbe probe = choose_memory_format(module, code, request, model);
  check_outputs(probe, request, model);
  check_usage(code, probe, model);
  note_what_graphs_need(module, code, model);
  model.unsaved_state = code.plain_state;
  model.counted_flops = probe.flops;
  model.measured_memory = probe.memory;
  model.forward = [caller = ScriptCaller(module), probe](const at::Tensor& images, const Pass& pass) mutable {
    if (probe.takes_one_image || pass.training || images.size(0) > 1)
      return pick_scores(caller(images, pass), probe.roles, pass.auxiliary);
    // The test set's last batch may be a single image.
    return pick_scores(caller(at::cat({images, images}), pass), probe.roles, nullptr).narrow(0, 0, 1);
  };
  return model;
}

}  // namespace

ScriptCaller::ScriptCaller(const torch::jit::Module& module) : module_(module) {
  for (const torch::jit::Module& part : module.modules()) {
    if (module.is_training() && !part.is_training()) frozen_.push_back(part);
  }
}

void ScriptCaller::set_mode(const Pass& pass) {
  module_.train(pass.training);
  for (torch::jit::Module& part : frozen_) part.setattr("training", false);
  for (torch::jit::Module part : module_.modules()) {
    if (pass.freeze_norm && part.hasattr("running_mean")) part.eval();
  }
}

TensorList ScriptCaller::operator()(const at::Tensor& images, const Pass& pass) {
  // The optimizing executor recompiles after some steps, and fuses away the order of the gradients.
  const torch::jit::GraphOptimizerEnabledGuard as_written(false);
  if (std::exchange(training_, pass.training) != pass.training) set_mode(pass);
  return tensors_in_output(module_({images}));  // Unlike forward(), this runs the module's hooks.
}

TensorList trainable_parameters(const torch::jit::Module& module, TensorList* others) {
  TensorList trainable;
  std::set<const void*> seen;  // Tied weights appear under each of their names.
  for (const auto& [name, tensor] : module.named_parameters()) {
    if (tensor.requires_grad() && tensor.numel() > 0 && seen.insert(tensor.unsafeGetTensorImpl()).second) {
      trainable.emplace_back(name, tensor);
    } else if (others != nullptr) {
      others->emplace_back(name, tensor);
    }
  }
  return trainable;
}

Model load_torchscript(const std::string& path, const ModelRequest& request) {
  const std::string bytes = read_file(path, std::size_t{1} << 36);
  const torch::jit::Module module = open_script(path, bytes, request.device);
  try {
    Model model = adopt_script(module, request);
    model.id = fmt::format("{:08x}", crc32_of(bytes));
    return model;
  } catch (const InputError& error) {
    throw InputError("'{}': {}", path, error.what());
  }
}

}  // namespace lockstep
