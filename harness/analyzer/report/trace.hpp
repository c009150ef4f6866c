#pragma once

#include "core/files.hpp"
#include "record/step_range.hpp"

namespace lockstep {

struct TracedSteps {
  std::ptrdiff_t written = 0;
  std::ptrdiff_t recorded = 0;
};

/// Writes a Chrome trace of all ranks on rank 0's clock. The run must have steps. A window without an
/// end holds as many as make a trace that Perfetto opens quickly.
TracedSteps write_trace(const Run& run, const StepWindow& window, const fs::path& path);

}  // namespace lockstep
