#include "analyzer/simulator/calibration.hpp"

#include <Eigen/Cholesky>
#include <cmath>
#include <numeric>

#include "core/parallel.hpp"
#include "core/stats.hpp"
#include "record/memory_need.hpp"

namespace lockstep {
namespace {

// Standard deviations of the two errors, until many measurements say otherwise.
constexpr double kernel_deviation = 0.045;
constexpr double own_deviation = 0.022;
constexpr double assumed_measurements = 4;

/// The same software reaches other shares of another GPU's peaks.
constexpr double other_gpu_deviation = 0.12;

/// Before their times are looked at, the odds that the jobs ran without FlashAttention or the like. It was
/// common on the GPUs that have no fp8, but only where attention's scores fit in memory.
double odds_of_unfused(const std::vector<TimedJob>& measured) {
  double odds = measured.empty() ? 0 : 1;
  for (const TimedJob& each : measured) {
    const GpuSpec& gpu = *each.cluster.gpu;
    const double scores_gib = (memory_need(each.job, true).bytes() - memory_need(each.job).bytes()) / 0x1p30;
    if (scores_gib > gpu.memory_gib) return 0;
    if (gpu.peak_tflops("fp8")) odds = 0.05;
  }
  return odds;
}

struct Prior {
  double Traits::* trait;
  double deviation;
};

/// The traits as unknowns whose priors are standard normal.
class TraitSpace {
 public:
  explicit TraitSpace(const KnownLinks& links) {
    const auto narrow = [&](double Traits::* trait, bool is_known, double deviation) {
      if (is_known) std::ranges::find(priors_, trait, &Prior::trait)->deviation = deviation;
    };
    narrow(&Traits::within_bandwidth, links.within.bytes_per_s.has_value(), 0.07);
    narrow(&Traits::between_bandwidth, links.between.bytes_per_s.has_value(), 0.1);
    narrow(&Traits::within_latency, links.within.latency_s.has_value(), 0.25);
    narrow(&Traits::between_latency, links.between.latency_s.has_value(), 0.25);
  }

  Eigen::Index size() const { return std::ssize(priors_); }

  Traits at(const Eigen::VectorXd& unknowns, bool unfused) const {
    Traits traits{.unfused_attention = unfused};
    for (Eigen::Index each = 0; each < size(); ++each)
      traits.*priors_[each].trait *= std::exp(priors_[each].deviation * unknowns[each]);
    return traits;
  }

 private:
  std::vector<Prior> priors_ = {
#define TRAIT(name, median, deviation) {&Traits::name, deviation},
#include "analyzer/simulator/traits.def"
#undef TRAIT
  };
};

std::size_t kernels_of(const PlacedJob& placed) {
  const ParallelJob& job = placed.job;
  return std::hash<std::string>()(fmt::format(
      "{} {} {} {} {} {} {} {} {} {} {} {} {} {}", placed.cluster.gpu->name(), job.shape.width,
      job.shape.mlp_width, job.shape.heads, job.shape.kv_heads, job.shape.experts, job.sequence_length,
      job.batch_size, job.tp, job.cp, job.ep, job.sequence_parallel, job.precision, name_of(job.recompute)));
}

/// Of Student's t. Much can make a launch far slower than it should be, and little can make it faster.
double tail_degrees(double error) { return error > 0 ? 1.5 : 8; }

double tail_weight(double error, double deviation) {
  return 1 / (1 + std::pow(error / deviation, 2) / tail_degrees(error));
}

double tail_cost(double error, double deviation) {
  return tail_degrees(error) * std::log1p(std::pow(error / deviation, 2) / tail_degrees(error));
}

/// The likeliest traits, by Gauss and Newton's method with the kernels' errors summed out.
struct TraitFit {
  struct KernelSet {
    std::vector<Eigen::Index> rows = {};
    double weight = 1;
    double error = 0;
    double precision = 0;
    Eigen::VectorXd slopes = {};
  };

  TraitFit(const TraitSpace& space, const std::vector<TimedJob>& measured, bool is_unfused)
      : unfused(is_unfused),
        unknowns(Eigen::VectorXd::Zero(space.size())),
        precision(Eigen::MatrixXd::Identity(space.size(), space.size())),
        weights_(Eigen::VectorXd::Ones(std::ssize(measured))),
        errors_(std::ssize(measured)),
        slopes_(space.size(), std::ssize(measured)) {
    std::vector<StepCost> costs;
    for (const TimedJob& each : measured) {
      sets[kernels_of(each)].rows.push_back(std::ssize(costs));
      costs.emplace_back(each.job, each.cluster);
    }
    constexpr int rounds = 16;
    for (int round = 0; round < rounds && !measured.empty(); ++round) {
      linearize(space, costs, measured);
      // Far from the fit, every error would look like an outlier. The last round only settles the kernels'
      // errors.
      if (round + 1 < rounds) move();
      take_errors(/*reweighs=*/round > 3);
    }
  }

