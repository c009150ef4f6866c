// What a launch of ours was set to do, and what tells its case from others.

#include <algorithm>

#include "core/limits.hpp"
#include "record/key_roles.hpp"
#include "record/phases.hpp"
#include "record/summary.hpp"
#include "record/variables.hpp"

namespace lockstep {

Setup setup_in_config(const Json& config) {
  Setup setup{.name = text_at(config, "name"),
              .device = text_at(config, "device"),
              .precision = text_at(config, "precision"),
              .kernels = text_at(config, "kernels"),
              .batch_size = number_at(config, "train.batch_size"),
              .accumulate = number_at(config, "train.accumulate"),
              .strong_scaling = text_at(config, "train.scaling") == "strong",
              .aggregation = {.overlap = member(config, "aggregation.overlap") == true,
                              .bucket_mb = number_at(config, "aggregation.bucket_mb"),
                              .topk_fraction = number_at(config, "aggregation.topk_fraction"),
                              .period = number_at(config, "aggregation.period"),
                              .powersgd_rank = number_at(config, "aggregation.powersgd_rank")}};
  if (const Json& tags = member(config, "tags"); !tags.is_null()) {
    setup.tags.emplace();
    for (const Json& tag : tags) setup.tags->push_back(as_text(tag));
  }
  if (const std::optional<double> threads = number_at(config, "threads"))
    setup.threads = static_cast<int>(std::clamp(*threads, 0.0, 1e9));
  setup.cuda_graphs = member(config, "cuda_graphs") == true;
  if (member(config, "train.activation_checkpointing") == true) setup.recompute = Recompute::full;
  setup.injected_delay_ms = number_at(config, "inject.delay_ms").value_or(0);
  if (const std::optional<double> seed = number_at(config, "seed"))
    setup.seed = static_cast<std::int64_t>(std::clamp(*seed, -1e18, 1e18));
  if (const std::string method = text_at(config, "aggregation.method"); !method.empty())
    setup.aggregation.method = method;
  if (const std::string mode = text_at(config, "sharding.mode"); mode != "none") setup.sharding = mode;
  setup.shard_group_size = number_at(config, "sharding.group_size");
  if (const std::optional<double> tflops = number_at(config, "peak_tflops"))
    setup.peak_flops = 1e12 * *tflops;
  return setup;
}

Setup setup_of(const Run& run, const Json& start, const Json& built) {
  const Json& environment = run.recorded.environment;
  Setup setup = setup_in_config(run.recorded.config);
  setup.machine = text_at(environment, environment.contains("gpu") ? "gpu" : "cpu");
  if (const std::optional<double> hosts = number_at(start, "hosts"))
    setup.hosts = static_cast<int>(std::clamp<double>(*hosts, 0, limits::workers));
  setup.steps_per_epoch = number_at(built, "steps_per_epoch");
  setup.aggregation.gradient_bytes = number_at(built, "gradient_bytes");
  if (const Json& job = member(built, "parallel_job"); !job.is_null()) {
    try {
      setup.job = std::make_shared<ParallelJob>(job_in_columns(job, nullptr));
    } catch (const InputError& problem) {
      throw InputError("{}: its record of the rehearsed job is damaged: {}", run.path, problem.what());
    }
    setup.rehearsed_compute_s = number_at(run.recorded.config, "rehearse.compute_ms").value_or(0) / 1000;
  }
  if (const Json& lossy = member(built, "lossy"); lossy.is_boolean()) setup.aggregation.lossy = lossy == true;
  return setup;
}

Identity identity_of(const Run& run, const Json& start, const Json& built) {
  const Json& config = run.recorded.config;
  const Json& environment = run.recorded.environment;
  Json workload = {{"task", member(config, "task")}, {"device", member(config, "device")}};
  if (run.is<Training>()) {
    workload = {{"model", run.model},
                {"model_id", member(member(built, "model"), "id")},
                {"data", member(member(built, "data"), "name")},
                {"data_id", member(member(built, "data"), "id")}};
    for (const std::string& key : workload_keys()) {
      if (config.contains(key)) workload[key] = config[key];
    }
    // The model's own length is the same work whether or not a key repeats it.
    if (const Json& length = member(member(built, "data"), "sequence_length"); !length.is_null())
      workload["train.sequence_length"] = length;
    if (text_at(config, "task") != "train") workload["task"] = member(config, "task");
    for (const auto& [key, value] : run.schema.workload.items()) workload["workload." + key] = value;
    if (run.schema.work.per_sample != 1)
      workload[fmt::format("workload.{}_per_sample", run.schema.work.name)] = run.schema.work.per_sample;
    // Steps that are cut into other phases cannot be set against each other, whatever the configs say.
    if (run.schema.phases != training_phases()) workload["workload.phases"] = run.schema.phase_names();
  }
  Json settings = workload;
  for (const auto& [key, value] : config.items()) {
    if (roles_of(key).in_case && !workload.contains(key)) settings[key] = value;
  }
  if (!text_at(config, "rehearse.from").empty()) {
    // The archive supplied all of these, and the model's checksum covers what it supplied.
    for (const char* unused : {"rehearse.compute_ms", "rehearse.gradient_mb", "rehearse.layers",
                               "train.accumulate", "train.batch_size"}) {
      workload.erase(unused);
      settings.erase(unused);
    }
  }
  if (const std::optional<Goal>& goal = run.schema.goal; goal &&
                                                         member(config, "train.target_accuracy").is_null() &&
                                                         member(config, "train.target_loss").is_null())
    settings["declared_goal"] = fmt::format("{} {}", goal->metric, goal->value.value_or(0));
  if (run.has(Flaw::resharded)) settings["resharded"] = true;
  if (const Json& checksum = member(member(built, "data"), "checksum"); !checksum.is_null())
    settings["data_checksum"] = checksum;
  settings.update(tuning_among(member(environment, "variables")));
  if (text_at(environment, "build") == "debug") settings["build"] = "debug";
  if (run.setup.link_gbps) settings["link_gbps"] = *run.setup.link_gbps;
  settings["hosts"] = member(start, "hosts");
  settings["machine"] = member(environment, environment.contains("gpu") ? "gpu" : "cpu");
  for (const char* key : {"commit", "libtorch", "driver"}) settings[key] = member(environment, key);
  return {std::move(workload), std::move(settings)};
}

}  // namespace lockstep
