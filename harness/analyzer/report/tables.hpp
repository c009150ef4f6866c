#pragma once

// The commands' tables. Each has its file in tables/.

#include "analyzer/analysis/choice.hpp"
#include "analyzer/analysis/collectives.hpp"
#include "analyzer/analysis/compare.hpp"
#include "analyzer/analysis/explain.hpp"
#include "analyzer/analysis/history.hpp"
#include "analyzer/analysis/incidents/incidents.hpp"
#include "analyzer/analysis/kernels.hpp"
#include "analyzer/analysis/model_speedups.hpp"
#include "analyzer/analysis/prediction/collective_forecast.hpp"
#include "analyzer/analysis/prediction/predict.hpp"
#include "analyzer/analysis/runs.hpp"
#include "analyzer/analysis/shares.hpp"
#include "analyzer/analysis/speedup.hpp"
#include "analyzer/analysis/workers.hpp"
#include "analyzer/report/labels.hpp"
#include "analyzer/report/table.hpp"

namespace lockstep {

Table run_table(const RunListing& listing);

/// The kinds of warning that the runs in `warned_of` carry are left out, for a page that lists them once.
Table speedup_table(const Speedups& speedups, const RunList& warned_of = {});

/// "NAME is 3.1 times as fast as one worker, which is 78% of ideal scaling." Empty without a baseline.
std::string describe_speedup(const CaseSpeedup& each, const std::string& name, int baseline_workers);

/// A row for each case, the fastest of each choice first. Its lead is the decision for the most workers.
Table choice_table(const Choices& choices);

/// What tells a case from the others of its choice: "fp16 aggregation", "mpi with full sharding".
std::string contender_name(const Choice& choice, const Contender& contender);

Table share_table(const std::vector<RunShares>& shares);

/// For the end of a run, where people need no columns that say which run it is.
Table brief_share_table(const std::vector<RunShares>& shares);

Table epoch_table(const EpochListing& listing);

Table worker_table(const std::vector<RunRanks>& compared);

/// "rank 3 on gpu07 takes 12.0 ms a step longer than the others in batch_load".
std::string describe_straggler(const Straggler& straggler);

/// A sentence for each of the run's first few stragglers, which begins with `run_name`.
Names straggler_findings(const RunRanks& ranks, const std::string& run_name);

/// A row for each incident. People also see the parts of a single job's wall time.
Table incident_table(const std::vector<JobHistory>& jobs);

/// A row for each job and part of its wall time.
Table goodput_table(const std::vector<JobHistory>& jobs);

/// What `diagnose` says of the job. Empty if it had no incident.
Names incident_findings(const JobHistory& job);

/// Its lead is on the case with the most workers.
Table explain_table(const Explanations& explanations);

Table collective_table(const CollectiveTimes& times);

/// One sentence that begins with `name`, on the all-reduce if there is one. Empty if nothing was sent.
std::string describe_peak_bandwidth(const CollectiveTimes& times, const std::string& name);

/// The table with the predicted rows after the measured ones, and a column `kind` that tells them apart.
Table collective_table(const CollectiveTimes& times, const CollectiveForecast& forecast);

/// The predictions; for people, the held-out errors follow them.
Table prediction_table(const Predictions& predictions);

Table held_out_table(const HeldOut& held_out);

/// Only what tells one forecast from another: the workload, the machine and the threads.
Labels forecast_labels(const Predictions& predictions);

/// A row for each run and rank. People also see the heaviest kernels.
Table gpu_rank_table(const KernelUse& use);

/// A row for each run and kernel.
Table kernel_table(const KernelUse& use);

/// Its rows are all the measurements, and its status is the gate's. People see only the largest changes,
/// unless `all_rows` is set; `filter` is what they asked for, and widens those beyond the mean times.
/// `usual_gate` is the verdict at the default gate, for a comparison that was made without one.
Table comparison_table(const Comparison& comparison, const ChangeFilter& filter = {}, bool all_rows = false,
                       const std::optional<GateResult>& usual_gate = {});

Table model_speedup_table(const std::vector<ModelSpeedup>& speedups);

/// The platform, with its kernels if they are not the baseline's.
std::string platform_text(const ModelSpeedup& speedup);
std::string_view name_of(SpeedupScope scope);

/// The history of a suite among `runs`. A case that no sweep has named is named after its settings. An empty
/// date means the latest, and an empty suite the only one.
History history_of(const RunList& runs, const std::string& suite, const std::string& date);

/// The gate's verdicts on those dates of the suite, with the cases named as history_of() names them.
NightlyVerdicts verdicts_of(const Study& study, const std::string& suite, const Names& dates);

Table history_table(const History& history, const NightlyVerdicts& verdicts);

/// Whether the date got slower, which cases did, and what to do.
Names history_answer(const History& history, const NightlyVerdicts& verdicts);

/// How a case's steps changed on a date: "slower", "perhaps slower" or "faster". Empty if they did not.
std::string_view change_mark(const CaseVerdict* verdict, double gate);

/// "2026-03-02 against 2026-03-01".
std::string history_title(const History& history);

/// What people see beside the stage counts: the verdicts, the throughput, the lists of cases and the
/// commonest errors.
std::vector<Table> history_lists(const History& history, const NightlyVerdicts& verdicts);

/// The table's warnings, less those that the runs themselves carry.
Names history_warnings(const History& history);

}  // namespace lockstep
