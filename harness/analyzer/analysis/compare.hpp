#pragma once

#include "analyzer/analysis/changes.hpp"
#include "analyzer/analysis/verdict.hpp"

namespace lockstep {

struct CompareOptions {
  ChangeFilter filter = {};
  std::optional<double> gate = {};  ///< A fraction.
  double alpha = gate_alpha;
  BaselineDates dates = {};

  /// The cases that the target's date ran outside the target's paths, and which so are not missing.
  Names other_cases = {};
};

struct ComparedCase {
  std::string name;
  CaseFigures figures = {};
  Names baseline_dates = {};
  std::vector<Difference> differences = {};  ///< Of the target from the baseline.
  std::vector<Names> mixed_software =
      {};  ///< For each target launch that has any, the keys unlike the last's.
  std::optional<CaseVerdict> gated = {};
};

struct GateResult {
  double gate = 0;
  Verdict verdict = Verdict::inconclusive;
  std::size_t judged_cases = 0;
  std::optional<std::size_t> deciding_case = {};  ///< The first with that verdict; absent if none was judged.
};

struct Comparison {
  std::vector<MeasurementChange> measurements = {};
  std::vector<AttributeChange> environment = {};
  std::vector<AttributeChange> config = {};
  std::vector<ComparedCase> cases = {};  ///< Empty for finished statistics that are compared without a gate.
  std::optional<GateResult> gate = {};
  std::vector<LeftOut> left_out = {};
  RunList used = {};

  /// Whether only some runs were timed by another tool, so that only wall-clock times are compared.
  bool across_tools = false;
  bool on_gpu = false;  ///< Whether the device's clock, and not the host's, is the one to look at first.

  /// Null if there is no gate, or no case was judged.
  const ComparedCase* deciding_case() const;
};

/// `names` has one for each match. Where there are several, a measurement is called "CASE/NAME".
Comparison compare_matches(const RunList& target, const Matching& matching, const Names& names,
                           const CompareOptions& options);

}  // namespace lockstep
