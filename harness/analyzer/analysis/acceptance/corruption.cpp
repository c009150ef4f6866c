#include "analyzer/analysis/acceptance/acceptance.hpp"

#include <algorithm>

namespace lockstep {

Corruption find_corruption(const Run& run) {
  Corruption found;
  std::map<std::string, std::map<std::string, std::vector<const Worker*>>> by_kind_and_checksum;
  std::map<std::string, std::size_t> kinds;
  for (const Worker& worker : run.ranks) {
    const Names& checksums = worker.checkup.checksums;
    if (checksums.empty()) continue;
    ++found.compared;
    ++kinds[worker.checkup.kind];
    if (std::ranges::count(checksums, checksums.front()) < std::ssize(checksums)) {
      found.wrong.push_back(&worker);
    } else {
      by_kind_and_checksum[worker.checkup.kind][checksums.front()].push_back(&worker);
    }
  }
  for (const auto& [kind, camps] : by_kind_and_checksum) {
    if (kinds[kind] == 1) found.alone.push_back(camps.begin()->second.front());
    std::vector<std::size_t> sizes;
    for (const auto& [checksum, workers] : camps) sizes.push_back(workers.size());
    const std::size_t most = std::ranges::max(sizes);
    for (const auto& [checksum, workers] : camps) {
      if (workers.size() < most) std::ranges::copy(workers, std::back_inserter(found.wrong));
      if (workers.size() == most && std::ranges::count(sizes, most) > 1)
        std::ranges::copy(workers, std::back_inserter(found.disputed));
    }
  }
  std::ranges::sort(found.wrong, {}, &Worker::rank);
  return found;
}

}  // namespace lockstep
