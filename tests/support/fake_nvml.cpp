// Stands in for libnvidia-ml, with one card that has no temperature sensor.

#include <cstdio>
#include <cstring>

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
  *reasons = 0x1U | 0x4U;
  return 0;
}
}
// NOLINTEND(readability-identifier-naming)
