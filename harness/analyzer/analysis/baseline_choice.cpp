#include "analyzer/analysis/baseline_choice.hpp"

#include <algorithm>
#include <set>

#include "analyzer/analysis/gate.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

void keep_pinned(RunList& baseline, const Names& pinned, Omissions& omissions) {
  const Names known = dates_of(baseline);
  for (const std::string& date : pinned) {
    if (std::ranges::binary_search(known, date)) continue;
    throw InputError("--pin: the baseline has no run on '{}' other than the target's; {}", printable(date),
                     known.empty() ? "its runs have no dates"
                                   : fmt::format("its dates go from {} to {}", known.front(), known.back()));
  }
  omissions.remove(baseline, Side::baseline, {Omission::not_pinned},
                   [&](const Run& run) { return std::ranges::count(pinned, run.attempt.date) == 0; });
}

/// A suite's later nights may hold the very slowdown that is being looked for. They stay only in a comparison
/// that is backwards on purpose: one whose baseline lies wholly after the target.
void remove_later_dates(RunList& baseline, const RunList& target, bool holds_target, Omissions& omissions) {
  const auto in_suite = [](const Run& run) { return !run.attempt.suite.empty(); };
  const Names ours = dates_of(runs_where(target, in_suite));
  const Names theirs = dates_of(runs_where(baseline, in_suite));
  if (ours.empty() || theirs.empty() || (!holds_target && theirs.front() > ours.back())) return;
  omissions.remove(baseline, Side::baseline, {Omission::later_date},
                   [&](const Run& run) { return in_suite(run) && run.attempt.date > ours.back(); });
}

/// What a step's cost depends on. The software is what the gate judges, so it is no part of it.
std::vector<Difference> cost_differences(const Run& run, const Run& target) {
  std::vector<Difference> unlike = compared_differences(run, target);
  std::erase_if(unlike,
                [](const Difference& each) { return has_role(each.key, {Role::recipe, Role::length}); });
  for (const Flaw flaw : {Flaw::debug, Flaw::oversubscribed}) {
    if (run.has(flaw) != target.has(flaw))
      unlike.push_back(
          {std::string(name_of(flaw)), run.has(flaw) ? "true" : "", target.has(flaw) ? "true" : ""});
  }
  return unlike;
}

/// The baseline's runs that are alike in what a step costs, the earliest first.
struct PastSetup {
  RunList runs = {};
  std::vector<Difference> unlike = {};  ///< From the target.
  bool is_comparable = true;
  RunList accepted = {};

  const std::string& last_date() const { return runs.back()->attempt.date; }
  bool differs_in(Role role) const { return !with_roles(unlike, {role}).empty(); }
};

std::vector<PastSetup> setups_among(const RunList& runs, const Run& target) {
  std::map<std::string, PastSetup> by_name;
  for (const Run* run : runs) {
    std::vector<Difference> unlike = cost_differences(*run, target);
    PastSetup& setup = by_name[describe(unlike)];
    setup.runs.push_back(run);
    setup.is_comparable = incomparable_keys(unlike, target).empty();
    setup.unlike = std::move(unlike);
  }
  std::vector<PastSetup> setups;
  for (auto& [name, setup] : by_name) setups.push_back(std::move(setup));
  std::ranges::stable_sort(setups, std::greater(), [](const PastSetup& each) {
    return std::pair(each.last_date(), each.runs.back()->started_unix_s);
  });
  std::ranges::stable_sort(setups, {}, [&](const PastSetup& each) {
    const auto distance = distance_between(*each.runs.back(), target);
    return std::tuple(distance[0], distance[1], each.unlike.size());
  });
  return setups;
}

/// Whether `own` took the place of `other`, so that a slowdown between them came with the change. That is not
/// so for settings that run side by side or were tried for a night, nor for machines that take turns.
bool was_replaced(const PastSetup& other, const PastSetup& own, const std::vector<PastSetup>& all) {
  if (!other.is_comparable || other.last_date().empty()) return false;
  if (other.differs_in(Role::machine) && std::ranges::any_of(all, [&](const PastSetup& each) {
        return !each.differs_in(Role::machine) && each.runs.front()->attempt.date <= other.last_date();
      }))
    return false;
  const Names theirs = dates_of(other.runs);
  const Names ours = dates_of(own.runs);
  if (std::ranges::find_first_of(theirs, ours) != theirs.end()) return false;
  return ours.empty() || theirs.back() < ours.front() || theirs.size() >= dates_of_a_speedup;
}

/// The launches of an A/B trial belong together, however many days it takes.
bool is_trial(const RunList& target, const RunList& baseline) {
  return !target.empty() && target.back()->attempt.suite.empty() && dates_of(target).size() > 1 &&
         target.front()->started_unix_s < baseline.back()->started_unix_s &&
         baseline.front()->started_unix_s < target.back()->started_unix_s;
}

RunList accepted_runs(const RunList& runs, int window, double gate) {
  const Names dates = accepted_dates(timings_of(runs), window, gate);
  if (dates.empty()) return runs;
  return runs_where(runs, [&](const Run& run) { return std::ranges::count(dates, run.attempt.date) > 0; });
}

}  // namespace

