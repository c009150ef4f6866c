// One core's rate of fused multiply-adds, as the tuned kernels' inner loop reaches it from the first cache.

#include <chrono>
#include <cstdio>
#include <vector>

#include "models/kernels/avx2/kernels.hpp"

int main() {
  constexpr std::int64_t rows = 6;
  constexpr std::int64_t depth = 256;
  constexpr int products = 400'000;
  const std::vector<float> zeros(depth * lockstep::avx2::panel);
  std::vector<float> out(rows * lockstep::avx2::panel);
  std::printf("{\"gflops\": [");
  for (int attempt = 0; attempt < 5 && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
       ++attempt) {
    const auto began = std::chrono::steady_clock::now();
    for (int product = 0; product < products; ++product) {
      lockstep::avx2::multiply({zeros.data(), 1, rows, zeros.data(), lockstep::avx2::panel, out.data(),
                                lockstep::avx2::panel, rows, depth, false});
    }
    const std::chrono::duration<double, std::nano> took = std::chrono::steady_clock::now() - began;
    std::printf("%s%.1f", attempt > 0 ? ", " : "",
                2.0 * products * rows * depth * lockstep::avx2::panel / took.count());
  }
  std::printf("]}\n");
}
