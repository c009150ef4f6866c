#pragma once

#include <ATen/ATen.h>
#include <ATen/record_function.h>

#include <cmath>
#include <deque>

#include "tests/support/simulated_stream.hpp"

namespace lockstep {

/// On the CPU a non-blocking copy is done at once, so reading its target too early goes unnoticed. This makes
/// the calling thread's copies behave as on a GPU: the target holds NaN until the stream has passed the copy.
class LateCopies {
 public:
  explicit LateCopies(SimulatedStream& stream)
      : stream_(stream),
        observer_(at::addThreadLocalCallback(at::RecordFunctionCallback(note).needsInputs(true))) {
    current = this;
  }
  LateCopies(const LateCopies&) = delete;
  LateCopies& operator=(const LateCopies&) = delete;
  ~LateCopies() { at::removeCallback(observer_); }

  /// Takes back the values of the copies that are still in the stream's queue.
  void hold_back() {
    for (const Copy& copy : queued_) copy.target.fill_(NAN);
  }

  void deliver_arrived() {
    for (; !queued_.empty() && queued_.front().arrives_s <= stream_.host_s; queued_.pop_front())
      queued_.front().target.copy_(queued_.front().values);
  }

 private:
  struct Copy {
    at::Tensor target;
    at::Tensor values;
    double arrives_s;
  };

  static std::unique_ptr<at::ObserverContext> note(const at::RecordFunction& call) {
    if (std::string_view(call.name()) != "aten::copy_" || !call.inputs()[2].toBool()) return nullptr;
    current->stream_.launch(0, 0.001);
    current->queued_.push_back(
        {call.inputs()[0].toTensor(), call.inputs()[1].toTensor().clone(), current->stream_.busy_until_s});
    return nullptr;
  }

  static inline thread_local LateCopies* current = nullptr;
  SimulatedStream& stream_;
  at::CallbackHandle observer_;
  std::deque<Copy> queued_;
};

}  // namespace lockstep
