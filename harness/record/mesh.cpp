#include "record/mesh.hpp"

namespace lockstep {

Mesh Mesh::data_parallel(int workers, int shard_size) {
  return {{1, 1, 1, shard_size, workers / shard_size, 1}};
}

bool Mesh::speaks_for_replica(const MeshPlace& place) const {
  return place[Axis::tensor] == 0 && place[Axis::context] == 0 &&
         place[Axis::pipeline] + 1 == (*this)[Axis::pipeline];
}

MeshPlace Mesh::place_of(int rank) const {
  MeshPlace place;
  for (std::size_t axis = 0; axis < sizes.size(); rank /= sizes[axis++])
    place.coordinates[axis] = rank % sizes[axis];
  return place;
}

std::vector<int> Mesh::ranks_along(Axis axis, int rank) const {
  int stride = 1;
  for (std::size_t inner = 0; inner < static_cast<std::size_t>(axis); ++inner) stride *= sizes[inner];
  std::vector<int> ranks = {rank - stride * place_of(rank)[axis]};
  while (std::ssize(ranks) < (*this)[axis]) ranks.push_back(ranks.back() + stride);
  return ranks;
}

}  // namespace lockstep
