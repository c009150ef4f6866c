#include <algorithm>
#include <functional>

#include "trainer/config/load.hpp"

namespace lockstep {
namespace {

void require(const Config& config, bool holds, const std::string& key, const std::string& problem) {
  if (!holds) throw config.error(key, problem);
}

void check_schedule(const Config& config) {
  const ScheduleConfig& schedule = config.schedule;
  const bool takes_milestones = schedule.name == "steps" || schedule.name == "piecewise_linear";
  require(config, !takes_milestones || !schedule.milestones.empty(), "schedule.name",
          schedule.name + " needs schedule.milestones");
  require(config,
          std::ranges::adjacent_find(schedule.milestones, std::greater_equal()) == schedule.milestones.end(),
          "schedule.milestones", "must rise from one to the next");
  require(config,
          schedule.name != "piecewise_linear" || schedule.multipliers.size() == schedule.milestones.size(),
          "schedule.multipliers", "takes one number for each of schedule.milestones");
}

void check_rehearsal(const Config& config) {
  const RehearseConfig& rehearse = config.rehearse;
  const bool states_any = rehearse.compute_ms || rehearse.gradient_mb;
  if (config.task != "rehearse") {
    require(config,
            rehearse.from.empty() && !states_any && !rehearse.layers && rehearse.model.empty() &&
                !rehearse.has_layout(),
            "task",
            fmt::format("is {}, which would ignore the rehearse keys; set it to rehearse", config.task));
    return;
  }
  if (rehearse.model.empty()) {
    require(config, !rehearse.has_layout(), "task", "a rehearsal of a layout needs rehearse.model");
    require(config, !rehearse.from.empty() || (rehearse.compute_ms && rehearse.gradient_mb), "task",
            "rehearse needs rehearse.from, or both rehearse.compute_ms and rehearse.gradient_mb");
  } else {
    require(config, rehearse.from.empty() && !rehearse.gradient_mb && !rehearse.layers, "rehearse.model",
            "gives the sizes itself, so unset rehearse.from, rehearse.gradient_mb and rehearse.layers, or "
            "use rehearsal-layout.yaml");
    require(config, rehearse.compute_ms.has_value(), "rehearse.model",
            "needs rehearse.compute_ms; `analyzer plan` prints a whole command with it");
    require(config, config.aggregation == AggregationSettings(), "rehearse.model",
            "has its own way to sum gradients, so unset the aggregation keys");
  }
  require(config, config.train.max_steps || config.train.max_samples, "task",
          "rehearse has no dataset, and so no epochs; set train.max_steps");
  require(
      config, config.train.scaling == "weak", "train.scaling",
      "a rehearsal's waits do not shrink with more workers; set it to weak, and state each count's compute");
  require(config,
          !config.train.target_accuracy && !config.train.target_loss && !config.save_weights &&
              !config.checkpoint.every_epochs && !config.checkpoint.every_steps,
          "task", "rehearse trains nothing, so it can have no goal, checkpoint or saved weights");
}

}  // namespace

void check_config(const Config& config) {
  const TrainConfig& train = config.train;
  require(config, !config.model.empty(), "model", "has no value; see harness --list models");
  require(config, config.data.mean.size() == 3, "data.mean", "takes three numbers: red, green, blue");
  require(config, config.data.deviation.size() == 3, "data.deviation",
          "takes three numbers: red, green, blue");
  require(config, config.optimizer.betas.size() == 2, "optimizer.betas", "takes two numbers");
  require(config, !config.optimizer.nesterov || config.optimizer.momentum > 0, "optimizer.nesterov",
          "needs optimizer.momentum above 0");
  require(config, train.epochs || train.max_steps || train.max_samples,
          train.target_loss ? "train.target_loss" : "train.target_accuracy",
          "may never be reached; set train.epochs or train.max_steps as well");
  require(config, config.collectives.min_elements <= config.collectives.max_elements,
          "collectives.min_elements", "must not be above collectives.max_elements");
  require(config, !config.cuda_graphs || config.task == "train", "cuda_graphs",
          fmt::format("captures training steps, and the task {} has none; set it to false", config.task));
  require(config, !config.cuda_graphs || config.device != "cpu", "cuda_graphs",
          "needs a GPU, but device is cpu; set it to false, or set device: cuda");
  require(config,
          !config.inject.flip_bit ||
              (config.task == "collectives" && config.collectives.compute && config.inject.rank),
          "inject.flip_bit",
          "plants a fault in one worker's test; use it with acceptance.yaml and inject.rank");
  check_schedule(config);
  check_rehearsal(config);
}

}  // namespace lockstep
