// A step as operations on lanes that run at once. Every "what if" is a replay of it with other durations.

#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <vector>

namespace lockstep {

struct StepOperation {
  enum class Kind : std::uint8_t { work, collective, wait };
  static constexpr std::size_t none = std::numeric_limits<std::size_t>::max();

  Kind kind = Kind::work;
  int rank = 0;
  int lane = 0;                ///< A lane runs its operations in order. Lane 0 is the one that computes.
  std::size_t after = none;    ///< An operation of another lane that must end first.
  std::size_t meeting = none;  ///< Operations with the same number start together, when the last is ready.

  /// What it is, and how much of that, in the terms of whoever builds the graph.
  std::size_t subject = 0;
  double amount = 0;
};

/// Appends one rank's operations, in the order in which the rank issues them.
class RankWriter {
 public:
  explicit RankWriter(std::vector<StepOperation>& operations, int rank = 0)
      : operations_(operations), rank_(rank) {}

  void work(std::size_t subject, double amount) { add({.subject = subject, .amount = amount}); }

  /// Queues it on its lane, to begin when lane 0 has come this far, and gives its place.
  std::size_t start(StepOperation operation);
  std::size_t start(std::size_t subject, double amount = 1);
  void wait(std::size_t started) { add({.kind = StepOperation::Kind::wait, .after = started}); }

  /// A collective that blocks the step. It follows those that were started.
  void run(std::size_t subject, double amount = 1);

 private:
  std::size_t add(StepOperation operation);

  std::vector<StepOperation>& operations_;
  int rank_;
  std::size_t last_computed_ = StepOperation::none;
  std::size_t last_started_ = StepOperation::none;
};

/// Ranks that are alike need to be in it only once, so the cost of a replay need not grow with the workers.
class StepGraph {
 public:
  /// Meetings are numbered from 0, with few gaps.
  explicit StepGraph(std::vector<StepOperation> operations = {});

  const std::vector<StepOperation>& operations() const { return operations_; }

  /// When each rank is done, if it begins at its `starts_s` and each operation but the waits takes its
  /// `seconds`. Infinite for a rank whose operations wait for each other in a circle.
  using Seconds = std::function<double(const StepOperation&)>;
  std::vector<double> replay(const Seconds& seconds, std::vector<double> starts_s = {}) const;

 private:
  std::vector<StepOperation> operations_;
  std::vector<std::size_t> previous_;  ///< For each operation, the one before it on its lane.

  /// Each comes after all that it waits for, and a meeting's members are next to each other.
  std::vector<std::size_t> order_;
  int ranks_ = 1;
};

}  // namespace lockstep
