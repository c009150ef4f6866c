#pragma once

#include <span>
#include <vector>

namespace lockstep {

/// An estimate, with what Student's t needs to put an interval around it.
struct Estimate {
  double value = 0;
  double error = 0;  ///< The standard error.
  double freedom = 0;

  /// The distance that the estimate exceeds the truth by with a chance of `alpha`. Infinite without freedom.
  double margin(double alpha) const;
};

/// Of a sample, with n - 1 below the line; 0 for a single value.
double sample_variance(std::span<const double> values);

Estimate estimate_mean(std::span<const double> values);

/// The difference of two independent estimates, with Welch's degrees of freedom.
Estimate difference(const Estimate& one, const Estimate& other);

/// The rate below which one of `rates` stands apart from its peers; 0 if none is positive.
///
/// Up to three quarters of the rates may be slow, so the peers are not known beforehand. They start as the
/// fastest quarter, and take in the next rate for as long as it is within their spread. For example, among
/// 130 rates from 13.3 to 13.7 the answer is 11.5, and among rates that are scattered from 6 to 14 it is
/// below 6. docs/methods.md has the rule, and docs/figures.md its rates of false alarms.
double slow_threshold(std::vector<double> rates);

}  // namespace lockstep
