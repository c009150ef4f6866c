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
void count_operator(const at::RecordFunction& call, at::ObserverContext* /*context*/) {
  const std::string_view name = call.name();
  const bool convolves = name == "aten::_convolution";
  const bool multiplies = name == "aten::mm" || name == "aten::addmm" || name == "aten::bmm";
  if ((!convolves && !multiplies) || call.outputs().empty()) return;
  const at::Tensor& output = call.outputs()[0].toTensor();
  const at::Tensor weight = call.inputs()[name == "aten::addmm" ? 2 : 1].toTensor();
  const std::int64_t summed = convolves ? weight.numel() / weight.size(0) : weight.size(-2);
  const bool transposed = convolves && call.inputs()[6].toBool();
  counted_flops +=
      2 * static_cast<double>((transposed ? call.inputs()[0].toTensor() : output).numel() * summed);
}

}  // namespace

double forward_flops(const Model& model, const ModelRequest& request) {
  const at::NoGradGuard no_grad;
  const at::Tensor image =
      at::zeros({1, request.height, request.width, 3}, request.device).permute({0, 3, 1, 2});
  counted_flops = 0;
  const auto observer = at::addThreadLocalCallback(
      at::RecordFunctionCallback(nullptr, count_operator).needsInputs(true).needsOutputs(true));
  const auto remove = c10::make_scope_exit([&] { at::removeCallback(observer); });
  const at::Tensor scores = model.forward(image, {});
  if (scores.dim() != 2 || scores.size(0) != 1 || scores.size(1) < request.classes) {
    throw InputError("it turns one image into a tensor of shape {}, but the data has {} classes",
                     c10::str(scores.sizes()), request.classes);
  }
  return counted_flops;
}

}  // namespace lockstep
