#include "trainer/tasks/train/memory_check.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "core/limits.hpp"
#include "core/text.hpp"
#include "record/memory_need.hpp"
#include "trainer/data/memory.hpp"
#include "trainer/device/autocast.hpp"
#include "trainer/launch/host.hpp"
#include "trainer/strategies/strategy.hpp"

namespace lockstep {
namespace {

struct MemoryRoom {
  double bytes = 0;
  std::string reason;  ///< Completes "but ...".
};

MemoryRoom room_for(const TaskContext& task) {
  if (const std::optional<double> limit_gb = task.config.memory_limit_gb)
    return {*limit_gb * 1e9, fmt::format("memory_limit_gb allows {}", memory_size(*limit_gb * 1e9))};
  std::size_t ranks = 0;
  std::set<std::string> gpus;
  for (const RankHardware& rank : task.rank_hardware) {
    if (rank.host_id != task.rank_hardware.at(task.session.rank()).host_id) continue;
    ++ranks;
    gpus.insert(rank.gpus.uuids.begin(), rank.gpus.uuids.end());
  }
  if (const std::optional<double> free = task.device.free_memory_bytes()) {
    const std::size_t sharers = gpus.empty() ? 1 : (ranks + gpus.size() - 1) / gpus.size();
    return {*free / static_cast<double>(sharers),
            fmt::format("its GPU has {} free{}", memory_size(*free),
                        sharers > 1 ? fmt::format(" for {} ranks", sharers) : "")};
  }
  const MemoryLimits limits = memory_limits();
  const double share = limits.host_bytes / static_cast<double>(ranks) - resident_memory_bytes();
  const double bytes = std::max(0.0, std::min(share, limits.process_bytes));
  return {bytes,
          ranks > 1 && share < limits.process_bytes
              ? fmt::format("each of the {} ranks on this host can get only {}", ranks, memory_size(bytes))
              : fmt::format("it can get only {}", memory_size(bytes))};
}

/// Tries other settings for one workload.
class MemoryAdvisor {
 public:
  MemoryAdvisor(const Workload& workload, double room_bytes) : workload_(workload), room_bytes_(room_bytes) {}

  MemoryNeed need(const Config& config, int workers) const {
    const std::int64_t batch = config.train.scaling == "weak"
                                   ? config.train.batch_size
                                   : part_of(config.train.batch_size, workers, 0).count;
    // On the CPU, the first step also brings in this much of the libraries' code and scratch space. For 16
    // bits, oneDNN compiles kernels as well.
    const bool autocasts = is_mixed_precision(config.precision);
    const double library_bytes =
        config.device == "cpu" ? (workload_.has_run_a_pass() ? 4e6 : 20e6) + (autocasts ? 16e6 : 0) : 0;
    const OptimizerConfig& optimizer = config.optimizer;
    const int sgd_buffers = optimizer.momentum > 0 ? 1 : 0;
    return memory_need(plan_training(config, workload_.model(), workers),
                       {.optimizer_buffers = optimizer.name == "sgd" ? sgd_buffers : 2,
                        .tied = workload_.model().blocks->last_reads_first,
                        .activation_bytes = workload_.activation_bytes(batch, config),
                        .library_bytes = library_bytes,
                        .copies_state = config.device == "cpu" &&
                                        (config.checkpoint.every_epochs || config.checkpoint.every_steps)});
  }

  /// The smallest changes that would fit, each as a sentence's subject.
  Names remedies(const Config& config, int workers) const {
    Names found;
    std::optional<Config> most_sharded;
    for (const char* mode : {"optimizer", "full"}) {
      Config sharded = config;
      sharded.sharding = {mode};
      if (!bytes_if_valid(sharded, workers)) continue;
      most_sharded = sharded;
      if (found.empty() && fits(sharded, workers))
        found.push_back(with_size(sharding_change(config, sharded), sharded, workers));
    }
    if (const std::optional<Config> smaller = with_largest_batch(config, workers))
      found.push_back(
          with_size(fmt::format("train.batch_size: {}", smaller->train.batch_size), *smaller, workers));
    for (const auto& [savings, leaner] : leaner_passes(config, workers)) {
      if (savings.size() == 1 && fits(leaner, workers))
        found.push_back(with_size(savings.front(), leaner, workers));
    }
    for (int more = workers; found.empty() && more <= limits::workers; more *= 2)
      found = combined_remedy(config, most_sharded.value_or(config), workers, more);
    return found;
  }

