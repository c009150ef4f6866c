#include "analyzer/report/trace.hpp"

#include <cmath>

#include "analyzer/commands/command.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

int run_trace(Call& call) {
  const RunList runs =
      runs_where(call.study().runs, [](const Run& run) { return run.has_steps() && is_training(run); });
  if (runs.empty())
    throw InputError("a trace needs a training run that records single steps, as Lockstep's do");
  if (runs.size() > 1)
    throw InputError("a trace is of one run, but there are {}; name one, such as {}, or use --where",
                     runs.size(), printable(runs.back()->path));
  const Run& run = *runs.front();
  const fs::path file = call.output("trace.json");
  StepWindow window = asked_steps(call.flags);
  if (const std::optional<double> first = call.flags.number("first-step", 0, 1e15)) {
    if (window.first) throw InputError("--first-step goes with a number of --steps, and not with a range");
    window.first = static_cast<std::int64_t>(std::ceil(*first));
  }
  const TracedSteps steps = write_trace(run, window, file);
  if (run.training().detail == Detail::steps)
    fmt::print(stderr,
               "analyzer: warning: {} records only each step's time in each phase, not their order, so the "
               "trace lays the phases end to end\n",
               printable(run.path));
  if (steps.written < steps.recorded)
    fmt::print(stderr, "The trace holds {} of {} steps; --steps chooses which.\n", steps.written,
               steps.recorded);
  fmt::print("{}\n", file.string());
  return exit_status::done;
}

}  // namespace

AnalyzerCommand trace_command() {
  return {"trace",
          "Writes one run's timeline of all ranks, for Perfetto.",
          {{"output", "FILE", "the trace (default: trace.json)"},
           {"first-step", "N", "where a number of --steps begins (default: the first recorded)"},
           shared_flag("steps")},
          {"analyzer trace results/resnet/metrics_gloo-8.zip --output trace.json"},
          run_trace};
}

}  // namespace lockstep
