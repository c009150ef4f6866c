// A sample of a run's steps as one StepGraph, and replays of it with something changed.

#pragma once

#include "analyzer/analysis/stragglers.hpp"
#include "analyzer/analysis/waiting.hpp"
#include "record/step_graph.hpp"

namespace lockstep {

/// Times are those of a mean step.
class MeasuredSteps {
 public:
  /// From every rank's intervals and collectives. Nothing unless the unchanged replay gives the measured
  /// time.
  static std::optional<MeasuredSteps> of_timeline(const Run& run, const StepNumbers& steps,
                                                  const MeetingsByChannel& channels);

  /// One step in which each rank does its mean work, and then all meet. It serves where the order within a
  /// step is not known, or hosts set the pace. Every rank must have a Pace.
  static MeasuredSteps of_means(const Run& run, const Paces& paces);

  double unchanged_s() const { return replay(seconds_); }

  /// With the mean duration for each visit to a phase, and the median for each kind of collective.
  double even_s() const;

  struct Gain {
    double step_s = 0;
    double work_s = 0;  ///< The part that is less work for the average rank. The rest is less waiting.
  };

  /// If the ranks at these rising places in Run::ranks were as fast as their peers, but no steadier.
  Gain gain_by_mending(const std::vector<std::size_t>& places) const;

 private:
  class Writer;

  MeasuredSteps(const Run& run, std::size_t steps, std::size_t phases)
      : run_(&run), steps_(steps), phases_(phases) {}
  void take(std::vector<StepOperation> operations);
  double replay(const std::vector<double>& seconds) const;

  const Run* run_;
  std::size_t steps_;
  std::size_t phases_;

  /// An `amount` is in seconds. The `subject` of work is step * phases_ + phase; that of a collective is its
  /// kind.
  StepGraph graph_;
  std::vector<double> seconds_;              ///< By operation, as is the next.
  std::vector<double> share_of_visit_;       ///< For work on lane 0.
  std::vector<std::vector<double>> work_s_;  ///< By rank and subject.
};

}  // namespace lockstep
