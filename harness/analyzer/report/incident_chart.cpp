// The step time over a run, with its incidents marked.

#include <algorithm>

#include "analyzer/report/charts.hpp"
#include "analyzer/report/incident_wording.hpp"
#include "analyzer/report/tables.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

constexpr std::size_t most_drawn_steps = 300;
constexpr std::size_t most_marked_incidents = 100;

Json incident_chart(const Run& run, const JobHistory& job, const std::string& name) {
  const std::shared_ptr<const Slowdowns> slowdowns = slowdowns_of(run);
  std::vector<TimedSteps> steady;
  std::ranges::copy_if(slowdowns->steps, std::back_inserter(steady), &TimedSteps::is_steady);
  const std::size_t stride = steady.size() / most_drawn_steps + 1;
  std::vector<Json> rows;
  for (std::size_t at = 0; at < steady.size(); at += stride) {
    const std::span some = std::span(steady).subspan(at, std::min(stride, steady.size() - at));
    const double ms = 1000 * std::ranges::max(some, {}, &TimedSteps::step_s).step_s;
    rows.push_back(
        {{"step", some.front().first}, {"ms", parse_number(fmt::format("{:.4g}", ms)).value_or(0)}});
  }
  if (!rows.empty()) rows.push_back({{"step", steady.back().last + 1}, {"ms", rows.back()["ms"]}});
  const std::size_t drawn = rows.size();
  for (const Incident& each : job.incidents) {
    if (each.run != &run || !each.first_step || drawn == 0 || rows.size() == drawn + most_marked_incidents)
      continue;
    rows.push_back({{"step", *each.first_step},
                    {"end", each.last_step.value_or(0) + 1},
                    {"kind", join(split(name_of(each.kind), '_'), " ")},
                    {"what", describe_incident(each)}});
  }
  Json spec = chart_spec("incidents", "Step time over the run: " + name, {&run}, rows);
  // An empty legend would take the axes with it.
  if (rows.size() == drawn) spec["layer"].erase(0);
  if (stride > 1) annotate(spec, fmt::format("Each point is the slowest of {} timings.", stride));
  return spec;
}

/// A sweep's launches have many small pauses, which would bury the findings that matter.
bool is_calm_benchmark(const Run& run, const JobHistory& job) {
  constexpr double least_share = 0.05;
  double lost_s = 0;
  for (const Incident& each : job.incidents) lost_s += each.lost_s.value_or(0);
  return run.is<Training>() && !run.is_users_script() && run.complete() &&
         lost_s <= least_share * run.total_s.value_or(0);
}

}  // namespace

void add_incident_charts(Gallery& gallery) {
  const auto names = run_names(gallery.runs);
  for (const RunList& attempts : attempts_by_job(gallery.runs)) {
    const JobHistory job = history_of_job(attempts);
    for (const Run* run : attempts) {
      // A sweep has many runs, and the harness's calm ones all look alike.
      if (job.incidents.empty() && !run->is_users_script() && !run->is<TrainingLog>()) continue;
      const std::string& name = names.at(run);
      gallery.charts.push_back({"incidents_" + slug(name), "workers", incident_chart(*run, job, name), name});
    }
    const Run& last = *attempts.back();
    if (attempts.size() == 1 && is_calm_benchmark(last, job)) continue;
    if (const Names findings = incident_findings(job); !findings.empty())
      gallery.findings.push_back(fmt::format("{}: {}", names.at(&last), join(findings, " ")));
  }
}

}  // namespace lockstep
