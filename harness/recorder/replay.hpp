#pragma once

#include <map>
#include <span>
#include <vector>

#include "record/phase_timer.hpp"
#include "recorder/marks.hpp"

namespace lockstep {

/// What a script's collectives of one kind have in common. A mark names it by its place in a list.
struct Route {
  Op op = Op::all_reduce;
  CollectivePurpose purpose = CollectivePurpose::unknown;
  int group = 0;          ///< A place in Schema::groups.
  double sent_share = 0;  ///< How much of a call's bytes this rank sends under a ring algorithm.
  MessagePeers peers = {};
};

/// Runs the marks of past steps through the phase timer, so that a script's steps are timed by the same rules
/// as the harness's.
class StepReplay : Clock {
 public:
  explicit StepReplay(std::vector<PhaseInfo> phases);

  StepTimes times_of(std::span<const Mark> marks, const Instant& end, const std::vector<Route>& routes);

  /// Counts the collectives among marks that are in no step, since other ranks may have them in one.
  void skip(std::span<const Mark> marks, const std::vector<Route>& routes);

 private:
  std::unique_ptr<Event> make_event() override;
  bool asynchronous() const override { return false; }
  void delay(double /*seconds*/) override {}
  double host_seconds() const override { return now_.host_s; }
  double process_seconds() const override { return now_.cpu_s; }

  void advance_to(const Instant& at);

  Instant now_;
  StepTimes delivered_;
  PhaseTimer timer_;
  std::map<int, double> calls_by_group_;
};

}  // namespace lockstep
