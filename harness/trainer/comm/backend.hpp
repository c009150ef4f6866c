#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "catalog/backends.hpp"
#include "core/json.hpp"
#include "core/names.hpp"
#include "record/collective.hpp"

namespace lockstep {

class Device;
class Session;

/// A collective on contiguous tensors. Reductions are sums, and all_reduce and broadcast work in place on
/// `input`. An all_gather or a reduce_scatter is in place if its smaller tensor is the rank's own part of the
/// larger one; a reduce_scatter then leaves the other parts undefined.
struct Operation {
  Op op = Op::all_reduce;
  at::Tensor input = {};
  at::Tensor output = {};
  int from = 0;  ///< The root of a broadcast; for an exchange, who fills `output`, if there is one.
  int to = 0;    ///< For an exchange, who gets `input`, if there is one.

  /// The size of the whole array, as nccl-tests counts it.
  double bytes() const;

  /// For an all_gather or a reduce_scatter, the larger tensor and the smaller one.
  const at::Tensor& whole() const { return op == Op::all_gather ? output : input; }
  const at::Tensor& part() const { return op == Op::all_gather ? input : output; }

  /// If one of those two is in place, how many values of whole() come before part().
  std::optional<std::int64_t> offset_in_place() const;

  /// What one rank sends under a bandwidth-optimal algorithm, such as a ring.
  double sent_bytes(int rank, int size) const;
};

/// One rank's view of a split.
struct Subgroup {
  std::string label;  ///< The same for all members, and different from that of the parent's other groups.
  int color = 0;
  std::vector<int> world_ranks = {};  ///< In the new group's order. Empty for a rank that joins no group.
  int rank = 0;                       ///< In the new group.

  int size() const { return static_cast<int>(world_ranks.size()); }
};

class Backend {
 public:
  virtual ~Backend() = default;

  /// On return, later work in the calling thread's queue sees the result.
  virtual void execute(const Operation& operation) = 0;

  /// Every rank of this group calls it. Null for a rank that joins no group.
  virtual std::unique_ptr<Backend> split(const Subgroup& members) = 0;

  /// For the archive's environment: "transport" says how the bytes travel, as far as that can be known.
  virtual Json facts() const = 0;

  /// The network cards of this host that the back end may use, if it tells.
  virtual Names cards() const { return {}; }

  /// Those of them that have carried this rank's exchanges with `peer`.
  virtual Names cards_to(int /*peer*/) const { return {}; }
};

/// Whether this build has that back end.
bool is_compiled(const BackendInfo& backend);

/// A backend for the tensors of `device`.
std::unique_ptr<Backend> make_backend(const std::string& name, Session& session, Device& device);

#define BACKEND(name, ...)                                                \
  std::unique_ptr<Backend> make_##name(Session& session, Device& device); \
  bool name##_is_compiled();
#include "catalog/backends.def"
#undef BACKEND

}  // namespace lockstep
