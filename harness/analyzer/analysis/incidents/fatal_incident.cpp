// Which of a hang, a crash and a mismatch ended a run, and when.

#include <algorithm>
#include <csignal>
#include <functional>

#include "analyzer/analysis/incidents/calls.hpp"

namespace lockstep {
namespace {

using Fate = RankPosition::Fate;

/// Two hosts' clocks, and two processes that notice one event, differ by less.
constexpr double same_moment_s = 0.3;

std::vector<const Worker*> workers_where(const Run& run,
                                         const std::function<bool(const RankPosition&)>& holds) {
  std::vector<const Worker*> found;
  for (const Worker& worker : run.ranks) {
    if (worker.position && holds(*worker.position)) found.push_back(&worker);
  }
  return found;
}

double moment_of(const Worker* worker) { return worker->position.value().unix_s.value_or(0); }

/// Launchers and schedulers ask with these, after one rank has failed or when the time is up.
bool was_asked_to_end(const RankPosition& position) {
  return position.fate == Fate::killed && (position.signal == SIGTERM || position.signal == SIGINT ||
                                           position.signal == SIGHUP || position.signal == SIGUSR1);
}

/// The first ranks to end by a fault of their own, unless others had given up on someone by then.
std::vector<Culprit> first_to_fail(const Run& run) {
  std::vector<const Worker*> failed = workers_where(run, [](const RankPosition& each) {
    return each.fate == Fate::failed ||
           (each.fate == Fate::killed && !each.was_stalled && !was_asked_to_end(each));
  });
  const std::vector<const Worker*> others = workers_where(
      run, [](const RankPosition& each) { return each.fate == Fate::let_down || was_asked_to_end(each); });
  if (failed.empty()) return {};
  const Worker& first = *std::ranges::min(failed, {}, moment_of);
  if (!others.empty() &&
      moment_of(std::ranges::min(others, {}, moment_of)) + same_moment_s < moment_of(&first))
    return {};
  const RankPosition& cause = first.position.value();
  std::vector<Culprit> culprits;
  for (const Worker* worker : failed) {
    const RankPosition& own = worker->position.value();
    // A signal may also be a launcher's answer to the first one, so only those at the very moment count.
    const bool is_alike = own.fate == Fate::failed
                              ? own.error == cause.error
                              : cause.fate == Fate::killed && moment_of(worker) < moment_of(&first) + 0.02;
    if (is_alike)
      culprits.push_back(
          {worker->rank, own.fate == Fate::failed ? Culprit::Reason::failed : Culprit::Reason::killed});
  }
  return culprits;
}

/// A host that is cut off accuses the others, as they accuse it, so the rank that most accuse is the one.
std::vector<Culprit> accused_by_watchdog(const Run& run) {
  std::map<int, int> votes;
  for (const Worker* worker :
       workers_where(run, [](const RankPosition& each) { return each.accuses.has_value(); }))
    ++votes[worker->position.value().accuses.value()];
  if (votes.empty()) return {};
  return {{std::ranges::max_element(votes, {}, [](const auto& each) { return each.second; })->first}};
}

/// Where the counts show nobody to be behind, the stacks may still show who is not waiting.
std::vector<Culprit> stalled_elsewhere(const Run& run) {
  const auto elsewhere =
      workers_where(run, [](const RankPosition& each) { return each.was_stalled && !each.is_waiting; });
  std::vector<Culprit> culprits;
  if (elsewhere.size() == run.ranks.size() && run.workers > 1) return culprits;
  for (const Worker* worker : elsewhere)
    culprits.push_back({worker->rank, worker->position.value().is_frozen ? Culprit::Reason::frozen
                                                                         : Culprit::Reason::never_came});
  return culprits;
}

bool find_cause(const Run& run, Incident& incident) {
  using enum Incident::Kind;
  incident.kind = mismatch;
  if (find_mismatch(run, incident)) return true;
  incident.kind = crash;
  incident.culprits = first_to_fail(run);
  if (!incident.culprits.empty()) return true;
  const bool has_stalled =
      !workers_where(run, [](const RankPosition& each) { return each.was_stalled; }).empty();
  const bool was_let_down =
      !workers_where(run, [](const RankPosition& each) { return each.fate == Fate::let_down; }).empty();
  if (!run.is<FlightDumps>() && !has_stalled && !was_let_down)
    return run.status == Status::failed;  // Else it was stopped from outside, or left no word.
  incident.kind = hang;
  const bool is_found = follow_waits(run, /*has_stopped=*/!run.is<FlightDumps>(), incident);
  if (incident.culprits.empty()) incident.culprits = accused_by_watchdog(run);
  if (incident.culprits.empty()) incident.culprits = stalled_elsewhere(run);
  const auto has = [&](Culprit::Reason reason) {
    return std::ranges::count(incident.culprits, reason, &Culprit::reason) > 0;
  };
  if (has(Culprit::Reason::other_call) || has(Culprit::Reason::deadlocked)) incident.kind = mismatch;
  if (has(Culprit::Reason::silent) && !has_stalled && !run.is<FlightDumps>()) incident.kind = crash;
  return is_found || !run.is<FlightDumps>();
}

std::optional<Incident> ending_of_log(const Run& run) {
  const TrainingLog& log = run.as<TrainingLog>();
  if (log.ending < TrainingLog::Ending::hang) return std::nullopt;
  Incident incident{&run,
                    log.ending == TrainingLog::Ending::hang ? Incident::Kind::hang : Incident::Kind::crash};
  if (log.failed_rank) incident.ranks = {*log.failed_rank};
  if (!log.lines.empty()) incident.first_step = incident.last_step = log.lines.back().last_step + 1;
  if (!run.course) return incident;
  incident.began_unix_s =
      run.course->began_unix_s + run.overheads.setup_s.value_or(0) + run.total_s.value_or(0);
  if (run.course->ended_unix_s > *incident.began_unix_s + 1)
    incident.lost_s = *run.course->ended_unix_s - *incident.began_unix_s;
  return incident;
}

}  // namespace

std::optional<Incident> fatal_incident(const Run& run) {
  if (run.is<TrainingLog>()) return ending_of_log(run);
  Incident incident{&run};
  if (run.status <= Status::running || !find_cause(run, incident)) return std::nullopt;
  for (const Culprit& culprit : incident.culprits) incident.ranks.push_back(culprit.rank);
  std::ranges::stable_partition(incident.culprits,
                                [](const Culprit& each) { return each.reason != Culprit::Reason::silent; });
  // The step is the culprits' own, since others may have got further. The job stood still when all did.
  std::optional<std::int64_t> least_step;
  for (const Worker* worker : workers_where(run, [](const RankPosition& /*each*/) { return true; })) {
    const RankPosition& own = worker->position.value();
    incident.began_unix_s = std::max(incident.began_unix_s, own.progress_unix_s);
    if (own.step && (!least_step || own.step < least_step)) least_step = own.step;
    if (!incident.first_step && std::ranges::binary_search(incident.ranks, worker->rank))
      incident.first_step = own.step;
  }
  incident.last_step = incident.first_step = incident.first_step ? incident.first_step : least_step;
  if (run.course && run.course->ended_unix_s && incident.began_unix_s)
    incident.lost_s = std::max(0.0, *run.course->ended_unix_s - *incident.began_unix_s);
  return incident;
}

}  // namespace lockstep
