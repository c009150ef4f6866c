// Seeded mutation of the output of nccl-tests, by words and lines, since a changed byte seldom makes another
// number or heading. What is accepted goes on through the tables and the gate, under the sanitizers too.

#include <gmock/gmock.h>

#include <cmath>

#include "analyzer/analysis/verdict.hpp"
#include "analyzer/formats/nccl_output.hpp"
#include "analyzer/report/acceptance/certificate.hpp"
#include "analyzer/report/tables.hpp"
#include "core/random.hpp"
#include "core/text.hpp"
#include "trainer/launch/launcher.hpp"

namespace lockstep {
namespace {

constexpr std::string_view nccl_text_sample = R"(# nccl-tests version 2.17.6 nccl-library=22807
# Collective test starting: sendrecv_perf
# nThread 1 nGpus 1 minBytes 8 maxBytes 17179869184 step: 2(factor) warmup iters: 5 iters: 20 validation: 1
#  Rank  0 Group  0 Pid 1 on a device  0 [0x07] GPU
#  Rank  1 Group  0 Pid 2 on b device  0 [0x07] GPU
# out-of-place in-place
# size count type redop root time algbw busbw #wrong time algbw busbw #wrong
[1,0]<stdout>: 8 2 float sum -1a:1:2 [0] NCCL INFO Connected
 20.00 0.00 0.00 0 20.00 0.00 0.00 N/A
 17179869184 4294967296 float sum -1 1.8e+07 0.97 0.97 0 1.7e+07 0.99 0.99 N/A
# Out of bounds values : 0 OK
0: + srun ./alltoall_perf
0: #  Rank  0 Pid 1 on a device  0 [0x07] GPU
0: #  Rank  1 Pid 2 on c device  0 [0x07] GPU
0: # size count type redop time algbw busbw error time algbw busbw error
0: 2000000 250000 float 100.0 20.00 10.00 0e+00 100.0 20.00 10.00 N/A
c: Test NCCL failure alltoall.cu:1 'error'
)";

constexpr std::string_view nccl_json_sample = R"({"version": 1 , "args": [ "all_reduce_perf" ],
"env": [ "NCCL_ALGO=Ring" ], "config": {"nthreads": 1 , "ngpus": 2 , "devices": [
{"rank": 0 , "group": 0 , "hostname": "a" },
{"rank": 2 , "group": 0 , "hostname": "b" }]}, "results": [
{"size": 2000000 , "count": 500000 , "type": "float" , "redop": "sum" , "root": "-1" ,
"out_of_place": {"time": 100.0 , "alg_bw": 20.0 , "bus_bw": 30.0 , "nwrong": 0 }}],
"out_of_bounds": {"count": 0 }, "errors": [ "" ]}
)";

std::string with_mutated_words(std::string text, Random& random) {
  constexpr std::array words = {"0",   "-1",    "65535",      "1e308",      "1e-320", "99999999999999999999",
                                "nan", "N/A",   "null",       "[]",         "\"\"",   "",
                                "\n",  "\x1b[", "]<stdout>:", " NCCL INFO", "Rank"};
  for (int edits = 1 + random.below(3); edits > 0 && !text.empty(); --edits) {
    const auto piece = [&](char separator) {
      const std::size_t start = text.rfind(separator, random.below(text.size())) + 1;
      return std::pair(start, std::min(text.find(separator, start), text.size()) - start);
    };
    const char separator = random.below(3) == 0 ? '\n' : ' ';
    const auto [start, length] = piece(separator);
    const auto [other_start, other_length] = piece(separator);
    switch (random.below(8)) {
      case 0:
        text.resize(random.below(text.size()));
        break;
      case 1:
        text[random.below(text.size())] = static_cast<char>(random.next());
        break;
      case 2:
      case 3:
        text.replace(start, length, text.substr(other_start, other_length));
        break;
      default:
        text.replace(start, length, words.at(random.below(words.size())));
    }
  }
  return text;
}

/// Whether every test in the text was read.
bool analyze_nccl_output(std::string_view text, const std::vector<Run>& baseline) {
  const NcclTestRuns found = parse_nccl_tests(text, "job.log", "");
  RunList runs;
  for (const Run& run : found.runs) {
    runs.push_back(&run);
    for (const Trial& trial : run.trials()) {
      EXPECT_TRUE(run.workers > 0 && trial.bytes > 0 && trial.seconds.at(0) > 0 &&
                  std::isfinite(trial.seconds.at(0)))
          << text;
    }
  }
  collective_table(collective_times(runs));
  acceptance_table(check_clusters(runs));
  judge_collective_tests(runs, {&baseline.front()}, 0.05, gate_alpha);
  return found.problems.empty() && !runs.empty();
}

TEST(Fuzz, NcclTests) {
  const std::int64_t rounds =
      parse_integer(process_variable("LOCKSTEP_FUZZ_ROUNDS").value_or("")).value_or(1000);
  for (const std::string_view valid : {nccl_text_sample, nccl_json_sample}) {
    const std::vector<lockstep::Run> baseline = parse_nccl_tests(valid, "job.log", "").runs;
    ASSERT_EQ(baseline.size(), valid == nccl_text_sample ? 2U : 1U);
    std::int64_t accepted = 0;
    for (std::int64_t round = 0; round < rounds; ++round) {
      Random random(Purpose::sampling, {round});
      const std::string text = with_mutated_words(std::string(valid), random);
      try {
        accepted += analyze_nccl_output(text, baseline) ? 1 : 0;
      } catch (const InputError& error) {
        EXPECT_THAT(error.what(), testing::HasSubstr("job.log"));
      } catch (const std::exception& error) {
        FAIL() << "round " << round << ": " << error.what() << "\n" << text;
      }
    }
    EXPECT_GT(accepted, 0);
    EXPECT_LT(accepted, rounds);
  }
}

}  // namespace
}  // namespace lockstep
