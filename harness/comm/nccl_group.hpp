#pragma once

// Later versions of LibTorch have a rewritten NCCL group, which connects when it is bound to a device.
#if __has_include(<torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>)
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>

namespace lockstep {
using NcclGroup = c10d::ProcessGroupNCCL;
constexpr bool nccl_group_needs_binding = false;
}  // namespace lockstep
#else
#include <torch/csrc/distributed/c10d/nccl2/ProcessGroupNCCL.hpp>

namespace lockstep {
using NcclGroup = c10d::nccl2::ProcessGroupNCCL;
constexpr bool nccl_group_needs_binding = true;
}  // namespace lockstep
#endif
