#include "record/phases.hpp"

namespace lockstep {

const std::vector<PhaseInfo>& training_phases() {
  constexpr bool per_sample = true;
  static const std::vector<PhaseInfo> phases = {
      {"batch_load", PhaseRole::data, per_sample},
      {"init", PhaseRole::compute},
      {"fwd_pass", PhaseRole::compute, per_sample, ModelPass::forward},
      {"comp_loss", PhaseRole::compute, per_sample},
      {"backprop", PhaseRole::compute, per_sample, ModelPass::backward},
      {"agg", PhaseRole::communication},
      {"opt_step", PhaseRole::compute},
      {"comp_metrics", PhaseRole::other},
      {"end", PhaseRole::compute},
  };
  return phases;
}

Schema image_classification_schema(std::optional<double> goal_percent) {
  static const Schema without_goal = [] {
    Schema schema{.phases = training_phases(),
                  .metrics = {{"loss", "loss", "nats", Reduction::mean, Better::lower, MetricRole::loss},
                              {"top1", "top-1 accuracy", "fraction", Reduction::sum, Better::higher,
                               MetricRole::accuracy},
                              {"top5", "top-5 accuracy", "fraction", Reduction::sum, Better::higher}},
                  .work = {"images"}};
    schema.assign_columns();
    return schema;
  }();
  Schema schema = without_goal;
  if (goal_percent) schema.goal = accuracy_goal(*goal_percent);
  return schema;
}

Schema untimed_image_schema() {
  Schema schema = image_classification_schema();
  schema.phases.clear();
  return schema;
}

Goal accuracy_goal(double percent) { return {"top1", percent / 100}; }

}  // namespace lockstep
