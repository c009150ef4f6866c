#include "analyzer/analysis/matching.hpp"

#include <algorithm>
#include <set>

namespace lockstep {
namespace {

class Matcher {
 public:
  Matcher(const RunList& target, const RunList& baseline, Omissions& omissions) : omissions_(omissions) {
    std::set<std::string> suites;
    for (const Run* run : target) suites.insert(run->attempt.suite);
    for (const Run* run : baseline) {
      if (!run->attempt.suite.empty() && suites.contains(run->attempt.suite))
        shared_suites_.insert(run->attempt.suite);
    }
    group_target(target);
    std::map<std::string, RunList> groups;
    for (const Run* run : baseline)
      groups[run->attempt.suite.empty() ? config_key(*run) : suite_key(*run)].push_back(run);
    for (const auto& [key, runs] : groups) theirs.push_back(side_case(runs));
    remove_replaced_targets();

    pair_by([](const SideCase& each) { return each.suite_key; }, /*loosely=*/false);
    pair_by([](const SideCase& each) { return config_key(*each.representative); }, /*loosely=*/false);
    // Each pair that is made may leave another without a rival.
    for (bool paired = true; paired;)
      paired =
          pair_by([](const SideCase& each) { return outline_key(*each.representative); }, /*loosely=*/true);
    pair_replacements();
    if (ours.size() == 1 && theirs.size() == 1)
      pair_by([](const SideCase&) { return std::string("any"); }, /*loosely=*/true);
    for (const SideCase& each : theirs) {
      std::string& latest = latest_dates_[successors_key(each)];
      latest = std::max(latest, each.runs.back()->attempt.date);
    }
    join_earlier_dates();
  }

  /// The cases that the target should have had. The baseline's other unpaired ones are left out.
  std::vector<const SideCase*> missing(const Names& other_cases) const {
    std::vector<const SideCase*> cases;
    for (const SideCase& each : theirs) {
      if (each.partner != nullptr) continue;
      const bool in_suite = !each.suite_key.empty();
      if (!in_suite && !shared_suites_.empty()) {
        omissions_.add(each.runs, Side::baseline, {Omission::no_suite});
      } else if (!in_suite && runs_where(each.runs, &Run::can_be_judged).empty()) {
        omissions_.add(each.runs, Side::baseline, {Omission::unfinished});
      } else if (in_suite && std::ranges::count(other_cases, each.representative->attempt.case_name) > 0) {
        omissions_.add(each.runs, Side::baseline, {Omission::outside_target_path});
      } else if (std::ranges::any_of(
                     theirs, [&](const SideCase& other) { return reruns_in_place_of(other, each); })) {
        omissions_.add(each.runs, Side::baseline, {Omission::replaced});
      } else if (is_retired(each)) {
        omissions_.add(each.runs, Side::baseline, {Omission::retired});
      } else {
        cases.push_back(&each);
      }
    }
    return cases;
  }

  std::vector<SideCase> ours;
  std::vector<SideCase> theirs;

 private:
  /// Two suites that are compared on purpose share their cases' names.
  std::string suite_key(const Run& run) const {
    const std::string& suite = run.attempt.suite;
    return suite.empty() ? "" : (shared_suites_.contains(suite) ? suite : "") + "\n" + run.attempt.case_name;
  }

  /// A suite's case is retired by any later date of the suite. Other runs may have been made one by one over
  /// days, so only a later one of the same outline takes a case's place.
  static std::string successors_key(const SideCase& each) {
    return each.suite_key.empty() ? outline_key(*each.representative) : each.representative->attempt.suite;
  }

  bool is_retired(const SideCase& each) const {
    return each.runs.back()->attempt.date < latest_dates_.at(successors_key(each));
  }

  SideCase side_case(RunList runs) const {
    sort_by_time(runs);
    const RunList started = runs_where(runs, std::not_fn(never_started));
    const Run* latest = (started.empty() ? runs : started).back();
    return {runs, latest, suite_key(*latest)};
  }

  /// Only launches of one setup are combined. One that never started joins those that its sweep named alike.
  void group_target(RunList target) {
    sort_by_time(target);
    std::map<std::string, RunList> groups;
    std::map<std::string, std::string> latest_group;
    const auto sweep_name = [&](const Run& run) { return suite_key(run) + run.attempt.case_name; };
    for (const Run* run : runs_where(target, std::not_fn(never_started)))
      groups[latest_group[sweep_name(*run)] = suite_key(*run) + setup_key(*run)].push_back(run);
    for (const Run* run : runs_where(target, never_started)) {
      const std::string name = sweep_name(*run);
      const std::string own = run->attempt.suite.empty() ? setup_key(*run) : name;
      groups[!name.empty() && latest_group.contains(name) ? latest_group[name] : own].push_back(run);
    }
    std::map<std::string, std::string> latest_dates;
    for (const Run* run : target) latest_dates[suite_key(*run)] = run->attempt.date;
    for (const auto& [key, runs] : groups) {
      SideCase each = side_case(runs);
      if (each.suite_key.empty() || each.runs.back()->attempt.date == latest_dates[each.suite_key]) {
        ours.push_back(std::move(each));
      } else {
        omissions_.add(runs, Side::target, {Omission::former_settings});
      }
    }
  }

  /// Two settings in one folder both stand if the baseline has both, since they were then run on purpose.
  void remove_replaced_targets() {
    std::set<std::string> configs;
    for (const SideCase& each : theirs) configs.insert(config_key(*each.representative));
    const auto is_known = [&](const SideCase& each) {
      return configs.contains(config_key(*each.representative));
    };
    std::set<const Run*> replaced;
    for (const SideCase& earlier : ours) {
      for (SideCase& later : ours) {
        if (!reruns_in_place_of(later, earlier) || (is_known(earlier) && is_known(later))) continue;
        later.replaces_another = true;
        if (replaced.insert(earlier.representative).second)
          omissions_.add(earlier.runs, Side::target, {Omission::replaced});
      }
    }
    std::erase_if(ours, [&](const SideCase& each) { return replaced.contains(each.representative); });
  }

