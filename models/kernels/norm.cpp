#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>
#include <torch/csrc/autograd/custom_function.h>

#include <cmath>

#include "models/kernels/avx2/kernels.hpp"
#include "models/kernels/convolutions.hpp"
#include "models/kernels/tuned.hpp"

namespace lockstep {
namespace {

constexpr std::int64_t norm_lanes = 8;

/// The rows of the tensor that holds each channel's figures.
enum Figure : std::uint8_t { mean_row, scale_row, bias_row, inverse_deviation_row, figure_rows };

std::int64_t pixels_in(const at::Tensor& images) { return images.numel() / images.size(1); }

void over_pixels(const at::Tensor& images,
                 const std::function<void(std::int64_t, std::int64_t, std::int64_t)>& work) {
  in_parts(pixels_in(images), at::get_num_threads(), work);
}

/// Two sums for each channel, over all pixels, divided by their number.
std::vector<double> channel_means(const at::Tensor& images,
                                  const std::function<void(std::int64_t, std::int64_t, double*)>& add) {
  const std::int64_t size = 2 * images.size(1);
  std::vector<double> parts(size * at::get_num_threads());
  over_pixels(images, [&](std::int64_t first, std::int64_t end, std::int64_t part) {
    add(first, end, &parts[part * size]);
  });
  std::vector<double> means(size);
  for (std::size_t at = 0; at < parts.size(); ++at)
    means[at % size] += parts[at] / static_cast<double>(pixels_in(images));
  return means;
}

avx2::NormRows rows_of(const at::Tensor& input, const at::Tensor& figures, bool relu) {
  const std::int64_t channels = input.size(1);
  const auto* values = figures.const_data_ptr<float>();
  return {channels,
          input.const_data_ptr<float>(),
          values + mean_row * channels,
          values + scale_row * channels,
          values + bias_row * channels,
          relu};
}

at::Tensor channel_figures(const at::Tensor& input, const NormCall& call) {
  const std::int64_t channels = input.size(1);
  const auto pixels = static_cast<double>(pixels_in(input));
  // Moments about a pixel from the middle, since those about zero would cancel where the mean is large.
  const auto* x = input.const_data_ptr<float>();
  const float* pivot = x + (input.size(2) / 2 * input.size(3) + input.size(3) / 2) * channels;
  std::vector<double> moments;
  if (call.learns)
    moments = channel_means(input, [&](std::int64_t first, std::int64_t end, double* sums) {
      avx2::add_moments({channels, x, pivot}, first, end, sums);
    });

  at::Tensor figures = at::empty({figure_rows, channels});
  auto out = figures.accessor<float, 2>();
  auto* running_mean = call.running_mean.data_ptr<float>();
  auto* running_variance = call.running_variance.data_ptr<float>();
  const auto* weight = call.weight.const_data_ptr<float>();
  const auto* bias = call.bias.const_data_ptr<float>();
  for (std::int64_t at = 0; at < channels; ++at) {
    double mean = running_mean[at];
    double variance = running_variance[at];
    if (call.learns) {
      mean = pivot[at] + moments[at];
      variance = std::max(moments[channels + at] - moments[at] * moments[at], 0.0);
      running_mean[at] += static_cast<float>(call.momentum * (mean - running_mean[at]));
      running_variance[at] +=
          static_cast<float>(call.momentum * (variance * pixels / (pixels - 1) - running_variance[at]));
    }
    out[mean_row][at] = static_cast<float>(mean);
    out[inverse_deviation_row][at] = static_cast<float>(1 / std::sqrt(variance + call.epsilon));
    out[scale_row][at] = weight[at] * out[inverse_deviation_row][at];
    out[bias_row][at] = bias[at];
  }
  return figures;
}

struct TunedNorm : torch::autograd::Function<TunedNorm> {
  /// The weight and the bias are in `call` too; as arguments they get their gradients.
  static at::Tensor forward(torch::autograd::AutogradContext* context, const at::Tensor& input,
                            const at::Tensor& /*weight*/, const at::Tensor& /*bias*/,
                            const std::optional<at::Tensor>& residual, const NormCall* call) {
    const at::Tensor figures = channel_figures(input, *call);
    at::Tensor output = empty_channels_last(input.sizes());
    over_pixels(input, [&](std::int64_t first, std::int64_t end, std::int64_t /*part*/) {
      avx2::normalize(rows_of(input, figures, call->relu), first, end,
                      residual ? residual->const_data_ptr<float>() : nullptr, output.data_ptr<float>());
    });
    context->save_for_backward({input, figures, residual && call->relu ? output : at::Tensor()});
    context->saved_data["relu"] = call->relu;
    context->saved_data["residual"] = residual.has_value();
    return output;
  }

  static std::vector<at::Tensor> backward(torch::autograd::AutogradContext* context,
                                          const std::vector<at::Tensor>& gradients) {
    const std::vector<at::Tensor> saved = context->get_saved_variables();
    const at::Tensor& input = saved[0];
    const at::Tensor gradient = gradients[0].contiguous(at::MemoryFormat::ChannelsLast);
    const auto* dy = gradient.const_data_ptr<float>();
    avx2::NormRows rows = rows_of(input, saved[1], context->saved_data["relu"].toBool());
    if (saved[2].defined()) rows.y = saved[2].const_data_ptr<float>();
    const std::int64_t channels = rows.channels;
    const std::vector<double> moments =
        channel_means(input, [&](std::int64_t first, std::int64_t end, double* sums) {
          avx2::add_gradient_moments(rows, first, end, dy, sums);
        });

    const bool has_residual = context->saved_data["residual"].toBool();
    std::vector<at::Tensor> results = {empty_channels_last(input.sizes()),
                                       at::empty({channels}),
                                       at::empty({channels}),
                                       has_residual ? empty_channels_last(input.sizes()) : at::Tensor(),
                                       {}};
    auto* weight_gradient = results[1].data_ptr<float>();
    auto* bias_gradient = results[2].data_ptr<float>();
    const float* inverse_deviation = saved[1].const_data_ptr<float>() + inverse_deviation_row * channels;
    const auto pixels = static_cast<double>(pixels_in(input));
    std::vector<float> means(2 * channels);
    for (std::int64_t at = 0; at < channels; ++at) {
      weight_gradient[at] = static_cast<float>(pixels * moments[channels + at] * inverse_deviation[at]);
      bias_gradient[at] = static_cast<float>(pixels * moments[at]);
      means[at] = static_cast<float>(moments[at]);
      means[channels + at] =
          static_cast<float>(moments[channels + at] * inverse_deviation[at] * inverse_deviation[at]);
    }
    over_pixels(input, [&](std::int64_t first, std::int64_t end, std::int64_t /*part*/) {
      avx2::normalize_backward(rows, first, end, dy, means.data(), results[0].data_ptr<float>(),
                               has_residual ? results[3].data_ptr<float>() : nullptr);
    });
    return results;
  }
};

}  // namespace

at::Tensor tuned_norm(const at::Tensor& input, const at::Tensor& residual, const NormCall& call) {
  if (!suits_tuned_kernels(input) || input.size(1) % norm_lanes != 0 || pixels_in(input) < 2) return {};
  if (residual.defined() && (!suits_tuned_kernels(residual) || residual.sizes() != input.sizes())) return {};
  if (!call.learns && at::GradMode::is_enabled()) return {};  // A frozen norm has another backward pass.
  return TunedNorm::apply(input, call.weight, call.bias,
                          residual.defined() ? std::optional(residual) : std::nullopt, &call);
}

}  // namespace lockstep
