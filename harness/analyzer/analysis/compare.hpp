#pragma once

#include <cstdint>
#include <map>
#include <set>
#include "analyzer/analysis/verdict.hpp"
#include "core/json.hpp"
#include "core/names.hpp"

namespace lockstep {

// What changed between two sets of statistics, or of attributes, in the way of fairchem's comparisons.

/// Which changes to keep; an empty list keeps all.
struct ChangeFilter {
  Names measurements = {};
  Names metrics = {};
  Names stats = {};
};

/// In the order of a comparison's lists. Only an attribute is `changed`.
enum class ChangeKind : std::uint8_t { added, removed, increased, decreased, changed, unchanged, total };

/// One statistic of one measurement or, for the kind `total`, its sum over the measurements that both sides
/// have. A value is null on a side that lacks it, and a whole number stays whole.
struct MeasurementChange {
  ChangeKind kind = ChangeKind::unchanged;
  std::string measurement = {};
  std::string metric = {};
  std::string stat = {};
  Json value = {};
  Json baseline = {};

  /// Infinite for a change from zero.
  std::optional<double> relative() const;
};

struct AttributeChange {
  ChangeKind kind = ChangeKind::unchanged;
  std::string attribute = {};
  Json value = {};
  Json baseline = {};

  bool operator==(const AttributeChange&) const = default;
};

/// For each measurement that is the sum of others, such as a step, those others.
using MeasurementParts = std::map<std::string, std::set<std::string>>;

/// Compares two {measurement: {metric: {stat: number}}} objects. The changes are in the order of their kinds,
/// and the largest comes first in each. A total leaves out a measurement if it holds one of its parts.
std::vector<MeasurementChange> measurement_changes(const Json& target, const Json& baseline,
                                                   const ChangeFilter& filter, const MeasurementParts& parts);

/// Throws an InputError if the filter names something that neither side has.
void check_filter(const ChangeFilter& filter, const Json& target, const Json& baseline);

/// By name. One level of nesting is flattened.
std::vector<AttributeChange> attribute_changes(const Json& target, const Json& baseline);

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
