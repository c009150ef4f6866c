// Joins the attempts of a job, and divides its wall time.

#include <algorithm>
#include <cmath>

#include "analyzer/analysis/incidents/incidents.hpp"
#include "core/files.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

/// A launch after a longer gap is taken for another job.
constexpr double longest_downtime_s = 7 * 86'400;

double began_unix_s(const Run* run) { return run->course.value().began_unix_s; }

double ended_unix_s(const Run& run) {
  const Overheads& beside = run.overheads;
  return run.course.value().ended_unix_s.value_or(began_unix_s(&run) + beside.setup_s.value_or(0) +
                                                  run.total_s.value_or(0) + beside.evaluation_s.value_or(0));
}

/// A later attempt may have other arguments, such as --resume, and an elastic one other workers.
std::string key_of_attempts(const Run& run) {
  fs::path folder = fs::absolute(run.path).lexically_normal().parent_path();
  if (!run.is<TrainingLog>() && parse_integer(folder.filename().string())) folder = folder.parent_path();
  const std::string work = run.is_users_script()
                               ? dump_json({run.setup.name, run.setup.tags.value_or(Names())})
                               : case_key(run) + std::to_string(run.setup.seed.value_or(0));
  return folder.string() + work;
}

/// A log shows whether it went on from a checkpoint. Two that were both stopped early may be two trials.
bool continues(const Run& earlier, const Run& later) {
  const double gap_s = began_unix_s(&later) - ended_unix_s(earlier);
  if (earlier.is_alive() || gap_s < -1 || gap_s > longest_downtime_s) return false;
  // An attempt that ended in its start-up has shown no model.
  const std::optional<double> growth = divide(later.model_facts.parameters, earlier.model_facts.parameters);
  if (earlier.total_s && later.total_s && (earlier.model != later.model || growth.value_or(1) != 1))
    return false;
  if (!later.is<TrainingLog>()) return !earlier.complete();
  const std::vector<TrainingLog::Line>& lines = later.as<TrainingLog>().lines;
  return earlier.status == Status::failed || (!lines.empty() && lines.front().first_step > 1);
}

/// One launch's own parts, as if no step of it had to be done again.
struct AttemptTime {
  Goodput parts = {};
  double usual_step_s = 0;
  double first_step = 0;  ///< How many steps the job had done before it, where the run says so.
  double steps = 0;
};

void add_logged_extras(const Run& run, AttemptTime& time) {
  using enum TrainingLog::Extra;
  time.parts.start_up_s = run.overheads.setup_s.value_or(0);
  const auto add = [&](TrainingLog::Extra extra, double seconds) {
    double& part_s = extra == start_up     ? time.parts.start_up_s
                     : extra == evaluation ? time.parts.evaluation_s
                                           : time.parts.checkpoints_s;
    if (extra != nothing) part_s += std::max(0.0, seconds);
  };
  const TrainingLog& log = run.as<TrainingLog>();
  add(log.last_extra,
      ended_unix_s(run) - began_unix_s(&run) - time.parts.start_up_s - run.total_s.value_or(0));
  for (const TrainingLog::Line& line : log.lines)
    add(line.extra, line.wall_s - line.steps() * time.usual_step_s);
}

void add_recorded_extras(const Run& run, const Slowdowns& slowdowns, AttemptTime& time) {
  Goodput& parts = time.parts;
  parts.start_up_s = slowdowns.steps.front().start_s;
  for (const TimedSteps& each : slowdowns.steps) {
    if (each.is_steady) break;
    parts.start_up_s += each.step_s - time.usual_step_s;
  }
  parts.checkpoints_s = run.overheads.checkpoint_s.value_or(0);
  parts.evaluation_s =
      std::max(0.0, run.overheads.evaluation_s.value_or(0) - run.course.value().saving_in_evaluations_s);
  // Saving that was too short to stand out is a part of the usual step.
  double unnoticed_s = 0;
  for (const Worker& worker : run.ranks) unnoticed_s = std::max(unnoticed_s, worker.steady.checkpoint_s);
  for (const Incident& each : slowdowns.incidents)
    unnoticed_s -= each.cause == Incident::Cause::checkpoint ? each.lost_s.value_or(0) : 0;
  parts.useful_s -= std::max(0.0, unnoticed_s);
}

AttemptTime time_of_attempt(const Run& run, const Slowdowns& slowdowns,
                            const std::optional<Incident>& fatal) {
  AttemptTime time{.usual_step_s = slowdowns.usual_step_s.value_or(0)};
  if (fatal) time.parts.incidents_s = fatal->lost_s.value_or(0);
  if (!slowdowns.usual_step_s) {
    time.parts.start_up_s = ended_unix_s(run) - began_unix_s(&run) - time.parts.incidents_s;
    return time;
  }
  const std::int64_t first = slowdowns.steps.front().first;
  time.first_step = static_cast<double>(run.is<TrainingLog>() ? first - 1 : first);
  // The last steps of a killed script are counted, though their times were lost.
  std::int64_t end = slowdowns.steps.back().last + 1;
  if (!run.ranks.empty() && run.ranks.front().position)
    end = std::max(end, run.ranks.front().position->step.value_or(0));
  time.steps = static_cast<double>(end - first);
  time.parts.useful_s = time.steps * time.usual_step_s;
  run.is<TrainingLog>() ? add_logged_extras(run, time) : add_recorded_extras(run, slowdowns, time);
  for (const Incident& each : slowdowns.incidents) {
    if (each.cause != Incident::Cause::checkpoint && each.cause != Incident::Cause::evaluation)
      time.parts.incidents_s += each.lost_s.value_or(0);
  }
  return time;
}

