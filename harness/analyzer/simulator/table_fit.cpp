#include "analyzer/simulator/table_fit.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "analyzer/simulator/simulated_step.hpp"
#include "core/stats.hpp"

namespace lockstep {
namespace {

constexpr int table_buckets = 16;

/// The places of the fit's parameters. Times are logarithms and shares are logits, so none has a bound.
enum Parameter : std::uint8_t {
  compute_time,
  fixed_share,
  hiding_share,
  jitter_size,
  ring_share,
  first_cost
};

/// The weights of all that is not a row's own error. They are weak: they decide only what the rows leave
/// open.
constexpr double sync_weight = 0.3;
constexpr double belief_weight = 0.004;
constexpr double ring_belief_weight = 0.0005;
constexpr double like_costs_weight = 0.03;

double share_from(double logit) { return 1 / (1 + std::exp(-logit)); }
double logit_of(double share) { return std::log(share / (1 - share)); }

/// Hosts count alike within a half of a doubling, so that a long table has few costs to fit.
int rounded_hosts(int hosts) {
  return static_cast<int>(std::lround(std::exp2(std::round(2 * std::log2(hosts)) / 2)));
}

class TableFitter {
 public:
  explicit TableFitter(const std::vector<TimedStep>& rows) : rows_(rows) {
    std::map<std::pair<Cluster, double>, std::vector<const TimedStep*>> alike;
    std::set<int> hosts;
    std::vector<double> batches;
    for (const TimedStep& row : rows) {
      alike[{row.cluster, row.batch}].push_back(&row);
      if (row.cluster.workers > 1) hosts.insert(rounded_hosts(row.cluster.hosts));
      batches.push_back(row.batch);
    }
    hosts_.assign(hosts.begin(), hosts.end());
    batch_ = median(batches);
    has_batches_ = least(batches) < greatest(batches);
    for (const auto& [kind, repeats] : alike) points_.push_back(point_of(repeats));
    for (int bucket = 1; bucket <= table_buckets; ++bucket)
      buckets_.push_back(
          {.bytes = 1.0 / table_buckets, .beside = Work::backward, .ready = 1.0 * bucket / table_buckets});
    graphs_ = graphs_on({.observed = buckets_}, {2, 2});
  }

  TableFit fit() const {
    const std::vector<double> best =
        least_squares([this](const std::vector<double>& tried) { return residuals(tried); }, first_guess());
    TableFit fitted{job_of(best), network_of(best)};
    std::vector<double> errors;
    std::vector<double> across_hosts;
    std::vector<double> log_batches;
    for (const TimedStep& row : rows_) log_batches.push_back(std::log(row.batch));
    const double middle = mean(log_batches);
    const double squares = squared_deviations(log_batches);
    for (const TimedStep& row : rows_) {
      const double error = std::log(row.step_s / simulate(fitted.job, fitted.network, row).first);
      fitted.errors.push_back(std::expm1(errors.emplace_back(std::abs(error))));
      fitted.most_hosts = std::max(fitted.most_hosts, row.cluster.hosts);
      if (row.cluster.hosts > 1) across_hosts.push_back(std::abs(error));
      if (has_batches_) fitted.batch_trend += error * (std::log(row.batch) - middle) / squares;
    }
    // A shared network is noisier than a host's own links.
    const double stray =
        std::max(quantile(errors, 0.9), across_hosts.empty() ? 0 : quantile(across_hosts, 0.9));
    // Few rows are fitted too well to show their noise.
    constexpr double usual_noise = 0.04;
    const double noise =
        std::hypot(stray / deviations_for_90, usual_noise * std::sqrt(2 / static_cast<double>(rows_.size())));
    fitted.job.step_spread = {noise, noise};
    // A cluster that is uneven on few hosts strays further on many, and mostly to the slow side.
    const double change = last_change_of_cost(best) / deviations_for_90;
    fitted.network =
        network_of(best, {std::max({0.03, noise / 2, change}), std::max({0.08, 2.5 * noise, change})});
    return fitted;
  }

 private:
  /// The rows of one cluster and batch, as their geometric mean.
  struct Point : TimedStep {
    double weight = 1;
  };

  static Point point_of(const std::vector<const TimedStep*>& repeats) {
    std::vector<double> logs;
    std::vector<double> syncs_s;
    for (const TimedStep* row : repeats) {
      logs.push_back(std::log(row->step_s));
      if (row->sync_s) syncs_s.push_back(*row->sync_s);
    }
    Point point{*repeats.front(), std::sqrt(static_cast<double>(repeats.size()))};
    point.step_s = std::exp(mean(logs));
    if (!syncs_s.empty()) point.sync_s = mean(syncs_s);
    return point;
  }

