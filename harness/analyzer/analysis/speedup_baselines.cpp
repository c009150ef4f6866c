#include "analyzer/analysis/speedup_baselines.hpp"

#include <algorithm>
#include <set>

#include "core/text.hpp"

namespace lockstep {
namespace {

std::string group_key(const Run& run, const std::string& sharding) {
  return join({run.backend, sharding, workload_key(run)}, "\n");
}

std::string model_key(const Run& run) { return join({run.source, run.backend, run.model}, "\n"); }

}  // namespace

SpeedupBaselines::SpeedupBaselines(const Study& study) {
  // DDP always overlaps, so for a script that is the plain way.
  const auto qualifies = [&](const Run& run) {
    return run.workers == study.baseline_workers && is_finished_training(run) &&
           !run.has(Flaw::unknown_layout) &&
           (variant_of(run) == "allreduce" ||
            (run.is_users_script() && run.setup.aggregation.method == "allreduce"));
  };
  for (const Case& each : cases_of(runs_where(study.candidates(), qualifies)))
    candidates_.push_back({each, settings_of(each.first())});
  std::ranges::stable_sort(candidates_, {},
                           [](const Candidate& each) { return each.repeats.repeats.back()->started_unix_s; });
  for (const Candidate& each : candidates_) {
    groups_[group_key(each.repeats.first(), each.repeats.first().setup.sharding)].root.candidates.push_back(
        &each);
    by_model_[model_key(each.repeats.first())] = &each;
  }
  for (auto& [name, group] : groups_) {
    std::set<std::pair<Role, std::string>> differing;  // Role lists the more important first.
    for (const Candidate* each : group.root.candidates) {
      for (const Difference& unlike : differences(each->settings, group.root.candidates.front()->settings))
        differing.emplace(role_of(unlike.key), unlike.key);
    }
    for (const auto& [role, key] : differing) group.keys.push_back(key);
  }
}

SpeedupBaselines::Branch& SpeedupBaselines::Branch::narrow(const std::string& key, const std::string& value) {
  if (by_value.empty()) {
    for (const Candidate* each : candidates) {
      std::unique_ptr<Branch>& branch = by_value[value_in(each->settings, key)];
      if (!branch) branch = std::make_unique<Branch>();
      branch->candidates.push_back(each);
    }
  }
  if (const auto same = by_value.find(value); same != by_value.end()) return *same->second;
  // A delay in one rank of many has no match in a lone worker, so no delay is better than another one.
  if (role_of(key) == Role::delay && by_value.contains("")) return *by_value[""];
  if (!unmatched) unmatched = std::make_unique<Branch>(candidates);
  return *unmatched;
}

const Case* SpeedupBaselines::find(const Run& run) {
  auto group = groups_.find(group_key(run, ""));
  if (group == groups_.end()) group = groups_.find(group_key(run, run.setup.sharding));
  if (group == groups_.end()) return nullptr;
  const Settings settings = settings_of(run);
  Branch* branch = &group->second.root;
  for (const std::string& key : group->second.keys) branch = &branch->narrow(key, value_in(settings, key));
  return &branch->candidates.back()->repeats;
}

Names SpeedupBaselines::near_miss(const Run& run) const {
  const auto near = by_model_.find(model_key(run));
  if (near == by_model_.end()) return {};
  Names keys = keys_in(with_roles(differences(settings_of(run), near->second->settings),
                                  {Role::workload, Role::kernels, Role::folder}));
  std::erase(keys, "workers");
  if (is_sharded(near->second->repeats.first())) keys.emplace_back("sharding.mode");
  return keys;
}

Basis basis_of(const Case& each, const Case* baseline) {
  const auto missed = [](const Case& one) {
    return std::ranges::any_of(one.repeats,
                               [](const Run* run) { return run->has_goal() && !run->met_goal(); });
  };
  if (missed(each)) return Basis::goal_missed;
  if (!each.first().has_goal() || each.first().has(Flaw::resharded)) return Basis::throughput;
  if (baseline == nullptr) return Basis::time_to_target;
  if (baseline->first().schema.goal != each.first().schema.goal || baseline->first().has(Flaw::resharded))
    return Basis::throughput;
  return missed(*baseline) ? Basis::goal_missed : Basis::time_to_target;
}

std::vector<Difference> unlike_settings(const Run& run, const Run& baseline, Basis basis) {
  std::vector<Difference> unlike = differences(settings_of(run), settings_of(baseline));
  std::erase_if(unlike, [&](const Difference& each) {
    return !has_role(each.key, {Role::delay, Role::step, Role::machine, Role::software}) &&
           (basis != Basis::time_to_target || role_of(each.key) != Role::recipe);
  });
  return unlike;
}

}  // namespace lockstep
