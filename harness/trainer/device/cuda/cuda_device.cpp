#include <ATen/Context.h>
#include <ATen/ops/ones.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAStream.h>
#include <fmt/ranges.h>

#include <span>

#include "trainer/device/cuda/cuda_clock.hpp"
#include "trainer/device/cuda/cuda_graph.hpp"
#include "trainer/device/device.hpp"
#include "trainer/launch/nvml.hpp"

namespace lockstep {
namespace {

/// As nvidia-smi and NVML write it.
std::string uuid_text(const cudaUUID_t& uuid) {
  const auto bytes = std::span(reinterpret_cast<const unsigned char*>(uuid.bytes), sizeof uuid.bytes);
  const auto hex = [&](std::size_t first, std::size_t count) {
    return fmt::format("{:02x}", fmt::join(bytes.subspan(first, count), ""));
  };
  return fmt::format("GPU-{}-{}-{}-{}-{}", hex(0, 4), hex(4, 2), hex(6, 2), hex(8, 2), hex(10, 6));
}

cudaDeviceProp properties_of(int index) {
  cudaDeviceProp properties{};
  C10_CUDA_CHECK(cudaGetDeviceProperties(&properties, index));
  return properties;
}

std::string cuda_version_text(cudaError_t (*read)(int*)) {
  int version = 0;
  C10_CUDA_CHECK(read(&version));
  return fmt::format("{}.{}", version / 1000, version % 1000 / 10);
}

class CudaFence : public Fence {
 public:
  CudaFence() { event_.record(); }
  void join() override { event_.hold_stream(); }

 private:
  CudaEvent event_{false};
};

class CudaDevice : public Device {
 public:
  // The side stream has priority, so that a collective begins between two kernels of backpropagation.
  explicit CudaDevice(c10::DeviceIndex index)
      : index_(index),
        properties_(properties_of(index)),
        side_(c10::cuda::getStreamFromPool(/*isHighPriority=*/true, index)),
        nvml_(uuid_text(properties_.uuid)) {}

  c10::Device where() const override { return {c10::kCUDA, index_}; }
  Clock& clock() override { return clock_; }
  std::unique_ptr<Fence> fence() override { return std::make_unique<CudaFence>(); }
  void synchronize() override {
    clock_.wait_for_peers([this] { c10::cuda::getCurrentCUDAStream(index_).synchronize(); });
  }
  Json telemetry() override { return nvml_.readings(); }
  Json health() override { return nvml_.health(); }
  bool has_bf16() const override { return properties_.major >= 8; }

  // The current device and the current stream are each thread's own.
  void use_side_queue() override {
    C10_CUDA_CHECK(cudaSetDevice(index_));
    c10::cuda::setCurrentCUDAStream(side_);
  }

  Json facts() const override {
    const auto& hooks = at::detail::getCUDAHooks();
    return {{"gpu", properties_.name},
            {"gpu_uuid", uuid_text(properties_.uuid)},
            {"gpu_memory_bytes", properties_.totalGlobalMem},
            {"driver", or_null(nvml_.driver_version())},
            {"driver_cuda", cuda_version_text(cudaDriverGetVersion)},
            {"cuda", cuda_version_text(cudaRuntimeGetVersion)},
            {"cudnn", hooks.hasCuDNN() ? Json(hooks.versionCuDNN()) : Json()}};
  }

  std::optional<double> peak_memory_bytes() const override {
    return c10::cuda::CUDACachingAllocator::getDeviceStats(index_).allocated_bytes[0].peak;
  }

  double allocated_memory_bytes() const override {
    return static_cast<double>(
        c10::cuda::CUDACachingAllocator::getDeviceStats(index_).allocated_bytes[0].current);
  }

  /// What the allocator has cached is not free for the driver, but tensors can get it.
  std::optional<double> free_memory_bytes() const override {
    std::size_t free = 0;
    std::size_t total = 0;
    C10_CUDA_CHECK(cudaMemGetInfo(&free, &total));
    const auto reserved = c10::cuda::CUDACachingAllocator::getDeviceStats(index_).reserved_bytes[0].current;
    return static_cast<double>(free) + static_cast<double>(reserved) - allocated_memory_bytes();
  }

  void reset_peak_memory() override { c10::cuda::CUDACachingAllocator::resetPeakStats(index_); }

  void forbid_synchronizing(bool forbidden) override {
    c10::cuda::warning_state().set_sync_debug_mode(forbidden ? c10::cuda::SyncDebugMode::L_ERROR
                                                             : c10::cuda::SyncDebugMode::L_DISABLED);
  }

  // Warm-up, capture and replay share this stream. So autograd, which runs a backward operator on the stream
  // of its forward one, never leaves the capture, and cuBLAS has its workspace for the stream beforehand.
  void use_capturable_queue() override {
    synchronize();
    c10::cuda::setCurrentCUDAStream(c10::cuda::getStreamFromPool(/*isHighPriority=*/false, index_));
  }

  std::unique_ptr<Graph> begin_capture() override { return std::make_unique<CudaGraph>(graph_pool_); }
  void release_cached_memory() override { c10::cuda::CUDACachingAllocator::emptyCache(); }

 private:
  c10::DeviceIndex index_;
  cudaDeviceProp properties_;
  c10::cuda::CUDAStream side_;
  c10::cuda::MempoolId_t graph_pool_ = at::cuda::graph_pool_handle();
  CudaClock clock_;
  Nvml nvml_;
};

}  // namespace

GpuInventory probe_gpus() {
  GpuInventory gpus{.compiled = true, .present = gpu_is_present()};
  int count = 0;
  cudaError_t status = cudaGetDeviceCount(&count);
  for (int index = 0; index < count && status == cudaSuccess; ++index) {
    cudaDeviceProp properties{};
    status = cudaGetDeviceProperties(&properties, index);
    gpus.uuids.push_back(uuid_text(properties.uuid));
    gpus.memory_bytes.push_back(static_cast<double>(properties.totalGlobalMem));
    gpus.bus_ids.push_back(fmt::format("{:04x}:{:02x}:{:02x}", properties.pciDomainID, properties.pciBusID,
                                       properties.pciDeviceID));
  }
  if (status == cudaSuccess && count > 0) return gpus;
  cudaGetLastError();
  gpus.uuids.clear();
  gpus.bus_ids.clear();
  gpus.memory_bytes.clear();
  gpus.problem = gpus.present ? fmt::format("{} (this build is for CUDA {})", cudaGetErrorString(status),
                                            CUDART_VERSION / 1000)
                              : "no GPU is visible";
  return gpus;
}

std::unique_ptr<Device> open_gpu(int index, const std::string& precision) {
  const c10::Device where(c10::kCUDA, static_cast<c10::DeviceIndex>(index));
  try {
    C10_CUDA_CHECK(cudaSetDevice(index));
    at::ones({1}, where).cpu();  // Shows now whether LibTorch has kernels for this card.
  } catch (const c10::Error& error) {
    const std::string_view text = error.what_without_backtrace();
    throw InputError("GPU {} cannot be used: {}; repair it, or set device: cpu", index,
                     text.substr(0, text.find('\n')));
  }
  const cudaDeviceProp card = properties_of(index);
  check_precision(precision, card.name, card.major);
  // PyTorch lets convolutions use TF32 by default. Here fp32 means fp32.
  at::globalContext().setAllowTF32CuDNN(precision != "fp32");
  at::globalContext().setAllowTF32CuBLAS(precision == "tf32");
  at::globalContext().setBenchmarkCuDNN(true);
  return std::make_unique<CudaDevice>(where.index());
}

}  // namespace lockstep
