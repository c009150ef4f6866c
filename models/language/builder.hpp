#pragma once

#include "models/language/transformer.hpp"

namespace lockstep {

/// A block's parameters. One that the model lacks, such as a bias, is undefined.
using BlockWeights = std::vector<at::Tensor>;

/// Reads its parameters from `weights` alone, so that checkpointing can run it again on aliases of them.
using BlockFunction =
    std::function<at::Tensor(const at::Tensor& input, const BlockWeights& weights, bool tuned)>;

/// Registers a transformer's parameters with the model in the order made, and chains its blocks.
class TransformerBuilder {
 public:
  TransformerBuilder(Model& model, const TransformerRequest& request);

  const TransformerShape& shape() const { return request_.shape; }

  /// Normal, with GPT-2's deviation of 0.02.
  at::Tensor matrix(const std::string& name, std::int64_t rows, std::int64_t columns);

  /// The same for a matrix whose output is added to the residual stream, less by the root of their number.
  at::Tensor output_matrix(const std::string& name, std::int64_t rows, std::int64_t columns);

  /// A norm's weight.
  at::Tensor ones(const std::string& name, std::int64_t size);

  /// Undefined in a model without biases.
  at::Tensor bias(const std::string& name, std::int64_t size);

  /// Ends a block of the chain. It owns the parameters that were made since the block before.
  void add_block(Layer body);

  /// The same for one of the repeated blocks, which checkpointing applies to.
  void add_transformer_block(BlockFunction body, BlockWeights weights);

  /// Gives the model its forward pass and its first values.
  void finish();

 private:
  struct FirstValues {
    std::vector<std::int64_t> sizes;
    double mean;
    double deviation;
  };

  at::Tensor add_parameter(const std::string& name, FirstValues values);

  Model& model_;
  TransformerRequest request_;
  std::vector<FirstValues> first_values_;
  std::vector<Layer> chain_;
};

#define TRANSFORMER(name, family, entry) void build_##family(TransformerBuilder& builder);
#include "catalog/transformers.def"
#undef TRANSFORMER

/// The same result as `body` gives, keeping only the input for the backward pass, which runs `body` again.
at::Tensor run_checkpointed(const BlockFunction& body, const at::Tensor& input, const BlockWeights& weights,
                            bool tuned);

}  // namespace lockstep
