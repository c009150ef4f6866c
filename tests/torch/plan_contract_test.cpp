// Real training steps over Gloo must issue the collectives that their Plan lists, for every method.

#include <gmock/gmock.h>

#include "core/time.hpp"
#include "tests/torch/regression.hpp"
#include "tests/torch/thread_ranks.hpp"
#include "trainer/strategies/method.hpp"
#include "trainer/tasks/train/learner.hpp"

namespace lockstep {
namespace {

/// What a span does not record of a collective.
struct BackendCall {
  int to = 0;
  int from = 0;
  bool on_lane = false;
};

class WatchedBackend : public Backend {
 public:
  WatchedBackend(std::unique_ptr<Backend> real, std::vector<BackendCall>& calls)
      : real_(std::move(real)), calls_(calls) {}

  void execute(const Operation& operation) override {
    calls_.push_back({operation.to, operation.from, Lane::current() != nullptr});
    real_->execute(operation);
  }
  std::unique_ptr<Backend> split(const Subgroup& members) override {
    std::unique_ptr<Backend> part = real_->split(members);
    if (!part) return nullptr;
    return std::make_unique<WatchedBackend>(std::move(part), calls_);
  }
  Json facts() const override { return real_->facts(); }

 private:
  std::unique_ptr<Backend> real_;
  std::vector<BackendCall>& calls_;
};

/// What one rank did in one step.
struct ObservedStep {
  StepTimes times = {};
  std::vector<BackendCall> calls = {};
  std::vector<double> gradient_s = {};  ///< When each tensor last got a gradient; 0 if it got none.

