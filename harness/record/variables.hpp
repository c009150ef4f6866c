// The environment variables that a run records. Others may hold secrets.

#pragma once

#include <algorithm>
#include <array>

#include "core/json.hpp"

namespace lockstep {

/// A user sets these to change how fast a step is, so runs that differ in one are different cases.
constexpr std::array tuning_variables = {"ONEDNN_MAX_CPU_ISA",
                                         "ATEN_CPU_CAPABILITY",
                                         "CUDA_LAUNCH_BLOCKING",
                                         "NCCL_ALGO",
                                         "NCCL_PROTO",
                                         "NCCL_NET",
                                         "NCCL_IB_DISABLE",
                                         "NCCL_IB_HCA",
                                         "NCCL_P2P_DISABLE",
                                         "NCCL_P2P_LEVEL",
                                         "NCCL_SHM_DISABLE",
                                         "NCCL_NET_GDR_LEVEL",
                                         "UCX_TLS",
                                         "UCX_NET_DEVICES",
                                         "FI_PROVIDER"};

/// Launchers and Lockstep set many of these, differently for each worker count.
constexpr std::array other_recorded_variables = {"OMP_NUM_THREADS",
                                                 "OMP_WAIT_POLICY",
                                                 "OMP_PROC_BIND",
                                                 "OMP_PLACES",
                                                 "GOMP_CPU_AFFINITY",
                                                 "KMP_AFFINITY",
                                                 "MKL_NUM_THREADS",
                                                 "CUDA_VISIBLE_DEVICES",
                                                 "CUDA_DEVICE_MAX_CONNECTIONS",
                                                 "PYTORCH_ALLOC_CONF",
                                                 "PYTORCH_CUDA_ALLOC_CONF",
                                                 "GLOO_SOCKET_IFNAME",
                                                 "NCCL_SOCKET_IFNAME",
                                                 "OMPI_MCA_btl",
                                                 "OMPI_MCA_pml"};

inline bool is_recorded_variable(std::string_view name) {
  return std::ranges::count(tuning_variables, name) + std::ranges::count(other_recorded_variables, name) > 0;
}

/// Those of the `variables` that tell cases apart.
inline Json tuning_among(const Json& variables) {
  Json tuning = Json::object();
  for (const char* name : tuning_variables) {
    if (variables.contains(name)) tuning[name] = variables[name];
  }
  return tuning;
}

}  // namespace lockstep
