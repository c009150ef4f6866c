// The output of Megatron-LM and of its forks, such as Megatron-DeepSpeed.

#include <algorithm>
#include <cmath>

#include "analyzer/formats/training_log.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

/// Those that change what a step costs, by the name of the setting that each becomes. An empty name is for
/// one that the run's head has in another form.
const std::map<std::string, std::string, std::less<>>& megatron_arguments() {
  static const std::map<std::string, std::string, std::less<>> names = {
      {"num_layers", "transformer.layers"},
      {"hidden_size", "transformer.width"},
      {"ffn_hidden_size", "transformer.mlp_width"},
      {"num_attention_heads", "transformer.heads"},
      {"seq_length", "train.sequence_length"},
      {"micro_batch_size", "train.batch_size"},
      {"num_experts", "workload.experts"},
      {"moe_ffn_hidden_size", "workload.expert_width"},
      {"moe_router_topk", ""},
      {"moe_shared_expert_intermediate_size", ""},
      {"multi_latent_attention", ""},
      {"hybrid_attention_ratio", ""},
      {"sequence_parallel", ""},
      {"use_megatron_fsdp", ""},
      {"use_torch_fsdp2", ""},
      {"zero_stage", ""},
      {"num_query_groups", ""},
      {"group_query_attention", ""},
      {"kv_channels", ""},
      {"swiglu", ""},
      {"add_bias_linear", ""},
      {"untie_embeddings_and_output_weights", ""},
      {"use_rotary_position_embeddings", ""},
      {"max_position_embeddings", ""},
      {"padded_vocab_size", ""},
      {"global_batch_size", ""},
      {"fp16", ""},
      {"bf16", ""},
      {"checkpoint_activations", ""},
      {"use_distributed_optimizer", ""},
      {"world_size", ""},
      {"tensor_model_parallel_size", ""},
      {"pipeline_model_parallel_size", ""},
      {"virtual_pipeline_model_parallel_size", ""},
      {"context_parallel_size", ""},
      {"expert_model_parallel_size", ""},
      {"log_interval", ""}};
  return names;
}

/// "  num_layers ...... 40", after whatever a launcher puts before each line.
void take_argument(std::string_view line, LoggedLaunch& launch) {
  const std::size_t dots = line.find(" ..");
  if (dots == std::string_view::npos) return;
  const std::string_view before = line.substr(0, dots);
  const std::string_view name = before.substr(before.rfind(' ') + 1);
  const std::string_view value = trim(line).substr(trim(line).rfind(' ') + 1);
  if (name == "recompute_granularity" && (value == "full" || value == "selective"))
    launch.note_recompute(recompute_named(value));
  if (name == "moe_layer_freq" && value != "1") launch.arguments["some_dense_layers"] = 1;
  if (name == "fp8" && (value == "hybrid" || value == "e4m3")) launch.arguments["fp8"] = 1;
  if (name == "position_embedding_type" && value == "rope") launch.arguments["rope"] = 1;
  if (!megatron_arguments().contains(name)) return;
  const std::optional<double> number = value == "True" ? 1 : value == "False" ? 0 : number_after(value, "");
  // DeepSpeed later lists its own settings in this form, and its world_size counts the replicas.
  if (number && number < 1e9) launch.arguments.try_emplace(std::string(name), *number);
}

void take_iteration(std::string_view line, LoggedLaunch& launch) {
  const std::optional<double> step = number_after(line, "iteration ");
  const std::optional<double> ms = number_after(line, "per iteration (ms):");
  const std::optional<double> seconds = ms ? *ms / 1000 : number_after(line, "per iteration (s):");
  // A line that was cut off, or that another rank wrote into, may have lost digits.
  const std::string_view time = text_after(line, "s):").value_or("");
  const std::string_view field = trim(time.substr(0, time.find('|')));
  if (!step || !(seconds > 0) || time.find('|') == std::string_view::npos || !parse_number(field)) return;
  std::optional<double> samples = number_after(line, "global batch size:");
  if (!samples && launch.arguments.contains("global_batch_size"))
    samples = launch.arguments["global_batch_size"];
  if (!launch.first_step && launch.arguments.contains("log_interval"))
    launch.first_step = static_cast<std::int64_t>(*step - launch.arguments["log_interval"]) + 1;
  launch.add({static_cast<std::int64_t>(*step), seconds, time_in(line), samples});
}

