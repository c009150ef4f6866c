// A planned layout in the words of Megatron-LM, of torchtitan and of the harness.

#include "analyzer/report/planning/planning.hpp"
#include "core/process.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

/// How many chunks have one layer less than the others.
std::int64_t short_chunks(const ParallelJob& job) {
  const std::int64_t chunks = std::int64_t{job.pp} * job.vpp;
  return (chunks - job.shape.layers % chunks) % chunks;
}

std::int64_t most_chunk_layers(const ParallelJob& job) {
  return (job.shape.layers + short_chunks(job)) / job.pp / job.vpp;
}

/// Such as "Et*3|t*4|t*3|t*3L".
std::string megatron_pipeline_layout(const ParallelJob& job) {
  Names chunks;
  for (int chunk = 0; chunk < job.pp * job.vpp; ++chunk)
    chunks.push_back(job.chunk_layers(chunk) > 0 ? fmt::format("t*{}", job.chunk_layers(chunk)) : "");
  return "E" + join(chunks, "|") + "L";
}

std::string megatron_arguments(const ParallelJob& job) {
  Names words = {
      fmt::format("--tensor-model-parallel-size {} --pipeline-model-parallel-size {}", job.tp, job.pp)};
  const auto add = [&](bool applies, const std::string& text) {
    if (applies) words.push_back(text);
  };
  const std::int64_t fewer = short_chunks(job);
  add(job.vpp > 1, fmt::format("--num-layers-per-virtual-pipeline-stage {}", most_chunk_layers(job)));
  add(fewer == 2, "--account-for-embedding-in-pipeline-split");
  add(fewer == 1 || fewer == 2, "--account-for-loss-in-pipeline-split");
  add(fewer > 2, "--pipeline-model-parallel-layout " + shell_quoted(megatron_pipeline_layout(job)));
  add(job.sequence_parallel, "--sequence-parallel --tp-comm-overlap");
  add(job.cp > 1, fmt::format("--context-parallel-size {}", job.cp));
  add(job.ep > 1, fmt::format("--expert-model-parallel-size {} --expert-tensor-parallel-size 1 "
                              "--moe-token-dispatcher-type alltoall",
                              job.ep));
  add(job.shape.experts > 0, "--moe-grouped-gemm");
  add(true, fmt::format("--micro-batch-size {} --global-batch-size {} --seq-length {}", job.batch_size,
                        job.global_batch(), job.sequence_length));
  add(job.dp() * job.cp > 1, "--overlap-grad-reduce");
  add(job.sharding.shards(), "--use-distributed-optimizer --overlap-param-gather");
  add(job.sharding.shards_parameters(),
      "--use-megatron-fsdp --data-parallel-sharding-strategy optim_grads_params --ckpt-format fsdp_dtensor");
  add(job.recompute == Recompute::selective, "--recompute-granularity selective");
  add(job.recompute == Recompute::full,
      "--recompute-granularity full --recompute-method uniform --recompute-num-layers 1");
  add(job.value_bytes() == 2, job.precision == "fp16" ? "--fp16" : "--bf16");
  add(job.precision == "fp8", "--fp8-format hybrid");
  add(job.precision == "fp4", "--fp4-format e2m1");
  return join(words, " ");
}

std::string torchtitan_recipe(const ParallelJob& job) {
  Names lines;
  const auto set = [&](bool applies, std::string_view key, const auto& value) {
    if (applies) lines.push_back(fmt::format("config.{} = {}", key, value));
  };
  const bool shards = job.sharding.shards();
  set(true, "parallelism.data_parallel_replicate_degree", shards ? 1 : job.dp());
  set(true, "parallelism.data_parallel_shard_degree", shards ? job.dp() : 1);
  if (job.sharding.mode == "optimizer" && job.pp == 1) {
    set(true, "parallelism.fsdp_reshard_after_forward", R"("never")");
    set(job.accumulate > 1, "parallelism.fsdp_defer_gradient_reduction", "True");
  }
  set(job.tp > 1, "parallelism.tensor_parallel_degree", job.tp);
  set(job.tp > 1 && !job.sequence_parallel, "parallelism.enable_sequence_parallel", "False");
  set(job.cp > 1, "parallelism.context_parallel_degree", job.cp);
  set(job.ep > 1, "parallelism.expert_parallel_degree", job.ep);
  if (job.pp > 1) {
    set(true, "parallelism.pipeline_parallel_degree", job.pp);
    set(true, "parallelism.pipeline_parallel_schedule", job.vpp > 1 ? R"("Interleaved1F1B")" : R"("1F1B")");
    set(true, "parallelism.pipeline_parallel_layers_per_stage", most_chunk_layers(job));
    set(true, "parallelism.pipeline_parallel_first_stage_less_layers", short_chunks(job) / 2);
    set(true, "parallelism.pipeline_parallel_last_stage_less_layers", (short_chunks(job) + 1) / 2);
    set(true, "parallelism.num_pp_microbatches", job.accumulate);
  }
  set(true, "training.num_tokens_per_microbatch_per_dp_rank", job.batch_size * job.sequence_length);
  set(true, "training.num_tokens_per_train_step", job.global_batch() * job.sequence_length);
  lines.push_back(fmt::format("# with seq_len={}, {} activation checkpointing, and {}", job.sequence_length,
                              job.recompute == Recompute::none ? "no" : name_of(job.recompute),
                              job.precision));
  return join(lines, "\n");
}

