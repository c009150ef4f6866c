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
  if (!event.name.starts_with("aten::")) return;
  if (!has_shapes()) add_bounded(names_, crc32_of(event.name));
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
  ++layer_calls_;
  add_bounded(weight_shapes_, crc32_of(event.input_shape(layer->weight)));
  const double start = event.start.value_or(0);
  if (!first_layer_ || start < first_layer_->first) first_layer_ = {start, input.front()};
}

void TracedWork::add_kernel(std::string_view name) { add_bounded(names_, crc32_of(name)); }

std::string TracedWork::layers_id(std::size_t steps) const {
  return fmt::format("{} {}", checksum_text(weight_shapes_), layer_calls_ / steps);
}

Json TracedWork::identity() const {
  if (!first_layer_) return {{"workload.operators", checksum_text(names_)}};
  return {{"workload.layer_shapes", checksum_text(weight_shapes_)},
          {"train.batch_size", first_layer_->second}};
}

}  // namespace lockstep::profiler
