#pragma once

#include <span>

#include "record/run.hpp"

namespace lockstep {

/// Some of a run's steps, by their numbers. What is not given does not narrow them.
struct StepWindow {
  std::optional<std::int64_t> first = {};
  std::optional<std::int64_t> last = {};
  std::optional<std::int64_t> count = {};

  /// Those of the recorded numbers, which are in rising order.
  std::span<const std::int64_t> of(std::span<const std::int64_t> numbers) const;
};

/// Narrows a run with a timeline to those steps. Throws an InputError if it has none.
void keep_steps(Run& run, const StepWindow& window);

}  // namespace lockstep
