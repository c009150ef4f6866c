// The words for collectives that the trainer, the plan and the timeline share. Archives store the numbers of
// these enums, so new values go at the end.

#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace lockstep {

enum class Op : std::uint8_t { all_reduce, all_gather, reduce_scatter, broadcast, all_to_all, exchange };
constexpr std::array<std::string_view, 6> op_names = {"all_reduce", "all_gather", "reduce_scatter",
                                                      "broadcast",  "all_to_all", "exchange"};

/// The ranks of the run that an exchange sends to and receives from. A send has only the first, and a receive
/// only the second. Both are unset in other collectives, and in the exchanges of formats 1 and 2.
struct MessagePeers {
  static constexpr int none = -1;

  int to = none;
  int from = none;

  auto operator<=>(const MessagePeers&) const = default;
};

/// What a collective carries. `control` is a few values that ranks must agree on, such as whether a gradient
/// overflowed.
enum class CollectivePurpose : std::uint8_t { unknown, gradients, parameters, control, activations };
constexpr std::array<std::string_view, 5> purpose_names = {"unknown", "gradients", "parameters", "control",
                                                           "activations"};

constexpr std::string_view name_of(Op op) { return op_names.at(static_cast<std::size_t>(op)); }
constexpr std::string_view name_of(CollectivePurpose purpose) {
  return purpose_names.at(static_cast<std::size_t>(purpose));
}

}  // namespace lockstep