/// A script counts each attempt's steps from 0, and is taken to go on from its last checkpoint.
double steps_kept(const Run& run, const AttemptTime& own, const AttemptTime& next) {
  const double kept = run.is_users_script() || next.steps == 0
                          ? static_cast<double>(run.course.value().saved_steps.value_or(0)) - own.first_step
                          : next.first_step - own.first_step;
  return std::clamp(kept, 0.0, own.steps);
}

}  // namespace

const Incident* JobHistory::ending() const {
  const auto found = std::ranges::find_if(
      incidents, [&](const Incident& each) { return each.run == attempts.back() && each.ends_the_job(); });
  return found == incidents.end() ? nullptr : &*found;
}

void sort_by_cost(std::vector<Incident>& incidents) {
  std::ranges::stable_sort(incidents, std::greater(),
                           [](const Incident& each) { return each.lost_s.value_or(INFINITY); });
}

std::vector<RunList> attempts_by_job(const RunList& runs) {
  std::vector<RunList> jobs;
  RunList dated;
  for (const Run* run : runs) {
    if (!run->has_steps() && !run->is<TrainingLog>() && !run->is<FlightDumps>()) continue;
    run->course ? dated.push_back(run) : jobs.push_back({run});
  }
  std::ranges::stable_sort(dated, {}, began_unix_s);
  std::map<std::string, std::size_t> latest;
  for (const Run* run : dated) {
    const auto [job, is_new] = latest.try_emplace(key_of_attempts(*run), jobs.size());
    if (!is_new && !continues(*jobs[job->second].back(), *run)) job->second = jobs.size();
    jobs.resize(std::max(jobs.size(), job->second + 1));
    jobs[job->second].push_back(run);
  }
  return jobs;
}

JobHistory history_of_job(const RunList& attempts) {
  JobHistory history{attempts};
  std::vector<AttemptTime> times;
  std::vector<std::vector<int>> blamed;
  for (const Run* run : attempts) {
    const std::shared_ptr<const Slowdowns> slowdowns = slowdowns_of(*run);
    const std::optional<Incident> fatal = fatal_incident(*run);
    std::ranges::copy(slowdowns->incidents, std::back_inserter(history.incidents));
    if (fatal) history.incidents.push_back(*fatal);
    blamed.push_back(fatal ? fatal->ranks : std::vector<int>());
    if (run->course) times.push_back(time_of_attempt(*run, *slowdowns, fatal));
  }
  Goodput whole;
  for (std::size_t at = 0; at < times.size(); ++at) {
    const Run& run = *attempts[at];
    const AttemptTime& own = times[at];
    for (const auto part : {&Goodput::useful_s, &Goodput::start_up_s, &Goodput::checkpoints_s,
                            &Goodput::evaluation_s, &Goodput::incidents_s})
      whole.*part += own.parts.*part;
    // The harness forgets the steps after its checkpoint, so they cannot be told from the downtime.
    for (const Course::Resume& resume : run.course.value().resumes) {
      whole.downtime_s += resume.lost_s;
      history.incidents.push_back({.run = &run,
                                   .kind = Incident::Kind::restart,
                                   .first_step = resume.step,
                                   .last_step = resume.step,
                                   .lost_s = resume.lost_s,
                                   .downtime_s = resume.lost_s});
    }
    if (at + 1 == times.size()) break;
    const double kept = steps_kept(run, own, times[at + 1]);
    const double repeated_s = (own.steps - kept) * own.usual_step_s;
    const double gap_s = std::max(0.0, began_unix_s(attempts[at + 1]) - ended_unix_s(run));
    const double downtime_s = std::max(0.0, gap_s - attempts[at + 1]->course.value().launcher_s);
    whole.start_up_s += gap_s - downtime_s;
    history.kept_steps += kept;
    whole.useful_s -= repeated_s;
    whole.repeated_s += repeated_s;
    whole.downtime_s += downtime_s;
    const auto first_lost =
        static_cast<std::int64_t>(own.first_step + kept) + (run.is<TrainingLog>() ? 1 : 0);
    history.incidents.push_back(
        {.run = &run,
         .kind = Incident::Kind::restart,
         .ranks = blamed[at],
         .first_step = first_lost,
         .last_step = first_lost + static_cast<std::int64_t>(std::max(0.0, own.steps - kept - 1)),
         .lost_s = repeated_s + gap_s + times[at + 1].parts.start_up_s,
         .began_unix_s = ended_unix_s(run),
         .downtime_s = downtime_s,
         .repeated_steps = own.steps - kept});
  }
  if (std::ranges::any_of(times, [](const AttemptTime& each) { return each.steps > 0; })) {
    const double launcher_s = attempts.front()->course.value().launcher_s;
    whole.start_up_s += launcher_s;
    whole.wall_s = launcher_s + ended_unix_s(*attempts.back()) - began_unix_s(attempts.front());
    // The parts are of different ranks, and may overlap a little.
    whole.useful_s = std::max(0.0, whole.useful_s + std::min(0.0, whole.other_s()));
    history.goodput = whole;
  }
  sort_by_cost(history.incidents);
  return history;
}

std::vector<JobHistory> diagnose(const Study& study) {
  std::vector<JobHistory> histories;
  for (const RunList& attempts : attempts_by_job(study.runs)) histories.push_back(history_of_job(attempts));
  return histories;
}

}  // namespace lockstep
