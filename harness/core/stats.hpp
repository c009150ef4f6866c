#pragma once

#include <span>
#include <vector>

namespace lockstep {

// Each of these but the sums gives NaN for no values, which tables show as absent.

double sum(std::span<const double> values);
double mean(std::span<const double> values);
double least(std::span<const double> values);
double greatest(std::span<const double> values);
double median(std::vector<double> values);

/// The sum of squared distances from the mean, which a variance divides.
double squared_deviations(std::span<const double> values);

/// Interpolates between the two nearest values, as NumPy does by default.
double quantile(std::vector<double> values, double fraction);

}  // namespace lockstep
