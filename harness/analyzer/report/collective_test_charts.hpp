#pragma once

#include "analyzer/analysis/acceptance/acceptance.hpp"
#include "analyzer/report/charts.hpp"

namespace lockstep {

/// The charts and findings of the gallery's collective tests, which are drawn together, a line for each.
void add_collective_test_charts(const AcceptanceLimits& limits, Gallery& gallery);

/// Whether the report judges some logs as a cluster, rather than only drawing them.
bool is_survey_of_cluster(const ClusterCheck& check);

}  // namespace lockstep
