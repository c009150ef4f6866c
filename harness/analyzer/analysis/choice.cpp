#include "analyzer/analysis/choice.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "analyzer/analysis/inference.hpp"
#include "core/stats.hpp"
#include "record/methods.hpp"

namespace lockstep {
namespace {

/// The logarithm of one time in each launch of a case.
using LogTimes = std::vector<double>;

/// How much launches are taken to differ while the repeats are too few to show it. A processor shares its
/// caches and its core with others. The time to a goal also depends on the seed.
constexpr double assumed_step_spread = 0.05;
constexpr double assumed_cpu_step_spread = 0.1;
constexpr double assumed_goal_spread = 0.15;

/// Student's t for the difference of any two cases, with a variance that is pooled over all of them.
class LaunchSpread {
 public:
  LaunchSpread(const std::vector<LogTimes>& cases, double assumed_spread)
      : alpha_(0.025 / std::max(1.0, static_cast<double>(cases.size()) - 1)) {
    constexpr double enough_freedom = 4;
    constexpr double least_spread = 0.005;  // Launches that happen to agree better do not prove that all do.
    double squares = 0;
    for (const LogTimes& logs : cases) {
      if (logs.empty()) continue;
      squares += squared_deviations(logs);
      freedom_ += static_cast<double>(logs.size() - 1);
    }
    const double lacking = std::max(0.0, enough_freedom - freedom_);
    is_assumed_ = lacking > 0;
    freedom_ += lacking;
    variance_ = std::max((squares + lacking * assumed_spread * assumed_spread) / freedom_,
                         least_spread * least_spread);
  }

  bool is_assumed() const { return is_assumed_; }

  SpeedRatio speed_of(const LogTimes& one, const LogTimes& other) const {
    // A case that is noisier than the rest does not borrow their steadiness.
    const auto variance_of_mean = [&](const LogTimes& logs) {
      return std::max(variance_, sample_variance(logs)) / static_cast<double>(logs.size());
    };
    const Estimate gain{mean(other) - mean(one), std::sqrt(variance_of_mean(one) + variance_of_mean(other)),
                        freedom_};
    const double margin = gain.margin(alpha_);
    return {std::exp(gain.value), std::exp(gain.value - margin), std::exp(gain.value + margin)};
  }

