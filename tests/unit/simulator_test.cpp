#include <gmock/gmock.h>

#include <cmath>

#include "analyzer/simulator/measured_network.hpp"
#include "analyzer/simulator/simulated_step.hpp"
#include "analyzer/simulator/table_fit.hpp"

namespace lockstep {
namespace {

constexpr double simulated_megabyte_s = 0.001;

/// A link that moves a megabyte in a millisecond, without latency.
MeasuredNetwork ideal_links(std::optional<double> within_gbps = {}) {
  return {"gloo", nullptr, nullptr, {.between_gbps = 8, .within_gbps = within_gbps, .latency_s = 0}};
}

/// Four layers of 8 MB, whose forward pass takes 30 ms and whose backward pass takes 60.
SimulatedJob four_layers(SyncSettings sync, double compute_s = 0.09) {
  return {
      .compute = {.work = stated_work(compute_s)}, .model = stand_in_model(32e6, 4), .sync = std::move(sync)};
}

double simulated_s(const SimulatedJob& job, Cluster cluster, const Network& network = ideal_links()) {
  return SimulatedStep(job, cluster, 1).on(network).seconds;
}

TEST(PlannedStep, DoesAllItsWorkAndIssuesEachOfThePlansCollectivesOnce) {
  for (const std::string& variant : variant_names()) {
    for (const char* mode : {"none", "optimizer", "full"}) {
      const SyncSettings sync = with_variant({.aggregation = {.period = 1}, .sharding = {mode, 2}}, variant);
      if (sync.sharding.shards() && !find_method(sync.aggregation.method)->shards) continue;
      PlanInputs model = stand_in_model(32e6, 4);
      model.passes = 3;
      model.scales_loss = model.clips = true;
      const Plan plan = plan_for(model, sync.aggregation, sync.sharding, {0, 0, 1, 1});
      const StepGraph graph = planned_step(plan, 0, 0);
      StepWork done;
      std::size_t issued = 0;
      for (const StepOperation& each : graph.operations()) {
        if (each.kind == StepOperation::Kind::work) done.seconds.at(each.subject) += each.amount;
        if (each.kind == StepOperation::Kind::collective) {
          EXPECT_EQ(each.subject, issued++) << variant << mode;
        }
      }
      EXPECT_EQ(issued, plan.collectives(0, 0).size()) << variant << mode;
      EXPECT_NEAR(done.per_sample_s(), 3, 1e-9) << variant << mode;
    }
  }
}

TEST(Simulator, OverlapLeavesOnlyTheLastBucketExposedOnAQuickLink) {
  EXPECT_NEAR(simulated_s(four_layers({}), {2, 2}), 0.09 + 32 * simulated_megabyte_s, 1e-9);
  EXPECT_NEAR(simulated_s(four_layers({{"overlap"}}), {2, 2}), 0.09 + 8 * simulated_megabyte_s, 1e-9);
}

TEST(Simulator, UnderAccumulationOnlyTheLastPassHidesBuckets) {
  SimulatedJob job = four_layers({{"overlap"}});
  job.model->passes = 10;
  // The first bucket is ready 4.5 ms before the end of the last pass, and the link is busy from then on.
  EXPECT_NEAR(simulated_s(job, {2, 2}), 0.09 - 0.0045 + 32 * simulated_megabyte_s, 1e-9);
}

TEST(Simulator, FullShardingGathersAllButTheLastBlockTwice) {
  const SimulatedJob job = four_layers({.sharding = {"full"}}, 0);
  EXPECT_NEAR(simulated_s(job, {4, 4}), (4 + 3 + 4) * 8 * 0.75 * simulated_megabyte_s, 1e-6);
}

TEST(Simulator, LocalSgdPaysForOneMixingInEachPeriod) {
  const SimulatedJob job = four_layers({{.method = "local_sgd", .period = 8}});
  EXPECT_NEAR(simulated_s(job, {2, 2}), 0.09 + 32 * simulated_megabyte_s / 8, 1e-9);
}

TEST(Simulator, TheGroupsAcrossHostsShareEachHostsLink) {
  const SimulatedJob job = four_layers({{"hierarchical"}}, 0);
  const double within_s = 2 * 0.75 * 32 * simulated_megabyte_s / 100;
  EXPECT_NEAR(simulated_s(job, {8, 2}, ideal_links(800)), within_s + 32 * simulated_megabyte_s, 1e-6);
}

TEST(Simulator, TheGraphOfAStepDoesNotGrowWithTheWorkers) {
  const auto operations = [](Cluster cluster) {
    return graphs_on(four_layers({{}, {"full", 4}}), cluster).steps.front().second.operations().size();
  };
  EXPECT_EQ(operations({16'384, 4096}), operations({8, 2}));
}

TEST(NetworkLevel, KeepsEachSizesOwnTimeAndGrowsItWithTheAlgorithm) {
  MeasuredTransmissions times;
  for (const auto& [bytes, seconds] : {std::pair(8.0, 3e-5), {1e6, 9e-4}, {2e6, 1e-4}, {1e9, 2e-2}})
    times.push_back({{"all_reduce", bytes, {4, 4}}, seconds});
  const auto predicted = [&](const char* backend, double bytes, int hosts) {
    const auto level = std::make_shared<NetworkLevel>(backend, times, true);
    return MeasuredNetwork(backend, nullptr, level).time({"all_reduce", bytes, {hosts, hosts}});
  };
  EXPECT_NEAR(predicted("nccl", 1e6, 4).seconds, 9e-4, 1e-9);
  EXPECT_NEAR(predicted("nccl", 2e6, 4).seconds, 1e-4, 1e-9);
  EXPECT_NEAR(predicted("nccl", 8, 16).seconds, 2 * 3e-5, 1e-8) << "a tree is twice as deep";
  EXPECT_NEAR(predicted("gloo", 8, 16).seconds, 5 * 3e-5, 1e-8) << "a ring has five times the hops";
  const auto width = [&](int hosts) {
    return predicted("nccl", 1e9, hosts).high_s / predicted("nccl", 1e9, hosts).low_s;
  };
  EXPECT_TRUE(width(4) < width(16) && width(16) < width(256));
}

TEST(LeastSquares, FindsTheBottomOfACurvedValley) {
  const std::vector<double> found = least_squares(
      [](const std::vector<double>& at) { return std::vector{10 * (at[1] - at[0] * at[0]), 1 - at[0]}; },
      {-1.2, 1});
  EXPECT_THAT(found, testing::Each(testing::DoubleNear(1, 1e-3)));
}

TEST(TableFit, FollowsARingWithoutOverlapToEightTimesTheHosts) {
  const auto true_s = [](int workers, double batch) {
    return 0.02 + 0.001 * batch + 0.1 * (workers - 1) / workers;
  };
  std::vector<TimedStep> rows;
  for (const int workers : {1, 2, 3, 4}) {
    for (const double batch : {16, 64, 256})
      rows.push_back({{workers, workers}, batch, true_s(workers, batch)});
  }
  const TableFit fit = fit_step_table(rows);
  for (const double batch : {8, 512})
    EXPECT_NEAR(SimulatedStep(fit.job, {32, 32}, batch).on(fit.network).seconds / true_s(32, batch), 1, 0.1)
        << batch;
}

}  // namespace
}  // namespace lockstep