  /// A sweep that was run again with another aggregation method has another outline, but the same name.
  void pair_replacements() {
    pair_by(
        [](const SideCase& each) {
          const Run& run = *each.representative;
          return dump_json({run.model, run.backend, run.workers, run.attempt.case_name});
        },
        /*loosely=*/true, [](const SideCase& each) { return each.replaces_another; });
  }

  /// Outside a suite, a change of any setting starts another case. Its earlier dates are still candidates for
  /// the baseline of the nearest target with their workload, as they are in a suite.
  void join_earlier_dates() {
    for (SideCase& earlier : theirs) {
      if (earlier.partner != nullptr || !earlier.suite_key.empty() || !is_retired(earlier)) continue;
      for (SideCase& target : ours) {
        if (target.partner == nullptr || !target.partner->suite_key.empty() ||
            outline_key(*target.representative) != outline_key(*earlier.representative) ||
            case_distance(target, earlier).first.front() > 0)
          continue;
        if (earlier.partner == nullptr ||
            case_distance(target, earlier) < case_distance(*earlier.partner, earlier))
          earlier.partner = &target;
      }
      if (earlier.partner == nullptr) continue;
      RunList& runs = earlier.partner->partner->runs;
      runs.insert(runs.begin(), earlier.runs.begin(), earlier.runs.end());
    }
  }

  /// A loose key does not prove that two cases are one. So it pairs a target only if no other is as near to
  /// its partner, and never two cases of one suite, whose names would say if they were one. Returns whether
  /// it made a pair.
  bool pair_by(const std::function<std::string(const SideCase&)>& key, bool loosely,
               const std::function<bool(const SideCase&)>& is_eligible = nullptr) {
    std::map<std::string, std::array<std::vector<SideCase*>, 2>> groups;
    for (SideCase& each : ours) {
      if (each.partner == nullptr && (!is_eligible || is_eligible(each)))
        groups[key(each)][0].push_back(&each);
    }
    for (SideCase& each : theirs) {
      if (each.partner == nullptr) groups[key(each)][1].push_back(&each);
    }
    groups.erase("");
    bool paired = false;
    for (auto& [name, sides] : groups) {
      auto& [targets, candidates] = sides;
      for (SideCase* target : targets) {
        if (loosely && shared_suites_.contains(target->representative->attempt.suite)) continue;
        if (candidates.empty()) break;
        std::ranges::stable_sort(candidates, std::greater(), [](const SideCase* each) {
          return std::pair(each->representative->attempt.date, each->representative->started_unix_s);
        });
        SideCase* nearest = std::ranges::min(
            candidates, {}, [&](const SideCase* each) { return case_distance(*each, *target); });
        const auto is_rival = [&](const SideCase* other) {
          return other != target && case_distance(*nearest, *other) <= case_distance(*nearest, *target);
        };
        if (loosely && std::ranges::any_of(targets, is_rival)) continue;
        target->partner = nearest;
        nearest->partner = target;
        paired = true;
      }
    }
    return paired;
  }

  Omissions& omissions_;
  std::set<std::string> shared_suites_;
  std::map<std::string, std::string> latest_dates_;  ///< The baseline's, by successors_key.
};

const Run* nearest_of_workload(const Run& target, const RunList& baseline) {
  const auto away = [&](const Run* run) { return distance_between(*run, target); };
  const Run* nearest = baseline.empty() ? nullptr : std::ranges::min(baseline, {}, away);
  return nearest != nullptr && away(nearest).front() == 0 ? nearest : nullptr;
}

}  // namespace

Matching match_cases(const RunList& target, const RunList& baseline, const BaselineDates& dates,
                     std::optional<double> gate, const Names& other_cases) {
  Omissions omissions;
  const RunList usable = usable_baseline(target, baseline, dates, omissions);
  if (usable.empty()) return {.left_out = std::move(omissions.all)};
  RunList counted = target;
  // A superseded attempt that --where chose alone is what the user asks about.
  if (!runs_where(target, std::not_fn(is_superseded)).empty())
    omissions.remove(counted, Side::target, {Omission::superseded}, is_superseded);
  const Matcher matcher(counted, usable, omissions);
  std::vector<Match> matches;
  for (const SideCase& each : matcher.ours) {
    ChosenBaseline chosen;
    if (each.partner != nullptr)
      chosen = choose_baseline(each.runs, each.partner->runs, dates, gate, omissions);
    // A launch that left only its sweep's record has too few settings for a name.
    const bool is_nameless =
        each.representative->is<LaunchNote>() && each.suite_key.empty() && each.partner != nullptr;
    matches.push_back({.representative = is_nameless ? each.partner->representative : each.representative,
                       .target = each.runs,
                       .baseline = chosen.runs,
                       .since = chosen.since,
                       .noise = chosen.noise,
                       .is_new = each.partner == nullptr,
                       .same_workload = each.partner == nullptr
                                            ? nearest_of_workload(*each.representative, usable)
                                            : nullptr});
  }
  for (const SideCase* each : matcher.missing(other_cases)) {
    matches.push_back({.representative = each->representative,
                       .baseline = choose_baseline({}, each->runs, dates, gate, omissions).runs});
  }
  std::ranges::stable_sort(matches, {}, [](const Match& each) {
    return std::tie(each.representative->model, each.representative->backend, each.representative->workers);
  });
  return {std::move(matches), std::move(omissions.all)};
}

}  // namespace lockstep
