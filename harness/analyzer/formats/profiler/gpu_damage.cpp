#include "analyzer/formats/profiler/events.hpp"

#include <algorithm>

namespace lockstep::profiler {

std::vector<std::size_t> impossible_gpu_events(const TraceEvents& events, std::optional<Period> host) {
  // A kernel may begin as the one before it ends, and times are rounded.
  constexpr double tolerated_overlap_us = 1000;
  constexpr double least_queue_us = 1e6;
  std::vector<std::uint32_t> order(events.gpu.size());
  for (std::uint32_t at = 0; at < order.size(); ++at) order[at] = at;
  std::ranges::stable_sort(order, {}, [&](std::uint32_t at) {
    return std::pair(events.gpu[at].stream, events.gpu[at].time.start);
  });
  std::vector<std::size_t> found;
  for (std::size_t at = 0; at < order.size(); ++at) {
    const GpuEvent& event = events.gpu[order[at]];
    const GpuEvent* next = at + 1 < order.size() ? &events.gpu[order[at + 1]] : nullptr;
    // The branches of a CUDA graph share one launch, and may run at once.
    const bool holds_next = next != nullptr && next->stream == event.stream &&
                            next->correlation > event.correlation &&
                            event.time.end > next->time.end + tolerated_overlap_us;
    const bool is_last = next == nullptr || next->stream != event.stream;
    // The profiler waits for the GPU before it stops, and that wait is among the host's events.
    const double margin = host ? std::max(host->length(), least_queue_us) : 0;
    const bool is_outside =
        host &&
        ((is_last && event.time.length() > margin && event.time.end > host->end + margin) ||
         event.time.start < host->start - 1e3 * margin || event.time.start > host->end + 1e3 * margin);
    if (holds_next || is_outside) found.push_back(order[at]);
  }
  std::ranges::sort(found);
  return found;
}

std::vector<double> launches_without_kernel(const TraceEvents& events) {
  std::vector<std::int64_t> ran;
  ran.reserve(events.gpu.size());
  for (const GpuEvent& event : events.gpu) ran.push_back(event.correlation);
  std::ranges::sort(ran);
  std::vector<double> times;
  for (const Launch& launch : events.launches) {
    if (launch.starts_kernel && !std::ranges::binary_search(ran, launch.correlation))
      times.push_back(launch.time);
  }
  return times;
}

}  // namespace lockstep::profiler
