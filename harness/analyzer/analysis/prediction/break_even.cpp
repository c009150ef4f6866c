#include "analyzer/analysis/prediction/predict.hpp"

namespace lockstep {

std::optional<BreakEven> break_even(const Predictor& predictor, const JobRequest& request,
                                    StatedLinks links) {
  constexpr double slowest_gbps = 1e-4;
  constexpr double fastest_gbps = 1e4;
  const Evidence& evidence = predictor.evidence();
  const auto was_run = [&](const RunProfile* each) { return each->sync == request.sync; };
  const auto run = std::ranges::find_if(evidence.profiles(), was_run);
  if (is_lossless_variant(request.sync.variant()) || !evidence.knows_bytes() ||
      run == evidence.profiles().end() || (*run)->run->has(Flaw::rehearsal))
    return std::nullopt;

  std::vector<SimulatedJob> jobs;
  for (const std::string& variant :
       {variant_name(AggregationSettings().method, false), variant_name(AggregationSettings().method, true),
        request.sync.variant()}) {
    Provenance ignored;
    const SyncSettings sync = without_unused_settings(with_variant(sync_of(*(*run)->run), variant));
    const std::optional<SimulatedJob> job = predictor.job({sync, request.cluster, request.batch}, ignored);
    if (!job) return std::nullopt;
    // All get the same compute, so that a launch that happened to be quick does not pass for a better method.
    SimulatedJob& alike = jobs.emplace_back(*job);
    alike.compute = jobs.front().compute;
    alike.compute.work[Work::coding] = job->compute.work[Work::coding];
    alike.compute.decode_s_per_worker = job->compute.decode_s_per_worker;
    alike.jitter = {};
  }
  std::vector<SimulatedStep> steps;
  steps.reserve(jobs.size());
  for (const SimulatedJob& job : jobs) steps.emplace_back(job, request.cluster, request.batch);
  const auto pays = [&](double gbps) {
    links.between_gbps = gbps;
    const std::shared_ptr<const Network> network = predictor.network(request.sync, links);
    return steps[2].seconds_on(*network) <
           std::min(steps[0].seconds_on(*network), steps[1].seconds_on(*network));
  };
  double gbps = fastest_gbps;
  while (gbps > slowest_gbps && !pays(gbps)) gbps /= 1.02;
  return BreakEven{request.cluster.workers, gbps > slowest_gbps ? gbps : 0, gbps == fastest_gbps};
}

}  // namespace lockstep
