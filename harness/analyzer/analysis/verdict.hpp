// One case of a comparison: each side's figures, and the gate's verdict.

#pragma once

#include <variant>
#include "analyzer/analysis/gate.hpp"
#include "analyzer/analysis/matching.hpp"
#include "record/run.hpp"

namespace lockstep {

// Whether tests of a collective are slower than their baseline by more than a gate.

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

/// Times, rates and memory are averaged as the gate averages step times, so that they agree with its verdict.
/// Metrics are means over seeds.
struct SideFigures {
  std::size_t launches = 0;
  std::optional<double> step_s = {};
  std::optional<double> samples_per_s = {};
  std::optional<double> accuracy = {};
  std::optional<double> headline = {};  ///< The final value of CaseFigures::headline_metric.
  std::optional<double> memory_mb = {};
  std::optional<double> gpu_memory_mb = {};
  std::optional<double> peak_busbw = {};  ///< Of collective tests, in GB/s.
};

struct CaseFigures {
  SideFigures target = {};
  SideFigures baseline = {};
  const MetricInfo* headline_metric = nullptr;   ///< The target's, or the baseline's if no target finished.
  std::optional<double> throughput_change = {};  ///< Absent between different workloads.
};

/// What decided a case's verdict.
namespace grounds {

struct StepTime {};
struct MissingInTarget {};
struct NewCase {};  ///< It is not judged.
struct BaselineUnfinished {};
struct BatchUnknown {};  ///< Traces without shapes may differ in their batch size.
struct GoalMissed {};
struct Accepted {};  ///< It would not pass, but a person has accepted it.

/// Other processes slowed every launch of the target.
struct Disturbed {};

/// One date alone leaves it open, but it is the last of several in a row that are beyond the gate.
struct StayedSlow {
  std::size_t dates = 0;
  double change = 0;
};

/// It is within the gate of the baseline, but clearly slower than the date before, which may begin a
/// speed-up.
struct SlowerThanLastDate {
  std::string date = {};
  double change = 0;
};

/// A launch failed, or none finished.
struct TargetUnfinished {
  const Run* run = nullptr;
};

/// A launch was cut off, so those that finished may be just the quick ones.
struct LaunchCutOff {
  const Run* run = nullptr;
};

/// The case is new, but the baseline has its workload and worker count with these differences.
struct OnlyAsAnotherCase {
  std::vector<Difference> differences = {};
};

struct CollectiveTime {
  BandJudgement band = {};
};

/// Tests of a collective that have no operation, data type and size in common.
struct NoCommonSize {};

struct WrongValues {
  const Run* run = nullptr;
};

struct OtherWorkload {
  Names keys = {};
};

struct MetricWorsened {
  const MetricInfo* metric = nullptr;
  double amount = 0;  ///< Positive, in the metric's unit.
};

}  // namespace grounds

using Grounds =
    std::variant<grounds::StepTime, grounds::MissingInTarget, grounds::NewCase, grounds::BaselineUnfinished,
                 grounds::BatchUnknown, grounds::GoalMissed, grounds::TargetUnfinished, grounds::LaunchCutOff,
                 grounds::OnlyAsAnotherCase, grounds::OtherWorkload, grounds::MetricWorsened,
                 grounds::CollectiveTime, grounds::NoCommonSize, grounds::WrongValues, grounds::Accepted,
                 grounds::Disturbed, grounds::StayedSlow, grounds::SlowerThanLastDate>;

struct CaseVerdict {
  bool is_accepted() const { return std::holds_alternative<grounds::Accepted>(grounds); }

  std::optional<Verdict> verdict = {};  ///< Absent for a case that is not judged.
  Grounds grounds = {};
  std::optional<Judgement> step_time = {};  ///< There if both sides finished the same workload.
  std::string slower_phase = {};            ///< The one that grew most on the critical path.
  bool headline_judged = false;             ///< It takes two baseline seeds that have the headline metric.
};

/// The launches of a side that have figures to compare.
Case finished_case(const RunList& runs);

/// The settings in which the target differs from the baseline, but for the software, which is what is judged.
std::vector<Difference> differences_of(const Match& match);

CaseFigures case_figures(const Match& match);
CaseVerdict case_verdict(const Match& match, double gate, double alpha);

}  // namespace lockstep
