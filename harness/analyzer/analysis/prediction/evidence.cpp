#include "analyzer/analysis/prediction/evidence.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "analyzer/analysis/cases.hpp"
#include "analyzer/analysis/workers.hpp"

namespace lockstep {
namespace {

/// The optimizer takes as long in every step, so its time in an epoch counts the steps. They halve with
/// twice the workers under weak scaling, and stay under strong scaling.
std::optional<bool> scales_strongly(const Run& sample, const RunList& runs) {
  if (counts_steps(sample) || runs.empty()) return sample.setup.strong_scaling;
  const auto update_s = [](const Run* run) {
    return run->steady_mean([&](const Totals& totals) { return work_in(run->schema, totals)[Work::update]; });
  };
  const auto [fewest, most] = std::ranges::minmax(runs, {}, &Run::workers);
  if (fewest->workers == most->workers || !(update_s(fewest) > 0) || !(update_s(most) > 0))
    return std::nullopt;
  return std::log(update_s(most) / update_s(fewest)) > -0.5 * std::log(1.0 * most->workers / fewest->workers);
}

}  // namespace

std::optional<Unusable> why_unusable(const Run& run) {
  if (!is_result(run)) return Unusable::unfinished;
  if (run.has(Flaw::oversubscribed) || run.has(Flaw::injected) || run.has(Flaw::debug))
    return Unusable::distorted;
  if (run.is<CollectiveTrials>() || run.times_only_whole_steps()) return std::nullopt;
  if (!is_training(run) || run.ranks.empty() || !(measured_seconds(run) > 0)) return Unusable::no_steady_time;
  if (run.has(Flaw::unknown_layout)) return Unusable::unknown_layout;
  if (!run.times_communication() || run.training().untimed != Untimed::nothing)
    return Unusable::communication_not_timed;
  if (run.mesh()[Axis::pipeline] > 1 && !compare_ranks(run).replays) return Unusable::pipeline_not_replayed;
  return std::nullopt;
}

std::string evidence_key(const Run& run) {
  Settings workload = settings_in(run.identity.workload);
  for (const auto& [key, value] : settings_of(run)) {
    if (role_of(key) == Role::workload && key != "workers") workload[key] = value;
  }
  const Mesh mesh = run.mesh();
  if (mesh.replica_size() > 1)
    workload["layout"] = dump_json({mesh[Axis::tensor], mesh[Axis::context], mesh[Axis::pipeline]});
  if (knows_batch(run)) workload.erase("train.batch_size");
  return dump_json({run.backend, run.setup.machine, run.setup.threads.value_or(0)}) + key_of(workload);
}

RunList sweeps_among(const RunList& runs) {
  return runs_where(runs, [](const Run& run) {
    return run.is<CollectiveTrials>() && run.workers > 1 && !why_unusable(run);
  });
}

std::vector<Evidence> gather_evidence(const RunList& runs) {
  std::vector<RunList> groups;
  std::map<std::string, std::size_t> places;
  for (const Run* run : in_table_order(runs_where(
           runs, [](const Run& each) { return !each.is<CollectiveTrials>() && !why_unusable(each); }))) {
    const auto [place, is_new] = places.try_emplace(evidence_key(*run), groups.size());
    if (is_new) groups.emplace_back();
    groups[place->second].push_back(run);
  }
  const RunList sweeps = sweeps_among(runs);
  std::vector<Evidence> all;
  for (const RunList& group : groups) {
    const Run& first = *group.front();
    all.emplace_back(first, group,
                     runs_where(sweeps, [&](const Run& run) { return run.backend == first.backend; }));
  }
  return all;
}

Evidence::Evidence(const Run& sample, const RunList& training, RunList sweeps)
    : sample_(&sample),
      sweeps_(std::move(sweeps)),
      known_(std::make_shared<decltype(known_)::element_type>()) {
  take(training);
}

void Evidence::take(const RunList& training) {
  strong_ = scales_strongly(*sample_, training);
  profiles_.clear();
  for (const Run* run : training) profiles_.push_back(&profile(*run));
}

const RunProfile& Evidence::profile(const Run& run) const {
  const std::pair key(&run, strong());
  const auto found = known_->find(key);
  return found != known_->end() ? found->second
                                : known_->emplace(key, profile_of(run, strong())).first->second;
}

RunList Evidence::training() const {
  RunList runs;
  for (const RunProfile* each : profiles_) runs.push_back(each->run);
  return runs;
}

Evidence Evidence::without(const std::function<bool(const Run&)>& unwanted) const {
  Evidence rest = *this;
  rest.take(runs_where(training(), std::not_fn(unwanted)));
  return rest;
}

bool Evidence::knows_bytes() const {
  return std::ranges::all_of(profiles_, [](const RunProfile* each) { return each->traffic.knows_bytes; });
}

Names Evidence::unlike_settings() const {
  const Settings usual = settings_of(sample());
  std::set<std::string> keys;
  for (const Run* run : training()) {
    for (const Difference& each : with_roles(differences(settings_of(*run), usual), {Role::step}))
      keys.insert(each.key);
  }
  return {keys.begin(), keys.end()};
}

}  // namespace lockstep
