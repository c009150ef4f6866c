// Stands in for libnvidia-ml, with one card that has no temperature sensor. LOCKSTEP_FAKE_NVML names a
// fault that it has.

#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace {

bool has_fault(const char* name) {
  const char* planted = std::getenv("LOCKSTEP_FAKE_NVML");
  return planted != nullptr && std::strcmp(planted, name) == 0;
}

int answer(unsigned* place, unsigned value) {
  *place = value;
  return 0;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): these are NVML's names.
extern "C" {

int nvmlInit_v2() { return 0; }
int nvmlShutdown() { return 0; }
int nvmlSystemGetDriverVersion(char* text, unsigned size) {
  return std::snprintf(text, size, "580.1") > 0 ? 0 : 1;
}
int nvmlDeviceGetTemperature(void* /*card*/, int /*sensor*/, unsigned* /*degrees*/) { return 3; }

int nvmlDeviceGetHandleByUUID(const char* uuid, void** card) {
  static int only_card = 0;
  *card = &only_card;
  return std::strcmp(uuid, "GPU-a") == 0 ? 0 : 6;
}

int nvmlDeviceGetClockInfo(void* /*card*/, int clock, unsigned* mhz) {
  *mhz = clock == 1 ? 1400 : 2600;
  return 0;
}

int nvmlDeviceGetTotalEnergyConsumption(void* /*card*/, unsigned long long* millijoules) {
  *millijoules = 12'500;
  return 0;
}

int nvmlDeviceGetCurrentClocksThrottleReasons(void* /*card*/, unsigned long long* reasons) {
  *reasons = 0x1U | 0x4U | (has_fault("hot") ? 0x40U : 0U);
  return 0;
}

int nvmlDeviceGetTotalEccErrors(void* /*card*/, int uncorrected, int over_lifetime,
                                unsigned long long* count) {
  *count = uncorrected == 0 || over_lifetime != 0 || has_fault("ecc") ? 2 : 0;
  return 0;
}

int nvmlDeviceGetRemappedRows(void* /*card*/, unsigned* corrected, unsigned* uncorrected, unsigned* pending,
                              unsigned* failed) {
  *corrected = *failed = 0;
  return answer(uncorrected, *pending = has_fault("remap") ? 1 : 0);
}

int nvmlDeviceGetEnforcedPowerLimit(void* /*card*/, unsigned* milliwatts) {
  return answer(milliwatts, has_fault("power") ? 500'000 : 700'000);
}

int nvmlDeviceGetNvLinkState(void* /*card*/, unsigned link, unsigned* up) {
  return link < 18 ? answer(up, link == 7 && has_fault("nvlink") ? 0 : 1) : 2;
}

// So slow a slot that the stand-in's copies fill it.
int nvmlDeviceGetMaxPcieLinkGeneration(void* /*card*/, unsigned* generation) { return answer(generation, 1); }
int nvmlDeviceGetMaxPcieLinkWidth(void* /*card*/, unsigned* lanes) { return answer(lanes, 1); }
}
// NOLINTEND(readability-identifier-naming)
