#include "trainer/tasks/collectives/known_training.hpp"

#include <ATen/ops/arange.h>

#include <cmath>

namespace lockstep {

at::Tensor scattered_matrix(std::int64_t side, std::int64_t seed, c10::Device device) {
  constexpr std::int64_t prime = 16'777'213;  // Below 2^24, so that fp32 holds each remainder exactly.
  const at::Tensor places = at::arange(side * side, at::device(device).dtype(at::kLong)).add_(seed << 16);
  const at::Tensor mixed = places.mul(places).remainder_(prime).mul_(48'271).add_(places).remainder_(prime);
  return mixed.to(at::kFloat).div_(prime).sub_(0.5).view({side, side});
}

at::Tensor sum_of_bits(const at::Tensor& tensor) { return tensor.view(-1).view(at::kLong).sum(); }

std::vector<at::Tensor> train_known_steps(std::int64_t width, at::ScalarType half, c10::Device device,
                                          bool flip_bit) {
  constexpr int steps = 4;
  const double scale = 1 / std::sqrt(width);
  const at::Tensor inputs = scattered_matrix(width, 1, device);
  const at::Tensor targets = scattered_matrix(width, 2, device);
  const std::array weights = {scattered_matrix(width, 3, device).mul_(scale),
                              scattered_matrix(width, 4, device).mul_(scale)};
  std::vector<at::Tensor> sums;
  for (int step = 0; step < steps; ++step) {
    const at::ScalarType type = step % 2 == 0 ? at::kFloat : half;
    const at::Tensor batch = inputs.to(type);
    const at::Tensor last_layer = weights[1].to(type);
    const at::Tensor hidden = batch.mm(weights[0].to(type)).relu();
    const at::Tensor error = hidden.mm(last_layer).sub(targets.to(type));
    const at::Tensor hidden_error = error.mm(last_layer.t()).mul(hidden.sign());
    const std::array gradients = {batch.t().mm(hidden_error), hidden.t().mm(error)};
    for (const std::size_t layer : {0, 1}) {
      weights.at(layer).sub_(gradients.at(layer).to(at::kFloat), scale * scale);
      if (flip_bit && step == 1 && layer == 0)
        weights[0].view(at::kInt)[width / 2][width / 3].bitwise_xor_(1);
      sums.push_back(sum_of_bits(weights.at(layer)));
    }
  }
  return sums;
}

}  // namespace lockstep
