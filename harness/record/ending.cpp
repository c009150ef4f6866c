// How a launch of ours ended, or that it has not.

#include <algorithm>
#include <cmath>

#include "core/time.hpp"
#include "record/summary.hpp"

namespace lockstep {
namespace {

double origin_of(const Json& start) {
  return number_at(start, "unix_s").value_or(0) - number_at(start, "at_s").value_or(0);
}

std::int64_t step_of(const Json& event) {
  return static_cast<std::int64_t>(std::clamp(number_at(event, "step").value_or(0), 0.0, 1e15));
}

/// A resume goes on from the checkpoint's time, so its origin is later by the time that was lost.
std::vector<Course::Resume> resumes_of(const WorkerSummary& rank) {
  const std::vector<const Json*> starts = rank.events("start");
  std::vector<Course::Resume> resumes;
  for (std::size_t at = 1; at < starts.size(); ++at) {
    Course::Resume& resume = resumes.emplace_back(0, origin_of(*starts[at]) - origin_of(*starts[at - 1]));
    for (const Json* saved : rank.events("checkpoint")) {
      if (saved < starts[at]) resume.step = step_of(*saved);
    }
  }
  return resumes;
}

Course course_of(const Run& run, const std::vector<const WorkerSummary*>& ranks) {
  const WorkerSummary& first = *ranks.front();
  Course course{.began_unix_s = origin_of(*first.events("start").front()), .resumes = resumes_of(first)};
  if (const std::optional<double> unix_s = number_at(first.last("start"), "launcher_unix_s"))
    course.launcher_s = std::max(0.0, course.began_unix_s - *unix_s);
  for (std::size_t at = 0; at < ranks.size(); ++at) {
    const std::optional<RankPosition>& position = run.ranks[at].position;
    if (position) course.ended_unix_s = std::max(course.ended_unix_s, position->unix_s);
    if (const std::optional<double> at_s = number_at(ranks[at]->last("finish"), "at_s"))
      course.ended_unix_s = std::max(course.ended_unix_s, {origin_of(ranks[at]->last("start")) + *at_s});
    double in_evaluations_s = 0;
    for (const Json* saved : ranks[at]->events("checkpoint")) {
      course.saved_steps = std::max(course.saved_steps, {step_of(*saved)});
      if (member(*saved, "in_evaluation") == true)
        in_evaluations_s += number_at(*saved, "seconds").value_or(0);
    }
    course.saving_in_evaluations_s = std::max(course.saving_in_evaluations_s, in_evaluations_s);
  }
  return course;
}

/// A rank that lost its peer has only a symptom. Earlier releases did not note that, but PyTorch raises a
/// RuntimeError for it.
auto precedence_of_error(const Worker& worker, const std::string& error) {
  const bool is_let_down = worker.position ? worker.position->fate == RankPosition::Fate::let_down
                                           : error.starts_with("the script raised RuntimeError");
  return std::tuple(error.empty(), is_let_down, worker.position ? worker.position->unix_s : std::nullopt);
}

}  // namespace

void add_ending(Run& run, const std::vector<const WorkerSummary*>& ranks) {
  std::size_t first_to_fail = 0;
  const auto error_of = [&](std::size_t at) { return text_at(ranks[at]->last("finish"), "error"); };
  for (std::size_t at = 0; at < ranks.size(); ++at) {
    run.status = std::max(run.status, status_named(text_at(ranks[at]->last("finish"), "status")));
    if (precedence_of_error(run.ranks[at], error_of(at)) <
        precedence_of_error(run.ranks[first_to_fail], error_of(first_to_fail)))
      first_to_fail = at;
  }
  run.error = error_of(first_to_fail);
  run.course = course_of(run, ranks);
  if (!run.is_users_script() || run.workers == 1 || run.error.empty()) return;
  const Worker& worker = run.ranks[first_to_fail];
  run.error = worker.position && worker.position->fate == RankPosition::Fate::let_down
                  ? fmt::format("rank {} lost a peer; `analyzer diagnose` says which", worker.rank)
                  : fmt::format("{}, on rank {}", run.error, worker.rank);
}

// The harness's ranks fall silent together in an evaluation, but none of them then waits for another.
void mark_alive(Run& run) {
  if (run.status != Status::incomplete || !run.error.empty()) return;
  const bool is_stalled = std::ranges::any_of(run.ranks, [&](const Worker& worker) {
    const std::optional<RankPosition>& own = worker.position;
    return own && own->fate == RankPosition::Fate::stalled && (run.is_users_script() || own->is_waiting);
  });
  run.status = is_stalled ? Status::stalled : Status::running;
  run.course.value().ended_unix_s = unix_seconds();
  std::ranges::find(run.warnings, Flaw::incomplete, &Warning::flaw)->text =
      is_stalled ? "the job is alive, but has stalled; `analyzer diagnose` says where"
                 : "the job is still running, so its figures are of its steps so far";
}

}  // namespace lockstep
