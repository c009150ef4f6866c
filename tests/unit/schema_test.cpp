// A run that declares its own phases and metrics, from the timer through the journal and the archive to a
// Run.

#include <gmock/gmock.h>

#include <cmath>

#include "record/archive.hpp"
#include "record/phase_timer.hpp"
#include "record/step_log.hpp"
#include "tests/support/scratch.hpp"
#include "tests/support/simulated_stream.hpp"

namespace lockstep {
namespace {

/// Its names clash with each other, with the format's columns and with the rules for file names.
Schema speech_schema() {
  return {.phases = {{"../read", PhaseRole::data},
                     {"loss", PhaseRole::compute},
                     {"step", PhaseRole::communication}},
          .metrics = {{"loss", "CTC loss", "nats", Reduction::mean, Better::lower, MetricRole::loss},
                      {"samples", "word error rate", "fraction", Reduction::sum}},
          .work = {"frames", 1500},
          .goal = Goal{"samples", 0.25},
          .groups = {{"world"}, {"alone", {0}}}};
}

void record_launch(Journal& journal) {
  journal.event(
      "start",
      {{"rank", 0}, {"workers", 1}, {"config", {{"task", "train"}}}, {"environment", Json::object()}});
}

/// Steps 1000, 1002 and 1004, each of 1 s of reading and 2 s of compute. A collective of 4 s blocks the
/// compute of the last.
Run speech_run(const Scratch& scratch, const Schema& schema = speech_schema()) {
  {
    Journal journal(scratch / "journal");
    record_launch(journal);
    StepLog log(journal, schema, 0, true);
    SimulatedStream stream;
    double step = 998;
    PhaseTimer timer(stream, schema.phases, [&](const StepTimes& times) {
      log.append({.step = step += 2, .epoch = 1, .samples = 4, .metric_sums = {12, 2}}, times);
    });
    timer.start();
    for (const bool blocks : {false, false, true}) {
      stream.launch(0, 1);
      timer.enter(1);
      stream.launch(0, 1.5);
      if (blocks) {
        const PhaseTimer::Blocked blocked(timer);
        const std::size_t span =
            timer.open_span({.op = Op::all_gather, .purpose = CollectivePurpose::parameters, .group = 1});
        stream.launch(0, 4);
        timer.close_span(span);
      }
      stream.launch(0, 0.5);
      timer.enter(2);
      timer.end_step();
    }
    timer.stop();
    log.append({.epoch = 1, .step = 1005, .samples = 10, .all = {20, 2}, .own_samples = 10, .own = {20, 2}});
    journal.event("finish", {{"status", "complete"}});
  }
  ArchiveWriter writer(scratch / "a.zip");
  writer.add_worker(scratch / "journal", 0);
  writer.commit();
  return read_archive(Members(scratch / "a.zip"));
}

TEST(Schema, AnyNamesSurviveTheArchive) {
  const Scratch scratch;
  const lockstep::Run run = speech_run(scratch);
  EXPECT_EQ(run.schema.phase_names(), speech_schema().phase_names());
  EXPECT_THAT(run.training().phase_s, testing::ElementsAre(3, 6, 4));
  EXPECT_THAT(run.epochs.at(0).metrics, testing::ElementsAre(3, 0.5));
  EXPECT_THAT(run.epochs.at(1).metrics, testing::ElementsAre(2, 0.2));
  EXPECT_EQ(run.final_accuracy(), std::nullopt);
  EXPECT_EQ(run.time_to_target_s, 13) << "0.2 is below the goal, and lower is better";
  EXPECT_EQ(run.ranks.at(0).groups, speech_schema().groups);
  EXPECT_FALSE(Members(scratch / "a.zip").has(mlbench_result_name));
}

TEST(Schema, AMetricMayHaveTheNameOfAColumnThatFormat2Lacks) {
  const Scratch scratch;
  Schema schema = speech_schema();
  schema.metrics[0].name = "input_values";
  const lockstep::Run run = speech_run(scratch, schema);
  EXPECT_EQ(run.schema.metrics[0].column, "input_values");
  EXPECT_THAT(run.epochs.at(0).metrics, testing::ElementsAre(3, 0.5));
  EXPECT_EQ(run.ranks.at(0).load, 4) << "its samples, without a length";
}

TEST(Timeline, KeepsTheOrderOfPhasesAndFindsStepsByNumber) {
  const Scratch scratch;
  const lockstep::Run run = speech_run(scratch);
  ASSERT_EQ(run.training().detail, Detail::timeline);
  const Steps steps = run.timeline().steps(0, {.exposed = true});
  EXPECT_EQ(steps.row_of(1004), 2);
  EXPECT_EQ(steps.row_of(1001), std::nullopt);
  EXPECT_EQ(steps.row_of(1000), 0);
  EXPECT_EQ(steps.row_of(999), std::nullopt);
  EXPECT_EQ(Steps().row_of(0), std::nullopt);
  EXPECT_THAT(steps.exposed_s, testing::ElementsAre(0, 0, 4));

  std::vector<std::pair<std::size_t, double>> visits;
  for (const Interval& each : run.timeline().intervals(0, [](std::int64_t step) { return step >= 1002; }))
    visits.emplace_back(each.phase, std::round(1000 * (each.end_s - each.start_s)));
  EXPECT_EQ(visits, (decltype(visits){
                        {0, 1000}, {1, 2000}, {2, 0}, {0, 1000}, {1, 1500}, {2, 4000}, {1, 500}, {2, 0}}));

  const Collective call = run.timeline().collectives(0).at(0);
  EXPECT_EQ(std::tuple(call.step, call.group, call.purpose),
            std::tuple(1004, 1, CollectivePurpose::parameters));
  EXPECT_EQ(call.issued_in, 1);
  EXPECT_NEAR(call.exposed_s(), 4, 1e-6);
}

TEST(Schema, ADeclarationThatContradictsItselfIsRefused) {
  Schema valid = speech_schema();
  valid.assign_columns();
  const std::vector<std::tuple<std::string, Json, std::string>> faults = {
      {"phases", Json::array(), "no phases"},
      {"phases/1/name", "step", "'step' twice"},
      {"phases/0/role", "io", "data, compute, communication, other"},
      {"phases/0/column", "loss", "cannot keep"},
      {"phases/0/column", "../x", "cannot keep"},
      {"phases/0/column", "hidden", "cannot keep"},
      {"metrics/0/better", nullptr, "lower, higher"},
      {"metrics/0/role", "accuracy", "not fraction"},
      {"goal/metric", "bleu", "goal"},
      {"work/per_sample", 0, "unit of work"},
      {"groups/1/ranks", {1, 1}, "twice"}};
  EXPECT_EQ(schema_from_json(schema_to_json(valid), "here").phases, valid.phases);
  for (const auto& [place, value, message] : faults) {
    Json declared = schema_to_json(valid);
    declared[Json::json_pointer("/" + place)] = value;
    EXPECT_THAT([&] { schema_from_json(declared, "here"); },
                testing::ThrowsMessage<InputError>(testing::HasSubstr(message)));
  }
}

TEST(Journal, AColumnThatIsDeclaredLaterHasNoValueInTheEarlierRows) {
  const Scratch scratch;
  for (const bool resumed : {false, true}) {
    Journal journal(scratch / "j");
    record_launch(journal);
    if (!resumed) journal.append(journal.declare("t", {{"a"}}), std::array{1.0});
    if (resumed) journal.append(journal.declare("t", {{"b"}, {"a"}}), std::array{7.0, 2.0});
  }
  const Records records = journal_records(scratch / "j", "t", {"a", "b"});
  EXPECT_THAT(records["a"], testing::ElementsAre(1, 2));
  EXPECT_THAT(records["b"], testing::ElementsAre(testing::IsNan(), 7));

  ArchiveWriter writer(scratch / "a.zip");
  writer.add_worker(scratch / "j", 0);
  writer.commit();
  std::vector<double> packed;
  Column().decode(Members(scratch / "a.zip").read("workers/0/t/b.0.f32"), packed);
  EXPECT_THAT(packed, testing::ElementsAre(testing::IsNan(), 7));

  Journal(scratch / "j").declare("t", {{"a"}});
  EXPECT_THROW(journal_records(scratch / "j", "t", {"a"}), InputError);
}

}  // namespace
}  // namespace lockstep
