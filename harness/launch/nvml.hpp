#pragma once

#include "core/json.hpp"

namespace lockstep {

/// NVIDIA's management library, loaded at run time. Where it is absent, or a card lacks a reading, that is
/// null.
class Nvml {
 public:
  explicit Nvml(const std::string& uuid, const char* library = "libnvidia-ml.so.1");
  Nvml(const Nvml&) = delete;
  Nvml& operator=(const Nvml&) = delete;
  ~Nvml();

  std::string driver_version() const;

  /// Clocks, temperature, reasons for throttling, and the energy used since the driver was loaded.
  Json readings() const;

 private:
  template <class... Arguments>
  bool call(const char* function, Arguments... arguments) const;

  void* library_;
  bool started_;
  void* card_ = nullptr;
};

}  // namespace lockstep
