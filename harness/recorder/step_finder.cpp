#include "recorder/step_finder.hpp"

#include <algorithm>
#include <functional>
#include <utility>

namespace lockstep {
namespace {

/// More backward passes than this without an update are not taken for accumulation.
constexpr std::size_t most_accumulated_passes = 1024;

/// Bounds the memory that an endless evaluation takes. Its first and its latest marks are kept.
constexpr std::size_t most_unsettled_marks = 2'000'000;

bool belongs_to_a_step(const Mark& mark) {
  return mark.kind == MarkKind::metric || mark.kind == MarkKind::samples;
}

}  // namespace

void StepFinder::add(const Mark& mark) {
  if (mark.kind == MarkKind::test_metric) return test_results_.push_back(mark);
  if (mark.leaves(MarkKind::load)) {
    const auto load = std::ranges::find(marks_.rbegin(), marks_.rend(), MarkKind::load, &Mark::kind);
    if (load != marks_.rend()) load->amount = mark.amount;
  }
  tracker_.append(mark, marks_);
  if (mark.kind == MarkKind::backward) settle();
  if (mark.leaves(MarkKind::update)) {
    passes_are_steps_ = false;
    note_update(mark.amount);
  }
  if (mark.leaves(MarkKind::backward)) {
    settled_ = marks_.size();
    if (passes_are_steps_) note_update(0);
    if (++passes_ > most_accumulated_passes) count_backward_passes_as_steps();
  }
  if (marks_.size() - settled_ > most_unsettled_marks)
    marks_.erase(marks_.end() - most_unsettled_marks * 3 / 4, marks_.end() - most_unsettled_marks / 4);
}

/// Decides what the marks since the last backward pass or update were, now that training has gone on.
void StepFinder::settle() {
  std::optional<MarkRange> evaluation =
      find_evaluation(std::span(marks_).subspan(settled_), /*training_goes_on=*/true);
  if (evaluation) evaluation = {settled_ + evaluation->begin, settled_ + evaluation->end};
  const auto begins_work = [](const Mark& mark) {
    return (mark.uses_loader() && !mark.exhausts_loader()) || mark.calls_model() ||
           mark.kind == MarkKind::update;
  };
  const auto last = marks_.begin() + (evaluation ? evaluation->begin : marks_.size() - 1);
  const auto work = std::find_if(marks_.begin() + settled_, last, begins_work);
  if (!updated_.empty()) {
    const std::size_t start = possible_start_.value_or(
        evaluation ? work - marks_.begin() : with_messages_before(work - marks_.begin()));
    if (evaluation || work->uses_loader()) {
      deliver_step(start, evaluation && !possible_start_ ? evaluation->end : 0);
      if (evaluation) evaluation = {evaluation->begin - start, evaluation->end - start};
    } else {
      possible_start_ = start;
    }
  }
  if (evaluation) cut_out(*evaluation);
  if (!std::exchange(began_, true)) drop_setup();
  deliver_test_results();
  settled_ = marks_.size();
}

/// A pipeline's later stages begin their step by receiving.
std::size_t StepFinder::with_messages_before(std::size_t start) const {
  for (std::size_t at = start; at-- > settled_;) {
    if (marks_[at].kind == MarkKind::message_call) {
      start = at;
    } else if (marks_[at].issues_collective()) {
      break;
    }
  }
  return start;
}

void StepFinder::note_update(double optimizer) {
  if (updated_.contains(optimizer) || !began_) {
    if (passes_ == 0 && !passes_are_steps_)
      settle();  // No backward pass was seen, as when a graph replays it.
    if (possible_start_) deliver_step(*possible_start_);
  }
  possible_start_.reset();
  updated_.insert(optimizer);
  updated_at_ = marks_.size() - 1;
  settled_ = marks_.size();
  passes_ = 0;
}

/// The first step begins where its loader was opened or, if all was loaded beforehand, where a model was
/// called.
void StepFinder::drop_setup() {
  auto start = std::ranges::find_if(marks_, [](const Mark& mark) {
    return mark.calls_model() || mark.kind == MarkKind::backward || mark.kind == MarkKind::update;
  });
  const auto opened = std::ranges::find(marks_.rbegin(), marks_.rend(), MarkKind::open_loader, &Mark::kind);
  if (opened != marks_.rend() &&
      std::none_of(opened.base(), marks_.end(), std::mem_fn(&Mark::exhausts_loader)))
    start = std::prev(opened.base());
  marks_.erase(marks_.begin(), std::min(start, marks_.end() - 1));
}

/// What the script logs after the step's `end`, as it may after an evaluation, counts up to `logged_until`.
void StepFinder::deliver_step(std::size_t end, std::size_t logged_until) {
  std::vector<Mark> step(marks_.begin(), marks_.begin() + end);
  bool lost_collectives = false;
  for (Mark& later : std::span(marks_).subspan(end, std::max(end, logged_until) - end)) {
    if (later.kind == MarkKind::forward || later.kind == MarkKind::backward) break;
    lost_collectives = lost_collectives || (later.issues_collective() && !finished_);
    if (!belongs_to_a_step(later)) continue;
    step.emplace_back(later).phase = marks_[end - 1].phase;
    later.kind = MarkKind::returned;
  }
  sink_.step(step, marks_[end].at, lost_collectives);
  marks_.erase(marks_.begin(), marks_.begin() + end);
  updated_.clear();
  possible_start_.reset();
  settled_ = 0;
}

/// The part of a step that lay before the evaluation, as under accumulation, is moved up to the rest.
void StepFinder::cut_out(MarkRange evaluation) {
  const auto begin = marks_.begin() + evaluation.begin;
  const auto end = marks_.begin() + evaluation.end;
  sink_.evaluation({begin, end}, end->at);
  const Instant length = end->at - begin->at;
  std::for_each(marks_.begin(), begin, [&](Mark& mark) { mark.at = mark.at + length; });
  std::for_each(begin, end, [&](Mark& mark) {
    mark.at = end->at;
    mark.phase = script_phase::other;
  });
  marks_.erase(std::remove_if(begin, end, std::not_fn(belongs_to_a_step)), end);
}

void StepFinder::deliver_test_results() {
  sink_.test_results(test_results_);
  test_results_.clear();
}

void StepFinder::count_backward_passes_as_steps() {
  sink_.optimizer_unseen();
  if (possible_start_) deliver_step(*possible_start_);
  passes_are_steps_ = true;
  settled_ = passes_ = 0;
  tracker_ = {};
  for (const Mark& mark : std::exchange(marks_, {})) add(mark);
}

void StepFinder::finish() {
  if (updated_at_ == 0 && passes_ > 1) count_backward_passes_as_steps();
  finished_ = true;
  const std::vector<Mark> all = marks_;
  const std::span<const Mark> rest = std::span(all).subspan(settled_);
  if (!updated_.empty()) {
    marks_.insert(marks_.begin() + updated_at_ + 1, {.at = all[updated_at_].at});
    deliver_step(updated_at_ + 1, marks_.size());
  }
  if (const std::optional<MarkRange> found = find_evaluation(rest, /*training_goes_on=*/false))
    sink_.evaluation(rest.subspan(found->begin, found->end - found->begin), rest[found->end].at);
  deliver_test_results();
}

}  // namespace lockstep
