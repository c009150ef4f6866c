#include "analyzer/report/answers.hpp"

#include <algorithm>

#include "analyzer/analysis/acceptance/clusters.hpp"
#include "analyzer/report/acceptance/certificate.hpp"
#include "analyzer/report/charts.hpp"
#include "analyzer/report/comparison.hpp"
#include "analyzer/report/labels.hpp"
#include "analyzer/report/page.hpp"
#include "analyzer/report/tables.hpp"
#include "core/hostlist.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

constexpr const char* acceptance_question = "Is this cluster good?";

Answer acceptance_answer(const ClusterCheck& check, bool is_one_of_several) {
  const Certificate certificate = certificate_of(check);
  Answer answer{acceptance_question, {certificate.verdict}, check.verdict()};
  std::ranges::copy(certificate.causes, std::back_inserter(answer.lines));
  answer.notes = certificate.details;
  answer.facts = {
      {"Required", certificate.limits.empty() ? "what the hardware's ratings and the peers lead one to expect"
                                              : certificate.limits},
      {"Date", certificate.date.empty() ? "not in the logs" : certificate.date},
      {fmt::format("Hosts ({})", check.hosts.size()),
       check.hosts.size() > 3 ? compress_hostlist(check.hosts) : join(check.hosts)},
      {"Tested", certificate.tested}};
  if (is_one_of_several) answer.facts.emplace_back("From", cluster_name(check));
  if (const Names drain = check.hosts_to_drain(); !drain.empty())
    answer.facts.emplace_back("Hosts to drain", drain_list(drain));
  Table not_tested{{{"what"}}, {}, "Not tested"};
  for (const std::string& clause : certificate.not_tested) not_tested.add({{"what", capitalized(clause)}});
  answer.tables = {test_summary_table(check), not_tested, inventory_table(check), worker_share_table(check)};
  std::erase_if(answer.tables, [](const Table& table) { return table.rows.empty(); });
  if (!check.links.pairs.empty()) answer.chart = link_chart(check, cluster_name(check)).spec;
  return answer;
}

void add_acceptance_answers(const Study& study, std::vector<Answer>& answers) {
  const std::vector<ClusterCheck> clusters =
      check_clusters(study.runs, study.acceptance, study.skipped).clusters;
  for (const ClusterCheck& check : clusters) {
    if (is_acceptance_run(*check.runs.front()) || is_survey_of_cluster(check))
      answers.push_back(acceptance_answer(check, clusters.size() > 1));
  }
  if (answers.empty() && study.acceptance.any())
    answers.push_back({acceptance_question,
                       {"CANNOT TELL: no link was measured. Run acceptance.yaml."},
                       Verdict::inconclusive});
}

/// Gives the runs that the other questions are about: of a suite, only those of its latest date.
RunList add_nightly_answers(const Study& study, std::vector<Answer>& answers) {
  std::map<std::string, std::string> latest_dates;
  for (const Run* run : study.runs) {
    if (run->attempt.suite.empty() || run->attempt.date.empty()) continue;
    std::string& latest = latest_dates[run->attempt.suite];
    latest = std::max(latest, run->attempt.date);
  }
  for (const auto& [suite, date] : latest_dates) {
    const NightlyVerdicts verdicts = verdicts_of(study, suite, {date});
    answers.push_back({fmt::format("Did the suite {} get slower?", suite),
                       history_answer(history_of(study.runs, suite, date), verdicts),
                       verdicts.of_date(date)});
  }
  return runs_where(study.runs, [&](const Run& run) {
    return !latest_dates.contains(run.attempt.suite) || run.attempt.date == latest_dates[run.attempt.suite];
  });
}

/// The runs of the workload with the most cases, so that the answers are about one thing.
RunList main_workload(const RunList& runs) {
  std::map<std::string, RunList> by_workload;
  for (const Run* run :
       runs_where(runs, [](const Run& each) { return each.is<Training>() || each.is<PublishedEntry>(); }))
    by_workload[workload_key(*run)].push_back(run);
  const auto largest = std::ranges::max_element(
      by_workload, {}, [](const auto& each) { return cases_of(each.second).size(); });
  return largest == by_workload.end() ? RunList() : largest->second;
}

