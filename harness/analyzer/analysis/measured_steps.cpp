#include "analyzer/analysis/measured_steps.hpp"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "core/parallel.hpp"
#include "core/stats.hpp"

namespace lockstep {
namespace {

/// Bounds a replay's time and memory, whatever the run's size.
constexpr std::size_t most_operations = 400'000;

/// A replay lacks the time in which a rank is ready but not yet running. That is 5% where ranks share
/// processors.
constexpr double greatest_replay_error = 0.1;

/// Stretches of steps from all over the run.
StepNumbers sample_of(const Run& run, const StepNumbers& steps, const MeetingsByChannel& channels) {
  constexpr std::size_t stretches = 4;
  std::size_t calls = 0;
  for (const auto& [channel, meetings] : channels)
    calls += meetings.members.size() * meetings.transfer_s.size();
  const std::size_t in_step = run.ranks.size() * run.schema.phases.size() + 4 * calls / steps.size();
  const std::size_t length = std::max<std::size_t>(1, most_operations / in_step / stretches);
  StepNumbers sample;
  for (std::size_t at = 0; at < steps.size(); ++at) {
    if (at * stretches % steps.size() < length * stretches) sample.push_back(steps[at]);
  }
  return sample;
}

struct MetCall : Collective {
  std::size_t meeting = 0;
  std::size_t kind = 0;
  double transfer_s = 0;
  double issued_s = 0;  ///< When it was ready but for the calls before it on its lane.
  double lead_s = 0;    ///< Between the end of those and its start, in which the lane packs its data.
  int lane = 0;
};

/// A call follows the one that ended last before it began. On a GPU the host enqueues far ahead, so only a
/// call that begins right after another is taken to have queued behind it.
void assign_lanes(std::span<MetCall> calls, bool on_gpu) {
  constexpr double longest_gpu_lead_s = 1e-4;
  std::vector<const MetCall*> last_on_lane;
  for (MetCall& call : calls) {
    const auto free_since_s = [&](const MetCall* last) {
      return last->end_s <= call.start_s ? last->end_s : -HUGE_VAL;
    };
    auto lane = std::ranges::max_element(last_on_lane, {}, free_since_s);
    call.issued_s = call.start_s;
    if (lane == last_on_lane.end() || (*lane)->end_s > call.start_s) {
      lane = last_on_lane.insert(last_on_lane.end(), nullptr);
    } else if (const MetCall& last = **lane;
               call.enqueue_s < last.end_s && (!on_gpu || call.start_s - last.end_s < longest_gpu_lead_s)) {
      call.issued_s = std::max(call.enqueue_s, last.issued_s);
      call.lead_s = call.start_s - last.end_s;
    }
    *lane = &call;
    call.lane = static_cast<int>(lane - last_on_lane.begin()) + 1;
  }
}

}  // namespace

/// Turns one rank's records into operations. A collective is awaited in the first visit to a communication
/// phase that it does not outlast. All other time is the rank's own work.
class MeasuredSteps::Writer {
 public:
  Writer(MeasuredSteps& steps, std::vector<StepOperation>& operations, int rank)
      : steps_(steps), rank_(operations, rank) {}

  void add_step(std::size_t step, std::span<const Interval> visits, std::span<MetCall> calls) {
    assign_lanes(calls, steps_.run_->setup.device == "cuda");
    std::vector<std::pair<double, std::size_t>>
        events;  // A call's issue has an even number, and its end the next.
    for (std::size_t at = 0; at < calls.size(); ++at)
      events.insert(events.end(), {{calls[at].issued_s, 2 * at},
                                   {std::max(calls[at].issued_s, calls[at].end_s), 2 * at + 1}});
    std::ranges::sort(events);
    started_.resize(calls.size());
    auto event = events.begin();
    std::size_t issued = 0;
    for (const Interval& visit : visits) {
      const bool communicates = steps_.run_->schema.phases[visit.phase].role == PhaseRole::communication;
      // The two are timed apart, so a visit may seem to end just before the collective that ends it.
      const double slack_s =
          1e-6 * (1 + visit.end_s - visits.front().start_s) + 0.01 * (visit.end_s - visit.start_s);
      const double end_s = visit.end_s + (communicates ? slack_s : 0);
      double now_s = visit.start_s;
      const auto advance = [&](double to_s) {
        const double seconds = std::clamp(to_s, now_s, std::max(now_s, visit.end_s)) - now_s;
        now_s += seconds;
        if (communicates) await_ended();
        const bool idles = communicates && !running_.empty() && *running_.begin() <= end_s;
        if (seconds > 0 && !idles) rank_.work(steps_.subject_of(step, visit.phase, issued), seconds);
      };
      for (; event != events.end() && (event->first <= end_s || &visit == &visits.back()); ++event) {
        advance(event->first);
        take(calls[event->second / 2], event->second);
        issued += 1 - event->second % 2;
      }
      advance(visit.end_s);
    }
    await_ended();
  }

