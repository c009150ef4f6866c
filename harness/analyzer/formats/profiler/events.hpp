// The little that is kept of each event as a trace streams past. Times are in the trace's microseconds.

#pragma once

#include <deque>
#include <map>
#include "analyzer/formats/profiler/event_names.hpp"
#include "analyzer/formats/profiler/periods.hpp"
#include "analyzer/formats/profiler/traced_work.hpp"
#include "core/files.hpp"
#include "record/worker.hpp"

namespace lockstep {

namespace profiler {

/// An event that shows where a step or a phase lies.
struct Marker {
  Period time;
  HostEvent kind = HostEvent::other;
  std::int64_t number = -1;  ///< A step's, or an autograd node's sequence number.
};

struct HostThread {
  std::int64_t process = 0;
  std::vector<Marker> markers = {};  ///< In order of their starts, and the longer of two first.
  std::vector<Period> work = {};     ///< Operators, less most of those within others.
};

/// What one event says of a collective. Several events describe each, and no release has it all in one.
struct CollectiveFacts {
  std::optional<Op> op = {};
  bool is_barrier = false;
  std::optional<double> input_elements = {};
  std::optional<double> output_elements = {};
  std::optional<double> bytes_per_element = {};
  std::optional<int> group_size = {};
  std::string group_name = {};

  enum class Direction : std::uint8_t { none, send, receive };
  Direction direction = Direction::none;
  std::optional<int> peer = {};           ///< A rank of the job, as NCCL gives it.
  std::optional<int> peer_in_group = {};  ///< As c10d's call gives it.

  /// Takes from `other` what is not known here.
  void complete_from(const CollectiveFacts& other);
};

struct CollectiveEvent {
  Period time;
  HostEvent kind = HostEvent::other;
  bool only_launches = false;  ///< Whether the collective itself is a kernel.
  CollectiveFacts facts = {};
  std::uint64_t thread = 0;
};

enum class GpuWork : std::uint8_t { compute, memory, communication };

struct GpuEvent {
  Period time;
  std::int64_t correlation = -1;  ///< The same as its launch's.
  std::uint32_t stream = 0;       ///< Tells apart the streams of all devices.
  GpuWork work = GpuWork::compute;
};

struct CommunicationKernel {
  Period time;
  std::int64_t correlation = -1;
  std::optional<Op> op_in_name = {};
  CollectiveFacts facts = {};
};

struct Launch {
  std::int64_t correlation = 0;
  double time = 0;
  bool starts_kernel = false;
};

/// The long lists are deques, since a vector needs three times its size in memory while it grows.
struct TraceEvents {
  Json members = {};  ///< Those beside the list of events, such as distributedInfo.
  std::map<std::uint64_t, HostThread> threads = {};
  std::vector<CollectiveEvent> collectives = {};  ///< In order of their starts.
  std::deque<GpuEvent> gpu = {};
  std::vector<CommunicationKernel> communication_kernels = {};
  std::deque<Launch> launches = {};  ///< In order of their correlations.
  std::vector<Period> waits_for_gpu = {};
  std::vector<KernelTotals> kernels = {};
  std::map<std::string, std::vector<int>> group_ranks = {};  ///< By name, as the events give them.
  std::optional<std::int64_t> device = {};                   ///< Of the first GPU event.
  std::string optimizer = {};
  bool is_sharded = false;
  bool is_replicated = false;  ///< By DistributedDataParallel.

  Period extent = {};
  std::size_t count = 0;  ///< Of all the events with a duration that PyTorch's profiler wrote.
  std::size_t python_calls = 0;
  std::size_t badly_timed = 0;  ///< Left out, since their times are missing or impossible.

  /// When the host launched each kernel that is missing, or was left out for its time. In order.
  std::vector<double> lost_kernels = {};
  TracedWork work = {};

  /// When the host launched the GPU event with this correlation.
  std::optional<double> launch_time(std::int64_t correlation) const;
};

/// Nothing if the file is no trace of PyTorch's profiler. Throws an InputError if it is a damaged one.
std::optional<TraceEvents> read_trace_events(const fs::path& path);

// CUPTI drops events when its buffers fill up, and sometimes gives one a duration that cannot be.

/// The places in `events.gpu` of those that hold a later event of their own stream, which runs one at a time,
/// or that lie far outside the `host`'s part of the trace.
std::vector<std::size_t> impossible_gpu_events(const TraceEvents& events, std::optional<Period> host);

/// When the host launched each kernel that the trace lacks.
std::vector<double> launches_without_kernel(const TraceEvents& events);

}  // namespace profiler

}  // namespace lockstep