  std::vector<double> first_guess() const {
    const Point& fewest = *std::ranges::min_element(points_, {}, [this](const Point& point) {
      return std::pair(point.cluster.workers, doublings_between(point.batch, batch_));
    });
    const double compute_s = fewest.step_s * std::sqrt(batch_ / fewest.batch);
    std::vector<double> guess = beliefs();
    guess[compute_time] = std::log(compute_s);
    guess.resize(first_cost + hosts_.size(), std::log(compute_s / 2));
    return guess;
  }

  /// For a doubling of the hosts, between the two largest clusters. What changed there may change again.
  double last_change_of_cost(const std::vector<double>& tried) const {
    if (hosts_.size() < 2 || hosts_[hosts_.size() - 2] == 1) return 0;
    return std::abs(tried.back() - tried[tried.size() - 2]) /
           std::sqrt(doublings_between(hosts_.back(), hosts_[hosts_.size() - 2]));
  }

  static std::vector<double> beliefs() {
    return {0, logit_of(0.2), logit_of(0.6), logit_of(0.02), logit_of(LumpedNetwork::usual_ring_share)};
  }

  SimulatedJob job_of(const std::vector<double>& tried) const {
    SimulatedJob job{.compute = {.batch = batch_},
                     .jitter = {.deviation = share_from(tried[jitter_size])},
                     .observed = buckets_};
    const double compute_s = std::exp(tried[compute_time]);
    job.compute.work[Work::backward] = compute_s * share_from(tried[hiding_share]);
    job.compute.work[Work::forward] = compute_s - job.compute.work[Work::backward];
    if (has_batches_) job.compute.fixed_share = share_from(tried[fixed_share]);
    return job;
  }

  LumpedNetwork network_of(const std::vector<double>& tried, LogSpread spread = {}) const {
    std::map<int, double> costs_s;
    for (std::size_t at = 0; at < hosts_.size(); ++at) costs_s[hosts_[at]] = std::exp(tried[first_cost + at]);
    return {costs_s, share_from(tried[ring_share]), spread};
  }

  /// The step, and the part of it that the usual worker does not compute.
  std::pair<double, double> simulate(const SimulatedJob& job, const LumpedNetwork& network,
                                     const TimedStep& row) const {
    const double scale = std::lerp(row.batch / batch_, 1.0, job.compute.fixed_share.value_or(0));
    StepWork work = job.compute.work;
    const double slowest = scale * (1 + job.jitter.of_slowest(row.cluster.workers));
    for (double& seconds : work.seconds) seconds *= slowest;
    const double step_s = graphs_.step_s(work, {network.seconds({"", 1.0 / table_buckets, row.cluster})});
    return {step_s, step_s - scale * job.compute.work.total_s()};
  }

  std::vector<double> residuals(const std::vector<double>& tried) const {
    const SimulatedJob job = job_of(tried);
    const LumpedNetwork network = network_of(tried);
    std::vector<double> misses;
    for (const Point& point : points_) {
      const auto [step_s, sync_s] = simulate(job, network, point);
      misses.push_back(point.weight * std::log(step_s / point.step_s));
      if (point.sync_s)
        misses.push_back(sync_weight * point.weight * (sync_s - *point.sync_s) / point.step_s);
    }
    const std::vector<double> believed = beliefs();
    for (std::size_t at = fixed_share; at < first_cost; ++at)
      misses.push_back((at == ring_share ? ring_belief_weight : belief_weight) * (tried[at] - believed[at]));
    for (std::size_t at = 1; at < hosts_.size(); ++at) {
      if (hosts_[at - 1] > 1)
        misses.push_back(like_costs_weight * (tried[first_cost + at] - tried[first_cost + at - 1]));
    }
    return misses;
  }

  const std::vector<TimedStep>& rows_;
  std::vector<Point> points_;
  std::vector<int> hosts_;
  double batch_ = 0;
  bool has_batches_ = false;
  std::vector<ObservedCall> buckets_;
  JobGraphs graphs_;  ///< The same on every cluster, but for their one Transmission.
};

}  // namespace

SimulatedJob TableFit::job_on(int hosts) const {
  constexpr double usual_doubt = 0.05;
  // Rows that scatter more than a dedicated cluster's come from shared machines, of which the next may be
  // several times as slow. Every step then waits for it.
  constexpr double dedicated_noise = 0.07;
  constexpr double doubt_per_excess_noise = 12;
  if (hosts <= most_hosts) return job;
  const double far = std::sqrt(doublings_between(most_hosts, hosts));
  const auto [below, above] = job.step_spread;
  const double slow_host = std::max(usual_doubt, doubt_per_excess_noise * (above - dedicated_noise));
  SimulatedJob doubted = job;
  doubted.step_spread = {std::hypot(below, far * usual_doubt),
                         std::hypot(above, std::min(far * slow_host, unseen_network_spread.above))};
  return doubted;
}

TableFit fit_step_table(const std::vector<TimedStep>& rows) { return TableFitter(rows).fit(); }

}  // namespace lockstep