  bool unfused;
  Eigen::VectorXd unknowns;
  Eigen::MatrixXd precision;
  std::map<std::size_t, KernelSet> sets;
  double cost = 0;

 private:
  void linearize(const TraitSpace& space, const std::vector<StepCost>& costs,
                 const std::vector<TimedJob>& measured) {
    constexpr double nudge = 1e-4;
    const Traits here = space.at(unknowns, unfused);
    std::vector<Traits> nudged;
    for (Eigen::Index each = 0; each < space.size(); ++each)
      nudged.push_back(space.at(unknowns + nudge * Eigen::VectorXd::Unit(space.size(), each), unfused));
    for_each_in_parallel(costs.size(), [&](std::size_t at) {
      const auto row = static_cast<Eigen::Index>(at);
      const double seconds = costs[at].seconds(here);
      errors_[row] = std::log(measured[at].step_s / seconds);
      for (Eigen::Index each = 0; each < space.size(); ++each)
        slopes_(each, row) = std::log(costs[at].seconds(nudged[each]) / seconds) / nudge;
    });
  }

  double row_precision(Eigen::Index row) const { return weights_[row] / (own_deviation * own_deviation); }

  void move() {
    precision.setIdentity();
    Eigen::VectorXd pull = -unknowns;
    for (auto& [kernels, set] : sets) {
      set.precision = set.weight / (kernel_deviation * kernel_deviation);
      Eigen::VectorXd slopes = Eigen::VectorXd::Zero(unknowns.size());
      double error = 0;
      for (const Eigen::Index row : set.rows) {
        const Eigen::VectorXd weighted = row_precision(row) * slopes_.col(row);
        precision += weighted.lazyProduct(slopes_.col(row).transpose());
        pull += weighted * errors_[row];
        slopes += weighted;
        error += row_precision(row) * errors_[row];
        set.precision += row_precision(row);
      }
      set.slopes = slopes / set.precision;
      precision -= set.slopes.lazyProduct(slopes.transpose());
      pull -= set.slopes * error;
    }
    Eigen::VectorXd change = precision.llt().solve(pull);
    change *= 0.7 / std::max(1.0, change.cwiseAbs().maxCoeff());
    unknowns += change;
    errors_ -= slopes_.transpose().lazyProduct(change);
  }

  void take_errors(bool reweighs) {
    cost = unknowns.squaredNorm();
    for (auto& [kernels, set] : sets) {
      double weighted = 0;
      set.precision = set.weight / (kernel_deviation * kernel_deviation);
      for (const Eigen::Index row : set.rows) {
        weighted += row_precision(row) * errors_[row];
        set.precision += row_precision(row);
      }
      set.error = weighted / set.precision;
      cost += tail_cost(set.error, kernel_deviation);
      if (reweighs) set.weight = tail_weight(set.error, kernel_deviation);
      for (const Eigen::Index row : set.rows) {
        cost += tail_cost(errors_[row] - set.error, own_deviation);
        if (reweighs) weights_[row] = tail_weight(errors_[row] - set.error, own_deviation);
      }
    }
  }

