#pragma once

#include "record/planned_step.hpp"
#include "trainer/config/config.hpp"

namespace lockstep {

/// The job that a rehearsal stands in for.
struct RehearsedJob {
  std::string name;
  PlanInputs model;
  StepWork work;  ///< With the optimizer's step on the whole model.
  double step_samples = 0;

  /// Equal for rehearsals that may be set against each other.
  std::string checksum() const;
};

/// From the archive in `rehearse.from`, or from the stated numbers. Throws an InputError that names the key.
RehearsedJob rehearsed_job(const Config& config);

}  // namespace lockstep
