#include "analyzer/commands/command.hpp"
#include "analyzer/report/charts.hpp"
#include "analyzer/report/planning/planning.hpp"
#include "core/limits.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

std::optional<fs::path> chart_file(const Call& call) {
  if (!call.flags.has("chart")) return std::nullopt;
  fs::path file = call.flags.text("chart");
  if (file.extension() != ".png" && file.extension() != ".svg")
    throw InputError("--chart must name a .png or .svg file");
  return file;
}

int run_plan(Call& call) {
  const Flags& flags = call.flags;
  const StatedCluster stated = call.stated_cluster();
  PlanQuestion question{flags.counts("workers", limits::workers), flags.count("global-batch", 1 << 20)};
  if (flags.has("precision")) question.precision = precision_named(flags.text("precision"));
  if (flags.has("layout") && flags.positional().empty())
    throw InputError(
        "--layout describes a recorded script; to plan only some layouts, give --where tp=8 --where pp=4");
  if (const auto matches = call.take_conditions(
          {"dp", "tp", "pp", "vpp", "cp", "ep", "batch_size", "accumulate", "sharding", "recompute"})) {
    question.wanted = [matches](const ParallelJob& job) {
      Json row = columns_of(job);
      row["dp"] = job.dp();
      return matches(row);
    };
  }
  const TrainingBudget budget{flags.number("tokens", 1, 1e18), flags.number("gpu-hour-usd", 0, 1e6)};
  const std::optional<fs::path> chart = chart_file(call);
  call.reads_step_tables = true;
  call.needs_runs = false;
  return call.print(
      [&](const Study& study) {
        const LayoutEvidence evidence(study.runs, stated);
        const TrainingPlan plan = plan_layouts(evidence, question);
        const std::string& model = plan.asked.job.model;
        const NamedShape* known = shape_called(model);
        const bool has_name = known != nullptr && is_same_model(known->shape, plan.asked.job.shape);
        Table table = plan_table(plan, evidence, budget, flags.text("model", has_name ? known->name : ""));
        if (chart && !plan.layouts.empty())
          write_figure(plan_chart(plan, budget),
                       fmt::format("{} on {}", model, plan.asked.cluster.gpu->name()), *chart);
        return table;
      },
      "a model, a GPU, the workers and a global batch");
}

}  // namespace

AnalyzerCommand plan_command() {
  return {"plan",
          "Finds the layouts of a language model that fit, the fastest, and its days and cost.",
          table_flags(with_cluster_flags(
              {{"global-batch", "SEQUENCES", "in one step of all workers together (default: as measured)"},
               {"precision", "P", "bf16, fp16, fp8, fp4, tf32 or fp32 (default: as measured, else bf16)"},
               {"tokens", "T", "how many to train on, such as 15e12"},
               {"gpu-hour-usd", "PRICE", "of one GPU for one hour"},
               {"chart", "FILE", "draws time against cost, as a .png or .svg file"}})),
          {"analyzer plan --model llama3-70b --gpu H100 --workers 256 --global-batch 1024 --tokens 15e12 "
           "--gpu-hour-usd 2.5",
           "analyzer plan steps.csv nccl-logs --model config.json --gpu B200 --workers 64,128,...,1024 "
           "--global-batch 2048",
           "analyzer plan megatron.log --gpu H100"},
          run_plan};
}

}  // namespace lockstep
