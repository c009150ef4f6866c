#include "analyzer/report/tables.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "analyzer/report/columns.hpp"
#include "analyzer/report/incident_wording.hpp"
#include "analyzer/report/wording.hpp"
#include "core/text.hpp"
#include "core/time.hpp"

namespace lockstep {
namespace {

constexpr std::size_t rows_for_people = 20;
constexpr std::size_t told_slowdowns = 3;

struct GoodputPart {
  const char* name;
  double seconds;
};

std::array<GoodputPart, 8> parts_of(const Goodput& goodput) {
  return {{{"useful_steps", goodput.useful_s},
           {"repeated_steps", goodput.repeated_s},
           {"start_up", goodput.start_up_s},
           {"checkpoints", goodput.checkpoints_s},
           {"evaluation", goodput.evaluation_s},
           {"incidents", goodput.incidents_s},
           {"downtime", goodput.downtime_s},
           {"other", std::max(0.0, goodput.other_s())}}};
}

Table incident_rows(const std::vector<Incident>& incidents, bool of_several_runs) {
  return Columns<Incident>()
      .add(row_label("kind"), [](const Incident& row) { return name_of(row.kind); })
      .add(essential("ranks"),
           [](const Incident& row) { return fmt::format("{}", fmt::join(row.ranks, ",")); })
      .add({"hosts"}, [](const Incident& row) { return join(hosts_to_blame(row), ","); })
      .add(essential("first_step"), &Incident::first_step)
      .add(essential("last_step"), &Incident::last_step)
      .add(essential("lost_s", Unit::number), &Incident::lost_s)
      .add({"cause"}, [](const Incident& row) { return std::string(name_of(row.cause)); })
      .add({"phase"},
           [](const Incident& row) { return row.phase ? row.run->schema.phases[*row.phase].name : ""; })
      .add(detail("began", Unit::plain),
           [](const Incident& row) { return row.began_unix_s ? format_timestamp(*row.began_unix_s) : ""; })
      .add({"run", Unit::plain, !of_several_runs}, [](const Incident& row) { return row.run->path; })
      .add(detail("description", Unit::plain), describe_incident)
      .table_of(incidents);
}

Table goodput_rows(const std::vector<JobHistory>& jobs) {
  struct Row : GoodputPart {
    const JobHistory* job;
  };
  std::vector<Row> rows;
  for (const JobHistory& job : jobs) {
    if (!job.goodput) continue;
    for (const GoodputPart& part : parts_of(*job.goodput)) rows.push_back({part, &job});
  }
  return Columns<Row>()
      .add({"run", Unit::plain, jobs.size() == 1, Priority::label},
           [](const Row& row) { return row.job->attempts.back()->path; })
      .add(row_label("part"), &Row::name)
      .add(essential("seconds", Unit::number), &Row::seconds)
      .add(essential("share", Unit::share),
           [](const Row& row) { return divide(row.seconds, row.job->goodput.value().wall_s); })
      .add(detail("wall_s"), [](const Row& row) { return row.job->goodput.value().wall_s; })
      .table_of(rows);
}

/// For a run that no incident ended.
std::string describe_state(const Run& run) {
  if (run.is<FlightDumps>()) return "No collective in these dumps is unfinished, and the ranks' calls match.";
  if (run.complete()) return "The job finished.";
  if (run.status == Status::running) return "The job is running.";
  if (run.is<TrainingLog>()) return fmt::format("The job did not finish: {}.", run.error);
  const bool was_killed = std::ranges::any_of(run.ranks, [](const Worker& each) {
    return each.position && each.position->fate == RankPosition::Fate::killed;
  });
  if (!was_killed && run.error.empty())
    return "Some ranks' records end without saying why, or are missing. Their processes may all have been "
           "killed at once, or the recorder may have stopped, which the job's output would say.";
  return fmt::format("The job was stopped from outside{}, and no rank is to blame.",
                     run.error.empty() ? "" : " (" + run.error + ")");
}

/// How its last attempt ended or stands, then the other incidents, then its goodput.
Names tell_history(const JobHistory& job) {
  const Run& last = *job.attempts.back();
  const Incident* ending = job.ending();
  Names sentences;
  if (ending != nullptr) sentences = {describe_incident(*ending), remedy_for(*ending)};
  std::vector<Incident> slowdowns;
  Names earlier;
  for (const Incident& each : job.incidents) {
    if (each.kind == Incident::Kind::pause || each.kind == Incident::Kind::slow_spell) {
      slowdowns.push_back(each);
    } else if (earlier.size() < 2 * told_slowdowns && &each != ending) {
      earlier.push_back((each.ends_the_job() ? "In an earlier attempt: " : "") + describe_incident(each));
    }
  }
  if (sentences.empty())
    sentences = {describe_state(last) + (job.incidents.empty() && slowdowns_of(last)->usual_step_s
                                             ? " Its steps show no slow spell and no pause."
                                             : "")};
  sentences.insert(sentences.end(), earlier.begin(), earlier.end());
  const Names slow = describe_slowdowns(slowdowns);
  std::copy_n(slow.begin(), std::min(slow.size(), told_slowdowns), std::back_inserter(sentences));
  if (job.goodput)
    sentences.push_back(fmt::format(
        "Goodput is {:.0f}%: useful steps took {} of {}{}.", 100 * job.goodput->share().value_or(0),
        duration_text(job.goodput->useful_s), duration_text(job.goodput->wall_s),
        job.attempts.size() > 1 ? fmt::format(", in {} attempts", job.attempts.size()) : ""));
  std::erase(sentences, "");
  return sentences;
}

void warn_of_missing_ranks(Table& table, const Run& run) {
  if (run.is<TrainingLog>() || std::ssize(run.ranks) == run.workers) return;
  std::vector<int> missing;
  for (int rank = 0; rank < run.workers; ++rank) {
    if (worker_with_rank(run, rank) == nullptr) missing.push_back(rank);
  }
  table.warn(fmt::format("{} has no file of {}. Such a rank is a suspect, so gather every host's files",
                         run.path, ranks_text(missing)));
}

double urgency_of(const JobHistory& job) {
  double lost_s = 0;
  const Incident* ending = job.ending();
  for (const Incident& each : job.incidents) lost_s += &each == ending ? 1e9 : each.lost_s.value_or(0);
  return lost_s;
}

void add_histories(Table& table, std::vector<JobHistory> jobs) {
  std::ranges::stable_sort(jobs, std::greater(), urgency_of);
  const auto calm = std::ranges::count_if(
      jobs, [](const JobHistory& job) { return job.incidents.empty() && job.attempts.back()->complete(); });
  if (jobs.size() > 1 && calm == std::ssize(jobs))
    table.answer(fmt::format("All {} jobs finished, and none had an incident.", calm));
  for (const JobHistory& job : jobs) {
    const Run& last = *job.attempts.back();
    for (const Run* run : job.attempts) warn_of_missing_ranks(table, *run);
    if (jobs.size() > 1 && job.incidents.empty() && last.complete()) continue;
    Names sentences = tell_history(job);
    if (jobs.size() > 1) sentences.front().insert(0, last.path + ": ");
    if (!table.lead.empty()) {
      table.add_finding(join(sentences, " "));
      continue;
    }
    for (const std::string& sentence : sentences) table.answer(sentence);
    if (job.ending() == nullptr) continue;
    for (const std::string& stack : describe_stacks(last)) table.add_finding(stack);
  }
}

}  // namespace

Table incident_table(const std::vector<JobHistory>& jobs) {
  std::vector<Incident> incidents;
  for (const JobHistory& job : jobs)
    incidents.insert(incidents.end(), job.incidents.begin(), job.incidents.end());
  sort_by_cost(incidents);
  Table table =
      incident_rows(incidents, jobs.size() > 1 || (jobs.size() == 1 && jobs.front().attempts.size() > 1));
  Table shown = table;
  if (shown.rows.size() > rows_for_people) {
    shown.title = fmt::format("The {} costliest of {} incidents", rows_for_people, shown.rows.size());
    shown.rows.resize(rows_for_people);
  }
  table.parts = {shown};
  if (jobs.size() == 1) {
    Table& parts = table.parts.emplace_back(goodput_rows(jobs));
    std::erase_if(parts.rows, [](const Json& row) { return number_at(row, "seconds") == 0; });
  }
  add_histories(table, jobs);
  return table;
}

Table goodput_table(const std::vector<JobHistory>& jobs) {
  Table table = goodput_rows(jobs);
  add_histories(table, jobs);
  return table;
}

Names incident_findings(const JobHistory& job) { return job.incidents.empty() ? Names() : tell_history(job); }

}  // namespace lockstep
