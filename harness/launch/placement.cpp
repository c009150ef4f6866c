#include "launch/placement.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "core/text.hpp"
#include "launch/host.hpp"

namespace lockstep {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(GpuInventory, compiled, present, uuids, problem)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Seat, host, host_id, machine_id, cpus, threads_per_core, cpu_quota, gpus)

namespace {

/// A rank's index among those of its host picks its GPU. A launcher that shows each rank one GPU
/// makes that index 0 for all.
std::vector<std::size_t> gpu_indices(const std::vector<Seat>& seats) {
  std::map<std::string, std::size_t> seen;
  std::vector<std::size_t> indices;
  indices.reserve(seats.size());
  for (const Seat& seat : seats) indices.push_back(seen[seat.host_id]++ % seat.gpus.uuids.size());
  return indices;
}

std::string describe_shared_gpu(const std::vector<Seat>& seats, const std::vector<std::size_t>& indices) {
  std::map<std::string, std::size_t> owners;
  for (std::size_t rank = 0; rank < seats.size(); ++rank) {
    const auto [owner, fresh] = owners.emplace(seats[rank].gpus.uuids[indices[rank]], rank);
    if (!fresh)
      return fmt::format("ranks {} and {} share {} on {}", owner->second, rank, owner->first,
                         seats[rank].host);
  }
  return {};
}

bool wants_gpu(const Config& config, const std::vector<Seat>& seats) {
  if (config.device == "cpu") {
    if (config.backend == "nccl")
      throw config.error("backend", "nccl needs GPUs, but device is cpu; use gloo or mpi");
    return false;
  }
  const auto usable = [](const Seat& seat) { return !seat.gpus.uuids.empty(); };
  const auto lacking = std::ranges::find_if_not(seats, usable);
  if (lacking == seats.end()) return true;

  if (config.device == "cuda" || config.backend == "nccl") {
    const bool device = config.device == "cuda";
    throw config.error(device ? "device" : "backend",
                       fmt::format("{} cannot work on {}: {}", device ? "cuda" : "nccl", lacking->host,
                                   lacking->gpus.problem));
  }
  for (const Seat& seat : seats) {
    if (usable(seat) || !seat.gpus.present || !seat.gpus.compiled) continue;
    throw config.error("device",
                       fmt::format("{} has a GPU that cannot be used: {}; repair it, or set device: cpu",
                                   seat.host, seat.gpus.problem));
  }
  if (const auto having = std::ranges::find_if(seats, usable); having != seats.end()) {
    throw config.error(
        "device",
        fmt::format(
            "the hosts differ: {} has a GPU and {} has none ({}); leave that host out, or set device: cpu",
            having->host, lacking->host, lacking->gpus.problem));
  }
  return false;
}

/// Each processor is shared equally by the ranks that may run on it, and a quota by its host's ranks.
std::vector<double> processor_shares(const std::vector<Seat>& seats, bool whole_cores) {
  std::map<std::string, std::map<int, int>> users;
  std::map<std::string, int> host_ranks;
  for (const Seat& seat : seats) {
    ++host_ranks[seat.host_id];
    for (const int cpu : seat.cpus) ++users[seat.machine_id][cpu];
  }
  std::vector<double> shares;
  for (const Seat& seat : seats) {
    double share = 0;
    for (const int cpu : seat.cpus) share += 1.0 / users[seat.machine_id][cpu];
    if (whole_cores) share /= seat.threads_per_core;
    if (seat.cpu_quota > 0) share = std::min(share, seat.cpu_quota / host_ranks[seat.host_id]);
    shares.push_back(share + 1e-9);
  }
  return shares;
}

void place_threads(const Config& config, const std::vector<Seat>& seats, Placement& placement) {
  // The same on all ranks, since the slowest sets the pace. A GPU needs one thread to feed it.
  const double cores = placement.device == "cuda" ? 1 : std::ranges::min(processor_shares(seats, true));
  placement.threads =
      static_cast<int>(config.threads.value_or(std::max<std::int64_t>(1, static_cast<std::int64_t>(cores))));
  const std::vector<double> shares = processor_shares(seats, false);
  const auto tightest = std::ranges::min_element(shares);
  if (*tightest >= placement.threads || !placement.oversubscribed.empty()) return;
  placement.oversubscribed =
      fmt::format("workers of {} have {:.2g} processors each on {}", count_of(placement.threads, "thread"),
                  *tightest, seats[static_cast<std::size_t>(tightest - shares.begin())].host);
}

}  // namespace

Seat own_seat(GpuInventory gpus) {
  return {host_name(),    host_id(),          machine_id(),
          allowed_cpus(), threads_per_core(), cpu_quota().value_or(0),
          std::move(gpus)};
}

Json seat_to_json(const Seat& seat) { return nlohmann::json(seat); }

std::vector<Seat> seats_from_json(const std::vector<Json>& seats) {
  std::vector<Seat> result;
  std::map<std::string, std::map<std::string, std::size_t>> namesakes;
  for (const Json& json : seats) {
    Seat& seat = result.emplace_back(nlohmann::json(json).get<Seat>());
    auto& ids = namesakes[seat.host];
    const std::size_t number = ids.emplace(seat.host_id, ids.size() + 1).first->second;
    if (number > 1) seat.host += fmt::format("#{}", number);
  }
  return result;
}

Placement place_rank(const Config& config, const std::vector<Seat>& seats, int rank) {
  Placement placement{.device = "cpu", .backend = config.backend == "auto" ? "gloo" : config.backend};
  if (wants_gpu(config, seats)) {
    const std::vector<std::size_t> indices = gpu_indices(seats);
    const std::string shared = describe_shared_gpu(seats, indices);
    if (config.backend == "nccl" && !shared.empty()) {
      throw config.error(
          "backend",
          fmt::format("nccl needs a GPU for each rank, but {}; launch fewer ranks, or use gloo", shared));
    }
    placement.device = "cuda";
    if (config.backend == "auto" && shared.empty()) placement.backend = "nccl";
    placement.gpu = static_cast<int>(indices.at(static_cast<std::size_t>(rank)));
    placement.oversubscribed = shared;
    placement.reason = shared.empty() ? "every rank has a GPU of its own" : "ranks share a GPU";
  } else if (config.device == "auto") {
    placement.reason = seats.front().gpus.compiled ? "there is no GPU" : "this build has no CUDA";
    placement.gpu_unused = std::ranges::any_of(seats, [](const Seat& seat) { return seat.gpus.present; });
  }
  if (config.precision == "tf32" && placement.device == "cpu") {
    throw config.error("precision", "tf32 exists only on GPUs; on the CPU use fp32, bf16 or fp16");
  }
  std::set<std::string> hosts;
  for (const Seat& seat : seats) hosts.insert(seat.host_id);
  placement.hosts = static_cast<int>(hosts.size());
  place_threads(config, seats, placement);
  return placement;
}

}  // namespace lockstep