  Eigen::VectorXd weights_;
  Eigen::VectorXd errors_;
  Eigen::MatrixXd slopes_;
};

}  // namespace

double StepEstimate::covariance(const StepEstimate& other) const {
  return std::inner_product(slopes.begin(), slopes.end(), other.slopes.begin(),
                            kernels == other.kernels ? kernel_variance : 0);
}

bool StepEstimate::differs_from(const StepEstimate& other) const {
  const double of_ratio = variance() + other.variance() - 2 * covariance(other);
  return std::abs(std::log(seconds / other.seconds)) > deviations_for_90 * std::sqrt(of_ratio);
}

double StepEstimate::reach_after(const StepEstimate& other) const {
  return std::exp(deviations_for_90 *
                  std::sqrt(variance() - std::pow(covariance(other), 2) / other.variance()));
}

Calibration::Calibration(const std::vector<TimedJob>& measured, const KnownLinks& links) {
  const TraitSpace space(links);
  for (const TimedJob& each : measured) measured_gpus_.insert(each.cluster.gpu);
  std::vector<TraitFit> fits = {{space, measured, false}};
  double unfused_share = 0;
  // One or two slow jobs may be slow for any reason.
  if (const double odds = odds_of_unfused(measured); odds > 0 && fits.front().sets.size() > 2) {
    fits.emplace_back(space, measured, true);
    unfused_share = 1 / (1 + std::exp(std::min(100.0, (fits[1].cost - fits[0].cost) / 2)) / odds);
  }
  // An unlikely account of the steps is dropped.
  constexpr double least_share = 0.1;
  if (unfused_share < least_share || unfused_share > 1 - least_share)
    unfused_share = std::round(unfused_share);

  for (const TraitFit& fit : fits) {
    const double share = fit.unfused ? unfused_share : 1 - unfused_share;
    if (share == 0) continue;
    // If the two deviations are right, each measurement adds about 1 to the cost.
    const double scale =
        (assumed_measurements + fit.cost) / (assumed_measurements + static_cast<double>(measured.size()));
    Account& account = accounts_.emplace_back(Account{share, space.at(fit.unknowns, fit.unfused), scale});
    const Eigen::MatrixXd directions =
        fit.precision.llt().matrixU().solve(Eigen::MatrixXd::Identity(space.size(), space.size()));
    for (Eigen::Index each = 0; each < space.size(); ++each) {
      const Eigen::VectorXd reach = deviations_for_90 * directions.col(each);
      account.bounds.emplace_back(space.at(fit.unknowns - reach, fit.unfused),
                                  space.at(fit.unknowns + reach, fit.unfused));
    }
    std::vector<double> errors;
    for (const auto& [kernels, set] : fit.sets) {
      errors.push_back(set.error);
      const Eigen::VectorXd slopes = directions.transpose().lazyProduct(set.slopes);
      account.effects[kernels] = {set.error, scale / set.precision, {slopes.begin(), slopes.end()}};
    }
    // What most of the jobs share is no outlier, even if no trait explains it.
    const double usual = errors.empty() ? 0 : median(errors);
    account.shared_error = usual - std::clamp(usual, -kernel_deviation, kernel_deviation);
  }
}

StepEstimate Calibration::estimate(const PlacedJob& placed) const {
  StepCost cost(placed.job, placed.cluster);
  cost.keep_slowest_stage(traits());
  StepEstimate estimate{.kernels = kernels_of(placed)};
  if (!measured_gpus_.empty() && !measured_gpus_.contains(placed.cluster.gpu))
    estimate.kernel_variance = other_gpu_deviation * other_gpu_deviation;
  std::vector<double> logs;
  double mean_log = 0;
  double below = 0;
  double above = 0;
  for (const auto& [share, traits, scale, shared_error, bounds, effects] : accounts_) {
    const auto found = effects.find(estimate.kernels);
    const KernelEffect* seen = found == effects.end() ? nullptr : &found->second;
    const double seconds = cost.seconds(traits);
    mean_log +=
        share * logs.emplace_back(std::log(seconds) + (seen == nullptr ? shared_error : seen->log_factor));
    estimate.kernel_variance +=
        share * (seen == nullptr ? scale * kernel_deviation * kernel_deviation : seen->variance);
    if (seen == nullptr) estimate.kernel_variance += share * std::pow(shared_error / 2, 2);
    estimate.own_variance += share * scale * own_deviation * own_deviation;
    // A trait that may be far off either way can lengthen a step by more than it can shorten it.
    for (std::size_t each = 0; each < bounds.size(); ++each) {
      const double made_up = seen == nullptr ? 0 : seen->slopes[each];
      const double down = std::log(cost.seconds(bounds[each].first) / seconds) / deviations_for_90 + made_up;
      const double up = std::log(cost.seconds(bounds[each].second) / seconds) / deviations_for_90 - made_up;
      below += share * std::pow(std::min({0.0, down, up}), 2);
      above += share * std::pow(std::max({0.0, down, up}), 2);
      estimate.slopes.push_back(static_cast<float>(std::sqrt(share) * (up - down) / 2));
    }
  }
  // Which account is right is one more unknown.
  const double between =
      std::sqrt(accounts_.front().share * (1 - accounts_.front().share)) * (logs.back() - logs.front());
  estimate.slopes.push_back(static_cast<float>(between));
  const double either_way = estimate.kernel_variance + estimate.own_variance + between * between;
  static_cast<Prediction&>(estimate) =
      LogSpread{std::sqrt(either_way + below), std::sqrt(either_way + above)}.around(std::exp(mean_log));
  return estimate;
}

}  // namespace lockstep
