// A stand-in for a GPU, with which tests run the trainer's device path. It computes on the CPU, and follows
// CUDA's rules for streams, memory and graphs. docs/testing.md says where it differs.
//
// It defines probe_gpus() and open_gpu(), so a program links it in place of no_cuda.cpp.

#include <unistd.h>

#include <algorithm>

#include "core/text.hpp"
#include "core/time.hpp"
#include "tests/stand_in/generator.hpp"
#include "tests/stand_in/kernels.hpp"
#include "tests/stand_in/memory.hpp"
#include "trainer/device/device.hpp"
#include "trainer/launch/launcher.hpp"
#include "trainer/launch/nvml.hpp"

namespace lockstep {
namespace stand_in {
namespace {

class StandInEvent : public Event {
 public:
  void record() override { mark_ = record_mark(current_stream()); }
  bool reached() override { return has_reached(mark_); }
  void wait() override { wait_for(mark_); }

  double seconds_since(const Event& earlier) const override {
    const Mark& start = dynamic_cast<const StandInEvent&>(earlier).mark_;
    TORCH_CHECK(start.time_s && mark_.time_s && has_reached(start) && has_reached(mark_),
                "an event's time was read before the device reached it");
    return *mark_.time_s - *start.time_s;
  }

 private:
  Mark mark_;
};

class StandInClock : public Clock {
 public:
  std::unique_ptr<Event> make_event() override { return std::make_unique<StandInEvent>(); }
  bool asynchronous() const override { return true; }
  void delay(double seconds) override {
    launch([seconds] { sleep_seconds(seconds); });
  }
};

class StandInFence : public Fence {
 public:
  void join() override {
    if (current_stream() == side_stream && has_planted_fault("missing_fence")) return;
    hold_until(current_stream(), mark_);
  }

 private:
  Mark mark_ = record_mark(current_stream());
};

class StandInGraph : public Graph {
 public:
  StandInGraph() { begin_stream_capture(); }
  void end_capture() override { capture_ = end_stream_capture(); }

  void replay() override {
    TORCH_CHECK(capture_, "a graph was replayed without a successful capture");
    key_replay(capture_);
    launch([capture = capture_] {
      for (const Work& node : capture->nodes) node();
    });
  }

 private:
  std::shared_ptr<Capture> capture_;
};

class StandInDevice : public Device {
 public:
  explicit StandInDevice(std::string uuid) : uuid_(std::move(uuid)) {}

  c10::Device where() const override { return the_device(); }
  Clock& clock() override { return clock_; }
  std::unique_ptr<Fence> fence() override { return std::make_unique<StandInFence>(); }
  void use_side_queue() override { set_current_stream(side_stream); }

  void synchronize() override {
    clock_.wait_for_peers([] { synchronize_for("a wait for the stream"); });
  }

  Json facts() const override {
    return {{"gpu", "stand-in (computes on the CPU)"},
            {"gpu_uuid", uuid_},
            {"cuda", "stand-in"},
            {"cudnn", "stand-in"}};
  }

  /// From tests/support/fake_nvml.cpp, through the product's own reader.
  Json health() override { return has_planted_fault("no_nvml") ? Json() : Nvml("GPU-a", FAKE_NVML).health(); }
  bool has_bf16() const override { return !has_planted_fault("old_gpu"); }

  double allocated_memory_bytes() const override { return static_cast<double>(allocated_bytes()); }
  std::optional<double> free_memory_bytes() const override {
    return device_memory_bytes() - allocated_memory_bytes();
  }
  std::optional<double> peak_memory_bytes() const override { return peak_allocated_bytes(); }
  void reset_peak_memory() override { reset_peak_allocated_bytes(); }
  void forbid_synchronizing(bool forbidden) override { forbid_synchronizations(forbidden); }

  void use_capturable_queue() override {
    synchronize();
    set_current_stream(capturable_stream);
  }

  std::unique_ptr<Graph> begin_capture() override { return std::make_unique<StandInGraph>(); }

 private:
  std::string uuid_;
  StandInClock clock_;
};

}  // namespace
}  // namespace stand_in

/// Each process has a stand-in of its own, unless LOCKSTEP_STAND_IN_GPUS says how many the host seems to
/// have.
GpuInventory probe_gpus() {
  Names names = {fmt::format("stand-in-{}", getpid())};
  if (const std::optional<std::int64_t> count =
          parse_integer(process_variable("LOCKSTEP_STAND_IN_GPUS").value_or(""))) {
    const std::optional<std::string> visible = process_variable("CUDA_VISIBLE_DEVICES");
    names.clear();
    for (int index = 0; index < *count; ++index) {
      if (!visible || std::ranges::count(split(*visible, ','), std::to_string(index)) > 0)
        names.push_back(fmt::format("stand-in-{}", index));
    }
  }
  if (names.empty()) return {.compiled = true, .problem = "no GPU is visible"};
  return {.compiled = true,
          .present = true,
          .uuids = names,
          .bus_ids = names,
          .memory_bytes = std::vector(names.size(), stand_in::device_memory_bytes())};
}

std::unique_ptr<Device> open_gpu(int index, const std::string& precision) {
  if (stand_in::has_planted_fault("old_gpu")) check_precision(precision, "the stand-in", 7);
  stand_in::install_backend();
  return std::make_unique<stand_in::StandInDevice>(probe_gpus().uuids.at(index));
}

}  // namespace lockstep
