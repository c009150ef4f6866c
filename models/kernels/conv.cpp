#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>
#include <torch/csrc/autograd/custom_function.h>

#include "models/kernels/convolutions.hpp"
#include "models/kernels/tuned.hpp"

namespace lockstep {
namespace {

const ConvAlgorithm& algorithm_at(std::int64_t index) {
  static const std::array algorithms = {winograd_algorithm(), patch_algorithm()};
  return algorithms.at(index);
}

struct TunedConv : torch::autograd::Function<TunedConv> {
  static at::Tensor forward(torch::autograd::AutogradContext* context, const at::Tensor& input,
                            const at::Tensor& weight, std::int64_t stride, std::int64_t algorithm) {
    context->save_for_backward({input, weight});
    context->saved_data["stride"] = stride;
    context->saved_data["algorithm"] = algorithm;
    return algorithm_at(algorithm).forward(input, weight, stride);
  }

  static std::vector<at::Tensor> backward(torch::autograd::AutogradContext* context,
                                          const std::vector<at::Tensor>& gradients) {
    const std::vector<at::Tensor> saved = context->get_saved_variables();
    const ConvAlgorithm& algorithm = algorithm_at(context->saved_data["algorithm"].toInt());
    const std::int64_t stride = context->saved_data["stride"].toInt();
    const at::Tensor gradient = gradients[0].contiguous(at::MemoryFormat::ChannelsLast);
    std::vector<at::Tensor> results(4);
    if (context->needs_input_grad(1))
      results[1] = algorithm.weight_gradient(gradient, saved[0], saved[1], stride);
    if (context->needs_input_grad(0))
      results[0] = algorithm.input_gradient(gradient, saved[0], saved[1], stride);
    return results;
  }
};

}  // namespace

bool has_tuned_kernels() {
#ifdef __x86_64__
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
#else
  return false;
#endif
}

bool suits_tuned_kernels(const at::Tensor& images) {
  const bool autocasts = !c10::impl::tls_is_dispatch_key_excluded(c10::DispatchKey::AutocastCPU);
  return images.is_cpu() && has_tuned_kernels() && !autocasts && images.scalar_type() == at::kFloat &&
         images.dim() == 4 && images.numel() > 0 && images.is_contiguous(at::MemoryFormat::ChannelsLast);
}

at::Tensor empty_channels_last(at::IntArrayRef shape) {
  return at::empty(shape, at::kFloat, at::MemoryFormat::ChannelsLast);
}

void in_parts(std::int64_t count, std::int64_t parts,
              const std::function<void(std::int64_t, std::int64_t, std::int64_t)>& work) {
  if (parts == 1) return work(0, count, 0);
  at::parallel_for(0, parts, 1, [&](std::int64_t first, std::int64_t end) {
    for (std::int64_t part = first; part < end; ++part)
      work(count * part / parts, count * (part + 1) / parts, part);
  });
}

at::Tensor tuned_conv(const at::Tensor& input, const at::Tensor& weight, std::int64_t stride) {
  if (!suits_tuned_kernels(input) || !suits_tuned_kernels(weight) || input.size(1) != weight.size(1) ||
      weight.size(2) != weight.size(3) || weight.size(2) % 2 == 0)
    return {};
  for (const std::int64_t algorithm : {0, 1}) {
    if (algorithm_at(algorithm).applies(input, weight, stride))
      return TunedConv::apply(input, weight, stride, algorithm);
  }
  return {};
}

}  // namespace lockstep
