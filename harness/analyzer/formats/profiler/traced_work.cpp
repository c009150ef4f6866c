#include "analyzer/formats/profiler/traced_work.hpp"

#include <algorithm>

#include "analyzer/formats/profiler/event_fields.hpp"
#include "analyzer/formats/profiler/trace_limits.hpp"
#include "core/checksum.hpp"

namespace lockstep::profiler {
namespace {

/// An operator that applies a weight, and the places of its inputs.
struct LayerOperator {
  std::string_view name;
  std::size_t input;
  std::size_t weight;
};

constexpr auto layer_operators = std::to_array<LayerOperator>(
    {{"aten::linear", 0, 1}, {"aten::convolution", 0, 1}, {"aten::embedding", 1, 0}, {"aten::addmm", 1, 2}});

void add_bounded(std::set<std::uint32_t>& checksums, std::uint32_t checksum) {
  if (checksums.size() < limits::trace_kernel_names) checksums.insert(checksum);
}

std::string checksum_text(const std::set<std::uint32_t>& checksums) {
  return fmt::format("{:08x}", crc32_of(std::vector(checksums.begin(), checksums.end())));
}

}  // namespace

void TracedWork::add_operator(const EventFields& event) {
  if (event.name == "torch::autograd::AccumulateGrad")
    stored_gradient_bytes_ += event.input_bytes(0).value_or(0);
  if (!event.name.starts_with("aten::")) return;
  if (event.name.starts_with("aten::_scaled_dot_product_") && !event.name.ends_with("backward")) {
    constexpr std::size_t query_dimensions = 4;  // The batch, the heads, the sequence and a head's width.
    const std::vector<std::int64_t> query = event.input_shape(0);
    if (query.size() == query_dimensions && attended_batch_sizes_.size() < limits::trace_kernel_names)
      attended_batch_sizes_.insert(query.front());
  }
  if (layer_calls_.empty()) add_bounded(names_, crc32_of(event.name));
  if (event.name == "aten::mm" || event.name == "aten::bmm" || event.name == "aten::addmm") {
    const std::size_t left = event.name == "aten::addmm" ? 1 : 0;
    const std::vector<std::int64_t> right = event.input_shape(left + 1);
    double flops = right.empty() ? 0 : 2 * static_cast<double>(right.back());
    for (const std::int64_t size : event.input_shape(left)) flops *= static_cast<double>(size);
    product_flops_ += flops;
  }
  const auto* layer = std::ranges::find(layer_operators, event.name, &LayerOperator::name);
  if (layer == layer_operators.end()) return;
  const std::vector<std::int64_t> input = event.input_shape(layer->input);
  if (input.empty()) return;
  add_bounded(weight_shapes_, crc32_of(event.input_shape(layer->weight)));
  const bool is_batch_first =
      event.name == "aten::convolution" || (event.name == "aten::linear" && input.size() == 2);
  layer_calls_.push_back(
      {event.start.value_or(0), {input.front(), input.size() > 1 ? input[1] : 0}, is_batch_first});
}

void TracedWork::finish() { std::ranges::stable_sort(layer_calls_, {}, &LayerCall::start); }

// Sequences may come as [batch, length] or as [length, batch]. Attention always has the batch first.
std::optional<double> TracedWork::batch_size_in(Period step) const {
  const auto first = std::ranges::lower_bound(layer_calls_, step.start, {}, &LayerCall::start);
  if (first == layer_calls_.end() || first->start >= step.end) return std::nullopt;
  const auto [outer, inner] = first->leading_sizes;
  const bool is_outer = attended_batch_sizes_.contains(outer);
  const bool is_inner = attended_batch_sizes_.contains(inner) && inner != outer;
  if (first->is_batch_first) return static_cast<double>(outer);
  return is_outer == is_inner ? std::nullopt : std::optional(static_cast<double>(is_outer ? outer : inner));
}

void TracedWork::add_kernel(std::string_view name) { add_bounded(names_, crc32_of(name)); }

WorkSummary TracedWork::summary(std::size_t steps) const {
  if (layer_calls_.empty()) return {.identity = {{"workload.operators", checksum_text(names_)}}};
  steps = std::max<std::size_t>(steps, 1);
  return {.identity = {{"workload.layer_shapes", checksum_text(weight_shapes_)},
                       {"train.batch_size", layer_calls_.front().leading_sizes.front()}},
          .has_shapes = true,
          .layers_id = fmt::format("{} {}", checksum_text(weight_shapes_), layer_calls_.size() / steps),
          .step_flops = product_flops_ / static_cast<double>(steps),
          .step_gradient_bytes = stored_gradient_bytes_ / static_cast<double>(steps)};
}

}  // namespace lockstep::profiler
