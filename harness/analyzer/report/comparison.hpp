// Names the cases of a comparison, and gives it as the JSON that docs/nightly.md describes.

#pragma once

#include "analyzer/analysis/compare.hpp"
#include "analyzer/analysis/verdict.hpp"

namespace lockstep {

/// The baseline may hold the target's own runs. Throws an InputError if it holds nothing else to use.
Comparison compare_runs(const RunList& target, const RunList& baseline, const CompareOptions& options);

Json comparison_json(const Comparison& comparison);

/// These are rows both of that JSON and of the tables for people. `gate` is the comparison's.
Json change_row(const MeasurementChange& change);
Json change_row(const AttributeChange& change);
Json compared_case_row(const ComparedCase& each, const std::optional<GateResult>& gate);
std::string name_of(ChangeKind kind);

// The words for a gate's verdicts, and for the runs that a comparison leaves out.

std::string name_of(Verdict verdict);
std::string name_of(LaunchDesign design);
std::string name_of(Side side);

std::string how_to_accept();

/// It follows the case's name, as in "a step takes 7.0% longer, most of it in agg". Empty for a pass.
std::string verdict_reason(const CaseVerdict& verdict, double gate);

/// The same as a whole sentence, with the change that was measured even where the gate cannot tell.
std::string verdict_sentence(const std::string& name, const CaseVerdict& verdict, double gate);

/// It follows "3 runs, ", as in "of another suite".
std::string omission_reason(const OmissionReason& reason);

/// What a sentence calls a headline metric: "accuracy" for that role, and else the metric's label.
std::string gated_metric_name(const MetricInfo& metric);

}  // namespace lockstep
