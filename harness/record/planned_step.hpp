// A Plan's step as a StepGraph: a rank's own work, with the collectives in between. The simulator replays it,
// and `task: rehearse` plays it on a real network.

#pragma once

#include <array>

#include "record/plan.hpp"
#include "record/step_graph.hpp"
#include "record/worker.hpp"

namespace lockstep {

/// What a rank does by itself. `coding` packs and unpacks messages, and `update` is the optimizer.
enum class Work : std::uint8_t { data, forward, backward, coding, update, other };
constexpr std::array all_work = {Work::data,   Work::forward, Work::backward,
                                 Work::coding, Work::update,  Work::other};

constexpr bool grows_with_batch(Work work) { return work <= Work::backward; }

/// Seconds in one whole step.
struct StepWork {
  std::array<double, all_work.size()> seconds = {};

  double& operator[](Work work) { return seconds.at(static_cast<std::size_t>(work)); }
  double operator[](Work work) const { return seconds.at(static_cast<std::size_t>(work)); }
  double total_s() const;
  double per_sample_s() const;
};

/// The kind of work that a phase holds, apart from any collective in it.
Work work_in_phase(const Schema& schema, std::size_t phase);

/// The mean over the steps of `totals`. If those do not time collectives apart, there is no `coding`.
StepWork work_in(const Schema& schema, const Totals& totals);

/// For a step of which only the total is known: the backward pass takes twice as long as the forward pass.
StepWork stated_work(double compute_s);

/// For a model of which only the size is known: equal square matrices, each a block of its own.
PlanInputs stand_in_model(double gradient_bytes, std::int64_t layers);
constexpr std::int64_t stand_in_layers = 16;

/// The same model on other workers, with other settings. `hosts` has a number for each rank's host. Throws an
/// InputError for settings that do not go together.
Plan plan_for(PlanInputs model, const AggregationSettings& aggregation, const ShardingSettings& sharding,
              const std::vector<int>& hosts);

/// The part of the whole model's optimizer step that one rank does.
double share_of_update(const PlanInputs& inputs);

/// An estimate of each tensor's share of a pass. The shares add up to 1.
std::vector<double> compute_shares(const PlanInputs& model);

/// The `subject` of work is a Work, and its `amount` a share of the step's. That of a collective is a place
/// in Plan::collectives().
StepGraph planned_step(const Plan& plan, std::int64_t step, int rank);

}  // namespace lockstep
