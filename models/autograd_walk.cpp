#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/variable.h>

#include <unordered_set>

#include "models/model.hpp"

namespace lockstep {

std::vector<bool> parameters_behind(const at::Tensor& result, const TensorList& parameters) {
  std::unordered_set<const torch::autograd::Node*> seen;
  std::vector<const torch::autograd::Node*> waiting = {result.grad_fn().get()};
  while (!waiting.empty()) {
    const torch::autograd::Node* node = waiting.back();
    waiting.pop_back();
    if (node == nullptr || !seen.insert(node).second) continue;
    for (const torch::autograd::Edge& edge : node->next_edges()) waiting.push_back(edge.function.get());
  }
  std::vector<bool> reached;
  for (const auto& [name, tensor] : parameters)
    reached.push_back(seen.contains(torch::autograd::impl::try_get_grad_accumulator(tensor).get()));
  return reached;
}

}  // namespace lockstep
