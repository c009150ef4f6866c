#pragma once

#include "analyzer/analysis/acceptance/acceptance.hpp"
#include "analyzer/report/charts.hpp"

namespace lockstep {

/// The matrix of the links between hosts. `name` is what the report's chooser calls the run.
Chart link_chart(const ClusterCheck& check, const std::string& name);

}  // namespace lockstep
