// What the makers' data sheets say of each GPU. The figures and their sources are in gpus.json.

#pragma once

#include <optional>
#include <string_view>

#include "core/json.hpp"
#include "core/names.hpp"

namespace lockstep {

struct GpuSpec {
  Names names = {};  ///< The first is the one to show.
  Json tflops = {};  ///< By precision, for those that the GPU has.
  double memory_gib = 0;
  double memory_gb_per_s = 0;
  std::optional<double> nvlink_gb_per_s = {};  ///< In one direction.
  bool power_capped = false;
  int gpus_per_host = 8;
  std::optional<int> nvlink_domain = {};  ///< How many GPUs NVLink joins, if that is more than a host's.
  double network_gbps = 25;               ///< For each GPU.

  const std::string& name() const { return names.front(); }

  /// Whatever its case and spacing, and with or without "NVIDIA".
  bool is_called(std::string_view given) const;

  std::optional<double> peak_tflops(std::string_view precision) const { return number_at(tflops, precision); }
};

/// Takes the name that CUDA gives. Null for an unknown GPU.
const GpuSpec* find_gpu_spec(std::string_view name);

/// Also takes a short name, such as H100. Null for an unknown GPU.
const GpuSpec* gpu_called(std::string_view name);

/// What to say of an unknown one.
std::string unknown_gpu(std::string_view name);

const GpuSpec& gpu_with_most_memory();

/// A JSON file with one entry like those of gpus.json. Throws an InputError, which takes any other path for
/// the name of an unknown GPU.
GpuSpec read_gpu(const std::string& file);

}  // namespace lockstep
