#include "analyzer/commands/command.hpp"
#include "analyzer/report/charts.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

int run_plot(Call& call) {
  const FigureOptions options{call.flags.text("output", "graphs"), lower(call.flags.text("format", "png")),
                              call.flags.has("mlbench")};
  if (options.extension != "png" && options.extension != "svg")
    throw InputError("--format: {}", unknown_name("image format", options.extension, {"png", "svg"}));
  for (const fs::path& file : write_figures(galleries_of(call.study()), options))
    fmt::print("{}\n", file.string());
  return exit_status::done;
}

}  // namespace

AnalyzerCommand plot_command() {
  return {"plot",
          "Writes the report's charts, and MLBench's figures, as images.",
          with_phase_flags({{"output", "DIR", "the folder (default: graphs)"},
                            {"format", "FORMAT", "png at 300 dpi (the default), or svg"},
                            {"mlbench", "", "only the figures that MLBench's script draws"},
                            shared_flag("baseline-workers")}),
          {"analyzer plot results/sweep --output graphs --format svg"},
          run_plot};
}

}  // namespace lockstep
