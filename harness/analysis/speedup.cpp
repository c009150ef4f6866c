#include <algorithm>

#include "analysis/tables.hpp"
#include "core/stats.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

using Figure = std::function<Maybe(const Run&)>;

/// Seconds in a group of phases over the whole run, warm-up included, like total_s.
Maybe group_seconds(const Study& study, const Run& run, const std::string& group) {
  Maybe total;
  for (const auto& [phase, seconds] : run.phase_s) {
    if (phase_group(study, phase) == group)
      total = total.value_or(0) + seconds + (run.step_s ? run.warmup_seconds(phase) : 0);
  }
  return total;
}

/// Steady seconds for a sample or, where none are counted, for an epoch.
Maybe steady_pace(const Run& run) {
  return run.source == "lockstep" ? over(1, run.samples_per_s) : run.epoch_s;
}

/// What a speedup without a goal divides. MLBench has only whole-run totals to share out.
Maybe work_pace(const Run& run) {
  return run.source == "lockstep"
             ? steady_pace(run)
             : over(run.total_s, std::max<double>(1, static_cast<double>(run.ranks.front().epochs.size())));
}

Maybe compute_pace(const Study& study, const Run& run) {
  double compute_s = 0;
  double whole_s = 0;
  for (const auto& [phase, seconds] : run.phase_s) {
    whole_s += seconds;
    if (phase_group(study, phase) == "compute") compute_s += seconds;
  }
  const Maybe share = over(compute_s, run.source == "lockstep" ? whole_s : run.total_s);
  return share && work_pace(run) ? Maybe(*share * work_pace(run).value_or(0)) : std::nullopt;
}

Maybe sent_per_step(const Run& run) {
  return run.step_s ? over(run.steady_seconds("sent_bytes"), run.ranks.front().steady.steps) : std::nullopt;
}

/// Against what a plain all-reduce of the gradients would send.
Maybe compression_ratio(const Run& run) {
  return over(2.0 * (run.workers - 1) / run.workers * number_at(run.facts, "gradient_bytes").value_or(0),
              sent_per_step(run));
}

Json measured_figures(const Study& study, const Case& each) {
  const auto middle = [&](const Figure& figure) { return or_null(each.median(figure)); };
  const std::vector<double> totals = each.values(&Run::total_s);
  const Run& run = each.first();
  const bool untested = member(run.facts, "lossy") == true && (!run.has_goal || run.warns("synthetic"));
  return {{"repeats", each.repeats.size()},
          {"total_s", middle(&Run::total_s)},
          {"total_s_min", or_null(least(totals))},
          {"total_s_max", or_null(greatest(totals))},
          {"compute_s", middle([&](const Run& one) { return group_seconds(study, one, "compute"); })},
          {"comm_s", middle([&](const Run& one) { return group_seconds(study, one, "communication"); })},
          {"step_s", middle(&Run::step_s)},
          {"samples_per_s", middle(&Run::samples_per_s)},
          {"epochs_to_target", middle(&Run::epochs_to_target)},
          {"sent_bytes", middle(sent_per_step)},
          {"compression_ratio", middle(compression_ratio)},
          {"final_accuracy", middle(&Run::final_accuracy)},
          {"note", untested ? Json("convergence untested") : Json()},
          {"warnings", warning_names(each.repeats)}};
}

Json ratios(const Study& study, const Case& each, const Case& baseline, const std::string& basis) {
  const auto ratio = [&](const Figure& figure) { return over(baseline.median(figure), each.median(figure)); };
  Json row = {{"throughput_speedup", or_null(ratio(steady_pace))}};
  if (basis == "goal_missed") return row;
  const bool timed = basis == "time_to_target";
  const Figure pace = timed ? Figure(&Run::time_to_target_s) : Figure(work_pace);
  row["speedup"] = or_null(ratio(pace));
  row["compute_speedup"] = or_null(ratio([&](const Run& run) {
    return timed ? group_seconds(study, run, "compute") : compute_pace(study, run);
  }));
  row["efficiency"] =
      or_null(over(ratio(pace), static_cast<double>(each.first().workers) / study.baseline_workers));
  if (each.repeats.size() > 1) {
    row["speedup_min"] = or_null(over(baseline.median(pace), greatest(each.values(pace))));
    row["speedup_max"] = or_null(over(baseline.median(pace), least(each.values(pace))));
  }
  return row;
}

