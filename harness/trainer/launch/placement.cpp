#include "trainer/launch/placement.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "catalog/backends.hpp"
#include "core/text.hpp"
#include "trainer/launch/host.hpp"
#include "trainer/launch/launcher.hpp"

namespace lockstep {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(GpuInventory, compiled, present, uuids, problem, bus_ids)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(OpenMpSettings, threads, threads_from_torchrun, binding)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RankHardware, host, host_id, machine_id, cpus, threads_per_core, cpu_quota,
                                   gpus, openmp, poses_as_host)

namespace {

/// A rank's index among those of its host picks its GPU. A launcher that shows each rank one GPU
/// makes that index 0 for all.
std::vector<std::size_t> gpu_indices(const std::vector<RankHardware>& rank_hardware) {
  std::map<std::string, std::size_t> seen;
  std::vector<std::size_t> indices;
  indices.reserve(rank_hardware.size());
  for (const RankHardware& hardware : rank_hardware)
    indices.push_back(seen[hardware.host_id]++ % hardware.gpus.uuids.size());
  return indices;
}

std::string describe_shared_gpu(const std::vector<RankHardware>& rank_hardware,
                                const std::vector<std::size_t>& indices) {
  std::map<std::string, std::size_t> owners;
  for (std::size_t rank = 0; rank < rank_hardware.size(); ++rank) {
    const auto [owner, fresh] = owners.emplace(rank_hardware[rank].gpus.uuids[indices[rank]], rank);
    if (!fresh)
      return fmt::format("ranks {} and {} share {} on {}", owner->second, rank, owner->first,
                         rank_hardware[rank].host);
  }
  return {};
}

/// NCCL tells the GPUs of a host apart by their bus ids, and refuses two ranks with the same one.
std::string describe_mig_siblings(const std::vector<RankHardware>& rank_hardware,
                                  const std::vector<std::size_t>& indices) {
  std::map<std::pair<std::string, std::string>, std::size_t> owners;
  for (std::size_t rank = 0; rank < rank_hardware.size(); ++rank) {
    const std::vector<std::string>& bus_ids = rank_hardware[rank].gpus.bus_ids;
    if (indices[rank] >= bus_ids.size()) continue;
    const auto [owner, fresh] =
        owners.emplace(std::pair(rank_hardware[rank].host_id, bus_ids[indices[rank]]), rank);
    if (!fresh)
      return fmt::format("ranks {} and {} have MIG slices of the GPU at {} on {}", owner->second, rank,
                         owner->first.second, rank_hardware[rank].host);
  }
  return {};
}

/// Hiding a GPU with CUDA_VISIBLE_DEVICES does NCCL no harm, and looks the same from here as hiding it with a
/// device cgroup, which does. So this is no more than a note.
void note_isolated_gpus(const std::vector<RankHardware>& rank_hardware, Placement& placement) {
  std::map<std::string, int> lone_gpus;
  for (const RankHardware& hardware : rank_hardware) {
    if (hardware.gpus.uuids.size() != 1 || ++lone_gpus[hardware.host_id] < 2) continue;
    placement.notes.push_back(
        fmt::format("each rank on {} sees only its own GPU. Under srun --gpus-per-task that can make NCCL "
                    "fail with 'invalid "
                    "device ordinal', or do without NVLink; use --gpus-per-node instead",
                    hardware.host));
    return;
  }
}

void place_on_gpus(const Config& config, const std::vector<RankHardware>& rank_hardware, int rank,
                   Placement& placement) {
  const std::vector<std::size_t> indices = gpu_indices(rank_hardware);
  placement.oversubscribed = describe_shared_gpu(rank_hardware, indices);
  const bool shared = !placement.oversubscribed.empty();
  const std::string obstacle =
      shared ? placement.oversubscribed : describe_mig_siblings(rank_hardware, indices);
  const bool deceives_nccl = std::ranges::all_of(rank_hardware, &RankHardware::poses_as_host);
  if (backend_named(config.backend).needs_gpus && !obstacle.empty() && !deceives_nccl) {
    throw config.error("backend",
                       fmt::format("{} needs a GPU for each rank, but {}; launch fewer ranks, or use gloo",
                                   config.backend, obstacle));
  }
  placement.device = "cuda";
  if (config.backend == "auto" && obstacle.empty()) placement.backend = usual_gpu_backend;
  placement.gpu = static_cast<int>(indices.at(static_cast<std::size_t>(rank)));
  placement.reason = shared ? "ranks share a GPU" : "ranks have MIG slices of one GPU, which NCCL refuses";
  if (obstacle.empty()) placement.reason = "every rank has a GPU of its own";
  if (backend_named(placement.backend).needs_gpus && !deceives_nccl)
    note_isolated_gpus(rank_hardware, placement);
}

bool wants_gpu(const Config& config, const std::vector<RankHardware>& rank_hardware) {
  if (config.device == "cpu") {
    if (backend_named(config.backend).needs_gpus)
      throw config.error("backend", config.backend + " needs GPUs, but device is cpu; use gloo or mpi");
    return false;
  }
  const auto usable = [](const RankHardware& hardware) { return !hardware.gpus.uuids.empty(); };
  const auto lacking = std::ranges::find_if_not(rank_hardware, usable);
  if (lacking == rank_hardware.end()) return true;

  if (config.device == "cuda" || backend_named(config.backend).needs_gpus) {
    const bool device = config.device == "cuda";
    throw config.error(device ? "device" : "backend",
                       fmt::format("{} cannot work on {}: {}", device ? "cuda" : config.backend,
                                   lacking->host, lacking->gpus.problem));
  }
  if (config.cuda_graphs) {
    throw config.error("cuda_graphs",
                       fmt::format("needs a GPU, and {} has none that it can use ({}); set it to false",
                                   lacking->host, lacking->gpus.problem));
  }
  for (const RankHardware& hardware : rank_hardware) {
    if (usable(hardware) || !hardware.gpus.present || !hardware.gpus.compiled) continue;
    throw config.error("device",
                       fmt::format("{} has a GPU that cannot be used: {}; repair it, or set device: cpu",
                                   hardware.host, hardware.gpus.problem));
  }
  if (const auto having = std::ranges::find_if(rank_hardware, usable); having != rank_hardware.end()) {
    throw config.error(
        "device",
        fmt::format(
            "the hosts differ: {} has a GPU and {} has none ({}); leave that host out, or set device: cpu",
            having->host, lacking->host, lacking->gpus.problem));
  }
  return false;
}

/// Each processor is shared equally by the ranks that may run on it, and a quota by its host's ranks.
std::vector<double> processor_shares(const std::vector<RankHardware>& rank_hardware, bool whole_cores) {
  std::map<std::string, std::map<int, int>> users;
  std::map<std::string, int> host_ranks;
  for (const RankHardware& hardware : rank_hardware) {
    ++host_ranks[hardware.host_id];
    for (const int cpu : hardware.cpus) ++users[hardware.machine_id][cpu];
  }
  std::vector<double> shares;
  for (const RankHardware& hardware : rank_hardware) {
    double share = 0;
    for (const int cpu : hardware.cpus) share += 1.0 / users[hardware.machine_id][cpu];
    if (whole_cores) share /= hardware.threads_per_core;
    if (hardware.cpu_quota > 0) share = std::min(share, hardware.cpu_quota / host_ranks[hardware.host_id]);
    shares.push_back(share + 1e-9);
  }
  return shares;
}

/// The key `threads` comes first, then a user's OMP_NUM_THREADS (the least, if ranks differ), then `share`.
std::int64_t choose_threads(const Config& config, const std::vector<RankHardware>& rank_hardware,
                            std::int64_t share, std::vector<std::string>& notes) {
  const auto count_in = [](const RankHardware& hardware) {
    return parse_omp_num_threads(hardware.openmp.threads);
  };
  const RankHardware* asking = nullptr;
  const auto weight = [&](const RankHardware& hardware) {
    return std::tuple(hardware.openmp.threads_from_torchrun, !count_in(hardware), count_in(hardware));
  };
  for (const RankHardware& hardware : rank_hardware) {
    if (!hardware.openmp.threads.empty() && (asking == nullptr || weight(hardware) < weight(*asking)))
      asking = &hardware;
  }
  if (asking == nullptr) return config.threads.value_or(share);

  const auto asked = count_in(*asking);
  const bool honoured = asked && !config.threads && !asking->openmp.threads_from_torchrun;
  const std::int64_t threads = honoured ? *asked : config.threads.value_or(share);
  std::string fate = "is not a number from 1 to 4096, and is ignored";
  if (asked)
    fate = config.threads ? "gives way to the key 'threads'" : "is torchrun's default, and is ignored";
  if (honoured) fate = "is honoured";
  if (!config.threads || asked != threads) {
    notes.push_back(fmt::format("OMP_NUM_THREADS={} {}: each worker has {}", asking->openmp.threads, fate,
                                count_of(threads, "thread")));
  }
  return threads;
}

void place_threads(const Config& config, const std::vector<RankHardware>& rank_hardware,
                   Placement& placement) {
  // All ranks get the same count, because each step waits for the slowest. A GPU's rank needs only one
  // thread.
  const double cores =
      placement.device == "cuda" ? 1 : std::ranges::min(processor_shares(rank_hardware, true));
  placement.threads = static_cast<int>(choose_threads(
      config, rank_hardware, std::max<std::int64_t>(1, static_cast<std::int64_t>(cores)), placement.notes));
  const std::vector<double> shares = processor_shares(rank_hardware, false);
  const auto tightest = std::ranges::min_element(shares);
  if (*tightest >= placement.threads || !placement.oversubscribed.empty()) return;
  placement.oversubscribed =
      fmt::format("workers of {} have {:.2g} processors each on {}", count_of(placement.threads, "thread"),
                  *tightest, rank_hardware[static_cast<std::size_t>(tightest - shares.begin())].host);
}

}  // namespace

