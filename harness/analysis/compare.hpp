#pragma once

#include "analysis/changes.hpp"
#include "analysis/gate.hpp"

namespace lockstep {

struct CompareOptions {
  ChangeFilter filter = {};
  bool all = false;  ///< Whether people see every row.
  Maybe gate = {};   ///< A fraction.
  double alpha = gate_alpha;
};

struct Comparison {
  Json json;
  Table table;  ///< Its status is the gate's.
};

Comparison compare_runs(const RunList& target, const RunList& baseline, const CompareOptions& options);

}  // namespace lockstep
