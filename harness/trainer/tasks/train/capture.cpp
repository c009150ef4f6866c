#include "trainer/tasks/train/capture.hpp"

#include <ATen/CPUGeneratorImpl.h>

#include "core/text.hpp"

namespace lockstep {

InputError capture_refusal(const Config& config, const std::string& reason) {
  return config.error("cuda_graphs", fmt::format("the step of {} cannot be captured, because it {}; set "
                                                 "cuda_graphs: false",
                                                 printable(config.model), reason));
}

void refuse_host_decisions(const Config& config, const Workload& workload, const Batch& batch) {
  const Model& model = workload.model();
  if (!model.graph_obstacle.empty()) throw capture_refusal(config, model.graph_obstacle);
  if (model.may_skip_parameters) throw capture_refusal(config, "may leave parameters without a gradient");

  const at::Generator& generator = at::detail::getDefaultCPUGenerator();
  const at::Tensor state = generator.get_state();
  Random given(Purpose::model, {});
  Random unused = given;
  workload.forward(batch, given);
  if (given.next() != unused.next() || !generator.get_state().equal(state)) {
    throw capture_refusal(config,
                          "draws random numbers on the host, as stochastic depth does to choose its layers, "
                          "and every replay would repeat one draw");
  }
}

SavedState::SavedState(const Config& config, const Model& model, const Strategy& strategy) : config_(config) {
  NamedTensors tensors = strategy.shared_state();
  tensors.merge(strategy.own_state());
  for (const StateSlice& slice : strategy.sharded_state())
    tensors[fmt::format("{} from {}", slice.array, slice.first)] = slice.values;
  for (const auto& [name, tensor] : model.untrained_tensors) tensors["model." + name] = tensor;
  for (const auto& [name, tensor] : tensors)
    saved_.push_back(
        {name, tensor, tensor.detach().to(at::kCPU, tensor.scalar_type(), false, /*copy=*/true)});
}

void SavedState::restore() const {
  for (const auto& [name, tensor, values] : saved_) {
    if (tensor.sizes() != values.sizes()) throw capture_refusal(config_, "resizes " + printable(name));
    // A constant such as the result of expand() cannot be written to, and need not be.
    if (tensor.is_non_overlapping_and_dense() || !tensor.cpu().equal(values)) tensor.detach().copy_(values);
  }
}

Json describe_graphs(const std::vector<PhaseInfo>& phases, std::size_t count, double seconds) {
  Names captured;
  Names eager;
  for (std::size_t index = 0; index < phases.size(); ++index) {
    const bool is_eager = index == index_of(Phase::agg) || index == index_of(Phase::end);
    (is_eager ? eager : captured).push_back(phases[index].name);
  }
  return {{"captured", captured}, {"eager", eager}, {"count", count}, {"seconds", seconds}};
}

void warn_of_eager_compute(const TaskContext& task, const Plan& plan) {
  if (!plan.method().lossy || plan.method().local) return;
  task.warn(
      Flaw::eager_compression,
      fmt::format("cuda_graphs does not capture how the method {} encodes and decodes gradients, so the "
                  "host still launches those kernels one by one",
                  plan.method().name));
}

}  // namespace lockstep
