// The tables and sentences of `plan`, and of `predict` for layouts.

#pragma once

#include "analyzer/analysis/planning/planner.hpp"
#include "analyzer/report/table.hpp"

namespace lockstep {

struct TrainingBudget {
  std::optional<double> tokens = {};
  std::optional<double> gpu_hour_usd = {};

  std::optional<double> days(const ParallelJob& job, double step_s) const;
  std::optional<double> cost_usd(const ParallelJob& job, double step_s) const;
};

/// `model_argument` is what a rehearsal's config can name the model by. It is empty if there is no such name.
Table plan_table(const TrainingPlan& plan, const LayoutEvidence& evidence, const TrainingBudget& budget,
                 const std::string& model_argument);
Table layout_table(const ListedLayouts& listed, const LayoutEvidence& evidence);
Table held_out_layout_table(const LayoutEvidence& evidence);

/// Time against cost, for the fastest layout on each count of workers.
Json plan_chart(const TrainingPlan& plan, const TrainingBudget& budget);

/// With the fewest workers first.
std::vector<const LayoutForecast*> fastest_by_workers(const TrainingPlan& plan);

/// "tp 4, pp 4 with 5 chunks each, dp 16, micro-batch 1, sharded optimizer"
std::string layout_text(const ParallelJob& job);

/// "256 x H100-80GB"
std::string gpus_text(int workers, const GpuSpec& gpu);

/// The lead of plan_table().
void answer_plan(Table& table, const TrainingPlan& plan, const TrainingBudget& budget);

/// What the estimates rest on, and which runs they could not use.
void describe_basis(Table& table, const LayoutEvidence& evidence, const GpuCluster& cluster,
                    bool unfused_attention);

/// Lines to paste, for Megatron-LM, torchtitan and a rehearsal.
std::string launch_settings(const TrainingPlan& plan, const std::string& model_argument);

}  // namespace lockstep