std::string rehearsal_command(const TrainingPlan& plan, const std::string& model) {
  const ParallelJob& job = plan.layouts.front().job;
  double compute_s = 0;
  for (const StepPart part : {StepPart::compute, StepPart::recompute, StepPart::launch, StepPart::update,
                              StepPart::jitter, StepPart::unexplained})
    compute_s += plan.parts[part];
  Names settings = {shell_quoted("rehearse.model=" + model),
                    fmt::format("rehearse.compute_ms={:.0f}", 1000 * compute_s)};
  const Json columns = columns_of(job);
  for (const char* key : {"tp", "pp", "vpp", "cp", "ep"}) {
    if (columns[key] != 1) settings.push_back(fmt::format("rehearse.{}={}", key, as_text(columns[key])));
  }
  if (job.recompute != Recompute::none)
    settings.push_back(fmt::format("rehearse.recompute={}", name_of(job.recompute)));
  if (job.sharding.shards()) settings.push_back("sharding.mode=" + job.sharding.mode);
  if (job.value_bytes() > 2) settings.emplace_back("precision=fp32");
  for (const char* key : {"batch_size", "accumulate", "sequence_length"})
    settings.push_back(fmt::format("train.{}={}", key, as_text(columns[key])));
  return fmt::format("mpirun -n {} harness --config rehearsal-layout.yaml --set {}", job.workers,
                     join(settings, " --set "));
}

}  // namespace

std::string launch_settings(const TrainingPlan& plan, const std::string& model_argument) {
  const LayoutForecast& best = plan.layouts.front();
  Names blocks;
  const auto add = [&](std::string_view title, std::string_view lack, const auto& can_run,
                       const auto& settings_of) {
    const auto fastest = std::ranges::find_if(plan.layouts, [&](const LayoutForecast& each) {
      return each.job.workers == best.job.workers && can_run(each.job);
    });
    if (fastest == plan.layouts.end()) {
      blocks.push_back(fmt::format("# {} can run none of these layouts: it {}.", title, lack));
    } else if (&*fastest == &best) {
      blocks.push_back(fmt::format("# {}\n{}", title, settings_of(best.job)));
    } else {
      blocks.push_back(fmt::format("# {} {}, so its fastest layout takes {:.1f}% longer: {}\n{}", title, lack,
                                   100 * (fastest->step.seconds / best.step.seconds - 1),
                                   layout_text(fastest->job), settings_of(fastest->job)));
    }
  };
  // Megatron's selective recomputation redoes only attention, of which a fused kernel keeps nothing anyway.
  add(
      "Megatron-LM", "saves too little memory by its selective recomputation",
      [&](const ParallelJob& job) { return job.recompute != Recompute::selective || plan.unfused_attention; },
      megatron_arguments);
  // torchtitan shards over the ranks of cp, and takes experts from among those that shard.
  add(
      "torchtitan 0.5", "needs even stages, enough micro-batches, and sharding with cp or ep",
      [](const ParallelJob& job) {
        return short_chunks(job) <= 2 && job.accumulate >= job.pp &&
               (job.sharding.shards() || job.cp * job.ep == 1);
      },
      torchtitan_recipe);
  if (!model_argument.empty() && ParallelPlan(best.job).why_unlisted().empty())
    blocks.push_back("# To try its communication on the real network\n" +
                     rehearsal_command(plan, model_argument));
  return join(blocks, "\n\n");
}

}  // namespace lockstep
