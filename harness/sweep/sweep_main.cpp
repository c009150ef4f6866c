#include "core/text.hpp"
#include "sweep/plan.hpp"

namespace lockstep {
namespace {

Usage sweep_usage() {
  Usage usage{
      "lockstep-sweep --config FILE --workers N,... [OPTION]...\n       lockstep-sweep --suite FILE "
      "[OPTION]...",
      "Launches the harness for each case. It goes on past a case that fails, and skips finished\nones when "
      "run again. It exits 1 if any case failed.",
      {{"config", "FILE", "a YAML file, or the name of a shipped config"},
       {"workers", "N,...", "the worker counts"},
       {"backends", "A,B,...", "the back ends (default: the config's)"},
       {"vary", "KEY=A,B,...", "runs every case with each of the values", true},
       {"repeats", "K", "runs every case K times, with the next seed each time"},
       {"equal-steps", "", "gives every worker count train.max_steps, not equally many samples"},
       {"suite", "FILE", "a list of cases, or the shipped daily or monthly"},
       {"date", "YYYY-MM-DD", "the folder that a suite runs into (default: today, UTC)"},
       {"output", "DIR", "where results go (default: results/<name>)"}},
      {"lockstep-sweep --config resnet.yaml --workers 1,2,4,8 --backends gloo,mpi --output results/sweep",
       "lockstep-sweep --config mlp.yaml --workers 1,2 --vary aggregation.method=allreduce,fp16,powersgd "
       "--repeats 3",
       "lockstep-sweep --config resnet.yaml --workers 8,16 --launcher 'srun -n {n}' --set threads=4",
       "lockstep-sweep --suite daily"}};
  std::ranges::move(Launcher::flags(), std::back_inserter(usage.flags));
  return usage;
}

const char* next_command(const Flags& flags) {
  if (flags.has("suite")) return "history";
  return flags.has("vary") || flags.list("workers").size() == 1 ? "choose" : "speedup";
}

int run_sweep(const std::vector<std::string>& arguments) {
  const Flags flags(sweep_usage(), arguments);
  if (flags.print_answer()) return exit_status::done;
  flags.refuse_positional();
  const Launcher launcher(flags);
  const SweepPlan plan = flags.has("suite") ? plan_suite(flags, launcher) : plan_sweep(flags, launcher);
  Names failures;
  for (std::size_t at = 0; at < plan.cases.size(); ++at) {
    const PlannedCase& planned = plan.cases[at];
    const EarlierLaunch earlier = launcher.earlier_launch(planned);
    std::string note = earlier.is_current ? ": finished before, skipped" : "";
    if (!earlier.why_outdated.empty()) note = ": runs again, since " + earlier.why_outdated;
    fmt::print(stderr, "[{}/{}] {}\n", at + 1, plan.cases.size(), printable(planned.name + note));
    if (earlier.is_current) continue;
    if (const std::string error = launcher.launch(planned); !error.empty())
      failures.push_back(fmt::format("{}: {}", planned.name, error));
  }
  for (const std::string& failure : failures) fmt::print(stderr, "failed: {}\n", printable(failure));
  const std::size_t done = plan.cases.size() - failures.size();
  const std::string next =
      fmt::format(" Next: analyzer {} {}", next_command(flags), printable(plan.output.string()));
  fmt::print(stderr, "{} of {} finished.{}\n", done, count_of(std::ssize(plan.cases), "case"),
             done > 0 ? next : "");
  return failures.empty() ? exit_status::done : exit_status::failed;
}

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) {
  return lockstep::run_program("lockstep-sweep", argc, argv, lockstep::run_sweep);
}
