// The conventions of nccl-tests, which its reader and the analyses of all collective sweeps share.

#pragma once

#include <string_view>

#include "record/run.hpp"

namespace lockstep {

/// The bus bandwidth is this times the bytes of the whole array, over the time.
double bus_factor(std::string_view op, int workers);

/// Likewise for the algorithm bandwidth. It is 1 for every operation but the hypercube.
double algorithm_factor(std::string_view op, int workers);

struct TimedSize {
  double bytes = 0;
  double seconds = 0;
};

/// Whether a larger size than `larger` would hardly raise the rate of a collective on that many ranks.
bool is_level(const std::optional<TimedSize>& smaller, const TimedSize& larger, int ranks);

/// Makes `run` one test of one operation, which is what a program of nccl-tests runs. `op` is empty if the
/// test ended before it showed which one it was.
void declare_collective_test(Run& run, const std::string& op);

/// Whether the run is such a test. Its trials are then all of one operation, on the hosts in Run::ranks.
bool is_collective_test(const Run& run);

/// Empty if the run is no such test, or does not tell.
std::string tested_op(const Run& run);

/// Whether the test recorded that NCCL_ALGO allowed only the ring.
bool is_held_to_ring(const Run& run);

/// The names of the hosts that took part, sorted.
Names hosts_of(const Run& run);

}  // namespace lockstep
