#include <ATen/core/grad_mode.h>
#include <ATen/ops/zeros.h>
#include <ATen/record_function.h>
#include <c10/util/ScopeExit.h>

#include "core/error.hpp"
#include "models/model.hpp"

namespace lockstep {
namespace {

thread_local double counted_flops = 0;

/// Each output element costs one multiply-add for each element of the dimension that is summed over.
/// A transposed convolution costs that for each input element instead.
struct Cost : at::ObserverContext {
  std::int64_t summed = 0;
  std::optional<std::int64_t> elements;
};

/// An operator's inputs can be read only here, before it runs.
std::unique_ptr<at::ObserverContext> note_operator(const at::RecordFunction& call) {
  const std::string_view name = call.name();
  const bool convolves = name == "aten::_convolution";
  if (!convolves && name != "aten::mm" && name != "aten::addmm" && name != "aten::bmm") return nullptr;
  const at::Tensor weight = call.inputs()[name == "aten::addmm" ? 2 : 1].toTensor();
  auto cost = std::make_unique<Cost>();
  cost->summed = convolves ? weight.numel() / weight.size(0) : weight.size(-2);
  if (convolves && call.inputs()[6].toBool()) cost->elements = call.inputs()[0].toTensor().numel();
  return cost;
}

void count_operator(const at::RecordFunction& call, at::ObserverContext* context) {
  const auto* cost = dynamic_cast<const Cost*>(context);
  if (cost == nullptr || call.outputs().empty()) return;
  counted_flops +=
      2 * static_cast<double>(cost->elements.value_or(call.outputs()[0].toTensor().numel()) * cost->summed);
}

}  // namespace

double forward_flops(const Model& model, const ModelRequest& request) {
  const at::NoGradGuard no_grad;
  const at::Tensor image =
      at::zeros({1, request.height, request.width, 3}, request.device).permute({0, 3, 1, 2});
  counted_flops = 0;
  const auto observer = at::addThreadLocalCallback(
      at::RecordFunctionCallback(note_operator, count_operator).needsInputs(true).needsOutputs(true));
  const auto remove = c10::make_scope_exit([&] { at::removeCallback(observer); });
  const at::Tensor scores = model.forward(image, {});
  if (scores.dim() != 2 || scores.size(0) != 1 || scores.size(1) < request.classes) {
    throw InputError("it turns one image into a tensor of shape {}, but the data has {} classes",
                     c10::str(scores.sizes()), request.classes);
  }
  return counted_flops;
}

}  // namespace lockstep
