// Narrows a run to some of its steps.

#include "record/step_range.hpp"

#include <algorithm>
#include <cmath>

#include "record/summary.hpp"

namespace lockstep {
namespace {

class TablesOfRange : public TableStore {
 public:
  TablesOfRange(std::shared_ptr<const TableStore> whole, std::int64_t first, std::int64_t last)
      : whole_(std::move(whole)), first_(static_cast<double>(first)), last_(static_cast<double>(last)) {}

  Records read(int rank, const std::string& table, const Names& columns) const override {
    Names wanted = columns;
    if (std::ranges::count(wanted, "step") == 0) wanted.emplace_back("step");
    Records records = whole_->read(rank, table, wanted);
    std::vector<std::size_t> rows;
    const std::vector<double> step = records.columns["step"];
    for (std::size_t row = 0; row < step.size(); ++row) {
      if (step[row] >= first_ && step[row] <= last_) rows.push_back(row);
    }
    for (auto& [name, values] : records.columns) {
      for (std::size_t at = 0; at < rows.size(); ++at) values[at] = values.at(rows[at]);
      values.resize(rows.size());
    }
    records.rows = rows.size();
    return records;
  }

 private:
  std::shared_ptr<const TableStore> whole_;
  double first_;
  double last_;
};

}  // namespace

Timeline Timeline::within(std::int64_t first, std::int64_t last) const {
  return {place_, schema_, std::make_shared<TablesOfRange>(tables_, first, last), group_counts_};
}

Json Timeline::sums(int rank, bool of_warmup) const {
  Names columns = {"warmup", "samples",    "collective", "encode",      "decode",
                   "hidden", "sent_bytes", "ring_wait",  "checkpoint_s"};
  for (const PhaseInfo& phase : schema_.phases)
    columns.insert(columns.end(), {phase.column, "cpu_" + phase.column, "host_" + phase.column});
  const Records records = tables_->read(rank, "steps", columns);
  const std::vector<bool> warmup = steps(rank).warmup;
  Json all = {{"steps", std::ranges::count(warmup, of_warmup)}};
  for (const auto& [name, values] : records.columns) {
    double total = 0;
    for (std::size_t row = 0; row < values.size(); ++row)
      total += warmup.at(row) == of_warmup ? values[row] : 0;
    if (std::isfinite(total)) all[name] = total;
  }
  double seconds = 0;
  for (const PhaseInfo& phase : schema_.phases) seconds += number_at(all, phase.column).value_or(0);
  all["seconds"] = seconds;
  return all;
}

std::span<const std::int64_t> StepWindow::of(std::span<const std::int64_t> numbers) const {
  if (first) numbers = {std::ranges::lower_bound(numbers, *first), numbers.end()};
  if (last) numbers = {numbers.begin(), std::ranges::upper_bound(numbers, *last)};
  return count && *count < std::ssize(numbers) ? numbers.first(*count) : numbers;
}

void keep_steps(Run& run, const StepWindow& window) {
  auto& training = std::get<Training>(run.kind);
  const std::vector<std::int64_t> recorded = run.timeline().steps(run.ranks.front().rank).number;
  const std::span<const std::int64_t> kept = window.of(recorded);
  training.timeline = std::make_shared<Timeline>(
      kept.empty() ? run.timeline().within(0, -1) : run.timeline().within(kept.front(), kept.back()));
  for (Worker& worker : run.ranks) {
    for (Totals* totals : {&worker.warmup, &worker.steady}) {
      Totals own =
          totals_from_json(run.timeline().sums(worker.rank, totals == &worker.warmup), run.schema, run.path);
      if (!totals->communication) own.communication.reset();
      if (totals->starved_s && totals->steps > 0)
        own.starved_s = *totals->starved_s * own.steps / totals->steps;
      *totals = std::move(own);
    }
  }
  if (run.ranks.front().steady.steps == 0)
    throw InputError(
        "--steps: {} has no steady step in that range{}", run.path,
        recorded.empty() ? "" : fmt::format("; its steps are {} to {}", recorded.front(), recorded.back()));
  const std::vector<std::optional<double>> timed = training.phase_s;
  add_figures(run);
  for (std::size_t phase = 0; phase < timed.size(); ++phase) {
    if (!timed[phase]) training.phase_s.at(phase).reset();
  }
  run.course.reset();
  run.schema.goal.reset();
  run.time_to_target_s = run.epochs_to_target = run.samples_to_target = std::nullopt;
}

}  // namespace lockstep
