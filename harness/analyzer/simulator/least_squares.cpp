#include "analyzer/simulator/table_fit.hpp"

#include <Eigen/Cholesky>
#include <algorithm>

namespace lockstep {

std::vector<double> least_squares(const Residuals& residuals, std::vector<double> start) {
  using Vector = Eigen::VectorXd;
  constexpr int most_rounds = 60;
  constexpr double least_gain = 1e-4;
  constexpr double nudge = 1e-4;
  const auto misses_at = [&](const Vector& parameters) -> Vector {
    const std::vector<double> found = residuals({parameters.begin(), parameters.end()});
    return Vector::Map(found.data(), std::ssize(found));
  };
  Vector best = Vector::Map(start.data(), std::ssize(start));
  Vector misses = misses_at(best);
  double damping = 0.1;
  for (int round = 0; round < most_rounds; ++round) {
    Eigen::MatrixXd slopes(misses.size(), best.size());
    for (Eigen::Index at = 0; at < best.size(); ++at)
      slopes.col(at) = (misses_at(best + nudge * Vector::Unit(best.size(), at)) - misses) / nudge;
    const double before = misses.squaredNorm();
    while (damping < 1e6) {
      Eigen::MatrixXd normal = slopes.transpose().lazyProduct(slopes);
      normal.diagonal().array() += damping;
      const Vector move = normal.ldlt().solve(-slopes.transpose().lazyProduct(misses));
      const Vector tried = best + move.cwiseMax(-1).cwiseMin(1);
      if (const Vector tried_misses = misses_at(tried); tried_misses.squaredNorm() < before) {
        best = tried;
        misses = tried_misses;
        damping = std::max(damping / 5, 1e-9);
        break;
      }
      damping *= 5;
    }
    if (!(misses.squaredNorm() < (1 - least_gain) * before)) break;
  }
  return {best.begin(), best.end()};
}

}  // namespace lockstep
