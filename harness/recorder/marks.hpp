// What the Python layer notes while a user's script runs. lockstep_bench/record/marks.py has the same
// numbers.

#pragma once

#include <cstddef>
#include <cstdint>

namespace lockstep {

/// Each comment says what the mark's `subject`, `amount` and `detail` are. A `leave` ends the kinds from
/// `open_loader` to `wait`.
enum class MarkKind : std::uint8_t {
  open_loader,  ///< iter(loader): the dataset's identity.
  load,         ///< next(loader): the dataset's identity. Its `leave` has the samples, or `exhausted`.
  backward,     ///< 1 if it only adds the weights' gradients to an earlier pass, as zero-bubble schedules do.
  update,       ///< optimizer.step(). Its `leave` has the optimizer's identity and its learning rate.
  gradient_work,  ///< Clipping or unscaling.
  named,          ///< A phase that the script names: the name's number.
  evaluation,     ///< An evaluation that the script announces.
  wait,           ///< The step waits for a collective that was issued earlier.
  leave,          ///< The kind that it ends, and what that kind says.

  forward,        ///< A model is trained: its identity, the samples and their values, as for the next two.
  inference,      ///< A model is called in eval mode or without gradients, as a teacher is.
  test_forward,   ///< A model that is being trained is called in eval mode and without gradients.
  returned,       ///< One of the last two has returned.
  drain,          ///< The gradients are computed, and DDP now waits for their all-reduces.
  blocking_call,  ///< A collective holds up the step until its end: its identity, bytes and route.
  async_call,     ///< The same for one that runs beside the step.
  bucket_call,    ///< The same for one that DDP waits for at the end of the backward pass.
  message_call,   ///< The same for a send or a receive.
  call_end,       ///< The collective's identity.
  metric,         ///< The name's number, and the value.
  test_metric,    ///< The same for an evaluation.
  samples,        ///< Nothing, and how many samples the script says that it has trained on.
};

constexpr double exhausted = -1;

/// One moment on three clocks. Without a GPU the device's time is the host's.
struct Instant {
  double host_s = 0;
  double cpu_s = 0;
  double device_s = 0;

  Instant operator+(const Instant& other) const {
    return {host_s + other.host_s, cpu_s + other.cpu_s, device_s + other.device_s};
  }
  Instant operator-(const Instant& other) const {
    return {host_s - other.host_s, cpu_s - other.cpu_s, device_s - other.device_s};
  }
};

struct Mark {
  MarkKind kind = MarkKind::returned;
  Instant at = {};
  double subject = 0;
  double amount = 0;
  double detail = 0;
  std::size_t phase = 0;  ///< The phase that the script is in from here on. PhaseTracker sets it.

  bool leaves(MarkKind ended) const {
    return kind == MarkKind::leave && subject == static_cast<double>(ended);
  }
  bool uses_loader() const { return kind == MarkKind::open_loader || kind == MarkKind::load; }
  bool exhausts_loader() const { return kind == MarkKind::load && amount == exhausted; }
  bool begins_backward_pass() const { return kind == MarkKind::backward && subject == 0; }
  bool calls_model() const { return kind >= MarkKind::forward && kind <= MarkKind::test_forward; }
  bool issues_collective() const { return kind >= MarkKind::blocking_call && kind <= MarkKind::message_call; }
};

}  // namespace lockstep
