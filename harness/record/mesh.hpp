#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

namespace lockstep {

/// The ways in which ranks divide a job. In the usual order of ranks, neighbours differ in the first of
/// these.
enum class Axis : std::uint8_t { tensor, context, expert, shard, replicate, pipeline };
constexpr std::array<std::string_view, 6> axis_names = {"tensor", "context",   "expert",
                                                        "shard",  "replicate", "pipeline"};

/// The five sizes by which people give a layout. `dp` covers the three axes whose ranks get samples of their
/// own.
struct LayoutAxis {
  std::string_view name = {};
  Axis axis = Axis::replicate;
};
constexpr std::array<LayoutAxis, 5> layout_axes = {{{"dp", Axis::replicate},
                                                    {"tp", Axis::tensor},
                                                    {"pp", Axis::pipeline},
                                                    {"cp", Axis::context},
                                                    {"ep", Axis::expert}}};

/// A rank's coordinates, from 0.
struct MeshPlace {
  std::array<int, axis_names.size()> coordinates = {};

  int operator[](Axis axis) const { return coordinates.at(static_cast<std::size_t>(axis)); }
  int& operator[](Axis axis) { return coordinates.at(static_cast<std::size_t>(axis)); }
  auto operator<=>(const MeshPlace&) const = default;
};

/// The size of each axis. Their product is the number of workers.
struct Mesh {
  std::array<int, axis_names.size()> sizes = {1, 1, 1, 1, 1, 1};

  /// Groups of `shard_size` ranks share one copy of the model. That must divide `workers`.
  static Mesh data_parallel(int workers, int shard_size = 1);

  int operator[](Axis axis) const { return sizes.at(static_cast<std::size_t>(axis)); }
  int& operator[](Axis axis) { return sizes.at(static_cast<std::size_t>(axis)); }
  bool operator==(const Mesh&) const = default;

  int replicas() const { return (*this)[Axis::expert] * (*this)[Axis::shard] * (*this)[Axis::replicate]; }
  int size_of(const LayoutAxis& each) const {
    return each.axis == Axis::replicate ? replicas() : (*this)[each.axis];
  }
  bool splits_model() const { return replica_size() * (*this)[Axis::expert] > 1; }

  /// Counts the replicas from 0.
  int replica_of(const MeshPlace& place) const {
    return place[Axis::expert] +
           (*this)[Axis::expert] * (place[Axis::shard] + (*this)[Axis::shard] * place[Axis::replicate]);
  }

  /// How many ranks work on the same samples. Those along the other three axes each get their own.
  int replica_size() const {
    return (*this)[Axis::tensor] * (*this)[Axis::context] * (*this)[Axis::pipeline];
  }

  /// True for one rank of each replica, whose samples and metrics count. Only the last stage knows the loss.
  bool speaks_for_replica(const MeshPlace& place) const;

  /// These two go by the usual order.
  MeshPlace place_of(int rank) const;
  std::vector<int> ranks_along(Axis axis, int rank) const;
};

}  // namespace lockstep
