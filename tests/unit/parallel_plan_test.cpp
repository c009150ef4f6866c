#include "record/parallel_plan.hpp"

#include <gmock/gmock.h>

#include <cmath>

#include "analyzer/analysis/planning/planner.hpp"
#include "analyzer/simulator/measured_network.hpp"
#include "core/stats.hpp"

namespace lockstep {
namespace {

ParallelJob job_of(const std::string& model, Json cells) {
  cells["model"] = model;
  return job_in_columns(cells, nullptr);
}

/// Its head costs next to nothing, so that its stages are equal.
ParallelJob pipeline_of(int pp, int vpp, int micro_batches, int layers) {
  return job_of("llama3-8b", {{"layers", layers},
                              {"vocabulary", 1},
                              {"workers", pp},
                              {"pp", pp},
                              {"vpp", vpp},
                              {"accumulate", micro_batches}});
}

double listed_s(const ParallelJob& job, double gbps = 1e12) {
  const MeasuredNetwork network("nccl", nullptr, nullptr, {gbps, gbps, 0});
  return rehearsal_step(ParallelPlan(job), 1, 1, network).seconds;
}

double folded_s(const ParallelJob& job) {
  const ParallelPlan plan(job);
  double most = 0;
  for (const int stage : job.distinct_stages()) {
    most = std::max(most, greatest(plan.folded_step(stage).replay([&](const StepOperation& each) {
                      const PlannedTask task = PlannedTask::of(each);
                      return task.duty == Duty::compute ? each.amount * plan.rehearsed_s(task.piece, 1) : 0;
                    })));
  }
  return most;
}

TEST(ParallelPlan, EqualStagesHaveThePublishedBubble) {
  for (const int pp : {2, 3, 4, 5, 8}) {
    for (const int vpp : {1, 2, 3}) {
      for (const int groups : {1, 2, 5}) {
        const ParallelJob job = pipeline_of(pp, vpp, groups * pp, pp * vpp * 2);
        const double expected = 1 + (pp - 1.0) / vpp / (groups * pp);
        EXPECT_NEAR(folded_s(job), expected, 1e-4) << pp << " " << vpp << " " << groups;
        EXPECT_NEAR(listed_s(job), expected, 1e-4) << pp << " " << vpp << " " << groups;
      }
    }
  }
}

TEST(ParallelPlan, FewerMicroBatchesThanStagesStillFlow) {
  EXPECT_NEAR(listed_s(pipeline_of(8, 1, 3, 8)), 10.0 / 3, 1e-4);
}

TEST(ParallelPlan, TheFoldedStepIsNearTheReplayOfAllStages) {
  std::vector<double> errors;
  ParallelJob job = job_of("llama3-70b", {{"workers", 64}, {"sequence_length", 2048}});
  for_each_layout(job, 64, [&](const ParallelJob& each) {
    if (each.pp > 1 && each.accumulate >= each.pp && each.batch_size == 1 && each.tp == 8 &&
        each.recompute == Recompute::none)
      errors.push_back(std::abs(folded_s(each) / listed_s(each) - 1));
  });
  ASSERT_GT(errors.size(), 20);
  EXPECT_LT(median(errors), 0.01);
  EXPECT_LT(greatest(errors), 0.05);
}

TEST(ParallelPlan, EveryLayoutDoesTheModelsWorkAndHoldsItsParameters) {
  int seen = 0;
  int checked = 0;
  for (const char* model : {"llama3-405b", "gpt2-xl", "mixtral-8x7b", "deepseek-v3"}) {
    for_each_layout(
        job_of(model, {{"workers", 320}, {"sequence_length", 4096}}), 640, [&](const ParallelJob& job) {
          if (++seen % 19 != 0) return;
          ++checked;
          ASSERT_EQ(job.global_batch(), 640);
          const ParallelPlan plan(job);
          std::int64_t layers = 0;
          for (int stage = 0; stage < job.pp; ++stage) layers += job.stage_layers(stage);
          ASSERT_EQ(layers, job.shape.layers);
          const Kernels& layer = plan[StepPiece::layer_forward].kernels;
          const double of_pipeline =
              static_cast<double>(layers) * (layer.layer_flops + 2 * layer.attention_flops) +
              plan[StepPiece::head_forward].kernels.flops();
          const int pipelines = job.workers / job.pp;
          EXPECT_NEAR(of_pipeline * static_cast<double>(job.accumulate) * pipelines / 640 /
                          job.shape.forward_flops(4096),
                      1, 1e-4);
          if (!job.sharding.shards()) return;
          const double updated =
              static_cast<double>(layers) * plan[StepPiece::layer_backward].updated_parameters +
              (job.shape.tied ? 1 : 2) * plan[StepPiece::embedding_backward].updated_parameters;
          EXPECT_NEAR(updated * pipelines / static_cast<double>(job.shape.parameters()), 1, 0.003) << model;
        });
  }
  EXPECT_GT(checked, 200);
}

TEST(ParallelPlan, GroupsAreInMegatronsOrder) {
  const ParallelJob job = job_of("gpt2", {{"workers", 24}, {"tp", 2}, {"cp", 2}, {"pp", 3}});
  EXPECT_THAT(job.members(Group::tensor, 11), testing::ElementsAre(10, 11));
  EXPECT_THAT(job.members(Group::context, 11), testing::ElementsAre(9, 11));
  EXPECT_THAT(job.members(Group::data, 11), testing::ElementsAre(9, 11, 13, 15));
  EXPECT_THAT(job.members(Group::pipeline, 11), testing::ElementsAre(3, 11, 19));
  EXPECT_THAT(job.members(Group::ends, 19), testing::ElementsAre(3, 19));
  EXPECT_THAT(job.members(Group::ends, 11), testing::IsEmpty());
}

TEST(ParallelPlan, LargeModelsHaveTheirPublishedParameters) {
  EXPECT_EQ(shape_named("Llama-3.1-405B").shape.parameters(), 405'853'388'800);
  EXPECT_EQ(shape_named("llama2-70b").shape.parameters(), 68'976'648'192);
  EXPECT_EQ(shape_named("mixtral-8x7b").shape.parameters(), 46'702'792'704);
  for (const auto& [name, billions] : {std::pair("llama2-13b", 13.0), std::pair("gpt3-175b", 174.6),
                                       std::pair("mixtral-8x22b", 140.6), std::pair("qwen3-30b-a3b", 30.5),
                                       std::pair("qwen3-235b-a22b", 235.1), std::pair("deepseek-v3", 671.0)})
    EXPECT_NEAR(static_cast<double>(shape_named(name).shape.parameters()) / 1e9, billions, 0.06) << name;
}

TEST(ParallelPlan, StateHasTheBytesForEachParameterThatMegatronDocuments) {
  for (const auto& [sharding, bytes] :
       {std::pair("none", 18.0), std::pair("optimizer", 6 + 12.0 / 8), std::pair("full", 16.0 / 8)}) {
    const ParallelJob job = job_of("llama3-8b", {{"workers", 8}, {"sharding", sharding}});
    EXPECT_NEAR(memory_need(job).state_bytes / static_cast<double>(job.shape.parameters()), bytes, 0.001)
        << sharding;
  }
}

TEST(StepCost, ItsPartsAddUpAndOnlyTheLayoutsOwnAreThere) {
  const GpuCluster cluster{gpu_called("H100"), 8};
  for_each_layout(job_of("mixtral-8x7b", {{"workers", 16}}), 16, [&](const ParallelJob& job) {
    const StepCost cost(job, cluster);
    const StepParts parts = cost.parts({});
    EXPECT_NEAR(sum(parts.seconds) / cost.seconds({}), 1, 1e-9);
    EXPECT_EQ(parts[StepPart::tensor] > 0, job.tp > 1);
    EXPECT_EQ(parts[StepPart::context] > 0, job.cp > 1);
    EXPECT_EQ(parts[StepPart::expert] > 0, job.ep > 1);
    EXPECT_EQ(parts[StepPart::bubble] > 0, job.pp > 1);
    EXPECT_EQ(parts[StepPart::recompute] > 0, job.recompute != Recompute::none);
  });
}

}  // namespace
}  // namespace lockstep
