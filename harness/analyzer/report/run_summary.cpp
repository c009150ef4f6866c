#include "analyzer/report/run_summary.hpp"

#include "analyzer/analysis/acceptance/clusters.hpp"
#include "analyzer/analysis/runs.hpp"
#include "analyzer/report/acceptance/certificate.hpp"
#include "analyzer/report/labels.hpp"
#include "analyzer/report/render.hpp"
#include "analyzer/report/run_warnings.hpp"
#include "analyzer/report/tables.hpp"
#include "analyzer/report/wording.hpp"
#include "core/terminal.hpp"
#include "core/text.hpp"
#include "record/archive.hpp"

namespace lockstep {
namespace {

std::string headline(const Run& run) {
  const Schema& schema = run.schema;
  Names parts;
  if (const std::optional<double> rate = run.samples_per_s)
    parts.push_back(fmt::format("{:.{}f} samples/s", *rate, *rate < 10 ? 2 : 0));
  const RunFigures figures = figures_of(run);
  if (figures.work_per_s && counts_work_in(run, schema.work.name))
    parts.push_back(fmt::format("{:.0f} {}/s", *figures.work_per_s, schema.work.name));
  if (figures.mfu) parts.push_back(fmt::format("MFU {:.1f}%", 100 * *figures.mfu));
  if (run.total_s) parts.push_back(duration_text(*run.total_s) + " of training");
  const std::optional<std::size_t> metric = schema.headline_metric();
  if (const std::optional<double> value = run.final_metric(metric))
    parts.push_back(describe_metric(schema.metrics[*metric], *value));
  if (goal_metric(schema))
    parts.push_back(
        fmt::format("the goal of {} was {}", describe_goal(schema), run.met_goal() ? "reached" : "missed"));
  return join(parts);
}

/// Empty for a run that made no estimate.
std::string memory_sentence(const Run& run) {
  const RunFigures figures = figures_of(run);
  if (!figures.memory_estimate_mb || !figures.training_memory_mb) return "";
  return fmt::format(
      "A worker took up to {:.0f} MB {}, and the estimate was {:.0f} MB.", *figures.training_memory_mb,
      figures.peak_gpu_mb ? "on its GPU" : "more than an idle process", *figures.memory_estimate_mb);
}

Table network_summary(const Run& run) {
  return is_acceptance_run(run) ? acceptance_table(check_clusters({&run}))
                                : collective_table(collective_times({&run}));
}

Table training_summary(const Run& written) {
  // Whether a GPU waited for its host shows only in the single steps, which are in the archive.
  Run run = written.setup.device == "cpu" ? written : read_archive(Members(written.path));
  check_for_launch_bound({&run, 1});
  Table table = brief_share_table(shares_of(Study{{&run}}));
  if (run.total_s) table.lead.insert(table.lead.begin(), headline(run));
  if (const std::string memory = memory_sentence(run); run.total_s && !memory.empty())
    table.add_finding(memory);
  return table;
}

}  // namespace

std::string run_summary(const Run& run) {
  const Table table = run.is<CollectiveTrials>() ? network_summary(run) : training_summary(run);
  const std::string ending =
      run.complete()
          ? "Wrote "
          : fmt::format("The run {}: {}. What it measured until then is in ",
                        run.status == Status::failed ? "failed" : "is incomplete", printable(run.error));
  return fmt::format("\n{}\n{}{}\n", render(table, Format::table, terminal_columns(stdout)), ending,
                     printable(run.path));
}

}  // namespace lockstep
