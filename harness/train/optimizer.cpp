#include "train/optimizer.hpp"

#include <ATen/ops/_fused_adam.h>
#include <ATen/ops/_fused_adamw.h>
#include <ATen/ops/_fused_sgd.h>
#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>

namespace lockstep {

Optimizer::Optimizer(OptimizerConfig config, const FlatParameters& flat)
    : config_(std::move(config)), parameters_(flat.parameters()), gradients_(flat.gradients()) {
  if (config_.name != "sgd") {
    state_ = {{"adam.mean", at::zeros_like(parameters_)},
              {"adam.square", at::zeros_like(parameters_)},
              {"adam.steps", at::zeros({}, parameters_.options())}};
  } else if (config_.momentum > 0) {
    // From zeros, the first step leaves the gradient here, which is how PyTorch begins.
    state_["sgd.momentum"] = at::zeros_like(parameters_);
  }
}

void Optimizer::step(double rate, const std::optional<at::Tensor>& skip) {
  config_.name == "sgd" ? step_sgd(rate, skip) : step_adam(rate, skip);
}

void Optimizer::step_sgd(double rate, const std::optional<at::Tensor>& skip) {
  std::vector<at::Tensor> momentum;
  if (config_.momentum > 0) momentum.push_back(state_.at("sgd.momentum"));
  at::_fused_sgd_(parameters_, gradients_, momentum, config_.weight_decay, config_.momentum, rate,
                  /*dampening=*/0, config_.nesterov, /*maximize=*/false, /*is_first_step=*/false,
                  /*grad_scale=*/std::nullopt, skip);
}

void Optimizer::step_adam(double rate, const std::optional<at::Tensor>& skip) {
  const at::Tensor& steps = state_.at("adam.steps");
  const at::Tensor& mean = state_.at("adam.mean");
  const at::Tensor& square = state_.at("adam.square");
  steps.add_(1);
  if (config_.name == "adam") {
    at::_fused_adam_(parameters_, gradients_, mean, square, {}, steps, rate, config_.betas[0],
                     config_.betas[1], config_.weight_decay, config_.epsilon, /*amsgrad=*/false,
                     /*maximize=*/false, std::nullopt, skip);
  } else {
    at::_fused_adamw_(parameters_, gradients_, mean, square, {}, steps, rate, config_.betas[0],
                      config_.betas[1], config_.weight_decay, config_.epsilon, /*amsgrad=*/false,
                      /*maximize=*/false, std::nullopt, skip);
  }
  if (skip) steps.sub_(*skip);
}

}  // namespace lockstep
