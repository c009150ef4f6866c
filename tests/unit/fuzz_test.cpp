// Seeded mutation of valid inputs. A parser may accept the result or refuse it with an InputError, and
// under the sanitizers may do nothing undefined. LOCKSTEP_FUZZ_ROUNDS makes the search longer.

#include <zlib.h>

#include <cstring>
#include <fstream>

#include "analyzer/formats/load.hpp"
#include "analyzer/formats/profiler/trace_run.hpp"
#include "analyzer/formats/sheet.hpp"
#include "analyzer/report/tables.hpp"
#include "core/random.hpp"
#include "core/text.hpp"
#include "record/archive.hpp"
#include "record/phases.hpp"
#include "record/step_log.hpp"
#include "tests/support/scratch.hpp"
#include "trainer/data/cifar.hpp"
#include "trainer/data/image.hpp"
#include "trainer/data/pickle.hpp"
#include "trainer/launch/launcher.hpp"

namespace lockstep {
namespace {

using namespace std::string_literals;

std::string mutated(std::string bytes, Random& random) {
  for (int edits = 1 + random.below(4); edits > 0 && !bytes.empty(); --edits) {
    const std::size_t at = random.below(bytes.size());
    const std::size_t length = 1 + random.below(std::size_t{12});
    switch (random.below(6)) {
      case 0:
        bytes.erase(at, length);
        break;
      case 1:
        bytes.insert(at, bytes.substr(random.below(bytes.size()), length));
        break;
      case 2:
        bytes.replace(at, 4, "\xff\xff\xff\x7f");
        break;
      case 3:
        bytes[at] = bytes[random.below(bytes.size())];
        break;
      default:
        bytes[at] = static_cast<char>(random.next());
    }
  }
  return bytes;
}

std::int64_t fuzz_rounds(std::int64_t usual) {
  return parse_integer(process_variable("LOCKSTEP_FUZZ_ROUNDS").value_or("")).value_or(usual);
}

void fuzz(const std::string& valid, const std::function<void(const std::string&)>& parse,
          std::int64_t usual_rounds = 2000) {
  parse(valid);
  const std::int64_t rounds = fuzz_rounds(usual_rounds);
  std::int64_t refused = 0;
  for (std::int64_t round = 0; round < rounds; ++round) {
    Random random(Purpose::sampling, {round});
    try {
      parse(mutated(valid, random));
    } catch (const InputError&) {
      ++refused;
    } catch (const std::exception& error) {
      FAIL() << "round " << round << ": " << error.what();
    }
  }
  EXPECT_GT(refused, 0);
  EXPECT_LT(refused, rounds);
}

TEST(Fuzz, Sheet) {
  fuzz("title\nepoch;hours;note\n1;0,5;\"a \"\"b\"\"\"\n\n2;1.234,5;x\n", [](const std::string& bytes) {
    const Sheet sheet(bytes, {"epoch", "hours"}, "f");
    for (std::size_t row = 0; row < sheet.rows(); ++row) sheet.maybe(row, "hours");
  });
}

TEST(Fuzz, Cifar) {
  fuzz(std::string(2 * std::size_t{3073}, '\x03'), [](const std::string& bytes) {
    Split split;
    parse_cifar_binary(bytes, 10, "f", split);
  });
}

TEST(Fuzz, Pickle) {
  // As Python 2 wrote CIFAR's, with one image.
  const std::string valid =
      "\x80\x02}q\x01(U\x04"
      "dataq\x02"
      "cnumpy.core.multiarray\n_reconstruct\nq\x03"
      "cnumpy\nndarray\nq\x04K\x00\x85U\x01"
      "b\x87Rq\x05(K\x01K\x01M\x00\x0c\x86"
      "cnumpy\ndtype\nq\x06U\x02u1K\x00K\x01\x87Rq\x07(K\x03U\x01|"
      "NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89T\x00\x0c\x00\x00PIXELStbU\x06labelsq\x08]q\x09("
      "K\x06K\x09"
      "eu."s;
  // The pixels go in after the mutation, or nearly every change would land among them.
  const auto parse = [](std::string bytes) {
    if (const std::size_t at = bytes.find("PIXELS"); at != std::string::npos) bytes.replace(at, 6, 3072, 'p');
    return parse_pickled_batch(bytes, "labels", "f");
  };
  EXPECT_THAT(parse(valid).labels, testing::ElementsAre(6, 9));
  fuzz(valid, parse);

  const std::string as_text =
      "(dp0\nS'data'\np1\ncnumpy.core.multiarray\n_reconstruct\np2\n(cnumpy\nndarray\n(I0\ntS'b'\ntRp3\n"
      "(I1\n(I1\nL3072L\ntcnumpy\ndtype\n(S'u1'\nI0\nI1\ntR(I3\nS'|'\ntbI00\nS'PIXELS'\ntbs"
      "S'l\\x61bels'\n(lp4\nI7\nasV\\u000a\ng4\ns.";
  EXPECT_THAT(parse(as_text).labels, testing::ElementsAre(7));
  fuzz(as_text, parse);
}

TEST(Fuzz, Images) {
  const auto from_hex = [](std::string_view hex) {
    std::string bytes;
    for (; !hex.empty(); hex.remove_prefix(2))
      bytes += static_cast<char>(std::stoi(std::string(hex.substr(0, 2)), nullptr, 16));
    return bytes;
  };
  const std::vector<std::string> files = {
      "P2 2 2 # text\n300\n1 2 3 4",
      "P4 9 2\nabcd",
      // BMP with runs
      from_hex("424d84000000000000007600000028000000050000000300000001000400020000000000000000000000000000"
               "000000000000000000d6d196284be392545a677187b02eb187129f853083d01634d316c89a55533757f23a126b"
               "57d74d6550a93a42bc2b52a92afbb26e946190bd32dd8300df37fcb5025a000201010000000412300001"),
      // BMP with bit fields
      from_hex("424d52000000000000004200000028000000030000000200000001001000030000000000000000000000000000"
               "00000000000000000000f80000e00700001f000000ef6e0f39a1c7000091d723b3adf30000"),
      // PNG
      from_hex("89504e470d0a1a0a0000000d4948445200000003000000020203000000e01a8e890000000c504c54455970a5ed"
               "0d0d785a1325e1a3f581c2830000000949444154789c635061b00100009c5655ff0000000349444154ac006113"
               "1dbb680000000049454e44ae426082"),
      // GIF
      from_hex("47494638396103000200810000ffffff00000000000000000021f90401000001002c0000000003000200000808"
               "0001000840304040003b"),
      // WebP
      from_hex("5249464624000000574542505650384c180000002f024000000f30fff33ffff31f78500820000a9a88fec700"),
      // JPEG
      from_hex("ffd8ffe000104a46494600010100000100010000ffdb004300080606070605080707070909080a0c140d0c0b0b"
               "0c1912130f141d1a1f1e1d1a1c1c20242e2720222c231c1c2837292c30313434341f27393d38323c2e333432ff"
               "c0000b080002000301011100ffc40014000100000000000000000000000000000006ffc4001b10000300020300"
               "000000000000000000000102030004112151ffda0008010100003f002fbb6adb7294ad1ddd8f25998927af73ff"
               "d9"),
      // TIFF with a palette
      from_hex("49492a0032000000789c7360000000820041030002000100080003000800010008000a0001001918ca197fd14e"
               "1e4eca963b0b000001030001000000030000000101030001000000020000000201030001000000010000000301"
               "030001000000080000000601030001000000030000001101030001000000080000001501030001000000010000"
               "0016010300010000000800000017010300010000000a0000001c01030001000000010000004001030006000000"
               "2600000000000000"),
      // TIFF with planes
      from_hex("49492a0066000000789cfba5be467cf6d4d97e0fa36ff20200295f0620789c2b3cf9758fbb7b1e6f4ebfd82c00"
               "294a05a0789ce3583db9c5a33021f9f45d97a70022dd061800030002001000100010000800020008001d003100"
               "0300080015001400140002000a0000010300010000000300000001010300010000000200000002010300030000"
               "004a00000003010300010000000800000006010300010000000200000011010300030000005400000015010300"
               "010000000300000016010300010000000800000017010300030000005e0000001c010300010000000200000000"
               "000000"),
  };
  for (const std::string& valid : files) {
    fuzz(valid, [](const std::string& bytes) {
      const Image image = decode_image({bytes, 10'000});
      std::array<std::uint8_t, 27> out{};
      resize_and_crop(image.pixels, image.width, image.height, 3, out.data());
    });
  }
}

/// With right checksums, so that the damage reaches the parser behind them.
std::string resealed(std::string journal) {
  std::uint32_t length = 0;
  for (std::size_t at = 16; at + 8 <= journal.size(); at += 8 + length) {
    std::memcpy(&length, &journal[at], 4);
    if (length > journal.size() - at - 8) break;
    const auto sum =
        static_cast<std::uint32_t>(crc32_z(0, reinterpret_cast<const Bytef*>(&journal[at + 8]), length));
    std::memcpy(&journal[at + 4], &sum, 4);
  }
  return journal;
}

TEST(Fuzz, Journal) {
  const Scratch scratch;
  {
    Journal journal(scratch / "valid");
    journal.event(
        "start",
        {{"rank", 0}, {"workers", 1}, {"config", {{"task", "train"}}}, {"environment", Json::object()}});
    journal.flush();
    StepLog log(journal, image_classification_schema(), 0, false);
    const std::vector<double> seconds(training_phases().size(), 1);
    for (int step = 0; step < 3; ++step) {
      log.append({.step = 1.0 * step, .epoch = 1, .samples = 8, .metric_sums = {1, 2, 3}},
                 {.device = seconds, .cpu = seconds, .visits = {{.phase = 2}}, .spans = {{}}});
    }
    journal.event("evaluation", {{"epoch", 1}, {"samples", 4}, {"top1", 2}});
    journal.event("position", position_event({.fate = RankPosition::Fate::let_down,
                                              .groups = {{.name = "world", .ranks = {0}, .issued = 1}},
                                              .kinds = {{.op = "all_reduce"}},
                                              .calls = {{.number = 1}}}));
  }
  fuzz(read_file(scratch / "valid", 100'000), [&](const std::string& bytes) {
    std::ofstream(scratch / "j", std::ios::binary) << resealed(bytes);
    const lockstep::Run run = read_journals("j", {scratch / "j"});
    const Study study{{&run}};
    run_table(list_runs(study));
    share_table(shares_of(study));
    epoch_table(list_epochs(study));
    worker_table(compare_ranks(study));
    incident_table(diagnose(study));
    if (run.has_steps()) run.timeline().intervals(run.ranks.front().rank);
  });
}

/// The damaged file lies beside the other ranks' sound ones.
void fuzz_diagnosis(const fs::path& folder, const std::string& name, const std::string& valid) {
  const auto parse = [&](const std::string& bytes) {
    std::ofstream(folder / name, std::ios::binary) << bytes;
    const Loaded loaded = load_runs({folder / name, folder});
    if (!loaded.skipped.empty()) throw InputError("{}", loaded.skipped.front());
    Study study;
    for (const lockstep::Run& run : loaded.runs) study.runs.push_back(&run);
    run_table(list_runs(study));
    incident_table(diagnose(study));
  };
  fuzz(valid, parse, 400);
}

TEST(Fuzz, FlightDumps) {
  for (const auto& [job, name] :
       {std::pair("1f1b-skip", "nccl_trace_rank_1"), std::pair("skip", "nccl_trace_rank_0"),
        std::pair("healthy-json", "rank_2.json")}) {
    const Scratch scratch;
    fs::copy(fs::path(FIXTURES) / "h100/dumps" / job, scratch / "job");
    fuzz_diagnosis(scratch / "job", name, read_file(scratch / "job" / name, 100'000));
  }
}

TEST(Fuzz, TrainingLogs) {
  std::string megatron =
      "using world size: 8\n  tensor_model_parallel_size ... 2\n  micro_batch_size ... 1\n  log_interval ... "
      "1\n"
      "[before the start of training step] datetime: 2026-03-01 22:00:00\n";
  const std::string info = "[titan] 2026-03-01 22:00:0{},000 - root - INFO - ";
  std::string torchtitan =
      fmt::format(fmt::runtime(info + "Building 2-D device mesh with ['dp', 'tp'], [2, 2]\n"), 0) +
      fmt::format(fmt::runtime(info + "Training starts at step 1, with local batch size 5\n"), 0);
  for (int step = 1; step < 9; ++step) {
    megatron +=
        fmt::format(" iteration {}/ 9 | elapsed time per iteration (ms): {} | global batch size: 8 |\n", step,
                    step == 5 ? 9000 : 1000);
    torchtitan +=
        fmt::format(fmt::runtime(info + "step: {} memory: 1GiB tps: 5 tflops: 2 mfu: 1%\n"), step, step);
  }
  const std::string ending =
      "Traceback (most recent call last)\n[rank3]: KeyError: x\n*** CANCELLED AT 2026-03-01T23:00:00\n";
  for (const std::string& valid : {megatron + ending, torchtitan + ending}) {
    const Scratch scratch;
    for (std::int64_t round = 0; round < fuzz_rounds(500); ++round) {
      Random random(Purpose::sampling, {round});
      write_file(scratch / "log", round == 0 ? valid : mutated(valid, random));
      std::vector<lockstep::Run> runs;
      try {
        runs = load_runs({scratch / "log"}).runs;
      } catch (const InputError&) {
        ASSERT_GT(round, 0);
      }
      for (const lockstep::Run& run : runs) {
        EXPECT_TRUE(std::isfinite(run.step_s.value_or(0))) << round;
        EXPECT_FALSE(incident_table(diagnose({{&run}})).lead.empty()) << round;
      }
    }
  }
}

/// Two steps with each kind of event that the reader keeps, over both NCCL and Gloo.
std::string profiler_trace(int rank) {
  Names events;
  for (int step = 1; step <= 2; ++step) {
    const auto add = [&](const char* category, const std::string& name, int thread, int start, int length,
                         const std::string& arguments = "") {
      events.push_back(fmt::format(
          R"({{"ph":"X","cat":"{}","name":"{}","pid":9,"tid":{},"ts":{},"dur":{},"args":{{{}}}}})", category,
          name, thread, 1000 * step + start, length, arguments));
    };
    const auto launch = [&](const char* name, int stream, int start, int length, const std::string& more) {
      const std::string correlation = fmt::format(R"("correlation":{})", 1000 * step + start);
      add("cuda_runtime", "cudaLaunchKernel", 1, start, 5, correlation);
      add("kernel", name, stream, start + 10, length, correlation + more);
    };
    add("user_annotation", fmt::format("ProfilerStep#{}", step), 1, 0, 1000);
    add("user_annotation", "enumerate(DataLoader)#", 1, 0, 50);
    add("user_annotation", "FSDP::pre_forward", 1, 60, 90);
    add("cpu_op", "c10d::_allgather_base_", 1, 70, 9,
        R"("Input type":["float","float"],"Input Dims":[[8],[4]])");
    add("user_annotation", "gloo:all_gather", 3, 75, 200);
    add("cpu_op", "aten::mm", 1, 300, 50);
    launch("gemm", 7, 310, 99, "");
    add("cpu_op", "AddBackward0", 2, 400, 200, R"("Sequence number":4)");
    launch("ncclKernel", 8, 500, 300,
           R"(,"Collective name":"allreduce","In msg nelems":8,"dtype":"Half","Group size":2,)"
           R"("Process Group Name":"1","Global rank start":0,"Global rank stride":1)");
    add("cuda_runtime", "cudaStreamSynchronize", 1, 600, 250);
    add("user_annotation", "Optimizer.step#SGD.step", 1, 900, 90);
  }
  return fmt::format(
      R"({{"distributedInfo":{{"rank":{},"world_size":2,"pg_config":[{{"pg_name":"0","ranks":[0,1]}}]}},)"
      R"("baseTimeNanoseconds":17,"traceEvents":[{}]}})",
      rank, join(events, ","));
}

/// Reads `bytes` as one rank's trace beside a sound one, and makes the tables of the runs.
class TraceTrial {
 public:
  void operator()(const std::string& bytes) const {
    std::ofstream(scratch_ / "1.json", std::ios::binary) << bytes;
    const std::optional<profiler::RankTrace> trace = profiler::read_rank_trace(scratch_ / "1.json");
    if (!trace) throw InputError("not a trace");
    const std::vector<lockstep::Run> runs = profiler::runs_in_traces({sound_, *trace});
    Study study;
    for (const lockstep::Run& run : runs) {
      study.runs.push_back(&run);
      // Whatever the events were, the phases are not negative and follow each other.
      for (const Worker& worker : run.ranks) {
        for (const PhaseTotals& phase : worker.steady.phases) ASSERT_GE(phase.seconds, 0);
        if (!run.has_steps()) continue;
        ASSERT_NO_THROW(run.timeline().intervals(worker.rank));
      }
    }
    share_table(shares_of(study));
    worker_table(compare_ranks(study));
    explain_table(explain_scaling(study));
    gpu_rank_table(kernel_use(study, 3));
  }

 private:
  Scratch scratch_;
  profiler::RankTrace sound_ = profiler::read_rank_trace(scratch_.write("0.json", profiler_trace(0))).value();
};

TEST(Fuzz, ProfilerTraceBytes) {
  const TraceTrial trial;
  fuzz(profiler_trace(1), std::cref(trial), 600);
}

/// Most changes of bytes end at the JSON parser. These keep the JSON sound, and so reach what lies behind it.
TEST(Fuzz, ProfilerTraceValues) {
  const Names extremes = {"0",
                          "-1",
                          "1e300",
                          "-8e15",
                          "8e15",
                          "0.001",
                          "65535",
                          "9223372036854775807",
                          "-9223372036854775808",
                          "null",
                          R"("7")",
                          "[]",
                          "{}"};
  const Json valid = parse_json(profiler_trace(1), "trace").flatten();
  Names places;
  for (const auto& [place, value] : valid.items()) places.push_back(place);
  const TraceTrial trial;
  std::int64_t accepted = 0;
  const std::int64_t rounds = fuzz_rounds(200);
  for (std::int64_t round = 0; round < rounds; ++round) {
    Random random(Purpose::sampling, {round});
    Json trace = valid.unflatten();
    for (int edits = 1 + random.below(12); edits > 0; --edits) {
      Json& value = trace[Json::json_pointer(places[random.below(places.size())])];
      const Json& other = valid[places[random.below(places.size())]];
      value = random.below(2) == 0 ? other : Json::parse(extremes[random.below(extremes.size())]);
    }
    try {
      trial(dump_json(trace));
      ++accepted;
    } catch (const InputError&) {
      continue;
    }
  }
  EXPECT_GT(accepted, rounds / 2);
}

}  // namespace
}  // namespace lockstep