RankHardware own_hardware(GpuInventory gpus) {
  OpenMpSettings openmp = read_openmp_settings();
  return {host_name(),
          host_id(),
          machine_id(),
          cpus_before_binding(openmp),
          threads_per_core(),
          cpu_quota().value_or(0),
          std::move(gpus),
          std::move(openmp),
          process_variable("LOCKSTEP_CHECK_SHARES_GPUS").has_value()};
}

Json hardware_to_json(const RankHardware& hardware) { return nlohmann::json(hardware); }

std::vector<RankHardware> hardware_from_json(const std::vector<Json>& rank_hardware) {
  std::vector<RankHardware> result;
  std::map<std::string, std::map<std::string, std::size_t>> namesakes;
  for (const Json& json : rank_hardware) {
    RankHardware& hardware = result.emplace_back(nlohmann::json(json).get<RankHardware>());
    auto& ids = namesakes[hardware.host];
    const std::size_t number = ids.emplace(hardware.host_id, ids.size() + 1).first->second;
    if (number > 1) hardware.host += fmt::format("#{}", number);
  }
  return result;
}

Placement place_rank(const Config& config, const std::vector<RankHardware>& rank_hardware, int rank) {
  Placement placement{.device = "cpu",
                      .backend = config.backend == "auto" ? usual_cpu_backend : config.backend};
  if (wants_gpu(config, rank_hardware)) {
    place_on_gpus(config, rank_hardware, rank, placement);
  } else if (config.device == "auto") {
    placement.reason = rank_hardware.front().gpus.compiled ? "there is no GPU" : "this build has no CUDA";
    placement.gpu_unused = std::ranges::any_of(
        rank_hardware, [](const RankHardware& hardware) { return hardware.gpus.present; });
  }
  if (config.precision == "tf32" && placement.device == "cpu") {
    throw config.error("precision", "tf32 exists only on GPUs; on the CPU use fp32, bf16 or fp16");
  }
  std::set<std::string> hosts;
  for (const RankHardware& hardware : rank_hardware) hosts.insert(hardware.host_id);
  placement.hosts = static_cast<int>(hosts.size());
  place_threads(config, rank_hardware, placement);
  return placement;
}

