// What the phase timer delivers for each step.

#pragma once

#include <vector>

#include "record/collective.hpp"

namespace lockstep {

/// A collective, or the work that packs or unpacks its data.
struct Span {
  enum class Kind : std::uint8_t { encode, collective, decode };

  Kind kind = Kind::collective;
  Op op = Op::all_reduce;
  CollectivePurpose purpose = CollectivePurpose::gradients;
  int group = 0;  ///< A place in Schema::groups.
  int bucket = 0;
  MessagePeers peers = {};
  double sequence = 0;  ///< Counts the collectives of the group.
  double bytes = 0;
  double sent_bytes = 0;
  double enqueue_s = 0;  ///< On the host's monotonic clock, as are the next two.
  double start_s = 0;
  double end_s = 0;
  double hidden_s = 0;    ///< The part outside communication phases, which ran beside other work.
  std::size_t phase = 0;  ///< The phase that the step was in when the span opened. The timer sets it.
};

/// One visit to a phase. With gradient accumulation a step visits some phases once in each pass.
struct PhaseVisit {
  std::size_t phase = 0;
  int pass = 0;
  double device_s = 0;
  double host_s = 0;
};

struct StepTimes {
  std::size_t slot = 0;  ///< Its place in the timer's ring, for callers that keep rings of their own.
  double start_s = 0;    ///< When the device began the step.
  double host_start_s = 0;
  double host_wait_s = 0;  ///< How much of its first phase the host spent waiting for the device to catch up.
  std::vector<double> device;  ///< Seconds by phase, as are the next two.
  std::vector<double> host;
  std::vector<double> cpu;
  std::vector<PhaseVisit> visits;
  std::vector<Span> spans;
};

}  // namespace lockstep
