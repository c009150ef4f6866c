#include "recorder/replay.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "recorder/phase_tracker.hpp"

namespace lockstep {
namespace {

class ReplayedEvent : public Event {
 public:
  explicit ReplayedEvent(const double& now_s) : now_s_(now_s) {}

  void record() override { at_s_ = now_s_; }
  bool reached() override { return true; }
  void wait() override {}
  double seconds_since(const Event& earlier) const override {
    return at_s_ - static_cast<const ReplayedEvent&>(earlier).at_s_;
  }

 private:
  const double& now_s_;
  double at_s_ = 0;
};

struct CallTimes {
  double start_s = 0;
  double end_s = 0;
  double issued_s = start_s;
};

/// On the device's clock, in the order in which the collectives were issued.
std::vector<CallTimes> call_times(std::span<const Mark> marks, double step_end_s) {
  std::vector<CallTimes> calls;
  std::map<double, std::size_t> open;  // By identity.
  std::set<std::size_t> unawaited;
  for (std::size_t at = 0; at < marks.size(); ++at) {
    const Mark& mark = marks[at];
    const double now_s = std::min(mark.at.device_s, step_end_s);
    if (mark.issues_collective()) {
      open[mark.subject] = calls.size();
      unawaited.insert(calls.size());
      calls.push_back({now_s, step_end_s});
    } else if (const auto ended = open.find(mark.subject);
               mark.kind == MarkKind::call_end && ended != open.end()) {
      calls[ended->second].end_s = now_s;
      unawaited.erase(ended->second);
      open.erase(ended);
    } else if (mark.leaves(MarkKind::wait) || mark.leaves(MarkKind::backward)) {
      // A call whose end is never seen, such as one of a batch of sends, ended with the first wait after it.
      for (const std::size_t call : std::exchange(unawaited, {})) calls[call].end_s = now_s;
    }
  }
  // A call waits for those before it, or shares the link with them. Each moment is given to only one call,
  // the next to end, so that their times add up to no more than the step's.
  std::vector<CallTimes*> by_end;
  for (CallTimes& call : calls) by_end.push_back(&call);
  std::ranges::stable_sort(by_end, {}, &CallTimes::end_s);
  double busy_until_s = marks.front().at.device_s;
  for (CallTimes* call : by_end) {
    call->start_s = std::max(call->start_s, busy_until_s);
    busy_until_s = call->end_s = std::max(call->end_s, call->start_s);
  }
  return calls;
}

}  // namespace

StepReplay::StepReplay(std::vector<PhaseInfo> phases)
    : timer_(*this, std::move(phases), [this](const StepTimes& times) { delivered_ = times; }) {}

std::unique_ptr<Event> StepReplay::make_event() { return std::make_unique<ReplayedEvent>(now_.device_s); }

/// Marks of different threads or streams may be slightly out of order, and no visit may be negative.
void StepReplay::advance_to(const Instant& at) {
  now_ = {std::max(now_.host_s, at.host_s), std::max(now_.cpu_s, at.cpu_s),
          std::max(now_.device_s, at.device_s)};
}

void StepReplay::skip(std::span<const Mark> marks, const std::vector<Route>& routes) {
  for (const Mark& mark : marks) {
    if (mark.issues_collective() && mark.kind != MarkKind::message_call)
      ++calls_by_group_[routes.at(static_cast<std::size_t>(mark.detail)).group];
  }
}

StepTimes StepReplay::times_of(std::span<const Mark> marks, const Instant& end,
                               const std::vector<Route>& routes) {
  const std::vector<CallTimes> calls = call_times(marks, end.device_s);
  auto call = calls.begin();
  int bucket = 0;
  std::size_t phase = script_phase::batch_load;
  now_ = marks.front().at;
  timer_.start();
  for (const Mark& mark : marks) {
    if (mark.kind == MarkKind::backward) bucket = 0;
    if (mark.issues_collective()) {
      const Route& route = routes.at(static_cast<std::size_t>(mark.detail));
      const double resume_s = std::exchange(now_.device_s, call->start_s);
      const std::size_t span = timer_.open_span(
          {.op = route.op,
           .purpose = route.purpose,
           .group = route.group,
           .bucket = mark.kind == MarkKind::bucket_call ? bucket++ : 0,
           .peers = route.peers,
           .sequence = mark.kind == MarkKind::message_call ? 0 : calls_by_group_[route.group]++,
           .bytes = mark.amount,
           .sent_bytes = route.sent_share * mark.amount,
           .enqueue_s = mark.at.host_s});
      now_.device_s = (call++)->end_s;
      timer_.close_span(span);
      now_.device_s = resume_s;
    }
    if (std::exchange(phase, mark.phase) == mark.phase) continue;
    advance_to(mark.at);
    timer_.enter(phase);
  }
  advance_to(end);
  timer_.end_step();
  timer_.stop();

  // The timer began on the host's clock, as if the device had caught up. This one never waits for that.
  const double lead_s = marks.front().at.device_s - marks.front().at.host_s;
  delivered_.start_s += lead_s;
  call = calls.begin();
  for (Span& span : delivered_.spans) {
    // A message shares no link with those of other peers, and its other end may meet it from when it was
    // issued.
    const double earlier_s = span.op == Op::exchange ? std::max(0.0, call->start_s - call->issued_s) : 0;
    ++call;
    span.hidden_s += earlier_s;
    span.start_s -= earlier_s;
    span.start_s += lead_s;
    span.end_s += lead_s;
  }
  return delivered_;
}

}  // namespace lockstep
