// Whether tests of a collective are slower than their baseline by more than a gate.

#pragma once

#include "analyzer/analysis/gate.hpp"
#include "record/run.hpp"

namespace lockstep {

/// What the interval around a change was taken from.
enum class SpreadOf : std::uint8_t {
  launches,   ///< Each side has several.
  host_sets,  ///< Both sides ran on the same several sets of hosts, which are paired.
  sizes,      ///< A side has one launch, so the interval leaves out how launches differ.
};

/// The time of one data type over a range of sizes. Latency bounds the small sizes and bandwidth the large
/// ones, so a mean over all of them would hide a slowdown of either.
struct BandJudgement {
  std::string op = {};  ///< Empty for the links of an acceptance run, which have no band.
  std::string dtype = {};
  double least_bytes = 0;
  double most_bytes = 0;
  SpreadOf spread = SpreadOf::launches;
  Judgement judgement = {};

  /// If not empty, the change is that of these hosts alone, which slowed down far more than the others did.
  Names hosts = {};
  bool is_missing = false;  ///< Whether only the baseline has this band, so that nothing could be judged.
};

/// The band with the worst verdict and, of those, the largest change. Nothing if the sides share no size.
/// Each run is a log of one test, or a launch of ours.
std::optional<BandJudgement> judge_collective_tests(const RunList& target, const RunList& baseline,
                                                    double gate, double alpha);

}  // namespace lockstep
