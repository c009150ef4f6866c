#include "trainer/launch/nvml.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

namespace lockstep {
namespace {

// The numbers of nvml.h, which a machine without the CUDA Toolkit does not have.
constexpr int sm_clock = 1;
constexpr int memory_clock = 2;
constexpr int die_sensor = 0;
constexpr int corrected_error = 0;
constexpr int uncorrected_error = 1;
constexpr int since_driver_loaded = 0;
constexpr unsigned most_nvlinks = 36;
constexpr std::array<std::pair<unsigned, const char*>, 5> throttle_reasons = {{{0x4, "power cap"},
                                                                               {0x8, "hardware slowdown"},
                                                                               {0x20, "thermal, by software"},
                                                                               {0x40, "thermal, by hardware"},
                                                                               {0x80, "power brake"}}};

}  // namespace

template <class... Arguments>
bool Nvml::call(const char* function, Arguments... arguments) const {
  void* symbol = library_ == nullptr ? nullptr : dlsym(library_, function);
  return symbol != nullptr && reinterpret_cast<int (*)(Arguments...)>(symbol)(arguments...) == 0;
}

Nvml::Nvml(const std::string& uuid, const char* library)
    : library_(dlopen(library, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE)), started_(call("nvmlInit_v2")) {
  if (started_ && !call("nvmlDeviceGetHandleByUUID", uuid.c_str(), &card_)) card_ = nullptr;
}

Nvml::~Nvml() {
  if (started_) call("nvmlShutdown");
  if (library_ != nullptr) dlclose(library_);
}

std::string Nvml::driver_version() const {
  std::array<char, 80> text{};
  return started_ && call("nvmlSystemGetDriverVersion", text.data(), static_cast<unsigned>(text.size()))
             ? text.data()
             : "";
}

Json Nvml::readings() const {
  if (card_ == nullptr) return {};
  const auto reading = [&](const char* function, int which) {
    unsigned value = 0;
    return call(function, card_, which, &value) ? Json(value) : Json();
  };
  Json readings = {{"sm_mhz", reading("nvmlDeviceGetClockInfo", sm_clock)},
                   {"memory_mhz", reading("nvmlDeviceGetClockInfo", memory_clock)},
                   {"temperature_c", reading("nvmlDeviceGetTemperature", die_sensor)},
                   {"energy_j", nullptr},
                   {"throttled_by", nullptr}};
  unsigned long long wide = 0;
  if (call("nvmlDeviceGetTotalEnergyConsumption", card_, &wide))
    readings["energy_j"] = static_cast<double>(wide) / 1000;
  if (call("nvmlDeviceGetCurrentClocksEventReasons", card_, &wide) ||
      call("nvmlDeviceGetCurrentClocksThrottleReasons", card_, &wide)) {
    readings["throttled_by"] = Json::array();
    for (const auto& [bit, name] : throttle_reasons) {
      if ((wide & bit) != 0) readings["throttled_by"].push_back(name);
    }
  }
  return readings;
}

Json Nvml::health() const {
  Json health = readings();
  if (health.is_null()) return health;
  for (const auto& [name, type] :
       {std::pair("corrected_errors", corrected_error), {"uncorrected_errors", uncorrected_error}}) {
    unsigned long long count = 0;
    if (call("nvmlDeviceGetTotalEccErrors", card_, type, since_driver_loaded, &count)) health[name] = count;
  }
  if (unsigned corrected = 0, uncorrected = 0, pending = 0, failed = 0;
      call("nvmlDeviceGetRemappedRows", card_, &corrected, &uncorrected, &pending, &failed))
    health.update({{"remapped_rows", corrected + uncorrected},
                   {"remap_pending", pending != 0},
                   {"remap_failed", failed != 0}});
  if (unsigned milliwatts = 0; call("nvmlDeviceGetEnforcedPowerLimit", card_, &milliwatts))
    health["power_limit_w"] = milliwatts / 1000.0;
  for (unsigned link = 0, up = 0; link < most_nvlinks; ++link) {
    if (int state = 0; call("nvmlDeviceGetNvLinkState", card_, link, &state))
      health["nvlinks"] = up += state != 0 ? 1 : 0;
  }
  // A lane of PCIe 3 carries 0.985 GB/s, and each generation doubles that.
  if (unsigned generation = 0, lanes = 0; call("nvmlDeviceGetMaxPcieLinkGeneration", card_, &generation) &&
                                          call("nvmlDeviceGetMaxPcieLinkWidth", card_, &lanes) &&
                                          generation * lanes > 0)
    health["pcie_gb_per_s"] = 0.985 * lanes * std::exp2(generation - 3.0);
  return health;
}

Json health_over_soak(const std::vector<Json>& readings) {
  if (readings.empty()) return {};
  std::set<std::string> reasons;
  std::optional<double> hottest_c;
  for (const Json& reading : readings) {
    for (const Json& reason : member(reading, "throttled_by")) reasons.insert(as_text(reason));
    hottest_c = std::max(hottest_c, number_at(reading, "temperature_c"));
  }
  Json health = readings.back();
  health.update({{"throttled_by", reasons}, {"temperature_c", or_null(hottest_c)}});
  if (const std::optional<double> corrected = number_at(health, "corrected_errors"))
    health["corrected_errors"] = *corrected - number_at(readings.front(), "corrected_errors").value_or(0);
  return health;
}

Json epoch_telemetry(const Json& before, Json busy, const Json& after, double seconds) {
  // The counter moves only every 20 to 100 ms, which over this span is an error of 2% at most.
  constexpr double least_energy_span_s = 5;
  const std::optional<double> from_j = number_at(before, "energy_j");
  const std::optional<double> to_j = number_at(after, "energy_j");
  busy["energy_j"] =
      from_j && to_j && *to_j > *from_j && seconds >= least_energy_span_s ? Json(*to_j - *from_j) : Json();
  busy["energy_counter_j"] = or_null(to_j);
  return busy;
}

}  // namespace lockstep
