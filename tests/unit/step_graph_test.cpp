#include "record/step_graph.hpp"

#include <gmock/gmock.h>

#include <cmath>

#include "record/mesh.hpp"

namespace lockstep {
namespace {

using testing::ElementsAre;

std::vector<double> replayed(const std::vector<StepOperation>& operations) {
  return StepGraph(operations).replay([](const StepOperation& each) { return each.amount; });
}

std::size_t meet(RankWriter& rank, std::size_t meeting, double seconds = 0, int lane = 1) {
  return rank.start(
      {.kind = StepOperation::Kind::collective, .lane = lane, .meeting = meeting, .amount = seconds});
}

TEST(StepGraph, ACollectiveStartsWhenItsLastMemberArrives) {
  std::vector<StepOperation> operations;
  for (const int number : {0, 1, 2}) {
    RankWriter rank(operations, number);
    rank.work(0, 1 + number);
    if (number < 2) rank.wait(meet(rank, 0, 10));
  }
  EXPECT_THAT(replayed(operations), ElementsAre(12, 12, 3));
}

TEST(StepGraph, ALaneRunsBesideTheComputeAndInOrder) {
  std::vector<StepOperation> operations;
  RankWriter rank(operations);
  rank.work(0, 1);
  meet(rank, 0, 4);
  rank.work(0, 2);
  rank.wait(meet(rank, 1, 4));
  rank.work(0, 1);
  EXPECT_THAT(replayed(operations), ElementsAre(1 + 4 + 4 + 1));
}

TEST(StepGraph, APipelineHasTheBubbleOfTheTextbooks) {
  constexpr int stages = 4;
  constexpr int micro_batches = 6;
  std::vector<StepOperation> operations;
  for (int stage = 0; stage < stages; ++stage) {
    RankWriter rank(operations, stage);
    for (int batch = 0; batch < micro_batches; ++batch) {
      if (stage > 0) rank.wait(meet(rank, (stage - 1) * micro_batches + batch));
      rank.work(0, 1);
      if (stage + 1 < stages) meet(rank, stage * micro_batches + batch, 0, 2);
    }
  }
  EXPECT_EQ(replayed(operations).back(), micro_batches + stages - 1);
}

TEST(StepGraph, RanksThatMeetInOppositeOrdersNeverEnd) {
  std::vector<StepOperation> operations;
  for (const int number : {0, 1}) {
    RankWriter rank(operations, number);
    rank.wait(meet(rank, number));
    rank.wait(meet(rank, 1 - number));
  }
  EXPECT_THAT(replayed(operations), ElementsAre(INFINITY, INFINITY));
}

TEST(Mesh, ShardsAreNeighboursAndReplicasAreAGroupApart) {
  const Mesh mesh = Mesh::data_parallel(6, 3);
  EXPECT_THAT(mesh.ranks_along(Axis::shard, 4), ElementsAre(3, 4, 5));
  EXPECT_THAT(mesh.ranks_along(Axis::replicate, 4), ElementsAre(1, 4));
}

TEST(Mesh, OneRankOfEachReplicaCountsItsSamples) {
  const Mesh mesh{{2, 2, 1, 2, 3, 2}};
  int speakers = 0;
  for (int rank = 0; rank < 48; ++rank) speakers += mesh.speaks_for_replica(mesh.place_of(rank)) ? 1 : 0;
  EXPECT_EQ(speakers, 2 * 3);
}

}  // namespace
}  // namespace lockstep
