// A GPU runs behind its host. This follows its queue, by the launch of each kernel.

#pragma once

#include <cmath>
#include "analyzer/formats/profiler/events.hpp"
#include "analyzer/formats/profiler/host_steps.hpp"

namespace lockstep {

namespace profiler {

class GpuQueue {
 public:
  /// `events` must have some GPU event.
  explicit GpuQueue(const TraceEvents& events);

  const GpuActivity& activity() const { return activity_; }

  /// When the GPU had done all that the host had launched by `host_time`. It is the time that a CUDA event
  /// would show, had the host recorded one then on the stream that does most of the work.
  double reaches(double host_time) const;

  /// When it ran anything but communication.
  const Periods& busy() const { return busy_; }

  /// When it ran nothing else, although work was queued for it or the host was waiting for it.
  const Periods& stalls() const { return stalls_; }

 private:
  struct Progress {
    double launch = 0;
    double done = 0;  ///< With this launch and all before it.
  };

  GpuActivity activity_;
  Periods busy_;
  Periods stalls_;
  std::vector<Progress> progress_;
};

// Puts together the events that describe each collective, and finds how long it held up the step.

struct TracedCollective {
  double issued = 0;  ///< On the host.
  Period time = {};
  CollectiveFacts facts = {};
  bool is_kernel = false;
  std::uint64_t thread = 0;  ///< The one of Gloo's that ran it.
  double awaited =
      -HUGE_VAL;          ///< For a message on the host, the earliest that the wait for it can have begun.
  double exposed_us = 0;  ///< Time that several collectives held up counts for the first of them.

  Period may_block() const { return {std::max(time.start, awaited), time.end}; }
};

struct TracedCollectives {
  std::vector<TracedCollective> calls = {};  ///< In the order in which they were issued.
  Periods running = {};
  Periods exposed = {};  ///< When they held up the step.

  Periods host_waits = {};  ///< When the host waited for one, or for a GPU that was at work.

  /// Whether collectives were launched on a GPU whose kernels the trace does not have.
  bool lacks_kernels = false;
};

/// `gpu` is null for a trace without GPU events.
TracedCollectives find_collectives(const TraceEvents& events, const HostSteps& host, const GpuQueue* gpu);

}  // namespace profiler

}  // namespace lockstep
