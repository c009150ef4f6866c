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

  /// Those, and the memory's errors and remapped rows, the power limit, the NVLinks and the PCIe link.
  Json health() const;

 private:
  template <class... Arguments>
  bool call(const char* function, Arguments... arguments) const;

  void* library_;
  bool started_;
  void* card_ = nullptr;
};

/// An epoch's telemetry from three readings: the clocks while the device was still busy, and the energy
/// between its two ends. That energy is null for an epoch of under five seconds, but the counter is always
/// given, so that it can be subtracted across several.
Json epoch_telemetry(const Json& before, Json busy, const Json& after, double seconds);

/// The last of several readings of health(), with the highest temperature, every reason for throttling, and
/// only the corrected errors since the first. Null if there is none.
Json health_over_soak(const std::vector<Json>& readings);

}  // namespace lockstep
