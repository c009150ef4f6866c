// Seeded mutation of valid inputs. A parser may accept the result or refuse it with an InputError, and
// under the sanitizers may do nothing undefined. LOCKSTEP_FUZZ_ROUNDS makes the search longer.

#include <zlib.h>

#include <cstring>
#include <fstream>

#include "analysis/tables.hpp"
#include "archive/archive.hpp"
#include "archive/step_log.hpp"
#include "core/random.hpp"
#include "core/text.hpp"
#include "data/dataset.hpp"
#include "data/pickle.hpp"
#include "formats/sheet.hpp"
#include "launch/launcher.hpp"
#include "tests/support/scratch.hpp"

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

void fuzz(const std::string& valid, const std::function<void(const std::string&)>& parse) {
  parse(valid);
  const std::int64_t rounds =
      parse_integer(process_variable("LOCKSTEP_FUZZ_ROUNDS").value_or("")).value_or(2000);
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
  // As Python 2 wrote CIFAR's, with two images of three bytes.
  const std::string valid =
      "\x80\x02}q\x01(U\x04"
      "dataq\x02"
      "cnumpy.core.multiarray\n_reconstruct\nq\x03"
      "cnumpy\nndarray\nq\x04K\x00\x85U\x01"
      "b\x87Rq\x05(K\x01K\x02M\x00\x0c\x86"
      "cnumpy\ndtype\nq\x06U\x02u1K\x00K\x01\x87Rq\x07(K\x03U\x01|"
      "NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89U\x06pixelstbU\x06labelsq\x08]q\x09(K\x06K\x09"
      "eu."s;
  EXPECT_THAT(parse_pickled_batch(valid, "labels", "f").labels, testing::ElementsAre(6, 9));
  fuzz(valid, [](const std::string& bytes) { parse_pickled_batch(bytes, "labels", "f"); });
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
    StepLog log(journal, 0, false);
    for (int step = 0; step < 3; ++step)
      log.append({.step = 1.0 * step, .epoch = 1, .samples = 8}, {.device = {1, 2, 3}, .spans = {{}}});
    journal.event("evaluation", {{"epoch", 1}, {"samples", 4}, {"top1", 2}});
  }
  fuzz(read_file(scratch / "valid", 100'000), [&](const std::string& bytes) {
    std::ofstream(scratch / "j", std::ios::binary) << resealed(bytes);
    const lockstep::Run run = read_journals("j", {scratch / "j"});
    for (const auto table : {run_table, share_table, epoch_table, worker_table}) table({{&run}});
  });
}

}  // namespace
}  // namespace lockstep
