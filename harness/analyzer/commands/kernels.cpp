#include "analyzer/commands/command.hpp"
#include "analyzer/report/tables.hpp"

namespace lockstep {
namespace {

int run_kernels(Call& call) {
  constexpr int most_shown = 1'000'000;
  const std::string by = call.flags.text("by", "rank");
  if (by != "rank" && by != "kernel")
    throw InputError("--by: {}", unknown_name("row", by, {"rank", "kernel"}));
  const int top = call.flags.count("top", most_shown).value_or(10);
  return call.print(
      [&](const Study& study) {
        const KernelUse use = kernel_use(study, top);
        return by == "rank" ? gpu_rank_table(use) : kernel_table(use);
      },
      "PyTorch profiler traces of a job on GPUs");
}

}  // namespace

AnalyzerCommand kernels_command() {
  return {"kernels",
          "Each GPU's idle, compute and communication time in profiler traces, and the heaviest kernels.",
          table_flags({{"by", "ROW", "a row for each rank (the default), or for each kernel"},
                       {"top", "N", "how many kernels of each run to list (default: 10)"}}),
          {"analyzer kernels traces/", "analyzer kernels traces/ --by kernel --top 50 --format csv"},
          run_kernels};
}

}  // namespace lockstep
