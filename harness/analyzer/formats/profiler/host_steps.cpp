#include "analyzer/formats/profiler/host_steps.hpp"

#include <algorithm>
#include <limits>
#include <utility>

#include "analyzer/formats/profiler/trace_limits.hpp"
#include "core/stats.hpp"

namespace lockstep::profiler {
namespace {

using Markers = std::vector<Marker>;
using Kinds = std::initializer_list<HostEvent>;

bool is_of(const Marker& marker, Kinds kinds) { return std::ranges::find(kinds, marker.kind) != kinds.end(); }
double start_of(const Marker& marker) { return marker.time.start; }

/// The thread of the training loop.
const HostThread& main_thread(const TraceEvents& events) {
  const auto evidence = [](const auto& entry) {
    const auto count = [&](Kinds kinds) {
      return std::ranges::count_if(entry.second.markers,
                                   [&](const Marker& each) { return is_of(each, kinds); });
    };
    return std::tuple(count({HostEvent::step}), count({HostEvent::optimizer}), count({HostEvent::forward}),
                      count({HostEvent::loader}), entry.second.work.size());
  };
  return std::ranges::max_element(events.threads, {}, evidence)->second;
}

Periods periods_of(const Markers& markers, Kinds kinds) {
  std::vector<Period> periods;
  for (const Marker& marker : markers) {
    if (is_of(marker, kinds)) periods.push_back(marker.time);
  }
  return Periods(std::move(periods));
}

/// Joins the markers of a phase into passes. Two that follow each other are of one pass, unless one of the
/// `main` thread's other markers begins between them. Autograd runs a graph's nodes from the newest to the
/// oldest, so a node that is newer than all before it also begins a pass.
Periods joined_passes(const Markers& parts, const Markers& main, Kinds separators) {
  std::vector<double> breaks;
  for (const Marker& marker : main) {
    if (is_of(marker, separators)) breaks.push_back(marker.time.start);
  }
  std::vector<Period> passes;
  std::int64_t newest = -1;
  for (const Marker& part : parts) {
    if (passes.empty() || part.time.start > passes.back().end) {
      const auto next_break =
          passes.empty() ? breaks.end() : std::ranges::lower_bound(breaks, passes.back().end);
      if (passes.empty() || (newest >= 0 && part.number > newest) ||
          (next_break != breaks.end() && *next_break <= part.time.start)) {
        passes.push_back(part.time);
        newest = -1;
      }
      newest = std::max(newest, part.number);
    }
    passes.back().end = std::max(passes.back().end, part.time.end);
  }
  return Periods(std::move(passes));
}

/// The markers of some kinds on all threads, in order. On a GPU, autograd has a thread of its own.
Markers markers_anywhere(const TraceEvents& events, Kinds kinds) {
  Markers found;
  for (const auto& [id, thread] : events.threads) {
    std::ranges::copy_if(thread.markers, std::back_inserter(found),
                         [&](const Marker& marker) { return is_of(marker, kinds); });
  }
  std::ranges::stable_sort(found, {}, start_of);
  return found;
}

/// Where each phase was marked, before the time between the marks is given to one.
struct MarkedPhases {
  MarkedPhases(const TraceEvents& events, const Markers& main) {
    using enum HostEvent;
    load = periods_of(main, {loader});
    update = periods_of(main, {optimizer});
    clear = periods_of(main, {zero_grad});
    evaluations = periods_of(main, {evaluation});
    // An interleaved pipeline runs the passes of two chunks in a row, with only a message between them.
    Markers breaks = main;
    for (const CollectiveEvent& call : events.collectives) {
      if (call.kind == collective_call && call.facts.op == Op::exchange)
        breaks.push_back({call.time, call.kind});
    }
    std::ranges::stable_sort(breaks, {}, start_of);
    backward_passes = joined_passes(markers_anywhere(events, {backward, gradient}), breaks,
                                    {step, loader, forward, optimizer, zero_grad, collective_call});
    // A backward pass runs some of the forward pass again under activation checkpointing.
    Markers parts;
    std::ranges::copy_if(main, std::back_inserter(parts), [&](const Marker& marker) {
      return marker.kind == forward && backward_passes.length_within(marker.time) < marker.time.length();
    });
    Markers separators = main;
    for (const Period& pass : backward_passes) separators.push_back({pass, backward});
    std::ranges::stable_sort(separators, {}, start_of);
    forward_passes = joined_passes(parts, separators, {step, loader, backward, optimizer, zero_grad});
  }

