// Fits a cluster's Traits to measured steps, and says how sure its estimates of other steps are.
//
// In logarithms, a measured step is the StepCost plus two errors. One is shared by the jobs that run the same
// kernels, since a library is quicker at some sizes than at others. The other is the launch's own. Both have
// heavy tails, so that one slow launch does not bend the fit.

#pragma once

#include <map>
#include <set>

#include "analyzer/simulator/step_cost.hpp"

namespace lockstep {

struct PlacedJob {
  ParallelJob job = {};
  GpuCluster cluster = {};
};

struct TimedJob : PlacedJob {
  double step_s = 0;
};

struct StepEstimate : Prediction {
  /// What its logarithm owes to each independent unknown among the traits, to its kernels, and to chance.
  std::vector<float> slopes = {};
  std::size_t kernels = 0;  ///< Equal for jobs that run the same.
  double kernel_variance = 0;
  double own_variance = 0;

  double covariance(const StepEstimate& other) const;
  double variance() const { return covariance(*this) + own_variance; }

  /// Whether the 90% interval of their ratio leaves out 1.
  bool differs_from(const StepEstimate& other) const;

  /// The factor by which its interval would reach either way, if the other were measured.
  double reach_after(const StepEstimate& other) const;
};

class Calibration {
 public:
  /// Without `measured` steps, it has the priors of traits.def.
  Calibration(const std::vector<TimedJob>& measured, const KnownLinks& links);

  /// With fused attention, unless the steps all but rule that out.
  const Traits& traits() const { return accounts_.front().traits; }
  StepEstimate estimate(const PlacedJob& placed) const;

 private:
  /// What the measurements show of one set of kernels.
  struct KernelEffect {
    double log_factor = 0;
    double variance = 0;
    std::vector<double> slopes = {};  ///< The part of a change in the traits that this would make up for.
  };

  /// A fit with fused attention, or with unfused. A few steps often cannot tell the two apart.
  struct Account {
    double share = 1;  ///< How likely it is.
    Traits traits = {};
    double scale = 1;  ///< Of the two errors' variances, against the usual.
    double shared_error = 0;
    std::vector<std::pair<Traits, Traits>> bounds =
        {};  ///< The ends of the 90% interval of each independent unknown.
    std::map<std::size_t, KernelEffect> effects = {};
  };

  std::vector<Account> accounts_;
  std::set<const GpuSpec*> measured_gpus_;
};

}  // namespace lockstep