 private:
  double alpha_;
  double freedom_ = 0;
  double variance_ = 0;
  bool is_assumed_ = false;
};

std::string choice_key(const Run& run) {
  // Jobs of an unknown size have nothing that is known to be in common.
  return dump_json({run.workers, run.setup.machine, or_null(run.setup.link_gbps),
                    run.workers == 0 ? run.path : ""}) +
         workload_key(run);
}

/// How long a run was is no setting to choose. So of the cases that differ in nothing else, only one is
/// ranked: that of the length which the most cases have, and then the most launches.
RunList without_other_lengths(const RunList& runs, RunList& left_out) {
  const auto length_of = [](const Case& each) {
    Settings length = settings_of(each.first());
    std::erase_if(length, [](const auto& setting) { return role_of(setting.first) != Role::length; });
    return key_of(length);
  };
  std::vector<Case> cases = cases_of(runs);
  std::map<std::string, std::pair<int, std::size_t>> uses;
  for (const Case& each : cases) {
    auto& [case_count, launches] = uses[length_of(each)];
    ++case_count;
    launches += each.repeats.size();
  }
  std::ranges::stable_sort(cases, std::greater(), [&](const Case& each) { return uses[length_of(each)]; });
  std::set<std::string> seen;
  RunList kept;
  for (const Case& each : cases) {
    const bool is_first =
        seen.insert(key_of(without_roles(settings_of(each.first()), {Role::length}))).second;
    std::ranges::copy(each.repeats, std::back_inserter(is_first ? kept : left_out));
  }
  return kept;
}

LogTimes log_figures(const Case& each, const std::function<std::optional<double>(const Run&)>& figure) {
  LogTimes logs;
  for (const double value : each.values(figure)) {
    if (value > 0) logs.push_back(std::log(value));
  }
  return logs;
}

std::optional<double> geometric_mean(const LogTimes& logs) {
  return logs.empty() ? std::nullopt : std::optional(std::exp(mean(logs)));
}

Contender contender_of(const Case& each) {
  const Run& run = each.first();
  Contender contender{each, geometric_mean(log_figures(each, &Run::samples_per_s)),
                      geometric_mean(log_figures(each, &Run::step_s))};
  contender.missed_goal = run.has_goal() && !std::ranges::all_of(each.repeats, &Run::met_goal);
  if (!contender.missed_goal)
    contender.time_to_target_s = geometric_mean(log_figures(each, &Run::time_to_target_s));
  contender.convergence_untested = is_convergence_untested(run);
  return contender;
}

/// Less is plainer. Of equally plain cases, the first in table order is the reference.
auto distance_from_plain(const Case& each) {
  const Run& run = each.first();
  return std::tuple(run.setup.injected_delay_ms > 0, variant_of(run) != "allreduce", is_sharded(run),
                    run.setup.aggregation.lossy.value_or(false));
}

void compare_goals(Choice& choice) {
  std::vector<LogTimes> times;
  for (const Contender& each : choice.ranking) {
    const bool is_timed = each.time_to_target_s && each.run().schema.goal == choice.plain().run().schema.goal;
    times.push_back(is_timed ? log_figures(each.launches, &Run::time_to_target_s) : LogTimes());
  }
  if (times[choice.reference].empty()) return;
  const LaunchSpread spread(times, assumed_goal_spread);
  for (std::size_t at = 0; at < times.size(); ++at) {
    if (times[at].empty()) continue;
    choice.ranking[at].to_goal =
        at == choice.reference ? SpeedRatio() : spread.speed_of(times[at], times[choice.reference]);
  }
}

/// The goal goes before the speed of a step, since quick steps are worth nothing if more are needed.
std::size_t best_contender(const Choice& choice) {
  const std::vector<Contender>& ranking = choice.ranking;
  std::optional<std::size_t> soonest;
  for (std::size_t at = 0; at < ranking.size(); ++at) {
    const Contender& each = ranking[at];
    if (each.failed_launches > 0) continue;
    const bool is_sooner = choice.plain().missed_goal
                               ? each.time_to_target_s.has_value()
                               : each.to_goal && each.to_goal->standing() == Standing::better;
    if (is_sooner && (!soonest || each.time_to_target_s < ranking[*soonest].time_to_target_s)) soonest = at;
  }
  if (soonest) return *soonest;
  const auto fastest = std::ranges::find_if(ranking, [&](const Contender& each) {
    // Where the reference missed the goal too, only a case that computes the same gradients learns no worse.
    const bool is_excused = choice.plain().missed_goal && is_lossless_variant(variant_of(each.run()));
    const bool learns_worse = (each.missed_goal && !is_excused) || (each.to_goal && each.to_goal->value < 1);
    return each.speed.standing() == Standing::better && !learns_worse && each.failed_launches == 0;
  });
  return fastest == ranking.end() ? choice.reference : static_cast<std::size_t>(fastest - ranking.begin());
}

bool ran_one_after_another(const Case& one, const Case& other) {
  return one.repeats.size() > 1 && other.repeats.size() > 1 &&
         (one.repeats.back()->started_unix_s < other.first().started_unix_s ||
          other.repeats.back()->started_unix_s < one.first().started_unix_s);
}

/// `failures` counts the failed launches by their case's key.
Choice rank_cases(const RunList& runs, const std::map<std::string, std::size_t>& failures) {
  // Jobs that were recorded may differ in their samples a step, so those are counted where all have them.
  const bool by_samples = std::ranges::all_of(runs, [](const Run* run) { return run->samples_per_s > 0; });
  const auto pace_of = [by_samples](const Case& each) {
    return log_figures(each, [=](const Run& run) {
      return by_samples ? divide(1, run.samples_per_s) : step_or_epoch_seconds(run);
    });
  };
  std::vector<Case> cases = cases_of(runs);
  const Case plain = std::ranges::min(cases, {}, distance_from_plain);
  std::ranges::stable_sort(cases, {}, [&](const Case& each) { return mean(pace_of(each)); });
  std::vector<LogTimes> paces;
  std::ranges::transform(cases, std::back_inserter(paces), pace_of);
  const LaunchSpread spread(
      paces, runs.front()->setup.device == "cpu" ? assumed_cpu_step_spread : assumed_step_spread);
  const LogTimes plain_pace = pace_of(plain);

  Choice choice{.spread_is_assumed = spread.is_assumed()};
  for (std::size_t at = 0; at < cases.size(); ++at) {
    Contender& contender = choice.ranking.emplace_back(contender_of(cases[at]));
    if (const auto failed = failures.find(case_key(contender.run())); failed != failures.end())
      contender.failed_launches = failed->second;
    contender.close_to_fastest = spread.speed_of(paces[at], paces.front()).standing() == Standing::unclear;
    if (cases[at].repeats == plain.repeats) {
      choice.reference = at;
      continue;
    }
    contender.speed = spread.speed_of(paces[at], plain_pace);
    choice.ran_in_turn = choice.ran_in_turn || ran_one_after_another(cases[at], plain);
  }
  compare_goals(choice);
  choice.chosen = best_contender(choice);
  return choice;
}

}  // namespace

Choices choose_among(const Study& study) {
  const auto is_timed = [](const Run& run) {
    return is_finished_training(run) && step_or_epoch_seconds(run) > 0;
  };
  const auto is_plain = [](const Run* run) { return is_plain_allreduce(*run); };
  Choices choices{.offered = study.runs};
  choices.untimed =
      runs_where(study.runs, [&](const Run& run) { return is_finished_training(run) && !is_timed(run); });
  std::map<std::string, RunList> groups;
  for (const Run* run : runs_where(study.runs, is_timed)) groups[choice_key(*run)].push_back(run);
  std::map<std::string, RunList> plain_runs;
  for (const Run* run : runs_where(study.candidates(), is_timed)) {
    if (is_plain(run)) plain_runs[choice_key(*run)].push_back(run);
  }
  std::map<std::string, std::size_t> failures;
  for (const Run* run : study.candidates()) {
    if (run->status == Status::failed && !is_superseded(*run)) ++failures[case_key(*run)];
  }
  for (auto& [key, runs] : groups) {
    if (std::ranges::none_of(runs, is_plain) && plain_runs.contains(key)) {
      const std::string& backend = runs.front()->backend;
      const Case nearest = std::ranges::min(cases_of(plain_runs[key]), {}, [&](const Case& each) {
        return std::pair(each.first().backend != backend, distance_from_plain(each));
      });
      runs.insert(runs.end(), nearest.repeats.begin(), nearest.repeats.end());
    }
    runs = without_other_lengths(runs, choices.other_lengths);
    choices.all.push_back(rank_cases(runs, failures));
    choices.used.insert(choices.used.end(), runs.begin(), runs.end());
  }
  std::ranges::stable_sort(choices.all, std::greater(),
                           [](const Choice& each) { return each.plain().run().workers; });
  return choices;
}

}  // namespace lockstep
