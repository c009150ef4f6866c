// CUPTI drops events when its buffers fill up, and sometimes gives one a duration that cannot be.

#pragma once

#include "analyzer/formats/profiler/events.hpp"

namespace lockstep::profiler {

/// The places in `events.gpu` of those that hold a later event of their own stream, which runs one at a time,
/// or that lie far outside the `host`'s part of the trace.
std::vector<std::size_t> impossible_gpu_events(const TraceEvents& events, std::optional<Period> host);

/// When the host launched each kernel that the trace lacks.
std::vector<double> launches_without_kernel(const TraceEvents& events);

}  // namespace lockstep::profiler
