#pragma once

#include <c10/core/Device.h>

#include <memory>

#include "record/clock.hpp"
#include "trainer/launch/placement.hpp"

namespace lockstep {

/// A point in one thread's queue of device work.
class Fence {
 public:
  virtual ~Fence() = default;

  /// Makes the calling thread's queue wait for the point. The host does not wait.
  virtual void join() {}
};

/// Device work that was captured without being run. A replay has the same addresses and the same scalars.
class Graph {
 public:
  virtual ~Graph() = default;

  /// Called once, on the thread that began the capture.
  virtual void end_capture() = 0;

  /// Adds the work to the calling thread's queue. Random operators draw from the generator as it is now.
  virtual void replay() = 0;
};

/// Where tensors live. This base class is the CPU, whose work is done when its call returns.
class Device {
 public:
  virtual ~Device() = default;

  virtual c10::Device where() const { return c10::kCPU; }
  virtual Clock& clock() { return host_clock_; }
  virtual std::unique_ptr<Fence> fence() { return std::make_unique<Fence>(); }

  /// Gives the calling thread a queue of its own, which runs beside the main one.
  virtual void use_side_queue() {}

  /// Waits until the calling thread's queue is empty, which may be a wait for other ranks.
  virtual void synchronize() {}

  /// Names and versions, for the archive's environment.
  virtual Json facts() const { return Json::object(); }

  /// Clocks, throttling and energy used so far; null where there are none.
  virtual Json telemetry() { return {}; }

  /// As Nvml::health() gives it.
  virtual Json health() { return {}; }
  virtual bool has_bf16() const { return true; }
  virtual std::optional<double> peak_memory_bytes() const { return std::nullopt; }

  virtual void reset_peak_memory() {}

  /// For a device with memory of its own, what tensors hold now, and how much more they can get.
  virtual double allocated_memory_bytes() const { return 0; }
  virtual std::optional<double> free_memory_bytes() const { return std::nullopt; }

  /// While on, whatever makes the host wait for the device throws.
  virtual void forbid_synchronizing(bool /*forbidden*/) {}

  /// Moves the calling thread for good to a queue that can be captured, once its present one is empty.
  virtual void use_capturable_queue() {}

  /// Until the graph's end_capture(), work for that queue goes into the graph. All of a device's graphs share
  /// one pool of memory, so they must be replayed in the order of their capture.
  virtual std::unique_ptr<Graph> begin_capture() { throw RunError("the CPU cannot capture graphs"); }

  /// Gives the memory that no tensor uses back to the driver.
  virtual void release_cached_memory() {}

 private:
  HostClock host_clock_;
};

// The build takes these two from cuda/ or from no_cuda.cpp.
GpuInventory probe_gpus();
std::unique_ptr<Device> open_gpu(int index, const std::string& precision);

/// Throws an InputError if a GPU of that major compute capability lacks the precision.
void check_precision(const std::string& precision, std::string_view gpu, int capability);

/// Whether the host shows this process an NVIDIA device, whether or not its driver works.
bool gpu_is_present();

/// Unsets a CUDA_DEVICE_MAX_CONNECTIONS that is below CUDA's default, and gives whether it did. Streams that
/// share a connection wait for each other's timed events, so timing a collective would stop it from
/// overlapping (PyTorch's issue 143890). Call it before CUDA or any thread starts.
bool restore_cuda_connections();

/// Keeps LibTorch's log to errors, unless the user has set its level.
void quiet_libtorch();

/// Makes malloc and LibTorch keep freed pages, which saves each step thousands of page faults.
void keep_freed_memory();

/// Sets the calling thread's number of compute threads, and has each flush denormals to zero.
/// Returns whether the processor can.
bool prepare_compute_threads(int threads);

/// The processors that those threads may run on between them.
std::vector<int> compute_thread_cpus();

/// LibTorch's version and the instruction set that it chose.
Json libtorch_facts();

}  // namespace lockstep