 private:
  void take(const MetCall& call, std::size_t event) {
    if (event % 2 == 1) {
      running_.erase(running_.begin());
      return ended_.push_back(started_[event / 2]);
    }
    if (call.lead_s > 0) rank_.start({.lane = call.lane, .amount = call.lead_s});
    started_[event / 2] = rank_.start({.kind = StepOperation::Kind::collective,
                                       .lane = call.lane,
                                       .meeting = call.meeting,
                                       .subject = call.kind,
                                       .amount = call.transfer_s});
    running_.insert(call.end_s);
  }

  void await_ended() {
    for (const std::size_t call : std::exchange(ended_, {})) rank_.wait(call);
  }

  MeasuredSteps& steps_;
  RankWriter rank_;
  std::vector<std::size_t> started_;  ///< By call, its operation.
  std::multiset<double> running_;     ///< When those will end that have been issued.
  std::vector<std::size_t> ended_;
};

std::optional<MeasuredSteps> MeasuredSteps::of_timeline(const Run& run, const StepNumbers& steps,
                                                        const MeetingsByChannel& channels) {
  const StepNumbers sample = sample_of(run, steps, channels);
  std::map<Channel, std::pair<std::size_t, std::vector<double>>>
      sampled;  // The first meeting's number, and the transfers.
  std::size_t count = 0;
  for (const auto& [channel, meetings] : channels) {
    auto& [first, transfer_s] = sampled[channel] = {count, {}};
    for (std::size_t at = 0; at < meetings.transfer_s.size(); ++at) {
      if (std::ranges::binary_search(sample, meetings.steps_and_sequences[at].first))
        transfer_s.push_back(meetings.transfer_s[at]);
    }
    count += transfer_s.size();
  }
  std::vector<std::vector<Interval>> visits(run.ranks.size());
  std::vector<std::vector<MetCall>> calls(run.ranks.size());
  for_each_in_parallel(run.ranks.size(), [&](std::size_t place) {
    visits[place] = run.timeline().intervals(run.ranks[place].rank, among(sample));
    for (const auto& [channel, own] : calls_by_channel(run, run.ranks[place], sample)) {
      const auto& [first, transfer_s] = sampled.at(channel);
      for (std::size_t at = 0; at < own.size(); ++at)
        calls[place].push_back({own[at], first + at, 0, std::min(transfer_s.at(at), own[at].seconds())});
    }
  });

  MeasuredSteps measured(run, sample.size());
  std::vector<StepOperation> operations;
  std::map<std::tuple<std::string_view, Op, CollectivePurpose, int>, std::size_t> kinds;
  double measured_s = 0;
  for (std::size_t place = 0; place < run.ranks.size(); ++place) {
    for (const Interval& visit : visits[place]) measured_s += visit.end_s - visit.start_s;
    for (MetCall& call : calls[place]) {
      if (!std::isfinite(call.seconds() + call.enqueue_s)) return std::nullopt;
      call.kind =
          kinds
              .try_emplace({run.ranks[place].groups[call.group].name, call.op, call.purpose, call.bucket},
                           kinds.size())
              .first->second;
    }
    if (!std::isfinite(measured_s)) return std::nullopt;
    std::ranges::stable_sort(calls[place], {},
                             [](const MetCall& call) { return std::pair(call.step, call.start_s); });
    Writer writer(measured, operations, static_cast<int>(place));
    for (std::size_t step = 0; step < sample.size(); ++step)
      writer.add_step(step, std::ranges::equal_range(visits[place], sample[step], {}, &Interval::step),
                      std::ranges::equal_range(calls[place], sample[step], {}, &MetCall::step));
  }
  measured.kind_is_message_.resize(kinds.size());
  for (const auto& [kind, number] : kinds)
    measured.kind_is_message_[number] = std::get<Op>(kind) == Op::exchange;
  measured.take(std::move(operations));
  measured_s /= static_cast<double>(sample.size() * run.ranks.size());
  if (!(std::abs(measured.with({}).step_s - measured_s) <= greatest_replay_error * measured_s))
    return std::nullopt;
  return measured;
}

MeasuredSteps MeasuredSteps::of_means(const Run& run, const Paces& paces) {
  const double longest_s =
      std::ranges::max(paces, {}, [](const auto& pace) { return pace->own_work_s; })->own_work_s;
  std::vector<StepOperation> operations;
  for (std::size_t place = 0; place < paces.size(); ++place) {
    RankWriter rank(operations, static_cast<int>(place));
    rank.work(0, paces[place]->own_work_s);
    rank.wait(rank.start({.kind = StepOperation::Kind::collective,
                          .lane = 1,
                          .meeting = 0,
                          .amount = std::max(0.0, run.step_s.value_or(0) - longest_s)}));
  }
  MeasuredSteps measured(run, 1);
  measured.subject_of(0, 0, 0);
  measured.take(std::move(operations));
  return measured;
}

std::size_t MeasuredSteps::subject_of(std::size_t step, std::size_t phase, std::size_t calls_before) {
  return pieces_.try_emplace({phase, calls_before}, pieces_.size()).first->second * steps_ + step;
}

void MeasuredSteps::take(std::vector<StepOperation> operations) {
  work_s_.assign(run_->ranks.size(), std::vector<double>(steps_ * pieces_.size()));
  for (const StepOperation& each : operations) {
    if (each.lane == 0 && each.amount > 0) work_s_[each.rank][each.subject] += each.amount;
  }
  graph_ = StepGraph(std::move(operations));
}

/// Ranks do not begin a step together, so the steps are played twice, and the second time counts.
double MeasuredSteps::replay(const std::vector<double>& seconds) const {
  const auto seconds_of = [&](const StepOperation& each) {
    return seconds[&each - graph_.operations().data()];
  };
  const std::vector<double> once_s = graph_.replay(seconds_of);
  return (mean(graph_.replay(seconds_of, once_s)) - mean(once_s)) / static_cast<double>(steps_);
}

MeasuredSteps::Outcome MeasuredSteps::with(const Change& change) const {
  using enum Change::Transfers;
  Work work_s = work_s_;
  for (const std::vector<std::size_t>& peers : run_->peers()) mend(peers, change.mended, work_s);
  if (change.even_stages) level_stages(work_s);
  if (change.even_work) level_work(work_s);

  std::map<std::size_t, std::vector<double>> usual_s;
  for (const StepOperation& each : graph_.operations()) {
    if (change.transfers == usual && each.kind == StepOperation::Kind::collective)
      usual_s[each.subject].push_back(each.amount);
  }
  for (auto& [kind, seconds] : usual_s) seconds = {median(seconds)};

  Outcome outcome;
  std::vector<double> seconds;
  for (const StepOperation& each : graph_.operations()) {
    double& own_s = seconds.emplace_back(each.amount);
    if (each.kind == StepOperation::Kind::collective) {
      if (change.transfers == usual) own_s = usual_s[each.subject].front();
      if (change.transfers == free || (change.transfers == free_messages && kind_is_message_[each.subject]))
        own_s = 0;
    } else if (each.lane == 0 && each.amount > 0) {
      own_s *= work_s[each.rank][each.subject] / work_s_[each.rank][each.subject];
      outcome.work_s += own_s / static_cast<double>(steps_ * work_s.size());
    }
  }
  outcome.step_s = replay(seconds);
  return outcome;
}

}  // namespace lockstep
