// What the makers' data sheets say of each GPU. The figures and their sources are in gpus.json.

#pragma once

#include <optional>
#include <string_view>

#include "core/json.hpp"

namespace lockstep {

struct GpuSpec {
  Json tflops;  ///< By precision, for those that the GPU has.
  double memory_gb_per_s = 0;
  std::optional<double> nvlink_gb_per_s = {};  ///< In one direction.
  bool power_capped = false;

  std::optional<double> peak_tflops(std::string_view precision) const { return number_at(tflops, precision); }
};

/// Takes the name that CUDA gives. Null for an unknown GPU.
const GpuSpec* find_gpu_spec(std::string_view name);

}  // namespace lockstep
