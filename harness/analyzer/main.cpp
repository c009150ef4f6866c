#include <malloc.h>

#include "analyzer/commands/command.hpp"

namespace lockstep {
namespace {

std::vector<AnalyzerCommand> analyzer_commands() {
  std::vector<AnalyzerCommand> all = table_commands();
  all.insert(all.end(), {kernels_command(), predict_command(), plan_command(), compare_command(),
                         report_command(), plot_command(), trace_command(), export_command()});
  return all;
}

Usage overall_usage(const std::vector<AnalyzerCommand>& commands) {
  std::string summary =
      "Reads " + readable_formats() +
      ".\n"
      "A PATH is a file, or a folder to search. `analyzer COMMAND --help` gives a command's options.\n\n"
      "Commands:";
  for (const AnalyzerCommand& command : commands)
    summary += fmt::format("\n  {:<12} {}", command.name, command.summary);
  return {"analyzer COMMAND PATH... [OPTION]...",
          summary,
          {},
          {"analyzer speedup results/sweep", "analyzer explain results/sweep",
           "analyzer report results --output report.html"}};
}

int run_analyzer(const std::vector<std::string>& arguments) {
  const std::vector<AnalyzerCommand> commands = analyzer_commands();
  if (arguments.empty() || arguments[0].starts_with('-')) {
    if (Flags(overall_usage(commands), arguments).print_answer()) return exit_status::done;
    throw InputError("name a command, such as runs or speedup; see analyzer --help");
  }
  const AnalyzerCommand& command = find_named(commands, arguments[0], "command");
  Usage usage{fmt::format("analyzer {} PATH... [OPTION]...", command.name), command.summary, command.flags,
              command.examples};
  usage.flags.push_back({"where", "KEY=VALUE",
                         "keeps the runs or rows with that config value or column; A,B means either", true});
  usage.flags.push_back({"op", "NAME", "the operation of nccl-tests logs that do not show theirs"});
  usage.flags.push_back(
      {"layout", "tp=N,...", "dp, tp, pp, cp and ep of a script whose layout is not found by itself"});
  usage.flags.push_back({"strict", "", "makes a damaged file an error instead of a warning"});
  const Flags flags(usage, {arguments.begin() + 1, arguments.end()});
  if (flags.print_answer()) return exit_status::done;
  Call call(flags);
  return command.run(call);
}

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) {
  // Ranks' tables come and go by the thousand, and glibc would hand their pages back to the kernel each time.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 32 << 20);
  return lockstep::run_program("analyzer", argc, argv, lockstep::run_analyzer);
}
