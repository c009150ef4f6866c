// Watches the script's process from outside, so that it can say where the script stands even if that holds
// the interpreter lock, is frozen or has been killed. lockstep_bench/record/watch.py is the other half.

#pragma once

#include <deque>
#include <map>
#include <span>

#include "record/rank_position.hpp"

namespace lockstep {

class Watch {
 public:
  /// From the command line: the script's process, its helper thread, the shared memory, and a pipe to that
  /// thread.
  Watch(int process, int helper, int memory, int bell);
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;
  ~Watch();

  /// Call it a few times a second. `frames` counts what the script has sent, and `steps` what is recorded.
  StallClock::Change look(double frames, double steps);

  /// This only keeps the count of the calls.
  void keep_up();

  /// How many updates the script's optimizers have made.
  double updates() const;

  /// When torchrun was started or, without it and after its restarts, the script's own process.
  std::optional<double> launcher_unix_s() const { return launcher_unix_s_; }

  /// Call it as soon as the script's socket closes without a last message, while the kernel still has the
  /// exit status.
  void note_silence();

  /// Whether the script outlived its socket, because it closed that itself or the recorder gave up.
  bool has_lost_sight() const { return has_lost_sight_; }

  RankPosition position(RankPosition::Fate fate, int rank);

 private:
  struct Call {
    std::size_t route = 0;
    double bytes = 0;
    std::int64_t number = 0;
  };

  void read_routes();
  void ask_for_stack();
  void take_stack(const std::string& dump);

  int process_;
  int helper_;
  int memory_;
  int bell_;
  std::span<volatile double> numbers_;
  std::optional<double> launcher_unix_s_;
  StallClock clock_;
  RankPosition seen_;  ///< What was found at the present stall, or at the end.

  std::size_t route_bytes_ = 0;
  std::vector<Json> routes_;
  std::vector<std::string> channels_;  ///< By route.
  std::map<std::string, std::int64_t> issued_;
  std::deque<Call> calls_;
  std::int64_t calls_read_ = 0;
  std::optional<double> called_s_;  ///< When the last was seen.
  bool lost_count_ = false;
  bool has_lost_sight_ = false;
};

}  // namespace lockstep
