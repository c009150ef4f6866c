#pragma once

#include <cstdint>

namespace lockstep::avx2 {

// This folder is compiled for AVX2 and FMA, and is called only where the processor has them. It uses
// no library template with common types, since the linker could pick that copy for the whole program.

constexpr std::int64_t lanes = 8;
using Vec = float __attribute__((vector_size(lanes * sizeof(float))));

inline Vec load(const float* from) {
  Vec value;
  __builtin_memcpy(&value, from, sizeof value);
  return value;
}

inline void store(float* to, Vec value) { __builtin_memcpy(to, &value, sizeof value); }
inline std::int64_t smaller(std::int64_t a, std::int64_t b) { return a < b ? a : b; }

}  // namespace lockstep::avx2