void take_megatron_line(std::string_view line, LoggedLaunch& launch) {
  if (says(line, "elapsed time per iteration")) return take_iteration(line, launch);
  if (const auto workers = number_after(line, "using world size:"))
    launch.arguments = {{"world_size", *workers}};
  take_argument(line, launch);
  if (const auto size = number_after(line, "dummy tokens (new size:"); size < 1e9 && size)
    launch.arguments["padded_vocab_size"] = *size;
  for (auto rest = text_after(line, "| max allocated:"); rest; rest = text_after(*rest, "| max allocated:"))
    launch.note_memory(number_after(*rest, "").value_or(0) * (1 << 20));
  if (says(line, "validation loss at")) launch.note_extra(TrainingLog::Extra::evaluation);
  if (says(line, "saving checkpoint at iteration")) launch.note_extra(TrainingLog::Extra::checkpoint);
  if (const auto step = number_after(line, "iteration"); step && says(line, "successfully saved checkpoint"))
    launch.saved_steps = static_cast<std::int64_t>(*step);
  if (const auto step = number_after(line, " at iteration");
      step && says(line, "successfully loaded checkpoint"))
    launch.first_step = static_cast<std::int64_t>(*step) + 1;
  if (const auto seconds = number_after(line, "time to initialize megatron (seconds):"))
    launch.arguments["initialize_s"] = *seconds;
  if (const auto unix_s = says(line, "[after megatron is initialized]") ? time_in(line) : std::nullopt)
    launch.began_unix_s = *unix_s - launch.argument("initialize_s", 0);
  if (says(line, "[before the start of training step]")) launch.training_unix_s = time_in(line);
  if (says(line, "[after training is done]") || says(line, "[exiting program after") ||
      says(line, "[exiting program at"))
    launch.note_finish(line);
}

/// Nothing for a model that the arguments read here do not describe, such as one with latent attention.
std::optional<TransformerShape> megatron_shape(const LoggedLaunch& launch) {
  const auto whole = [&](const char* name) { return static_cast<std::int64_t>(launch.argument(name, 0)); };
  TransformerShape shape{
      .layers = whole("num_layers"),
      .heads = whole("num_attention_heads"),
      .kv_heads = whole(whole("group_query_attention") > 0 ? "num_query_groups" : "num_attention_heads"),
      .width = whole("hidden_size"),
      .mlp_width = whole("ffn_hidden_size"),
      .vocabulary = whole("padded_vocab_size"),
      .positions = whole("max_position_embeddings"),
      .biases = launch.argument("add_bias_linear", 1) > 0,
      .tied = whole("untie_embeddings_and_output_weights") == 0,
      .gated = whole("swiglu") > 0,
      .rotary = whole("rope") + whole("use_rotary_position_embeddings") > 0};
  shape.stated_head_width = whole("kv_channels");
  if (whole("num_experts") > 1) {
    shape.experts = whole("num_experts");
    shape.experts_per_token = whole("moe_router_topk");
    shape.shared_mlp_width = whole("moe_shared_expert_intermediate_size");
    if (whole("moe_ffn_hidden_size") > 0) shape.mlp_width = whole("moe_ffn_hidden_size");
  }
  constexpr std::int64_t greatest_size = 1 << 19;
  const auto [least, most] = std::minmax(
      {shape.layers, shape.heads, shape.kv_heads, shape.width, shape.mlp_width, shape.vocabulary});
  const bool has_other_layers = whole("multi_latent_attention") > 0 ||
                                launch.argument("hybrid_attention_ratio", 0) > 0 ||
                                (shape.experts > 0 && whole("some_dense_layers") > 0);
  const bool is_usual =
      least > 0 && most <= greatest_size && !has_other_layers && shape_problem(shape).empty();
  return is_usual ? std::optional(shape) : std::nullopt;
}

