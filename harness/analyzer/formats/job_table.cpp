// The rows of a step table, or of a list of cases, that give a transformer and its layout.

#include <algorithm>

#include "analyzer/formats/sheet.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

std::string text_in_row(const Sheet& sheet, std::size_t row, std::string_view column) {
  const std::string_view text = sheet.has(column) ? trim(sheet.text(row, column)) : "";
  const Names absent = {"nan", "n/a", "na", "null", "-"};
  return std::ranges::count(absent, lower(text)) > 0 ? "" : std::string(text);
}

Json cells_in_row(const Sheet& sheet, std::size_t row, Json cells) {
  const Names words = {"model", "precision", "sharding", "recompute", "gated", "tied", "sequence_parallel"};
  for (const std::string& column : job_columns()) {
    if (!sheet.has(column)) continue;
    const Json cell = std::ranges::count(words, column) > 0 ? or_null(text_in_row(sheet, row, column))
                                                            : or_null(sheet.maybe(row, column));
    if (!cell.is_null()) cells[column] = cell;
  }
  return cells;
}

}  // namespace

bool gives_degrees(const Sheet& sheet) {
  return std::ranges::any_of(std::array{"tp", "pp", "cp", "ep"},
                             [&](const char* column) { return sheet.has(column); });
}

bool gives_jobs(const Sheet& sheet) {
  if (sheet.has("layers") && sheet.has("width") && sheet.has("heads")) return true;
  if (!sheet.has("model") || (!sheet.has("gpu") && !gives_degrees(sheet))) return false;
  // A plain step table may name its model and its GPU too, as labels. Nothing then says what a sample is.
  const bool is_measured = sheet.has("step_s");
  if (is_measured && !gives_degrees(sheet) && !sheet.has("sequence_length")) return false;
  for (std::size_t row = 0; row < sheet.rows(); ++row) {
    if (shape_called(sheet.text(row, "model")) != nullptr) return true;
  }
  return !is_measured && sheet.has("gpu") && gives_degrees(sheet);
}

Names columns_of_job_tables() {
  Names columns = job_columns();
  columns.insert(columns.end(), {"gpu", "hosts", "dp", "status", "step_s", "memory_gib"});
  return columns;
}

Run job_in_row(const Sheet& sheet, std::size_t row, const fs::path& path, const NamedShape* model,
               const Json& defaults) {
  Run run{.path = path, .source = "step table"};
  run.workers = workers_in_row(sheet, row);
  run.setup.hosts = hosts_in_row(sheet, row);
  run.setup.machine = text_in_row(sheet, row, "gpu");
  run.attempt.run_id =
      fmt::format("{}:{}", (fs::is_regular_file(path) ? fs::weakly_canonical(path) : path).string(), row);
  run.step_s = positive_in_row(sheet, row, "step_s");
  const std::string status = bare_name(text_in_row(sheet, row, "status"));
  const bool out_of_memory = status == "outofmemory" || status == "oom";
  if (!status.empty() && status != "complete" && !out_of_memory)
    throw sheet.error(row, "status", "is neither complete nor out_of_memory");
  run.kind = StepTableRow{.out_of_memory = out_of_memory};
  if (out_of_memory) {
    run.step_s.reset();
    run.mark_unfinished(Status::failed, "out of memory");
  }
  if (const std::optional<double> gib = positive_in_row(sheet, row, "memory_gib"))
    run.overheads.peak_gpu_bytes = *gib * 0x1p30;

  const Json cells = cells_in_row(sheet, row, defaults);
  try {
    run.setup.job = std::make_shared<ParallelJob>(job_in_columns(cells, model));
  } catch (const InputError& problem) {
    throw InputError("{}: {}", sheet.place(row), problem.what());
  }
  const ParallelJob& job = *run.setup.job;
  if (positive_in_row(sheet, row, "dp").value_or(job.dp()) != job.dp())
    throw sheet.error(row, "dp", fmt::format("is not workers / (tp * pp * cp), which is {}", job.dp()));
  run.model = job.model;
  run.schema.mesh = job.mesh();
  run.setup.batch_size = job.batch_size;
  if (job.sharding.shards()) run.setup.sharding = job.sharding.mode;
  // Where such rows are taken for a scaling study, only their workers and their batch may differ.
  Json& workload = run.identity.workload = {{"table", path.string()}, {"train.batch_size", job.batch_size}};
  const Json columns = columns_of(job);
  for (const auto& [column, value] : columns.items()) {
    if (column != "workers" && column != "batch_size")
      workload[column == "model" ? column : "workload." + column] = value;
  }
  run.identity.settings = workload;
  run.identity.settings["hosts"] = run.setup.hosts.value_or(0);
  run.identity.settings["machine"] = or_null(run.setup.machine);
  return run;
}

}  // namespace lockstep
