#pragma once

#include <functional>
#include <mutex>
#include <vector>

#include "timing/clock.hpp"

namespace lockstep {

/// A piece of aggregation work. It lies within `agg` or, when overlapped, partly beside other phases.
struct Span {
  enum class Kind : std::uint8_t { encode, collective, decode };

  Kind kind = Kind::collective;
  int op = 0;
  int bucket = 0;
  double sequence = 0;
  double bytes = 0;
  double sent_bytes = 0;
  double enqueue_s = 0;  ///< On the host's steady clock, as are the next two.
  double start_s = 0;
  double end_s = 0;
  double hidden_s = 0;  ///< The part outside `agg`.
};

struct StepTimes {
  std::size_t slot = 0;  ///< Its place in the ring, for callers that keep rings of their own.
  double start_s = 0;
  PhaseSeconds device{};
  PhaseSeconds host{};
  PhaseSeconds cpu{};
  std::vector<Span> spans;
};

struct Injection {
  Phase phase = Phase::fwd_pass;
  double delay_s = 0;
};

/// Times the phases of steps on a device's clock. One event ends a phase and begins the next, so
/// phases tile the time. Events are read once the device has passed them, and the host waits only
/// when it is a whole ring of steps ahead.
class PhaseTimer {
 public:
  static constexpr std::size_t ring_steps = 16;
  using Sink = std::function<void(const StepTimes&)>;

  PhaseTimer(Clock& clock, Sink sink, Injection injection = {});

  /// Makes the events beforehand, so that no step has to.
  void reserve(std::size_t events_per_step);

  /// Begins a stretch of consecutive steps, in `batch_load`. Waits for the device to catch up.
  void start();
  void enter(Phase phase);

  /// Ends the step and begins the next, in `batch_load`.
  void end_step();

  /// Ends the stretch at the last end_step(), and delivers every step.
  void stop();

  std::size_t slot() const { return ended_ % ring_steps; }

  /// These two may be called from any thread, within a step.
  std::size_t open_span(const Span& span);
  void close_span(std::size_t span);

 private:
  struct Boundary {
    Phase ends;
    std::size_t event;
  };
  struct Entry {
    StepTimes times;
    std::vector<std::unique_ptr<Event>> events;
    std::size_t events_used = 0;
    std::vector<Boundary> boundaries;
    std::vector<std::pair<std::size_t, std::size_t>> span_events;
  };

  std::size_t record(Entry& entry);
  void inject_once();
  void close_phase();
  void deliver_oldest();

  Clock& clock_;
  Sink sink_;
  Injection injection_;
  bool injected_ = false;
  std::mutex mutex_;
  std::array<Entry, ring_steps> ring_;
  std::size_t ended_ = 0;
  std::size_t delivered_ = 0;
  Phase phase_ = Phase::batch_load;
  double host_s_ = 0;
  double cpu_s_ = 0;
  std::unique_ptr<Event> origin_;  ///< Where the oldest undelivered step begins.
  double origin_s_ = 0;
};

}  // namespace lockstep
