#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

namespace lockstep {

enum class AllReduceAlgorithm : std::uint8_t {
  ring,
  halving,        ///< It halves and doubles over all ranks.
  tree_of_hosts,  ///< It chains a host's GPUs, and joins the hosts in a tree. Other collectives are rings.
};

struct BackendInfo {
  std::string_view name = {};
  AllReduceAlgorithm all_reduce = AllReduceAlgorithm::halving;

  /// Then each rank needs a GPU of its own, and its messages go over NVLink and all of a host's network
  /// cards. The other back ends are given pinned copies of a GPU's tensors.
  bool needs_gpus = false;
};

constexpr std::array backend_table = {
#define BACKEND(backend, ...) BackendInfo{.name = #backend, __VA_ARGS__},
#include "catalog/backends.def"
#undef BACKEND
};

/// What `backend: auto` chooses.
constexpr const char* usual_cpu_backend = "gloo";
constexpr const char* usual_gpu_backend = "nccl";

/// A user's job may have a back end that is not in the table, which then has the defaults.
constexpr BackendInfo backend_named(std::string_view name) {
  const auto* found = std::ranges::find(backend_table, name, &BackendInfo::name);
  return found == backend_table.end() ? BackendInfo() : *found;
}

}  // namespace lockstep