/// Warns of the settings in which the baseline differs, and returns their keys.
Names warn_of_unlike_baseline(Table& table, const Labels& labels, const Run& run, const Run& baseline) {
  Names keys;
  for (const char* key : {"threads", "machine", "commit", "libtorch"}) {
    if (member(run.settings, key) == member(baseline.settings, key)) continue;
    table.warn(
        fmt::format("{} has {} {}, but its baseline has {}, so the speedup is not from the workers alone",
                    labels.text(run), key, text_at(run.settings, key), text_at(baseline.settings, key)));
    keys.emplace_back(key);
  }
  return keys;
}

}  // namespace

std::string basis_of(const Case& each, const Case* baseline) {
  const auto missed = [](const Case& one) {
    return std::ranges::any_of(one.repeats,
                               [](const Run* run) { return run->has_goal && !run->time_to_target_s; });
  };
  if (missed(each)) return "goal_missed";
  if (!each.first().has_goal) return "throughput";
  if (baseline == nullptr) return "time_to_target";
  if (!baseline->first().has_goal || baseline->first().target != each.first().target) return "throughput";
  return missed(*baseline) ? "goal_missed" : "time_to_target";
}

Table speedup_table(const Study& study) {
  RunList runs = runs_where(study.runs, is_finished_training);
  const std::vector<Case> candidates =
      cases_of(runs_where(study.all.empty() ? study.runs : study.all, is_finished_training));
  const Labels labels(runs);
  const bool one_method =
      std::ranges::all_of(runs, [](const Run* run) { return method_name(*run) == "allreduce"; });
  const std::vector<Case> cases = cases_of(runs);
  Table table{labels.fields()};
  table.add_fields({{"basis"},
                    {"repeats", Unit::plain, cases.size() == runs.size()},
                    {"total_s", Unit::number},
                    {"compute_s", Unit::number},
                    detail("comm_s"),
                    {"samples_per_s", Unit::number},
                    {"speedup", Unit::ratio},
                    {"speedup_min", Unit::ratio},
                    {"speedup_max", Unit::ratio},
                    {"compute_speedup", Unit::ratio},
                    {"throughput_speedup", Unit::ratio},
                    {"efficiency", Unit::share},
                    {"step_s", Unit::number, one_method},
                    {"sent_bytes", Unit::count, one_method},
                    {"compression_ratio", Unit::ratio, one_method},
                    {"final_accuracy", Unit::share},
                    {"epochs_to_target"},
                    detail("total_s_min"),
                    detail("total_s_max"),
                    {"note"},
                    detail("warnings", Unit::plain),
                    detail("baseline_differs", Unit::plain)});
  for (const Case& each : cases) {
    const Run& run = each.first();
    const Case* baseline = baseline_for(run, candidates, study.baseline_workers);
    Json row = measured_figures(study, each);
    row["basis"] = basis_of(each, baseline);
    if (baseline != nullptr) {
      row.update(ratios(study, each, *baseline, row["basis"]));
      row["baseline_differs"] =
          or_null(join(warn_of_unlike_baseline(table, labels, run, baseline->first()), " "));
      std::ranges::copy_if(baseline->repeats, std::back_inserter(runs),
                           [&](const Run* one) { return std::ranges::count(runs, one) == 0; });
    } else {
      table.warn(
          fmt::format("{} has no speedup: there is no finished allreduce run of its workload with {}; run "
                      "one, or give --baseline-workers",
                      labels.series(run), count_of(study.baseline_workers, "worker")));
    }
    table.add(labels.of(run), row);
  }
  for (const Run* run : study.runs) {
    if (!run->complete()) table.warn(fmt::format("{} is left out: its status is {}", run->path, run->status));
  }
  add_validity_warnings(table, runs);
  return table;
}

}  // namespace lockstep
