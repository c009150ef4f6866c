// A trace names neither its model nor its batch. The shapes of its operators' inputs show something of both.

#pragma once

#include <array>
#include <deque>
#include <optional>
#include <set>
#include <string_view>

#include "analyzer/formats/profiler/periods.hpp"
#include "core/json.hpp"

namespace lockstep::profiler {

struct EventFields;

/// What is kept of them once the steps are built.
struct WorkSummary {
  /// Keys for Identity::workload. Without shapes, jobs are alike only if they ran the very same operators and
  /// kernels, which a new PyTorch may change.
  Json identity = {};
  bool has_shapes = false;         ///< As with record_shapes. The rest needs them.
  std::string layers_id = {};      ///< Equal for ranks that apply layers of the same shapes equally often.
  double step_flops = 0;           ///< Of its matrix products.
  double step_gradient_bytes = 0;  ///< Of the gradients that autograd stores, in all of a step's passes.
};

class TracedWork {
 public:
  void add_operator(const EventFields& event);
  void add_kernel(std::string_view name);

  /// Call it after the last operator.
  void finish();

  /// The samples that the first layer is given in the step's first pass, where its input's shape is sure to
  /// show them.
  std::optional<double> batch_size_in(Period step) const;

  WorkSummary summary(std::size_t steps) const;

 private:
  struct LayerCall {
    double start = 0;
    std::array<std::int64_t, 2> leading_sizes = {};  ///< Of its input.
    bool is_batch_first = false;                     ///< Whether it must be, as for a convolution.
  };

  std::deque<LayerCall> layer_calls_;
  std::set<std::int64_t> attended_batch_sizes_;
  double product_flops_ = 0;
  double stored_gradient_bytes_ = 0;
  std::set<std::uint32_t> names_;
  std::set<std::uint32_t> weight_shapes_;
};

}  // namespace lockstep::profiler
