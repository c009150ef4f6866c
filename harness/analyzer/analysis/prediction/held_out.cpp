#include "analyzer/analysis/prediction/predict.hpp"

namespace lockstep {
namespace {

std::optional<HeldOutCase> judge_case(const Predictor& others, const Case& each) {
  const Run& run = each.first();
  const Evidence& evidence = others.evidence();
  if (evidence.profiles().empty()) return std::nullopt;
  const JobRequest request = others.request_of(run);
  Provenance provenance;
  const std::optional<StepPrediction> step = others.predict(request, {}, provenance);
  // A link that counts as free would test nothing.
  if (!step || std::ranges::count(provenance.caveats, ForecastCaveat::Kind::local_link_unknown,
                                  &ForecastCaveat::kind) > 0)
    return std::nullopt;
  const double epochs = epochs_in_step(run, run.workers, evidence.strong());
  HeldOutCase result{&run,
                     each.median(measured_seconds).value_or(0),
                     {step->seconds / epochs, step->low_s / epochs, step->high_s / epochs}};
  result.error = result.predicted.seconds / result.measured_s - 1;
  if (!run.has_steps()) return result;
  const std::shared_ptr<const Network> network = others.network(request.sync, {});
  result.error_own_compute = each.median([&](const Run& repeat) -> std::optional<double> {
    const RunProfile& profile = evidence.profile(repeat);
    if (profile.traffic.knows_bytes != evidence.knows_bytes()) return std::nullopt;
    const SimulatedJob own = own_job(evidence, profile);
    return SimulatedStep(own, request.cluster, request.batch).seconds_on(*network) / profile.step_s - 1;
  });
  return result;
}

}  // namespace

std::vector<std::pair<const Run*, Unusable>> unusable_runs(const RunList& runs) {
  std::vector<std::pair<const Run*, Unusable>> unusable;
  for (const Run* run : runs) {
    if (const std::optional<Unusable> reason = why_unusable(*run)) unusable.emplace_back(run, *reason);
  }
  return unusable;
}

RunList held_out_candidates(const Study& study) {
  return runs_where(study.candidates(),
                    [](const Run& run) { return !run.is<CollectiveTrials>() && !why_unusable(run); });
}

std::vector<HeldOutCase> held_out_cases(const Evidence& evidence, const RunList& candidates) {
  const auto judged = [key = evidence_key(evidence.sample())](const Run& run) {
    return run.workers > 1 && evidence_key(run) == key;
  };
  const auto place_of = [&](const Run& run) {
    const Cluster cluster = cluster_of(run);
    return evidence.is_step_table() && cluster.hosts > 1 ? Cluster{0, cluster.hosts} : cluster;
  };
  // All cases that the evidence lacks share one fit, as do those of one place.
  const RunList training = evidence.training();
  std::map<std::optional<Cluster>, Predictor> fits;
  std::vector<HeldOutCase> cases;
  for (const Case& each : cases_of(runs_where(candidates, judged))) {
    const auto is_there = [&](const Run& run) { return place_of(run) == place_of(each.first()); };
    std::optional<Cluster> place;
    if (!runs_where(training, is_there).empty()) place = place_of(each.first());
    if (!fits.contains(place)) fits.emplace(place, Predictor(evidence.without(is_there)));
    if (const std::optional<HeldOutCase> result = judge_case(fits.at(place), each)) cases.push_back(*result);
  }
  return cases;
}

HeldOut hold_out(const Study& study) {
  HeldOut held_out{.candidates = held_out_candidates(study), .unusable = unusable_runs(study.runs)};
  for (const Evidence& evidence : gather_evidence(study.runs))
    std::ranges::copy(held_out_cases(evidence, held_out.candidates), std::back_inserter(held_out.cases));
  return held_out;
}

}  // namespace lockstep