  /// When the step last left a phase.
  double left_s(Phase phase) const {
    double now_s = times.start_s;
    double found_s = 0;
    for (const PhaseVisit& visit : times.visits) {
      now_s += visit.device_s;
      if (visit.phase == index_of(phase)) found_s = now_s;
    }
    return found_s;
  }
};

/// A bucket is handed to the lane once its gradients and those of all earlier buckets are there, and before
/// the next gradient comes.
void expect_start_on_gradients(const PlannedCollective& planned, const Span& span, const ObservedStep& step) {
  const double ready_s = std::ranges::max(std::span(step.gradient_s).subspan(planned.tensors.first));
  EXPECT_GE(span.enqueue_s, ready_s);
  for (const double gradient_s : step.gradient_s)
    EXPECT_FALSE(gradient_s > ready_s && gradient_s < span.enqueue_s);
}

/// Under full sharding the order of the collectives shows which block each belongs to, so this checks the
/// pass.
void expect_start_within_pass(const PlannedCollective& planned, const Span& span, const ObservedStep& step) {
  const Phase phase = planned.waits_for == WaitsFor::forward_block ? Phase::fwd_pass : Phase::backprop;
  double now_s = step.times.host_start_s;  // The clock of enqueue_s, which the device's may be offset from.
  const auto visit = std::ranges::find_if(
      step.times.visits, [&](const PhaseVisit& each) { return (now_s += each.host_s) >= span.enqueue_s; });
  ASSERT_NE(visit, step.times.visits.end());
  EXPECT_EQ(std::tuple(visit->phase, std::int64_t{visit->pass}), std::tuple(index_of(phase), planned.pass));
}

void expect_as_planned(const Plan& whole, int number, int rank, const ObservedStep& step) {
  const std::vector<PlannedCollective> plan = whole.collectives(number, rank);
  const std::vector<ProcessGroup> groups = whole.groups(rank);
  auto call = step.calls.begin();
  constexpr double rounding_s = 1e-8;
  const std::vector<Span> spans = collectives_in(step.times);
  ASSERT_EQ(spans.size(), plan.size());
  for (std::size_t index = 0; index < plan.size(); ++index) {
    SCOPED_TRACE(fmt::format("collective {}", index));
    const PlannedCollective& planned = plan[index];
    const Span& span = spans[index];
    EXPECT_EQ(std::tuple(name_of(span.op), name_of(span.purpose), span.group, span.bucket, span.bytes),
              std::tuple(name_of(planned.op), name_of(planned.purpose), planned.group, planned.bucket,
                         planned.bytes));
    if (whole.inputs().workers > 1 && groups.at(planned.group).ranks.size() != 1) {
      ASSERT_NE(call, step.calls.end());
      EXPECT_EQ(std::tuple(call->to, call->from, call->on_lane),
                std::tuple(planned.to, planned.from, planned.beside_compute));
      ++call;
    }
    EXPECT_GE(span.start_s, planned.after ? spans.at(*planned.after).end_s : 0);
    EXPECT_TRUE(planned.beside_compute || span.hidden_s < rounding_s);
    if (planned.waits_for == WaitsFor::optimizer) {
      EXPECT_GE(span.start_s, step.left_s(Phase::opt_step) - rounding_s);
      continue;
    }
    if (planned.waits_for == WaitsFor::norm) {
      EXPECT_EQ(span.phase, index_of(Phase::opt_step));
      continue;
    }
    EXPECT_LE(span.end_s,
              step.left_s(Phase::opt_step) - step.times.device[index_of(Phase::opt_step)] + rounding_s);
    if (planned.waits_for == WaitsFor::backward) {
      EXPECT_GE(span.start_s, step.left_s(Phase::backprop) - rounding_s);
    } else if (whole.inputs().sharding.shards_parameters()) {
      expect_start_within_pass(planned, span, step);
    } else {
      expect_start_on_gradients(planned, span, step);
    }
  }
  EXPECT_EQ(call, step.calls.end());
}

using MakeWorkload = std::function<std::unique_ptr<Workload>(const Config&, Device&)>;

/// Trains for two periods, and holds each rank to the Plan that an archive would rebuild.
void expect_contract(const Config& config, int workers, const MakeWorkload& make,
                     const std::vector<int>& hosts = {}) {
  const auto steps = static_cast<int>(2 * config.aggregation.period);
  std::barrier done(workers);
  on_backends(workers, [&](std::unique_ptr<Backend> gloo, int rank) {
    Device cpu;
    std::vector<BackendCall> calls;
    Communicator group(std::make_unique<WatchedBackend>(std::move(gloo), calls), cpu, rank, workers);
    const std::unique_ptr<Workload> workload = make(config, cpu);
    Learner learner(config, *workload, cpu, group, hosts);
    learner.strategy().start(0);
    const TensorList& parameters = workload->model().parameters;
    std::vector<double> gradient_s(parameters.size());
    for (std::size_t index = 0; index < parameters.size(); ++index)
      parameters[index].second.register_hook(
          [&, index](const at::Tensor&) { gradient_s[index] = monotonic_seconds(); });

    std::vector<ObservedStep> observed;
    const std::vector<StepTimes> times = timed_steps(group, steps, [&](int step, PhaseTimer& timer) {
      calls.clear();
      std::ranges::fill(gradient_s, 0);
      learner.step(step, 0.001, timer);
      observed.push_back({.calls = calls, .gradient_s = gradient_s});
    });
    done.arrive_and_wait();

    const Json recorded = plan_inputs_to_json(learner.strategy().plan().inputs());
    const Plan plan(plan_inputs_from_json(Json::parse(recorded.dump()), "the test"));
    EXPECT_EQ(plan.groups(rank), group.groups());
    for (int step = 0; step < steps; ++step) {
      SCOPED_TRACE(fmt::format("rank {}, step {} of {}", rank, step, recorded.dump()));
      observed[step].times = times.at(step);
      expect_as_planned(plan, step, rank, observed[step]);
    }
  });
}

/// Every method, and again with overlap where that can be turned on.
std::vector<AggregationSettings> every_aggregation(double bucket_mb) {
  std::vector<AggregationSettings> all;
  for (const MethodInfo& method : method_table()) {
    all.push_back(
        {.method = std::string(method.name), .bucket_mb = bucket_mb, .topk_fraction = 0.07, .period = 2});
    if (method.overlap != MethodInfo::Overlap::optional) continue;
    all.push_back(all.back());
    all.back().overlap = true;
  }
  return all;
}

TEST(PlanContract, EveryMethodHasAnImplementationAndEveryImplementationIsListed) {
  EXPECT_THAT(names_of(method_implementations()),
              testing::UnorderedElementsAreArray(names_of(method_table())));
}

TEST(PlanContract, EveryMethodIssuesWhatItsPlanLists) {
  struct Case {
    int workers;
    std::int64_t accumulate;
    const char* precision;
    bool skips;
  };
  for (const AggregationSettings& aggregation : every_aggregation(/*bucket_mb=*/8e-5)) {
    for (const Case& each : {Case{1, 1, "fp16", false}, Case{2, 1, "fp32", false}, Case{2, 3, "fp16", true},
                             Case{3, 2, "fp32", true}, Case{4, 1, "fp16", false}}) {
      const Config config{.precision = each.precision,
                          .train = {.batch_size = 2, .accumulate = each.accumulate, .epochs = 9},
                          .aggregation = aggregation};
      expect_contract(config, each.workers,
                      [&](const Config&, Device&) { return std::make_unique<Regression>(each.skips); });
    }
  }
}

std::unique_ptr<Workload> make_regression(const Config& config, Device& /*device*/) {
  auto workload = std::make_unique<Regression>();
  workload->autocast_precision = config.precision;
  return workload;
}

TEST(PlanContract, SoDoesEveryShardingModeInGroupsOfEverySize) {
  for (AggregationSettings aggregation : every_aggregation(/*bucket_mb=*/8e-5)) {
    if (!find_method(aggregation.method)->shards) continue;
    aggregation.period = 1;
    for (const char* mode : {"optimizer", "full"}) {
      for (const auto& [workers, group_size] : {std::pair(1, 1), {2, 1}, {3, 3}, {4, 2}}) {
        const Config config{.precision = workers == 3 ? "fp16" : "fp32",
                            .train = {.batch_size = 2, .accumulate = workers / 2 + 1, .epochs = 9},
                            .optimizer = {.clip_norm = 1},
                            .aggregation = aggregation,
                            .sharding = {mode, group_size}};
        expect_contract(config, workers, make_regression);
      }
    }
  }
}

TEST(PlanContract, SoDoesHierarchicalOnHostsOfAnySize) {
  for (const bool overlap : {false, true}) {
    for (const std::vector<int>& hosts : {std::vector{0, 1, 0, 1}, {0, 0, 2}, {0, 1}, {0, 1, 1, 0, 1}}) {
      const Config config{
          .train = {.batch_size = 2, .epochs = 9},
          .aggregation = {.method = "hierarchical", .overlap = overlap, .bucket_mb = 8e-5, .period = 1}};
      expect_contract(config, static_cast<int>(hosts.size()), make_regression, hosts);
    }
  }
}

TEST(PlanContract, SoDoesAnImageModel) {
  for (AggregationSettings aggregation : every_aggregation(/*bucket_mb=*/0.05)) {
    aggregation.period = 1;
    const Config config{.model = "preact8",
                        .data = {.synthetic_train_samples = 8, .synthetic_test_samples = 1},
                        .train = {.batch_size = 2, .epochs = 9},
                        .aggregation = aggregation};
    expect_contract(config, 2,
                    [](const Config& own, Device& device) { return make_workload({own, device}); });
  }
}

}  // namespace
}  // namespace lockstep
