#include "trainer/tasks/collectives/worker_trials.hpp"

#include <ATen/ops/empty.h>
#include <ATen/ops/mm.h>
#include <ATen/ops/stack.h>

#include <cmath>

#include "core/checksum.hpp"
#include "trainer/launch/nvml.hpp"
#include "trainer/launch/pairing.hpp"
#include "trainer/tasks/collectives/known_training.hpp"

namespace lockstep {
namespace {

constexpr double gpu_soak_s = 60;
constexpr double cpu_soak_s = 6;

/// The soak is timed in windows, so that the end can be set against the start.
constexpr double fewest_windows = 12;
constexpr double longest_window_s = 5;

/// The sides of the square matrices.
struct SoakSizes {
  std::int64_t fp32_product;
  std::int64_t half_product;
  std::int64_t copy;
  std::int64_t training;
};

/// A GPU needs large matrices to reach its peak. Many CPUs emulate 16-bit products, very slowly.
SoakSizes soak_sizes(const Device& device) {
  constexpr double large_memory_bytes = 7e9;
  return number_at(device.facts(), "gpu_memory_bytes") > large_memory_bytes
             ? SoakSizes{8192, 8192, 16'384, 4096}
             : SoakSizes{1024, 256, 4096, 128};
}

/// One operation that the soak repeats.
struct Load {
  Json trial;
  double share_of_window;
  at::Tensor input;
  at::Tensor output;
  std::vector<double> seconds = {};  ///< Of one repeat, as the mean over each window.
  double latest_s = 0;

  void run() {
    if (text_at(trial, "kind") == "compute") {
      at::mm_out(output, input, input);
    } else {
      output.copy_(input);
    }
  }
};

class WorkerTrials {
 public:
  WorkerTrials(const TaskContext& task, TrialLog& log)
      : task_(task),
        log_(log),
        device_(task.device),
        rank_(task.session.rank()),
        is_injected_(task.config.inject.rank.value_or(rank_) == rank_),
        sizes_(soak_sizes(device_)),
        half_(device_.has_bf16() ? at::kBFloat16 : at::kHalf) {}

  /// The GPUs of a host share its PCIe switches and its memory, so they take turns.
  void measure_host_copies() {
    constexpr std::int64_t repeats = 10;
    const at::Tensor on_device = at::empty({sizes_.copy * sizes_.copy / 4}, device_.where()).zero_();
    const at::Tensor on_host = at::empty(on_device.sizes(), at::TensorOptions().pinned_memory(true));
    for (const auto& [op, from, to] :
         {std::tuple("to_host", on_device, on_host), std::tuple("to_device", on_host, on_device)}) {
      const auto copy = [&] { to.copy_(from, /*non_blocking=*/true); };
      in_turns(turns_on_machines(), [&] {
        time_repeats(device_, 1, copy);
        log_.record(rank_, {{"kind", "copy"}, {"op", op}, {"bytes", from.nbytes()}, {"rank", rank_}},
                    time_repeats(device_, repeats, copy));
      });
      log_.advance(task_.session.size());
    }
  }

  /// All GPUs work at once, which loads a host's power and cooling as training does. Workers that share a GPU
  /// or a machine's processors take turns in each window, so that a change in the machine meets them alike.
  std::optional<Stop> soak() {
    const bool on_cpu = device_.where().is_cpu();
    const Turns turns = on_cpu ? turns_on_machines() : turns_on_gpus();
    const double soak_s = task_.config.collectives.soak_s.value_or(on_cpu ? cpu_soak_s : gpu_soak_s);
    const double windows = std::max(fewest_windows, std::ceil(soak_s / longest_window_s));
    task_.say(fmt::format("each worker, for {} s", soak_s));
    prepare_loads();
    std::optional<Stop> stop;
    for (int window = 0; window < windows && !(stop = log_.stop()); ++window) {
      in_turns(turns, [&] {
        run_window(soak_s / windows / static_cast<double>(turns.size()));
        add_checksum(is_injected_ && task_.config.inject.flip_bit && window == 1);
      });
    }
    for (const Load& load : loads_) {
      log_.record(rank_, load.trial, load.seconds);
      log_.advance(task_.session.size());
    }
    task_.journal.event("soak", {{"seconds", soak_s * static_cast<double>(checksums_.size()) / windows},
                                 {"checksums", checksums_},
                                 {"health", health_over_soak(readings_)}});
    return stop;
  }

 private:
  Turns turns_on_machines() const {
    Names machines;
    for (const RankHardware& hardware : task_.rank_hardware) machines.push_back(hardware.machine_id);
    return turns_at(machines);
  }

  Turns turns_on_gpus() const {
    Names gpus;
    for (const Json& uuid : task_.session.all_gather(member(device_.facts(), "gpu_uuid")))
      gpus.push_back(as_text(uuid));
    return turns_at(gpus);
  }

  void in_turns(const Turns& turns, const std::function<void()>& work) const {
    for (const std::vector<int>& turn : turns) {
      task_.session.barrier();
      if (std::ranges::binary_search(turn, rank_)) work();
    }
  }

  void add_load(Json trial, double share_of_window, const at::Tensor& input) {
    trial["rank"] = rank_;
    Load& load = loads_.emplace_back(Load{std::move(trial), share_of_window, input, input.clone()});
    load.latest_s = time_repeats(device_, 2, [&] { load.run(); }).back();
  }

  void prepare_loads() {
    const auto add_product = [&](const char* dtype, at::ScalarType type, std::int64_t side, double share) {
      add_load({{"kind", "compute"}, {"op", "matmul"}, {"dtype", dtype}, {"flops", 2 * std::pow(side, 3)}},
               share, scattered_matrix(side, 0, device_.where()).to(type));
    };
    const bool rounds_to_tf32 = task_.config.precision == "tf32" && !device_.where().is_cpu();
    add_product(rounds_to_tf32 ? "tf32" : "fp32", at::kFloat, sizes_.fp32_product, 0.3);
    const at::Tensor block = scattered_matrix(sizes_.copy / 4, 0, device_.where()).repeat({4, 4});
    // A copy reads each byte and writes it.
    add_load({{"kind", "copy"}, {"op", "memory"}, {"bytes", 2 * block.nbytes()}}, 0.2, block);
    add_product(half_ == at::kHalf ? "fp16" : "bf16", half_, sizes_.half_product, 0.5);
  }

  void run_window(double window_s) {
    constexpr double most_repeats = 20'000;
    const double delay_s = is_injected_ ? task_.config.inject.delay_ms / 1000 : 0;
    for (Load& load : loads_) {
      const double repeats =
          std::clamp(std::round(load.share_of_window * window_s / (load.latest_s + 1e-9)), 1.0, most_repeats);
      const auto run_all = [&] {
        for (int repeat = 0; repeat < repeats; ++repeat) {
          load.run();
          if (delay_s > 0) device_.clock().delay(delay_s);
        }
      };
      load.seconds.push_back(load.latest_s = time_repeats(device_, 1, run_all).front() / repeats);
    }
    // NVML shows throttling only while the GPU is busy.
    loads_.back().run();
    if (Json reading = device_.health(); !reading.is_null()) readings_.push_back(std::move(reading));
  }

  void add_checksum(bool flip_bit) {
    std::vector<at::Tensor> sums = train_known_steps(sizes_.training, half_, device_.where(), flip_bit);
    for (const Load& load : loads_) sums.push_back(sum_of_bits(load.output));
    const at::Tensor all = at::stack(sums).cpu();
    checksums_.push_back(
        fmt::format("{:08x}", crc32_of(std::span(all.const_data_ptr<std::int64_t>(), sums.size()))));
  }

  const TaskContext& task_;
  TrialLog& log_;
  Device& device_;
  int rank_;
  bool is_injected_;
  SoakSizes sizes_;
  at::ScalarType half_;
  std::vector<Load> loads_;
  Names checksums_;
  std::vector<Json> readings_;
};

}  // namespace

std::optional<Stop> run_worker_trials(const TaskContext& task, TrialLog& log) {
  WorkerTrials trials(task, log);
  if (!task.device.where().is_cpu()) trials.measure_host_copies();
  return trials.soak();
}

}  // namespace lockstep
