#include "analyzer/simulator/simulated_step.hpp"

#include <algorithm>
#include <cmath>

namespace lockstep {
namespace {

/// With one batch measured, the interval allows for this much of its passes being a fixed cost.
constexpr double most_unseen_fixed_share = 0.4;

/// With several, it allows for this error in that share.
constexpr double fixed_share_error = 0.05;

}  // namespace

// Workers that meet every H steps wait for the sum of H steps' jitter, which is the root of H times one
// step's.
SimulatedStep::SimulatedStep(const SimulatedJob& job, Cluster cluster, double batch)
    : job_(job),
      cluster_(cluster),
      batch_ratio_(batch / job.compute.batch),
      graphs_(graphs_on(job, cluster)),
      jitter_(job.jitter.of_slowest(graphs_.awaited) * std::sqrt(graphs_.meetings)) {}

double SimulatedStep::seconds(const Conditions& conditions) const {
  const JobCompute& compute = job_.compute;
  const double scale = compute.gpu_time_unknown ? 1 : std::lerp(batch_ratio_, 1.0, conditions.fixed_share);
  StepWork work = compute.work;
  work[Work::update] *= graphs_.share_of_update;
  work[Work::coding] += compute.decode_s_per_worker * cluster_.workers;
  for (const Work kind : all_work)
    work[kind] *= conditions.pace * (1 + conditions.jitter) * (grows_with_batch(kind) ? scale : 1);
  return std::max(graphs_.step_s(work, conditions.transmissions_s),
                  conditions.pace * (compute.host_s + compute.host_loading_s * (batch_ratio_ - 1)));
}

std::optional<LinkModel> SimulatedStep::link_on(const Network& network) const {
  if (transmissions().empty()) return std::nullopt;
  return network.link(std::ranges::max(transmissions(), {}, [](const Transmission& sent) {
    return std::tuple(sent.among.workers > 1, sent.bytes > latency_bound_bytes, sent.among.hosts, sent.bytes);
  }));
}

double SimulatedStep::seconds_on(const Network& network) const {
  Conditions usual{.fixed_share = job_.compute.fixed_share.value_or(0), .jitter = jitter_};
  for (const Transmission& sent : transmissions())
    usual.transmissions_s.push_back(network.time(sent).seconds);
  return seconds(usual);
}

// Each doubt is simulated by itself at both its ends, and the changes add up as independent errors do.
StepPrediction SimulatedStep::on(const Network& network) const {
  const JobCompute& compute = job_.compute;
  Conditions usual{.fixed_share = compute.fixed_share.value_or(0), .jitter = jitter_};
  std::vector<double> quickest_s;
  std::vector<double> slowest_s;
  for (const Transmission& sent : transmissions()) {
    const Prediction time = network.time(sent);
    usual.transmissions_s.push_back(time.seconds);
    quickest_s.push_back(time.low_s);
    slowest_s.push_back(time.high_s);
  }
  StepPrediction step{{seconds(usual)}, Doubt::launches, link_on(network)};
  const auto with = [&]<class Value>(Value Conditions::* condition, Value value) {
    Conditions changed = usual;
    changed.*condition = std::move(value);
    return seconds(changed);
  };
  double below = 0;
  double above = 0;
  double widest = 0;
  const auto add = [&](Doubt doubt, double one_s, double other_s) {
    if (!(step.seconds > 0)) return;
    const double down = std::log(step.seconds / std::min({step.seconds, one_s, other_s}));
    const double up = std::log(std::max({step.seconds, one_s, other_s}) / step.seconds);
    below = std::hypot(below, down);
    above = std::hypot(above, up);
    if (down + up > widest) step.largest_doubt = doubt;
    widest = std::max(widest, down + up);
  };

  const Prediction pace = compute.spread.around(1);
  add(Doubt::launches, with(&Conditions::pace, pace.low_s), with(&Conditions::pace, pace.high_s));
  const Prediction whole = job_.step_spread.around(step.seconds);
  add(Doubt::launches, whole.low_s, whole.high_s);
  add(Doubt::batch, with(&Conditions::fixed_share, std::max(0.0, usual.fixed_share - fixed_share_error)),
      with(&Conditions::fixed_share, compute.fixed_share
                                         ? std::min(1.0, usual.fixed_share + fixed_share_error)
                                         : most_unseen_fixed_share));
  // Measured jitter has no value beyond its greatest, but more workers will meet rarer stalls.
  const auto seen = static_cast<double>(job_.jitter.measured.size());
  const double unseen = seen > 0 ? std::max(0.0, std::log2(4 * graphs_.awaited / seen)) / 4 : 0;
  add(Doubt::jitter, with(&Conditions::jitter, 0.6 * jitter_),
      with(&Conditions::jitter, (1.4 + unseen) * jitter_));
  // A GPU that waits for its host may have the time for its collectives to spare.
  if (compute.gpu_time_unknown) std::ranges::fill(quickest_s, 0);
  add(Doubt::network, with(&Conditions::transmissions_s, quickest_s),
      with(&Conditions::transmissions_s, slowest_s));

  step.low_s = step.seconds * std::exp(-below);
  step.high_s = step.seconds * std::exp(above);
  return step;
}

}  // namespace lockstep