 private:
  /// The config itself, and then with each set of changes that makes a pass need less.
  std::vector<std::pair<Names, Config>> leaner_passes(const Config& config, int workers) const {
    std::vector<std::pair<Names, Config>> all = {{{}, config}};
    const auto add = [&](const char* name, const std::function<void(Config&)>& change) {
      for (auto [savings, leaner] : std::vector(all)) {
        const double before = need(leaner, workers).bytes();
        change(leaner);
        savings.emplace_back(name);
        if (bytes_if_valid(leaner, workers).value_or(before) < before) all.emplace_back(savings, leaner);
      }
    };
    add("train.activation_checkpointing: true",
        [](Config& each) { each.train.activation_checkpointing = true; });
    if (!is_mixed_precision(config.precision))
      add("precision: bf16", [](Config& each) { each.precision = "bf16"; });
    return all;
  }

  /// The fewest changes to the `sharded` config that fit on `more` workers, if any do.
  Names combined_remedy(const Config& config, const Config& sharded, int workers, int more) const {
    for (const auto& [savings, leaner] : leaner_passes(sharded, more)) {
      const bool same_batch = fits(leaner, more);
      const std::optional<Config> fitting = same_batch ? leaner : with_largest_batch(leaner, more);
      if (!fitting) continue;
      Names parts = savings;
      if (more > workers) parts.insert(parts.begin(), count_of(more, "worker"));
      if (!same_batch) parts.push_back(fmt::format("train.batch_size: {}", fitting->train.batch_size));
      const std::string change = sharding_change(config, sharded);
      return {with_size(join(parts, " and ") + (change.empty() ? "" : " with " + change), *fitting, more)};
    }
    return {};
  }

  /// Nothing for settings that cannot work.
  std::optional<double> bytes_if_valid(const Config& config, int workers) const {
    try {
      return need(config, workers).bytes();
    } catch (const InputError&) {
      return std::nullopt;
    }
  }

  bool fits(const Config& config, int workers) const { return need(config, workers).bytes() <= room_bytes_; }

  std::string with_size(const std::string& change, const Config& config, int workers) const {
    return fmt::format("{} (about {})", change, memory_size(need(config, workers).bytes()));
  }

  static std::string sharding_change(const Config& from, const Config& to) {
    Names changes;
    if (from.sharding.mode != to.sharding.mode) changes.push_back("sharding.mode: " + to.sharding.mode);
    if (from.sharding.group_size) changes.emplace_back("no sharding.group_size");
    return join(changes, " and ");
  }

  std::optional<Config> with_largest_batch(Config config, int workers) const {
    std::int64_t fitting = config.train.scaling == "weak" ? 1 : workers;
    std::int64_t too_large = config.train.batch_size;
    config.train.batch_size = fitting;
    if (fitting >= too_large || !fits(config, workers)) return std::nullopt;
    while (too_large - fitting > 1) {
      config.train.batch_size = (fitting + too_large) / 2;
      (fits(config, workers) ? fitting : too_large) = config.train.batch_size;
    }
    config.train.batch_size = fitting;
    return config;
  }

  const Workload& workload_;
  double room_bytes_;
};

}  // namespace

Json check_memory(const TaskContext& task, const Workload& workload) {
  const MemoryRoom room = room_for(task);
  const MemoryAdvisor advisor(workload, room.bytes);
  const MemoryNeed need = advisor.need(task.config, task.group.size());
  if (need.bytes() > room.bytes) {
    const Names remedies = advisor.remedies(task.config, task.group.size());
    throw InputError(
        "{} does not fit in memory: a worker needs about {} ({} for the parameters, gradients and optimizer, "
        "and {} "
        "during a pass), but {}. {} This is an estimate; to try anyway, set memory_limit_gb to {} or more",
        printable(task.config.model), memory_size(need.bytes()), memory_size(need.state_bytes),
        memory_size(need.working_bytes), room.reason,
        remedies.empty() ? "No batch size, sharding mode, precision or activation checkpointing would fit, "
                           "so choose shorter "
                           "sequences, smaller images or a smaller model."
                         : fmt::format("It would fit with {}.", join(remedies, ", or with ")),
        std::ceil(need.bytes() / 1e8) / 10);
  }
  // A GPU's peak includes what it already holds, such as a resident dataset.
  return {{"memory_estimate_bytes", std::llround(need.bytes() + task.device.allocated_memory_bytes())},
          {"idle_memory_bytes", resident_memory_bytes()}};
}

}  // namespace lockstep
