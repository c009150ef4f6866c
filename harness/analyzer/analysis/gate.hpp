#pragma once

#include "analyzer/analysis/cases.hpp"
#include "record/schema.hpp"

namespace lockstep {

/// One launch: when it began, its steady step time, and the date that it counts under.
struct Timing {
  double unix_s = 0;
  double step_s = 0;
  std::string date = {};
};

/// From the best to the worst. The worst case's verdict is a comparison's.
enum class Verdict : std::uint8_t { pass, inconclusive, regression };

/// How the two sides' launches lie in time, which decides what the interval covers.
enum class LaunchDesign : std::uint8_t {
  paired,       ///< Each launch has one of the other side next to it.
  interleaved,  ///< The sides overlap in time, but not in pairs.
  drift,        ///< The baseline has several dates, so the interval covers the drift between dates.
  sequential,   ///< One side ran after the other, so the interval leaves drift out.
};

/// Whether a target is slower than its baseline by more than a gate. Changes are fractions.
struct Judgement {
  Verdict verdict = Verdict::inconclusive;
  std::optional<double> change = {};
  std::optional<double> low = {};
  std::optional<double> high = {};
  std::optional<LaunchDesign> design = {};  ///< Absent, as is the change, if a side has no launch.
  int more_launches = 0;  ///< On each side, for a verdict that is inconclusive; 0 when no number would do.

  /// The change on the target's latest date alone, if that is what kept the verdict from being a pass.
  std::optional<double> latest_change = {};
};

/// The chance of a false verdict of each kind when the true change equals the gate.
constexpr double gate_alpha = 0.025;

/// How much the logarithm of a case's step time varies from date to date.
struct DateNoise {
  double deviation = 0;
  double freedom = 0;  ///< 0 with fewer than three dates.
};

/// It is taken from the changes between one date and the next, less the jumps among them. So a slowdown in
/// the history does not pass for noise, whether it came at once or crept in.
DateNoise date_noise(const std::vector<Timing>& history);

/// Steps within a launch are not independent, so the units are launches. `noise` is used if it rests on more
/// dates than the baseline has.
Judgement judge_slowdown(std::vector<Timing> target, std::vector<Timing> baseline, double gate,
                         double alpha = gate_alpha, DateNoise noise = {});

/// The estimate that a Judgement's change is the ratio of: the geometric mean over launches or, in the design
/// `drift`, over dates.
double typical_step_s(const std::vector<Timing>& launches, std::optional<LaunchDesign> design);

/// By how much a metric got worse, in its own unit, if that is beyond the spread between seeds. It must be at
/// least half a point of a fraction, or half a percent of any other metric. Each list has one value a seed.
std::optional<double> metric_worsening(const MetricInfo& metric, const std::vector<double>& target,
                                       const std::vector<double>& baseline);

/// The numbers of pairs after which an A/B trial looks at its verdict. Each look gets an equal part
/// of the error rate, so that stopping at the first clear one keeps the whole.
std::vector<int> planned_looks(int most_pairs);
double look_alpha(int most_pairs);

// The dates that a case is judged against. They change only when it gets faster, or a person accepts a
// slowdown.

/// A speed-up that lasts for this many dates in a row is no luck.
constexpr std::size_t dates_of_a_speedup = 3;

/// `history` has launches of one setup. The baseline is its first `window` dates, less those that are out of
/// line with the ones before. It starts afresh wherever `dates_of_a_speedup` are all clearly faster than it.
Names accepted_dates(const std::vector<Timing>& history, int window, double gate);

}  // namespace lockstep
