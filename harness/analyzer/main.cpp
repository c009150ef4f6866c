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

int run_analyzer(const std::vector<std::string>& arguments) {
  const std::vector<AnalyzerCommand> commands = analyzer_commands();
  if (arguments.empty() || arguments[0].starts_with('-')) {
    if (Flags(overall_usage(commands), arguments).print_answer()) return exit_status::done;
    throw InputError("name a command, such as explain or diagnose; see analyzer --help");
  }
  const AnalyzerCommand& command = find_named(commands, arguments[0], "command");
  const Flags flags(usage_of(command), {arguments.begin() + 1, arguments.end()});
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