RunList usable_baseline(const RunList& target, RunList baseline, const BaselineDates& dates,
                        Omissions& omissions) {
  std::set<std::string> launches;
  for (const Run* run : target) launches.insert(launch_id(*run));
  const auto is_target = [&](const Run& run) { return launches.contains(launch_id(run)); };
  // A target that was named without its sweep's record is known better by its copy in the baseline.
  RunList ours = runs_where(baseline, is_target);
  const bool holds_target = !ours.empty();
  ours.insert(ours.end(), target.begin(), target.end());
  omissions.remove(baseline, Side::baseline, {Omission::targets_own}, is_target);
  if (baseline.empty()) return {};
  omissions.remove(baseline, Side::baseline, {Omission::superseded}, is_superseded);

  std::set<std::string> suites;
  for (const Run* run : ours) suites.insert(run->attempt.suite);
  suites.erase("");
  const auto in_our_suite = [&](const Run& run) { return suites.contains(run.attempt.suite); };
  if (holds_target ? !suites.empty() : !runs_where(baseline, in_our_suite).empty())
    omissions.remove(baseline, Side::baseline, {Omission::other_suite},
                     [&](const Run& run) { return !run.attempt.suite.empty() && !in_our_suite(run); });
  if (dates.pinned.empty()) {
    remove_later_dates(baseline, ours, holds_target, omissions);
  } else {
    keep_pinned(baseline, dates.pinned, omissions);
  }
  return baseline;
}

ChosenBaseline choose_baseline(const RunList& target, RunList candidates, const BaselineDates& dates,
                               std::optional<double> gate, Omissions& omissions) {
  omissions.remove(candidates, Side::baseline, {Omission::unfinished},
                   [](const Run& run) { return !run.can_be_judged(); });
  if (candidates.empty()) return {};
  omissions.remove(candidates, Side::baseline, {Omission::disturbed}, &Run::disturbed);
  if (candidates.empty()) return {};
  sort_by_time(candidates);
  const RunList started = runs_where(target, std::not_fn(never_started));
  const Run& model = *(started.empty() ? candidates : started).back();
  const bool follows_history = dates.pinned.empty() && !is_trial(started, candidates);
  if (const Names marked =
          dates_of(runs_where(candidates, [](const Run& run) { return run.attempt.accepted; }));
      follows_history && !marked.empty()) {
    omissions.remove(candidates, Side::baseline, {Omission::before_accepted},
                     [&](const Run& run) { return run.attempt.date < marked.back(); });
  }

  std::vector<PastSetup> setups = setups_among(candidates, model);
  for (PastSetup& each : setups)
    each.accepted = follows_history
                        ? accepted_runs(each.runs, dates.window, gate.value_or(usual_nightly_gate))
                        : each.runs;
  // The nearest setup is the baseline, unless it or the target took the place of a faster one.
  const PastSetup& nearest = setups.front();
  const PastSetup* best = &nearest;
  for (const PastSetup& each : setups) {
    const std::optional<double> change =
        judge_slowdown(timings_of(best->accepted), timings_of(each.accepted), 0).change;
    if (follows_history && change > gate.value_or(usual_nightly_gate) / 2 &&
        was_replaced(each, nearest, setups))
      best = &each;
  }
  for (const PastSetup& each : setups) {
    const Omission kind = each.is_comparable ? Omission::other_settings : Omission::other_workload;
    if (&each != best)
      omissions.add(each.runs, Side::baseline,
                    {each.unlike.empty() ? Omission::not_accepted : kind, each.unlike});
  }
  RunList kept = best->runs;
  omissions.remove(kept, Side::baseline, {Omission::not_accepted},
                   [&](const Run& run) { return std::ranges::count(best->accepted, &run) == 0; });
  if (!follows_history) return {kept};
  return {
      kept,
      runs_where(nearest.runs, [&](const Run& run) { return run.attempt.date > kept.back()->attempt.date; }),
      date_noise(timings_of(best->runs))};
}

std::vector<Difference> compared_differences(const Run& one, const Run& other) {
  std::vector<Difference> all = differences(settings_of(one), settings_of(other));
  std::erase_if(all, [](const Difference& each) {
    return has_role(each.key, {Role::software, Role::label, Role::folder});
  });
  return all;
}

Names incomparable_keys(const std::vector<Difference>& unlike, const Run& target) {
  constexpr auto same_batch = std::to_array<std::string_view>(
      {"precision", "device", "cuda_graphs", "train.activation_checkpointing", "train.freeze_norm"});
  Names keys = keys_in(with_roles(unlike, {Role::workload}));
  if (!target.attempt.suite.empty())
    std::erase_if(keys, [&](const std::string& key) { return std::ranges::count(same_batch, key) > 0; });
  return keys;
}

std::array<std::size_t, 3> distance_between(const Run& one, const Run& other) {
  const std::vector<Difference> all = compared_differences(one, other);
  return {with_roles(all, {Role::workload}).size(),
          with_roles(all, {Role::kernels, Role::step, Role::machine, Role::scale_out}).size(),
          with_roles(all, {Role::recipe, Role::length}).size()};
}

std::vector<Timing> timings_of(const RunList& runs,
                               const std::function<std::optional<double>(const Run&)>& figure) {
  std::vector<Timing> timings;
  for (const Run* run : runs) {
    if (const std::optional<double> value = figure ? figure(*run) : step_or_epoch_seconds(*run); value > 0)
      timings.push_back({run->started_unix_s.value_or(0), value.value_or(0), run->attempt.date});
  }
  return timings;
}

Names dates_of(const RunList& runs) {
  std::set<std::string> dates;
  for (const Run* run : runs) dates.insert(run->attempt.date);
  dates.erase("");
  return {dates.begin(), dates.end()};
}

void sort_by_time(RunList& runs) {
  std::ranges::stable_sort(runs, {},
                           [](const Run* run) { return std::pair(run->attempt.date, run->started_unix_s); });
}

}  // namespace lockstep