  Periods load;
  Periods forward_passes;
  Periods backward_passes;
  Periods update;
  Periods clear;
  Periods evaluations;
};

/// A forward pass lasts until its backward pass, and so holds the loss. Only DDP and FSDP mark where it
/// begins. Without them it begins when the batch is there.
Periods whole_forward_passes(const MarkedPhases& marked, const std::vector<HostStep>& steps) {
  std::vector<Period> passes(marked.forward_passes.begin(), marked.forward_passes.end());
  double last_end = -std::numeric_limits<double>::infinity();
  for (const Period& backward : marked.backward_passes) {
    Period before{std::exchange(last_end, backward.end), backward.start};
    const auto next = std::ranges::upper_bound(steps, backward.start, {},
                                               [](const HostStep& step) { return step.time.start; });
    if (next == steps.begin()) continue;
    before.start = std::max(before.start, std::prev(next)->time.start);
    // An optimizer that takes a closure, as all do under Lightning, holds both passes.
    for (const Period& update : marked.update.touching(before))
      before.start = std::max(before.start, update.end <= backward.start ? update.end : update.start);
    if (const auto marks = marked.forward_passes.touching(before); !marks.empty()) {
      before.start = std::max(before.start, marks.front().start);
    } else if (const auto loads = marked.load.touching(before); !loads.empty()) {
      before.start = loads.front().end;
    }
    passes.push_back(before);
  }
  return Periods(std::move(passes));
}

void add_visits(const MarkedPhases& marked, std::vector<HostStep>& steps) {
  const Periods forward_passes = whole_forward_passes(marked, steps);
  // Where marks overlap, the earlier in this list counts.
  const std::array<std::pair<const Periods*, TracePhase>, 5> layers = {
      {{&marked.backward_passes, TracePhase::backward},
       {&marked.load, TracePhase::load},
       {&marked.clear, TracePhase::optimizer},
       {&forward_passes, TracePhase::forward},
       {&marked.update, TracePhase::optimizer}}};
  for (HostStep& step : steps) {
    double now = step.time.start;
    while (now < step.time.end) {
      Visit visit{{now, step.time.end}};
      for (const auto& [periods, phase] : layers) {
        const std::span<const Period> ahead = periods->touching(visit.time);
        if (ahead.empty()) continue;
        const bool is_now = ahead.front().start <= now;
        visit.time.end = std::min(visit.time.end, is_now ? ahead.front().end : ahead.front().start);
        if (!is_now) continue;
        visit.phase = phase;
        break;
      }
      step.visits.push_back(visit);
      now = visit.time.end;
    }
  }
}

std::vector<HostStep> numbered_steps(const Markers& main) {
  std::vector<HostStep> steps;
  for (const Marker& marker : main) {
    if (marker.kind != HostEvent::step || marker.time.length() <= 0) continue;
    std::int64_t number = marker.number;
    if (!steps.empty()) {
      HostStep& last = steps.back();
      if (marker.time.start <= last.time.start || (number == last.number && marker.time.end <= last.time.end))
        continue;
      // The moment between two steps in a row belongs to the first.
      if (number == last.number + 1 || marker.time.start < last.time.end) last.time.end = marker.time.start;
      number = std::max(number, last.number + 1);
    }
    steps.push_back({number, marker.time});
  }
  return steps;
}

/// For a profiler without a schedule, which writes no ProfilerStep.
void infer_steps(const MarkedPhases& marked, double start, HostSteps& found) {
  const auto add_step_until = [&](double end) {
    if (end > start) found.steps.push_back({std::ssize(found.steps), {std::exchange(start, end), end}});
  };
  if (!marked.update.empty()) {
    found.marks = StepMarks::optimizer;
    for (const Period& update : marked.update) {
      if (marked.backward_passes.empty() || !marked.backward_passes.touching({start, update.end}).empty()) {
        add_step_until(update.end);
      } else if (found.steps.empty()) {
        start = update.end;  // The profiler began between a backward pass and its update.
      } else {
        start = found.steps.back().time.end = update.end;  // A second optimizer for the same gradients.
      }
    }
  } else if (!marked.backward_passes.empty()) {
    found.marks = StepMarks::backward;
    for (const Period& pass : marked.backward_passes) add_step_until(pass.end);
  } else if (!marked.load.empty()) {
    found.marks = StepMarks::loader;
    start = marked.load.begin()->start;
    for (const Period& load : marked.load) add_step_until(load.start);
  }
  if (found.steps.empty()) found.marks = StepMarks::none;
}

/// The profiler's step() opens a step, so one is open whenever a loop ends before its schedule does.
void drop_unfinished_step(const MarkedPhases& marked, const Periods& work, HostSteps& found) {
  if (found.steps.size() < 2) return;
  const Period last = found.steps.back().time;
  const Period before = found.steps[found.steps.size() - 2].time;
  const auto lacks = [&](const Periods& marks) {
    return marks.touching(last).empty() && !marks.touching(before).empty();
  };
  const bool is_short = last.length() < before.length() / 2;
  if (!lacks(work) && !lacks(marked.backward_passes) &&
      !(is_short && (lacks(marked.update) || lacks(marked.forward_passes))))
    return;
  if (!work.touching(last).empty()) found.unfinished = found.steps.back().number;
  found.steps.pop_back();
}

/// The end of an epoch asks a loader for a batch or two in vain, and an evaluation for more.
void find_evaluations(const MarkedPhases& marked, std::vector<HostStep>& steps) {
  constexpr std::ptrdiff_t least_evaluated = 3;
  const auto untrained = [](const HostStep& step) { return step.batches - step.backward_passes; };
  if (steps.empty() || marked.backward_passes.empty()) return;
  const std::ptrdiff_t usual = std::max<std::ptrdiff_t>(0, untrained(std::ranges::min(steps, {}, untrained)));
  for (HostStep& step : steps)
    step.evaluates =
        untrained(step) >= usual + least_evaluated || !marked.evaluations.touching(step.time).empty();
}

/// FSDP's work after a pipeline's last message is marked as backward too, but runs no node of autograd's.
Periods passes_through_the_model(const TraceEvents& events, const Periods& passes) {
  Markers nodes = markers_anywhere(events, {HostEvent::backward});
  std::erase_if(nodes, [](const Marker& marker) { return marker.number < 0; });
  std::vector<Period> kept;
  std::ranges::copy_if(passes, std::back_inserter(kept), [&](const Period& pass) {
    const auto node = std::ranges::lower_bound(nodes, pass.start, {}, start_of);
    return nodes.empty() || (node != nodes.end() && node->time.start < pass.end);
  });
  return Periods(std::move(kept));
}

std::size_t most_gradients_in_a_pass(const TraceEvents& events, const Periods& passes) {
  const Markers gradients = markers_anywhere(events, {HostEvent::gradient});
  std::ptrdiff_t most = 0;
  for (const Period& pass : passes) {
    most = std::max(most, std::ranges::upper_bound(gradients, pass.end, {}, start_of) -
                              std::ranges::lower_bound(gradients, pass.start, {}, start_of));
  }
  return most;
}

/// Gloo's threads run operators too, to copy their results, so only the loop's and autograd's count.
Periods training_work(const TraceEvents& events, const HostThread& main) {
  std::vector<Period> work;
  for (const auto& [id, thread] : events.threads) {
    if (&thread == &main || std::ranges::count(thread.markers, HostEvent::backward, &Marker::kind) > 0)
      work.insert(work.end(), thread.work.begin(), thread.work.end());
  }
  return Periods(std::move(work));
}

}  // namespace

const HostStep* HostSteps::step_at(double time) const {
  const auto step =
      std::ranges::upper_bound(steps, time, {}, [](const HostStep& each) { return each.time.end; });
  return step != steps.end() && step->time.holds(time) ? &*step : nullptr;
}

HostSteps find_host_steps(const TraceEvents& events, const std::string& place) {
  if (events.threads.empty()) return {};
  const HostThread& main = main_thread(events);
  const MarkedPhases marked(events, main.markers);
  const Periods work = training_work(events, main);
  HostSteps found{.steps = numbered_steps(main.markers),
                  .marks = StepMarks::profiler_step,
                  .process = main.process,
                  .parameter_tensors = most_gradients_in_a_pass(events, marked.backward_passes),
                  .busy = work.united_with(marked.load)};
  if (found.steps.empty()) {
    double start = main.markers.empty() ? events.extent.end : main.markers.front().time.start;
    if (!work.empty()) start = std::min(start, work.begin()->start);
    infer_steps(marked, start, found);
  } else {
    drop_unfinished_step(marked, work, found);
  }
  if (found.steps.size() > limits::trace_steps)
    throw InputError("{}: has more than {} steps; profile fewer", place, limits::trace_steps);
  add_visits(marked, found.steps);
  const Periods whole_passes = passes_through_the_model(events, marked.backward_passes);
  std::vector<double> passes;
  for (HostStep& step : found.steps) {
    step.batches = std::ssize(marked.load.touching(step.time));
    step.backward_passes = std::ssize(whole_passes.touching(step.time));
    passes.push_back(static_cast<double>(step.backward_passes));
  }
  find_evaluations(marked, found.steps);
  if (!passes.empty()) found.passes_in_a_step = median(passes);
  return found;
}

}  // namespace lockstep::profiler
