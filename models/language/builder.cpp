#include "models/language/builder.hpp"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/empty.h>

#include <cmath>
#include <map>

namespace lockstep {
namespace {

constexpr double matrix_deviation = 0.02;

}  // namespace

TransformerBuilder::TransformerBuilder(Model& model, const TransformerRequest& request)
    : model_(model), request_(request) {}

at::Tensor TransformerBuilder::add_parameter(const std::string& name, FirstValues values) {
  model_.parameters.emplace_back(name, placeholder(values.sizes, request_.device));
  first_values_.push_back(std::move(values));
  return model_.parameters.back().second;
}

at::Tensor TransformerBuilder::matrix(const std::string& name, std::int64_t rows, std::int64_t columns) {
  return add_parameter(name, {{rows, columns}, 0, matrix_deviation});
}

at::Tensor TransformerBuilder::output_matrix(const std::string& name, std::int64_t rows,
                                             std::int64_t columns) {
  return add_parameter(name, {{rows, columns}, 0, matrix_deviation / std::sqrt(2 * shape().layers)});
}

at::Tensor TransformerBuilder::ones(const std::string& name, std::int64_t size) {
  return add_parameter(name, {{size}, 1, 0});
}

at::Tensor TransformerBuilder::bias(const std::string& name, std::int64_t size) {
  return shape().biases ? add_parameter(name, {{size}, 0, 0}) : at::Tensor();
}

void TransformerBuilder::add_block(Layer body) { chain_.push_back(model_.add_block(std::move(body))); }

void TransformerBuilder::add_transformer_block(BlockFunction body, BlockWeights weights) {
  add_block([body = std::move(body), weights = std::move(weights),
             checkpoints = request_.checkpoints_activations](const at::Tensor& input, const Pass& pass) {
    return checkpoints && at::GradMode::is_enabled() ? run_checkpointed(body, input, weights, pass.tuned)
                                                     : body(input, weights, pass.tuned);
  });
}

void TransformerBuilder::finish() {
  model_.blocks->first_is_lookup = true;
  model_.blocks->last_reads_first = shape().tied;
  model_.forward = [chain = std::move(chain_)](const at::Tensor& tokens, const Pass& pass) {
    at::Tensor values = tokens;
    for (const Layer& block : chain) values = block(values, pass);
    return values;
  };
  model_.initial_values = [all = std::move(first_values_), seed = request_.seed](std::size_t parameter) {
    const auto& [sizes, mean, deviation] = all.at(parameter);
    const at::Tensor values = at::empty(sizes, at::kFloat);
    if (deviation == 0) return values.fill_(mean);
    Random random(Purpose::model, {seed, static_cast<std::int64_t>(parameter)});
    return values.normal_(mean, deviation, at::detail::createCPUGenerator(random.next()));
  };
}

Model make_transformer(const TransformerRequest& request) {
  static const std::map<std::string_view, void (*)(TransformerBuilder&)> families = {
#define TRANSFORMER(name, family, entry) {#family, build_##family},
#include "catalog/transformers.def"
#undef TRANSFORMER
  };
  Model model{.family = std::string(request.shape.family)};
  TransformerBuilder builder(model, request);
  families.at(request.shape.family)(builder);
  builder.finish();
  return model;
}

}  // namespace lockstep