void check_thread_binding(const std::vector<RankHardware>& rank_hardware, const std::vector<Json>& bound_cpus,
                          Placement& placement) {
  std::vector<RankHardware> bound = rank_hardware;
  for (std::size_t rank = 0; rank < rank_hardware.size(); ++rank) {
    if (!rank_hardware[rank].openmp.binding.empty()) bound_cpus.at(rank).get_to(bound[rank].cpus);
  }
  const std::vector<double> before = processor_shares(rank_hardware, false);
  const std::vector<double> after = processor_shares(bound, false);
  for (std::size_t rank = 0; rank < rank_hardware.size(); ++rank) {
    const RankHardware& hardware = bound[rank];
    // Ranks that are pinned to one core compete for it, though each may find a hardware thread there.
    const bool overlaps = after[rank] < static_cast<double>(hardware.cpus.size());
    const int needed = placement.threads * (overlaps ? hardware.threads_per_core : 1);
    if (hardware.openmp.binding.empty() || after[rank] >= needed || after[rank] >= before[rank] - 1e-6)
      continue;
    placement.oversubscribed =
        fmt::format("{} pins workers of {} to {:.2g} processors each on {}, where {:.2g} are free for each",
                    hardware.openmp.binding, count_of(placement.threads, "thread"), after[rank],
                    hardware.host, before[rank]);
    placement.notes.push_back(placement.oversubscribed +
                              "; unset it, or have the launcher bind each rank to cores of its own");
    return;
  }
}

}  // namespace lockstep
