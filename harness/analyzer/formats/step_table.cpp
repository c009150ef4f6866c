#include "analyzer/formats/sheet.hpp"

#include <cmath>
#include <map>
#include <ranges>

#include "analyzer/formats/readers.hpp"
#include "core/limits.hpp"
#include "core/stats.hpp"
#include "core/text.hpp"
#include "record/case_rule.hpp"
#include "record/methods.hpp"

namespace lockstep {
namespace {

Names step_table_columns() { return {"workers", "hosts", "batch_size", "step_s"}; }

std::optional<int> count_in_row(const Sheet& sheet, std::size_t row, std::string_view column, int most) {
  const std::optional<double> count = sheet.has(column) ? sheet.maybe(row, column) : std::nullopt;
  if (!count) return std::nullopt;
  if (*count < 1 || *count > most || *count != std::floor(*count))
    throw sheet.error(row, column, fmt::format("is not a whole number from 1 to {}", most));
  return static_cast<int>(*count);
}

/// A table's steps are fitted as one job, so rows of another method or sharding mode are another workload.
void take_strategy(const Sheet& sheet, std::size_t row, Run& run) {
  if (const std::string variant = variant_in_row(sheet, row); !variant.empty()) {
    const AggregationSettings named = settings_of_variant(variant);
    run.setup.aggregation = {.method = named.method, .overlap = named.overlap};
    if (variant != AggregationFacts().method) run.identity.workload["aggregation"] = variant;
  }
  if (const std::string mode = sharding_in_row(sheet, row); !mode.empty() && mode != "none")
    run.identity.workload["sharding"] = run.setup.sharding = mode;
}

std::string name_in_row(const Sheet& sheet, std::size_t row, std::string_view column, const Names& known) {
  std::string name(sheet.has(column) ? trim(sheet.text(row, column)) : "");
  if (!name.empty() && std::ranges::count(known, name) == 0)
    throw sheet.error(row, column, "is not one of " + join(known));
  return name;
}

Run run_of_row(const Sheet& sheet, std::size_t row, const fs::path& path) {
  for (const std::string& column : step_table_columns()) sheet.number(row, column);
  // Cells are read outside the braces: GCC destroys a nested struct twice if a later initializer throws.
  Run run{.path = path, .source = "step table"};
  run.workers = workers_in_row(sheet, row);
  run.setup.hosts = hosts_in_row(sheet, row);
  run.setup.batch_size = positive_in_row(sheet, row, "batch_size");
  run.attempt.run_id = fmt::format("{}:{}", fs::weakly_canonical(path).string(), row);
  run.step_s = positive_in_row(sheet, row, "step_s");
  const std::optional<double> sync_s = sheet.has("sync_s") ? sheet.maybe(row, "sync_s") : std::nullopt;
  run.kind = StepTableRow{sync_s};
  if (sync_s && (*sync_s < 0 || sync_s > run.step_s))
    throw sheet.error(row, "sync_s", "is not from 0 to the row's step_s");
  // The file does not name its model, so each is a workload of its own. It may hold several, in columns.
  run.identity.workload = {{"table", path.string()}, {"train.batch_size", or_null(run.setup.batch_size)}};
  for (const char* column : {"model", "backend"}) {
    if (sheet.has(column)) run.identity.workload[column] = trim(sheet.text(row, column));
  }
  run.model = text_at(run.identity.workload, "model");
  run.backend = text_at(run.identity.workload, "backend");
  run.identity.workload.erase("backend");
  take_strategy(sheet, row, run);
  run.identity.settings = run.identity.workload;
  run.identity.settings["aggregation"] =
      variant_name(run.setup.aggregation.method, run.setup.aggregation.overlap);
  run.identity.settings["sharding"] = run.setup.sharding.empty() ? "none" : run.setup.sharding;
  run.identity.settings["hosts"] = run.setup.hosts.value_or(0);
  return run;
}

/// Whether the rows with some value in the column, such as one kind of GPU, are clearly slower or faster than
/// those that are alike in all that was read. `cases` has the sets of alike rows.
bool tells_jobs_apart(const Sheet& sheet, const std::string& column, const std::vector<Run>& runs,
                      const std::vector<std::vector<std::size_t>>& cases) {
  std::map<std::string_view, std::vector<double>> excess;
  for (const std::vector<std::size_t>& rows : cases) {
    std::map<std::string_view, std::vector<double>> logs;
    for (const std::size_t row : rows)
      logs[trim(sheet.text(row, column))].push_back(std::log(runs[row].step_s.value_or(1)));
    for (const auto& [value, own] : logs) {
      if (value != logs.begin()->first) excess[value].push_back(mean(own) - mean(logs.begin()->second));
    }
  }
  return std::ranges::any_of(excess | std::views::values, [](const std::vector<double>& each) {
    constexpr double least_difference = 0.1;
    const auto count = static_cast<double>(each.size());
    return count >= 3 &&
           std::abs(mean(each)) >
               std::max(least_difference, 4 * std::sqrt(squared_deviations(each) / (count - 1) / count));
  });
}

void take_other_columns(const Sheet& sheet, std::vector<Run>& runs) {
  Names unread = unread_columns(sheet, {"model", "backend"});
  if (unread.empty()) return;
  std::map<std::string, std::vector<std::size_t>> by_case;
  for (std::size_t row = 0; row < runs.size(); ++row) by_case[case_key(runs[row])].push_back(row);
  std::vector<std::vector<std::size_t>> cases;
  for (auto& [key, rows] : by_case) {
    if (rows.size() > 1) cases.push_back(std::move(rows));
  }
  for (const std::string& column : Names(unread)) {
    if (!tells_jobs_apart(sheet, column, runs, cases)) continue;
    std::erase(unread, column);
    for (std::size_t row = 0; row < runs.size(); ++row) {
      Identity& identity = runs[row].identity;
      identity.workload["workload." + column] = identity.settings["workload." + column] =
          trim(sheet.text(row, column));
    }
  }
  if (unread.empty()) return;
  const Warning warning{
      Flaw::unread_columns,
      fmt::format("the columns {} are not read, since the step times do not clearly go by them",
                  join(unread))};
  for (Run& run : runs) run.warnings.push_back(warning);
}

/// Each row is a run. A table of predictions has the same columns and more, and is not one.
bool read_step_table(Candidate& candidate, const ReaderOptions& options) {
  const fs::path& path = candidate.path;
  const std::string start = fs::is_regular_file(path) ? read_start(path, 4096) : "";
  // A table of layouts may leave the hosts to its GPU's usual number.
  const Names required = has_header(start, step_table_columns())
                             ? step_table_columns()
                             : Names{"workers", "gpu", "batch_size", "step_s"};
  if (!has_header(start, required) || has_header(start, {"workers", "step_s_low"})) return false;
  if (!options.step_tables && candidate.named)
    throw InputError("is a step table, which only `analyzer predict` and `analyzer plan` read");
  if (!options.step_tables) return true;
  const Sheet sheet(read_file(path, limits::json_bytes), required, path);
  if (sheet.rows() == 0) throw InputError("{}: has a header but no rows", path.string());
  if (sheet.rows() > limits::step_table_rows)
    throw InputError("{}: has more than {} rows; average its repeats first", path.string(),
                     limits::step_table_rows);
  std::vector<Run> runs;
  runs.reserve(sheet.rows());
  const bool has_jobs = gives_jobs(sheet);
  if (!has_jobs && !sheet.has("hosts"))
    throw InputError("{}: has no column hosts, and no model's shape", path.string());
  for (std::size_t row = 0; row < sheet.rows(); ++row) {
    runs.push_back(has_jobs ? job_in_row(sheet, row, path) : run_of_row(sheet, row, path));
    if (runs.back().complete()) sheet.number(row, "step_s");
  }
  if (!has_jobs) take_other_columns(sheet, runs);
  if (const Names unread = sheet.columns_beside(columns_of_job_tables()); has_jobs && !unread.empty())
    runs.front().warnings.push_back(
        {Flaw::unread_columns, fmt::format("the columns {} are not read", join(unread))});
  candidate.runs = std::move(runs);
  return true;
}

}  // namespace

int workers_in_row(const Sheet& sheet, std::size_t row) {
  sheet.number(row, "workers");
  return count_in_row(sheet, row, "workers", limits::workers).value_or(1);
}

std::optional<int> hosts_in_row(const Sheet& sheet, std::size_t row) {
  return count_in_row(sheet, row, "hosts", workers_in_row(sheet, row));
}

std::optional<double> positive_in_row(const Sheet& sheet, std::size_t row, std::string_view column) {
  const std::optional<double> value = sheet.has(column) ? sheet.maybe(row, column) : std::nullopt;
  if (value && (*value < 1e-9 || *value > 1e9))
    throw sheet.error(row, column, "is not a number from 1e-9 to 1e9");
  return value;
}

Names sharding_modes() { return {"none", "optimizer", "full"}; }

std::string variant_in_row(const Sheet& sheet, std::size_t row) {
  return name_in_row(sheet, row, "aggregation", variant_names());
}

std::string sharding_in_row(const Sheet& sheet, std::size_t row) {
  return name_in_row(sheet, row, "sharding", sharding_modes());
}

Names unread_columns(const Sheet& sheet, Names also_read) {
  for (const char* column : {"workers", "hosts", "batch_size", "step_s", "sync_s", "aggregation", "sharding"})
    also_read.emplace_back(column);
  return sheet.columns_beside(also_read);
}

Reader step_table_reader() {
  return {.file = "a step table with workers, hosts, batch_size and step_s", .read = read_step_table};
}

}  // namespace lockstep
