#pragma once

#include "core/limits.hpp"

/// Bounds on one profiler trace, whose size as a file has none. docs/input.md lists them.
namespace lockstep::limits {

constexpr std::size_t trace_value_bytes = 32 * mebibyte;  ///< An event, or a member beside the events.
constexpr std::size_t trace_kept_events = 50'000'000;
constexpr std::size_t trace_kernel_names = 100'000;
constexpr std::size_t trace_name_bytes = 2048;  ///< A longer kernel name is cut, and ends in a checksum.
constexpr std::size_t trace_steps = 1'000'000;
constexpr double trace_time_us = 9e15;

}  // namespace lockstep::limits
