// A trace names neither its model nor its batch, so these tell its job from other jobs.

#pragma once

#include <optional>
#include <set>
#include <string_view>

#include "core/json.hpp"

namespace lockstep::profiler {

struct EventFields;

class TracedWork {
 public:
  void add_operator(const EventFields& event);
  void add_kernel(std::string_view name);

  /// Whether the layers' sizes and the batch size are known, as they are with record_shapes.
  bool has_shapes() const { return first_layer_.has_value(); }

  /// Keys for Identity::workload. Without shapes, jobs are alike only if they ran the very same operators and
  /// kernels, which a new PyTorch may change.
  Json identity() const;

  /// Equal for ranks that applied layers of the same shapes equally often in each of their `steps`.
  std::string layers_id(std::size_t steps) const;
  double product_flops() const { return product_flops_; }

 private:
  std::size_t layer_calls_ = 0;
  double product_flops_ = 0;
  std::set<std::uint32_t> names_;
  std::set<std::uint32_t> weight_shapes_;
  std::optional<std::pair<double, std::int64_t>> first_layer_;  ///< When it ran, and its input's first size.
};

}  // namespace lockstep::profiler
