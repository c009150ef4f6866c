// The output of torchtitan.

#include <algorithm>

#include "analyzer/formats/training_log.hpp"
#include "catalog/gpus.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

constexpr std::string_view info_mark = " - INFO - ";

/// Earlier releases print "with ['dp_shard', 'tp'], [4, 2]", and later ones "pp=1, dp_replicate=1, ...".
void take_mesh(std::string_view message, LoggedLaunch& launch) {
  std::map<std::string, double> sizes;
  if (const auto listed = text_after(message, "parallelism: ")) {
    for (const std::string& part : split(*listed, ','))
      sizes[part.substr(0, part.find('='))] = number_after(part, "=").value_or(1);
  } else if (const auto numbers = text_after(message, "], [")) {
    const Names names = split(text_after(message, "[").value_or(""), ',');
    const Names values = split(*numbers, ',');
    for (std::size_t at = 0; at < values.size() && at < names.size(); ++at)
      sizes[split(names[at] + "''", '\'').at(1)] = number_after(values[at], "").value_or(1);
    sizes["dp_shard"] = std::max(sizes["dp_shard"], sizes["dp_shard_mod_ep"] * sizes["dp_shard_in_ep"]);
    sizes["ep"] = sizes["dp_shard_in_ep"];
  } else {
    return;
  }
  const auto size = [&](const char* name) { return std::max(1.0, sizes[name]); };
  const double shards = size("dp_shard") * size("dp");
  launch.set_layout(size("pp") * size("dp_replicate") * shards * size("cp") * size("tp"),
                    {{Axis::tensor, size("tp")},
                     {Axis::pipeline, size("pp")},
                     {Axis::context, size("cp")},
                     {Axis::expert, size("ep")},
                     {Axis::shard, shards}});
  if (shards > 1) launch.run.identity.settings["sharding.mode"] = launch.run.setup.sharding = "full";
}

/// "Model llama3 8B size: 8,030,261,248 total parameters"
void take_model(std::string_view message, Run& run) {
  const std::string_view before = message.substr(0, message.find(" total parameters"));
  run.model_facts.parameters = number_after(before.substr(before.rfind(' ') + 1), "");
  const std::size_t end = before.find(" size:");
  if (!before.starts_with("Model ") || end == std::string_view::npos || end < 6 || end > 48) return;
  const std::string_view name = before.substr(6, end - 6);
  if (std::ranges::all_of(name, [](unsigned char c) {
        return std::isalnum(c) != 0 ||
               std::string_view(" ._-").find(static_cast<char>(c)) != std::string_view::npos;
      }))
    run.model = name;
}

void take_batch(std::string_view message, LoggedLaunch& launch) {
  for (const char* name : {"local batch size", "global batch size", "sequence length",
                           "maximum context length", "gradient accumulation steps"}) {
    if (const auto value = number_after(message, name); value >= 1)
      launch.arguments[name] = value.value_or(1);
  }
  const std::string_view before = message.substr(0, message.find(" tokens per train step"));
  const std::optional<double> tokens =
      before == message ? std::nullopt : number_after(before.substr(before.rfind(' ') + 1), "");
  if (!launch.arguments.contains("maximum context length") || !tokens) return;
  launch.arguments["sequence length"] = launch.arguments["maximum context length"];
  launch.arguments["global batch size"] = *tokens / launch.arguments["sequence length"];
}

/// "Using pipeline schedule 1F1B with 8 microbatches and 4 stages."
void take_schedule(std::string_view message, LoggedLaunch& launch) {
  const std::optional<double> micro_batches = number_after(message, " with ");
  const std::optional<double> chunks = number_after(message, " and ");
  if (!micro_batches || !chunks || std::min(*micro_batches, *chunks) < 1 ||
      std::max(*micro_batches, *chunks) > 1e6)
    return;
  launch.run.setup.micro_batches = static_cast<int>(*micro_batches);
  launch.run.setup.vpp = std::max(1, static_cast<int>(*chunks) / launch.run.mesh()[Axis::pipeline]);
}

