#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

namespace lockstep {

/// Calls `tick` on a thread of its own every `period_s`, until destroyed. `tick` must not throw.
class Periodic {
 public:
  Periodic(double period_s, std::function<void()> tick)
      : thread_([period = std::chrono::duration<double>(period_s),
                 tick = std::move(tick)](const std::stop_token& stop) {
          std::mutex mutex;
          std::condition_variable_any stopped;
          std::unique_lock lock(mutex);
          while (!stopped.wait_for(lock, stop, period, [&] { return stop.stop_requested(); })) tick();
        }) {}

 private:
  std::jthread thread_;
};

}  // namespace lockstep
