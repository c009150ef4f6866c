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

  struct Change {
    enum class Transfers : std::uint8_t {
      measured,
      usual,  ///< The median of each kind of collective.
      free_messages,
      free,
    };

    /// These ranks, by their rising places in Run::ranks, are as fast as their peers, but no steadier.
    std::vector<std::size_t> mended = {};
    bool even_stages = false;  ///< Each stage does the mean stage's work.
    bool even_work = false;    ///< Within a stage, each rank does the same in each step.
    Transfers transfers = Transfers::measured;
  };

  struct Outcome {
    double step_s = 0;
    double work_s = 0;  ///< Of the average rank.

    double idle_s() const { return step_s - work_s; }
  };

  Outcome with(const Change& change) const;

 private:
  class Writer;

  /// By rank and subject.
  using Work = std::vector<std::vector<double>>;

  MeasuredSteps(const Run& run, std::size_t steps) : run_(&run), steps_(steps) {}
  std::size_t subject_of(std::size_t step, std::size_t phase, std::size_t calls_before);
  void take(std::vector<StepOperation> operations);
  double replay(const std::vector<double>& seconds) const;

  /// By phase, the subjects of a step.
  std::vector<std::vector<std::size_t>> subjects_in(std::size_t step) const;
  std::vector<std::vector<std::size_t>> stages() const;
  void mend(const std::vector<std::size_t>& peers, const std::vector<std::size_t>& slow, Work& work_s) const;
  void level_stages(Work& work_s) const;
  void level_work(Work& work_s) const;

  const Run* run_;
  std::size_t steps_;

  /// A piece of a step is the work in one phase after so many collectives, which peers have in common.
  std::map<std::pair<std::size_t, std::size_t>, std::size_t> pieces_;

  /// An `amount` is in seconds. The `subject` of work is piece * steps_ + step; that of a collective is its
  /// kind.
  StepGraph graph_;
  std::vector<bool> kind_is_message_ = {false};
  Work work_s_;
};

}  // namespace lockstep
