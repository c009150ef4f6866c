// What the categories and names of events mean, in all the spellings that PyTorch's releases have had.

#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "record/collective.hpp"

namespace lockstep::profiler {

enum class Category : std::uint8_t {
  host,     ///< An operator or an annotation. Older releases do not tell the two apart.
  runtime,  ///< A call of CUDA's or HIP's runtime or driver.
  kernel,
  memory,  ///< A copy or a fill on the GPU.
  python,
  ignored,
};

Category category_named(std::string_view category);

enum class HostEvent : std::uint8_t {
  step,
  loader,
  forward,
  backward,
  gradient,  ///< The part of a backward pass that stores one parameter's gradient.
  optimizer,
  evaluation,
  zero_grad,
  collective_call,  ///< c10d's operator, which issues a collective.
  collective_note,  ///< record_param_comms, which describes one.
  collective_work,  ///< A back end's annotation, such as gloo:all_reduce.
  collective_wait,
  work,  ///< An operator that keeps its thread busy.
  other,
};

HostEvent host_event_named(std::string_view name);

bool is_communication_kernel(std::string_view name);

/// Whether a call to the runtime or the driver must be followed by a kernel.
bool starts_kernel(std::string_view call);

/// Whether a call of the runtime may block the host until the GPU has caught up.
bool may_wait_for_gpu(std::string_view call);

/// Whether the back end that wrote an annotation, such as nccl:all_reduce, only launches kernels within it.
bool only_launches(std::string_view annotation);

/// The nearest kind of collective to a name such as "c10d::_allgather_base_" or
/// "ncclDevKernel_AllReduce_Sum".
std::optional<Op> collective_named(std::string_view name);

/// Of an element type in either of its spellings, such as "BFloat16" and "c10::BFloat16".
std::optional<double> element_bytes(std::string_view type);

}  // namespace lockstep::profiler
