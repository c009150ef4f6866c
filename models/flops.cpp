#include <ATen/core/grad_mode.h>
#include <ATen/ops/zeros.h>
#include <ATen/record_function.h>
#include <c10/util/ScopeExit.h>

#include <atomic>
#include <map>
#include <mutex>

#include "models/model.hpp"

namespace lockstep {
namespace {

using Arguments = std::vector<c10::IValue>;

/// An operator's multiply-adds, from its arguments and its first result.
using Formula = std::int64_t (*)(const Arguments&, const at::Tensor&);

/// How many vectors a tensor holds along its last dimension.
std::int64_t vectors_in(const at::Tensor& tensor) {
  return tensor.numel() / std::max<std::int64_t>(1, tensor.size(-1));
}

template <std::size_t right_factor>
std::int64_t product_cost(const Arguments& arguments, const at::Tensor& result) {
  return result.numel() * arguments[right_factor].toTensor().size(-2);
}

/// Each output element costs one filter. In a transposed convolution each input element does.
std::int64_t convolution_cost(const Arguments& arguments, const at::Tensor& result) {
  const at::Tensor& weight = arguments[1].toTensor();
  return (arguments[6].toBool() ? arguments[0].toTensor() : result).numel() *
         (weight.numel() / weight.size(0));
}

/// Each query meets each key, and then each value. As in PyTorch's counter, a causal mask saves nothing.
std::int64_t attention_cost(const Arguments& arguments, const at::Tensor& result) {
  const at::Tensor& keys = arguments[1].toTensor();
  return vectors_in(result) * keys.size(-2) * (keys.size(-1) + result.size(-1));
}

/// Four projections and the attention between them, which is self-attention wherever PyTorch fuses it.
std::int64_t attention_layer_cost(const Arguments& /*arguments*/, const at::Tensor& result) {
  return result.numel() * (4 * result.size(-1) + 2 * result.size(-2));
}

std::int64_t encoder_layer_cost(const Arguments& arguments, const at::Tensor& result) {
  const std::int64_t feed_forward = arguments[14].toTensor().numel() + arguments[16].toTensor().numel();
  return attention_layer_cost(arguments, result) + vectors_in(result) * feed_forward;
}

/// Every position passes through every weight matrix. A packed sequence has one more argument before those.
std::int64_t recurrent_cost(const Arguments& arguments, const at::Tensor& result) {
  std::int64_t weights = 0;
  for (const at::Tensor& tensor : arguments[arguments[3].isBool() ? 2 : 3].toTensorVector())
    weights += tensor.dim() == 2 ? tensor.numel() : 0;
  return vectors_in(result) * weights;
}

Formula formula_for(std::string_view name) {
  static const std::map<std::string_view, Formula> formulas = {
      {"aten::mm", product_cost<1>},
      {"aten::bmm", product_cost<1>},
      {"aten::addmm", product_cost<2>},
      {"aten::baddbmm", product_cost<2>},
      {"aten::_convolution", convolution_cost},
      {"aten::scaled_dot_product_attention", attention_cost},
      {"aten::_scaled_dot_product_flash_attention_for_cpu", attention_cost},
      {"aten::_scaled_dot_product_flash_attention", attention_cost},
      {"aten::_scaled_dot_product_efficient_attention", attention_cost},
      {"aten::_scaled_dot_product_cudnn_attention", attention_cost},
      {"aten::_native_multi_head_attention", attention_layer_cost},
      {"aten::_transformer_encoder_layer_fwd", encoder_layer_cost},
      {"aten::lstm", recurrent_cost},
      {"aten::gru", recurrent_cost},
      {"aten::rnn_tanh", recurrent_cost},
      {"aten::rnn_relu", recurrent_cost}};
  const auto found = formulas.find(name);
  return found == formulas.end() ? nullptr : found->second;
}

// The observers are plain functions, and a script may fork work to other threads.
std::mutex one_count_at_a_time;
std::atomic<std::int64_t> multiply_adds = 0;
thread_local bool within_counted_operator = false;

struct CountedCall : at::ObserverContext {
  Formula formula = nullptr;
  Arguments arguments;
};

/// An operator's inputs can be read only here, before it runs. What it calls in turn is part of its formula.
std::unique_ptr<at::ObserverContext> note_operator(const at::RecordFunction& call) {
  const Formula formula = within_counted_operator ? nullptr : formula_for(call.name());
  if (formula == nullptr) return nullptr;
  within_counted_operator = true;
  auto counted = std::make_unique<CountedCall>();
  counted->formula = formula;
  // From TorchScript, the inputs and the outputs are the interpreter's whole stack, with the operator's own
  // last.
  counted->arguments.assign(call.inputs().end() - call.num_inputs(), call.inputs().end());
  return counted;
}

void count_operator(const at::RecordFunction& call, at::ObserverContext* context) {
  const auto* counted = dynamic_cast<const CountedCall*>(context);
  if (counted == nullptr) return;
  within_counted_operator = false;
  if (call.outputs().size() < call.num_outputs()) return;  // It failed.
  const c10::IValue& result = call.outputs()[call.outputs().size() - call.num_outputs()];
  multiply_adds += counted->formula(counted->arguments, result.toTensor());
}

}  // namespace

double count_flops(const std::function<void()>& work) {
  const std::scoped_lock lock(one_count_at_a_time);
  multiply_adds = 0;
  const auto observer = at::addThreadLocalCallback(
      at::RecordFunctionCallback(note_operator, count_operator).needsInputs(true).needsOutputs(true));
  const auto remove = c10::make_scope_exit([&] { at::removeCallback(observer); });
  work();
  return 2 * static_cast<double>(multiply_adds);
}

double forward_flops(const Model& model, const ModelRequest& request) {
  if (model.counted_flops) return *model.counted_flops;
  const at::NoGradGuard no_grad;
  const at::Tensor image =
      at::zeros({1, request.height, request.width, 3}, request.device).permute({0, 3, 1, 2});
  return count_flops([&] { model.forward(image, {}); });
}

}  // namespace lockstep