void add_training_answers(const Study& study, const std::string& subject, std::vector<Answer>& answers) {
  const Choices choices = choose_among(study);
  const bool has_rivals =
      std::ranges::any_of(choices.all, [](const Choice& each) { return each.ranking.size() > 1; });
  if (has_rivals) answers.push_back({fmt::format("Which setting{}?", subject), choice_table(choices).lead});
  const Table causes = explain_table(explain_scaling(study));
  if (causes.rows.empty()) return;
  const Speedups speedups = speedups_of(study);
  const bool has_baseline = std::ranges::any_of(speedups.cases, [&](const CaseSpeedup& each) {
    return each.throughput_speedup && each.run()->workers != study.baseline_workers;
  });
  Answer answer{fmt::format("{}{}?", has_baseline ? "Why was scaling lost" : "Where was time lost", subject),
                causes.lead};
  if (has_baseline) answer.facts = {{"Best speedup", speedup_table(speedups).lead.front()}};
  answers.push_back(std::move(answer));
}

/// A suite's answer already covers its failed cases, and a benchmark's pauses are part of its scatter.
void add_incident_answer(const Study& study, std::vector<Answer>& answers) {
  constexpr double least_lost_share = 0.05;
  std::vector<JobHistory> jobs =
      diagnose({runs_where(study.runs, [](const Run& run) { return run.attempt.suite.empty(); })});
  std::erase_if(jobs, [](const JobHistory& job) {
    const Run& last = *job.attempts.back();
    double lost_s = 0;
    for (const Incident& each : job.incidents) lost_s += each.lost_s.value_or(0);
    if (last.is<Training>() && !last.is_users_script() && (last.complete() || is_superseded(last)))
      return true;
    return std::ranges::none_of(job.incidents, &Incident::ends_the_job) &&
           lost_s <= least_lost_share * job.goodput.value_or(Goodput()).wall_s;
  });
  if (jobs.empty()) return;
  Table table = incident_table(jobs);
  answers.push_back({"What went wrong?", table.lead});
  answers.back().notes = table.findings;
  answers.back().tables = std::move(table.parts);
  std::erase_if(answers.back().tables, [](const Table& part) { return part.rows.empty(); });
}

/// For runs that bear on none of the questions, such as a single one.
Names plain_summary(const Study& study) {
  if (const Table table = collective_table(collective_times(study.runs)); !table.lead.empty())
    return table.lead;
  Table summary;
  for (const Table& table : {run_table(list_runs(study)), share_table(shares_of(study))}) {
    for (const std::string& sentence : table.lead) summary.answer(sentence);
  }
  return summary.lead;
}

}  // namespace

std::vector<Answer> answers_of(const Study& study) {
  std::vector<Answer> answers;
  add_acceptance_answers(study, answers);
  Study latest = study;
  latest.runs = add_nightly_answers(study, answers);
  if (latest.runs.size() < study.runs.size()) latest.all = latest.runs;
  const RunList trained = runs_where(latest.runs, is_training);
  const RunList main = main_workload(latest.runs);
  const bool has_others = runs_where(main, is_training).size() < trained.size();
  const std::string subject = has_others ? " for " + workload_name(*main.front(), Labels(trained)) : "";
  if (has_others) {
    latest.all = latest.candidates();
    latest.runs = main;
  }
  add_incident_answer(study, answers);
  add_training_answers(latest, subject, answers);
  if (answers.empty()) answers.push_back({"What was measured?", plain_summary(study)});
  std::ranges::stable_partition(answers,
                                [](const Answer& each) { return each.verdict == Verdict::regression; });
  return answers;
}

Json answer_json(const Answer& answer) {
  Json facts = Json::array();
  for (const auto& [name, value] : answer.facts) facts.push_back({{"name", name}, {"value", value}});
  Json tables = Json::array();
  for (const Table& table : answer.tables) tables.push_back(grid_json(table));
  return {{"question", answer.question},
          {"lines", answer.lines},
          {"verdict", answer.verdict ? Json(name_of(*answer.verdict)) : Json()},
          {"facts", facts},
          {"tables", tables},
          {"notes", answer.notes},
          {"chart", answer.chart}};
}

}  // namespace lockstep
