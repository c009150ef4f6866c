#include "analyzer/commands/command.hpp"
#include "analyzer/formats/exports.hpp"
#include "analyzer/report/wording.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

int run_export(Call& call) {
  const ExportEntry& format = find_named(export_table, call.flags.required("to"), "format");
  const fs::path output = call.flags.required("output");
  const RunList runs = runs_where(call.study().runs, [](const Run& run) { return !run.is<LaunchNote>(); });
  if (runs.empty()) throw InputError("none of these cases left a result to export");
  for (const Run* run : runs) {
    if (run->has(Flaw::rehearsal))
      throw InputError("{} is a rehearsal, which another tool would take for training", run->path);
  }
  const Files files = format.make(in_table_order(runs), output);
  for (const auto& [path, bytes] : files) call.refuse_to_overwrite(path);
  for (const auto& [path, bytes] : files) {
    write_file(path, bytes);
    fmt::print("{}\n", path.string());
  }
  return exit_status::done;
}

}  // namespace

AnalyzerCommand export_command() {
  return {"export",
          "Writes runs in another tool's format.",
          {{"to", "FORMAT", listed(names_of(export_table), "or")},
           {"output", "PATH", "a file for one run, or a folder"}},
          {"analyzer export results/resnet --to dawnbench-entry --output entry.tsv",
           "analyzer export results/sweep --to mllog --output logs"},
          run_export};
}

}  // namespace lockstep