/// `tps` is for one GPU, and since the line before.
void take_step(std::string_view message, std::optional<double> unix_s, LoggedLaunch& launch) {
  const std::optional<double> step = number_after(message, "step:");
  if (!step || !unix_s || !text_after(message, "mfu:")) return;
  launch.note_memory(number_after(message, "memory:").value_or(0) * (1 << 30));
  const std::optional<double> tokens_per_s = number_after(message, "tps:");
  if (const auto tflops = number_after(message, "tflops:"); tflops && tokens_per_s > 0)
    launch.arguments["flops per token"] = 1e12 * *tflops / tokens_per_s.value_or(1);
  LoggedLaunch::Line line{.step = static_cast<std::int64_t>(*step), .unix_s = unix_s};
  if (launch.arguments.contains("global batch size")) line.samples = launch.arguments["global batch size"];
  launch.add(line);
}

void take_torchtitan_line(std::string_view line, LoggedLaunch& launch) {
  const std::optional<std::string_view> found = text_after(line, info_mark);
  if (!found) return;
  const std::string_view message = trim(*found);
  if (!launch.began_unix_s) launch.began_unix_s = time_in(line);
  if (message.starts_with("step:")) return take_step(message, time_in(line), launch);
  if (says(message, "device mesh with")) take_mesh(message, launch);
  if (says(message, " total parameters")) take_model(message, launch.run);
  if (says(message, "local batch size") || says(message, "tokens per train step"))
    take_batch(message, launch);
  if (const auto gpu = text_after(message, " capacity: ");
      gpu && find_gpu_spec(gpu->substr(0, gpu->find(" with "))) != nullptr)
    launch.run.setup.machine = gpu->substr(0, gpu->find(" with "));
  if (const auto peak = text_after(message, "Peak FLOPS used for computing MFU:");
      peak && parse_number(trim(*peak)) > 0)
    launch.run.setup.peak_flops = parse_number(trim(*peak));
  if (says(message, "Applied full") || says(message, "Applied FullAC"))
    launch.note_recompute(Recompute::full);
  if (says(message, "Applied selective") || says(message, "Applied SelectiveAC"))
    launch.note_recompute(Recompute::selective);
  if (says(message, "Swapped to Float8Linear")) launch.run.setup.precision = "fp8";
  if (message.starts_with("Using pipeline schedule")) take_schedule(message, launch);
  if (const auto step = number_after(message, "Training starts at step")) {
    launch.first_step = static_cast<std::int64_t>(*step);
    launch.training_unix_s = time_in(line);
  }
  if (message.starts_with("validate step")) launch.note_extra(TrainingLog::Extra::evaluation);
  if (message.starts_with("Saving") && says(message, "checkpoint"))
    launch.note_extra(TrainingLog::Extra::checkpoint);
  if (message.starts_with("Finished saving") && !launch.lines.empty())
    launch.saved_steps = launch.lines.back().step;
  if (says(message, "Training completed")) launch.note_finish(line);
}

void describe_torchtitan_run(LoggedLaunch& launch) {
  Run& run = launch.run;
  run.backend = "nccl";
  if (run.model.empty()) run.model = "transformer";
  run.identity.workload["model_id"] = or_null(run.model_facts.parameters);
  for (const auto& [name, key] : {std::pair("local batch size", "train.batch_size"),
                                  std::pair("sequence length", "train.sequence_length"),
                                  std::pair("gradient accumulation steps", "train.accumulate")}) {
    if (launch.arguments.contains(name)) run.identity.workload[key] = launch.arguments[name];
  }
  if (!launch.arguments.contains("local batch size") && launch.arguments.contains("global batch size"))
    run.identity.workload["train.batch_size"] = launch.arguments["global batch size"] /
                                                run.mesh().replicas() /
                                                launch.argument("gradient accumulation steps", 1);
  run.setup.batch_size = number_at(run.identity.workload, "train.batch_size");
  run.setup.accumulate = number_at(run.identity.workload, "train.accumulate");
  const double length = launch.argument("sequence length", 0);
  if (length > 0) run.schema.work = {"tokens", length};
  // torchtitan counts both passes, and the backward one as twice the forward one.
  if (const double flops = length * launch.argument("flops per token", 0); flops > 0)
    run.model_facts.forward_flops = flops / 3;
}

}  // namespace

LogDialect torchtitan_dialect() {
  return {"torchtitan",
          [](std::string_view text) {
            return text_after(text, info_mark) && (text_after(text, "device mesh with") ||
                                                   (text_after(text, "ps: ") && text_after(text, "mfu: ")));
          },
          [](std::string_view line) {
            return text_after(line, "INFO - Starting job") || text_after(line, "device mesh with");
          },
          take_torchtitan_line, describe_torchtitan_run};
}

}  // namespace lockstep
