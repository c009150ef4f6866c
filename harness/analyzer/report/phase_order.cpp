#include "analyzer/report/labels.hpp"

#include <algorithm>
#include <ranges>

#include "analyzer/analysis/shares.hpp"
#include "record/phases.hpp"

namespace lockstep {

PhaseOrder::PhaseOrder(const RunList& runs) : names_(names_of(training_phases())) {
  for (const Run* run : runs) {
    auto next = names_.end();
    for (const PhaseInfo& phase : std::views::reverse(run->schema.phases)) {
      const auto known = std::ranges::find(names_, phase.name);
      next = known == names_.end() ? names_.insert(next, phase.name) : known;
    }
  }
  if (std::ranges::any_of(runs, [](const Run* run) { return run->training().launch_bound; }) &&
      place_of(gpu_idle_phase().name) == names_.size())
    names_.push_back(gpu_idle_phase().name);
}

std::size_t PhaseOrder::place_of(const std::string& phase) const {
  return static_cast<std::size_t>(std::ranges::find(names_, phase) - names_.begin());
}

}  // namespace lockstep