/// Null if the log does not give all of it.
std::shared_ptr<const ParallelJob> megatron_job(const LoggedLaunch& launch, const TransformerShape& shape) {
  const Run& run = launch.run;
  const Mesh mesh = run.mesh();
  const auto whole = [&](const char* name) { return static_cast<int>(launch.argument(name, 0)); };
  const double accumulate = run.setup.accumulate.value_or(0);
  if (accumulate < 1 || whole("seq_length") < 1 || run.setup.batch_size < 1) return nullptr;
  auto job = std::make_shared<ParallelJob>(
      ParallelJob{.model = run.model,
                  .shape = shape,
                  .sequence_length = whole("seq_length"),
                  .workers = run.workers,
                  .batch_size = whole("micro_batch_size"),
                  .accumulate = std::llround(accumulate),
                  .tp = mesh[Axis::tensor],
                  .pp = mesh[Axis::pipeline],
                  .vpp = std::max(1, whole("virtual_pipeline_model_parallel_size")),
                  .cp = mesh[Axis::context],
                  .ep = std::max(1, whole("expert_model_parallel_size")),
                  .sequence_parallel = mesh[Axis::tensor] > 1 && whole("sequence_parallel") > 0,
                  .recompute = run.setup.recompute});
  job->precision = run.setup.precision.empty() ? "fp32" : run.setup.precision;
  if (whole("use_distributed_optimizer") > 0 || whole("zero_stage") > 0) job->sharding.mode = "optimizer";
  if (whole("use_megatron_fsdp") + whole("use_torch_fsdp2") > 0 || whole("zero_stage") == 3)
    job->sharding.mode = "full";
  return job->problem().empty() ? job : nullptr;
}

void describe_megatron_run(LoggedLaunch& launch) {
  Run& run = launch.run;
  const auto size = [&](const std::string& kind) { return launch.argument(kind + "_parallel_size", 1); };
  launch.set_layout(launch.argument("world_size", 0), {{Axis::tensor, size("tensor_model")},
                                                       {Axis::pipeline, size("pipeline_model")},
                                                       {Axis::context, size("context")},
                                                       {Axis::expert, size("expert_model")}});
  for (const auto& [name, key] : megatron_arguments()) {
    if (!key.empty() && launch.arguments.contains(name))
      run.identity.workload[key] = static_cast<std::int64_t>(launch.arguments[name]);
  }
  run.backend = "nccl";
  for (const char* precision : {"fp16", "bf16", "fp8"}) {
    if (launch.argument(precision, 0) > 0)
      run.identity.workload["precision"] = run.setup.precision = precision;
  }
  if (launch.argument("checkpoint_activations", 0) > 0) launch.note_recompute(Recompute::full);
  if (size("virtual_pipeline_model") > 1)
    run.identity.settings["vpp"] = static_cast<int>(size("virtual_pipeline_model"));
  if (launch.argument("use_distributed_optimizer", 0) > 0)
    run.identity.settings["sharding.mode"] = run.setup.sharding = "optimizer";
  if (const double batch_size = launch.argument("micro_batch_size", 0); batch_size > 0 && run.schema.mesh) {
    run.setup.batch_size = batch_size;
    run.setup.accumulate = launch.argument("global_batch_size", 0) / batch_size / run.mesh().replicas();
    run.identity.workload["train.accumulate"] = *run.setup.accumulate;
  }
  const double length = launch.argument("seq_length", 0);
  if (length > 0) run.schema.work = {"tokens", length};
  run.model = "transformer";
  const std::optional<TransformerShape> shape = megatron_shape(launch);
  if (!shape) return;
  const auto parameters = static_cast<double>(shape->parameters());
  run.model_facts = {.parameters = parameters};
  if (length > 0) run.model_facts.forward_flops = shape->forward_flops(static_cast<std::int64_t>(length));
  run.model += parameters < 1e9 ? fmt::format("-{:.0f}M", parameters / 1e6)
                                : fmt::format("-{}B", rough(parameters / 1e9));
  run.setup.job = megatron_job(launch, *shape);
}

}  // namespace

LogDialect megatron_dialect() {
  return {"Megatron-LM",
          [](std::string_view text) {
            return text_after(text, "| elapsed time per iteration (") ||
                   text_after(text, "tensor_model_parallel_size ..");
          },
          [](std::string_view line) { return text_after(line, "using world size:").has_value(); },
          take_megatron_line, describe_megatron_run};
}

}  // namespace lockstep
