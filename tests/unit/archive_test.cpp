#include "record/archive.hpp"
#include "core/random.hpp"
#include "core/time.hpp"
#include "record/layout.hpp"
#include "record/phases.hpp"
#include "record/step_log.hpp"
#include "tests/support/scratch.hpp"

namespace lockstep {
namespace {

/// Returns the `backprop` column that was written.
std::vector<double> write_random_journal(const fs::path& path, int rank, int workers, int steps,
                                         Random& random) {
  Journal journal(path);
  journal.event("start", {{"rank", rank},
                          {"workers", workers},
                          {"host", "hôte \"1\""},
                          {"config", {{"task", "train"}}},
                          {"environment", Json::object()}});
  StepLog log(journal, image_classification_schema(), 0, false);
  const std::vector<double> no_time(training_phases().size());
  std::vector<double> written;
  for (int step = 0; step < steps; ++step) {
    StepTimes times{.start_s = 1e6 + step * 1e-6, .device = no_time, .cpu = no_time};
    for (double& seconds : times.device) seconds = static_cast<float>(random.uniform());
    written.push_back(times.device[index_of(Phase::backprop)]);
    log.append({.step = 1.0 * step,
                .epoch = 1 + std::floor(step / 5000.0),
                .samples = 8,
                .warmup = step < 2,
                .metric_sums = {8, 1, 2}},
               times);
    if (random.below(50) == 0) journal.flush();
  }
  journal.event("finish", {{"status", "complete"}});
  return written;
}

TEST(Archive, RandomRunsComeBackExactly) {
  for (const int steps : {0, 1, 2, 3, 97, 1000, 65'536, 65'537}) {
    const Scratch scratch;
    Random random(Purpose::sampling, {steps});
    const int workers = steps > 1000 ? 1 : 1 + random.below(4);
    std::vector<std::vector<double>> written;
    ArchiveWriter writer(scratch / "a.zip");
    for (int rank = 0; rank < workers; ++rank) {
      written.push_back(write_random_journal(scratch / std::to_string(rank), rank, workers, steps, random));
      writer.add_worker(scratch / std::to_string(rank), rank);
    }
    EXPECT_FALSE(fs::exists(scratch / "a.zip"));
    writer.commit();
    const lockstep::Run run = read_archive(Members(scratch / "a.zip"));
    EXPECT_TRUE(run.complete());
    EXPECT_EQ(std::ranges::count(run.warnings, "no_steady_steps", &Warning::name) == 1, steps < 3);
    EXPECT_EQ(run.ranks.back().host, "hôte \"1\"");
    for (int rank = 0; rank < workers && steps > 0; ++rank) {
      const Steps records = run.timeline().steps(rank, {.progress = true, .phases = true});
      EXPECT_TRUE(records.phase_s[index_of(Phase::backprop)] == written[rank]) << steps;
      EXPECT_EQ(records.start_s.back(), 1e6 + (steps - 1) * 1e-6);
      EXPECT_EQ(run.ranks[rank].steady.steps, std::max(0, steps - 2));
    }
  }
}

TEST(Journal, CutAnywhereItGivesItsWholeRecordsAndIsIncomplete) {
  const Scratch scratch;
  Random random(Purpose::sampling, {});
  const std::vector<double> written = write_random_journal(scratch / "whole", 0, 1, 400, random);
  const std::string bytes = read_file(scratch / "whole", 1'000'000);
  std::size_t rows = 0;
  for (std::size_t size = bytes.find("\"start\"") + 8; size < bytes.size(); size += 997) {
    const lockstep::Run run = read_journals("cut", {scratch.write("cut", bytes.substr(0, size))});
    const std::vector<double> read =
        run.timeline().steps(0, {.phases = true}).phase_s[index_of(Phase::backprop)];
    EXPECT_EQ(run.status, Status::incomplete);
    EXPECT_TRUE(read.size() >= rows && std::equal(read.begin(), read.end(), written.begin()));
    rows = read.size();
  }
  EXPECT_GT(rows, 200);
}

TEST(Journal, IsWrittenWithoutBeingAsked) {
  const Scratch scratch;
  Journal journal(scratch / "j");
  journal.append(journal.declare("t", {{"a"}}), std::array{1.0});
  const auto rows = [&] { return journal_records(scratch / "j", "t", {"a"}).rows; };
  for (int wait = 0; wait < 600 && rows() == 0; ++wait) sleep_seconds(0.05);
  EXPECT_EQ(rows(), 1);
}

TEST(Archive, AMissingRankIsFlagged) {
  const Scratch scratch;
  Random random(Purpose::sampling, {});
  write_random_journal(scratch / "0", 0, 2, 10, random);
  const lockstep::Run run = read_journals("run", {scratch / "0"});
  EXPECT_EQ(std::ranges::count(run.warnings, "missing_ranks", &Warning::name), 1);
  EXPECT_EQ(run.status, Status::incomplete);
  EXPECT_FALSE(run.samples_per_s);
}

TEST(Layout, ARepeatGetsTheNextNumberedFolder) {
  const Scratch scratch;
  scratch.write("out/metrics_gloo-2.zip", "an earlier result");
  for (const int expected : {2, 3}) {
    Layout layout{scratch / "out", "gloo-2"};
    layout.claim();
    EXPECT_EQ(layout.folder(), scratch / "out" / std::to_string(expected));
  }
}

}  // namespace
}  // namespace lockstep
