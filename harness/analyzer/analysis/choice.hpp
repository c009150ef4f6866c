// Ranks the ways of training one workload on one number of workers.

#pragma once

#include "analyzer/analysis/cases.hpp"

namespace lockstep {

enum class Standing : std::uint8_t { worse, unclear, better };

/// How many times as fast one case is as another. All of a choice's intervals hold together 19 times in 20.
struct SpeedRatio {
  double value = 1;
  double low = 1;
  double high = 1;

  Standing standing() const {
    if (low > 1) return Standing::better;
    return high < 1 ? Standing::worse : Standing::unclear;
  }
};

/// Figures are geometric means over the case's repeats.
struct Contender {
  Case launches;
  std::optional<double> samples_per_s = {};
  std::optional<double> step_s = {};
  SpeedRatio speed = {};  ///< Of its steady steps, against the reference.
  bool close_to_fastest = false;
  std::size_t failed_launches = 0;  ///< Beside `launches`, which finished.

  bool missed_goal = false;  ///< In any repeat.
  std::optional<double> time_to_target_s = {};
  std::optional<SpeedRatio> to_goal = {};  ///< There if it and the reference met the same goal.
  bool convergence_untested = false;

  const Run& run() const { return launches.first(); }
};

/// The cases of one workload, worker count and machine.
struct Choice {
  std::vector<Contender> ranking = {};  ///< The fastest first.
  std::size_t reference = 0;  ///< A place in `ranking`: the plain case or, without one, the nearest to it.
  std::size_t chosen = 0;     ///< The reference, unless another case is clearly better.
  bool spread_is_assumed = false;  ///< There are too few repeats to show how much launches differ.
  bool ran_in_turn = false;  ///< A case's repeats all ran before another's, so drift may pass for speed.

  const Contender& plain() const { return ranking.at(reference); }
  const Contender& winner() const { return ranking.at(chosen); }
};

struct Choices {
  std::vector<Choice> all = {};  ///< Those with the most workers first.
  RunList used = {};
  RunList offered = {};
  RunList other_lengths = {};  ///< They differ from a ranked case only in when they end.
  RunList untimed = {};        ///< Finished, but without a steady step or epoch.
};

/// A plain case that --where left out still serves as the reference.
Choices choose_among(const Study& study);

}  // namespace lockstep
