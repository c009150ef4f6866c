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

 private:
  std::set<std::uint32_t> names_;
  std::set<std::uint32_t> weight_shapes_;
  std::optional<std::pair<double, std::int64_t>> first_layer_;  ///< When it ran, and its input's first size.
};

}  // namespace lockstep::profiler
