#include "record/summary.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "record/phases.hpp"
#include "record/secrets.hpp"

namespace lockstep {
namespace {

/// Columns of the steps table whose sum would mean nothing.
constexpr std::array<std::string_view, 7> unsummed_columns = {
    "step", "epoch", "start_s", "warmup", "learning_rate", "intervals", "host_start_s"};

/// Sums over some steps, by column.
struct ColumnSums {
  double steps = 0;
  double samples = 0;
  double seconds = 0;
  std::map<std::string, double> sums = {};
};

/// Sums from the first step up to and including one.
struct RunningTotal {
  double step = 0;
  double samples = 0;
  double seconds = 0;
};

/// Adds up a journal's steps: warm-up, steady, by epoch, and up to each evaluation.
class StepSums {
 public:
  /// Steps before any declaration are format 1's, whose schema was fixed.
  void declare(Schema schema, const std::string& place) {
    if (!epochs_.empty() && (schema.phases != schema_.phases || schema.metrics != schema_.metrics))
      throw InputError("{}: its phases or metrics change in the middle of the run", place);
    schema_ = std::move(schema);
  }

  void add(const Chunk& chunk) {
    Records steps{.rows = chunk.rows};
    for (std::size_t index = 0; index < chunk.columns.size(); ++index) {
      chunk.columns[index].decode(chunk.bytes[index], steps.columns[chunk.columns[index].name]);
    }
    const std::vector<double>& epoch = steps["epoch"];
    const std::vector<double>& warmup = steps["warmup"];
    for (std::size_t first = 0, end = 0; first < chunk.rows; first = end) {
      ++end;
      while (end < chunk.rows && epoch[end] == epoch[first] && warmup[end] == warmup[first]) ++end;
      if (epochs_.empty() || epochs_.back().sums["epoch"] != epoch[first])
        epochs_.push_back({.sums = {{"epoch", epoch[first]}}});
      add_rows(steps, first, end, warmup[first] != 0 ? warmup_ : steady_);
      add_rows(steps, first, end, epochs_.back());
    }
    for (std::size_t row = 0; row < chunk.rows && steps.has("step"); ++row) {
      const RunningTotal before = running_.empty() ? RunningTotal() : running_.back();
      running_.push_back({steps["step"][row], before.samples + steps["samples"][row],
                          before.seconds + step_seconds(steps, row)});
    }
    if (!steps.has("intervals")) steps_without_order_ += chunk.rows;
    if (chunk.rows > 0) epochs_.front().sums.try_emplace("first_step_s", step_seconds(steps, 0));
  }

  Json to_json(const Json& events) const {
    Json before_evaluations = Json::array();
    for (const Json& event : events) {
      if (text_at(event, "event") == "evaluation")
        before_evaluations.push_back(totals_before(number_at(event, "step")));
    }
    Json epochs = Json::array();
    for (const ColumnSums& epoch : epochs_) epochs.push_back(totals_json(epoch));
    return {{"warmup", totals_json(warmup_)},
            {"steady", totals_json(steady_)},
            {"epochs", epochs},
            {"before_evaluations", before_evaluations},
            {"steps_without_order", steps_without_order_}};
  }

 private:
  /// Null if the journal was cut off before it got that far.
  Json totals_before(std::optional<double> step) const {
    if (!step || running_.empty() || running_.back().step + 1 < *step) return {};
    const auto next = std::ranges::lower_bound(running_, *step, {}, &RunningTotal::step);
    const RunningTotal total = next == running_.begin() ? RunningTotal() : *std::prev(next);
    return {{"samples", or_null(total.samples)}, {"seconds", or_null(total.seconds)}};
  }

  double step_seconds(const Records& steps, std::size_t row) const {
    double seconds = 0;
    for (const PhaseInfo& phase : schema_.phases) seconds += steps[phase.column][row];
    return seconds;
  }

  void add_rows(const Records& steps, std::size_t first, std::size_t end, ColumnSums& totals) const {
    const std::vector<double>& samples = steps["samples"];
    totals.steps += static_cast<double>(end - first);
    for (const auto& [name, values] : steps.columns) {
      if (std::ranges::count(unsummed_columns, name) > 0) continue;
      const auto metric = std::ranges::find(schema_.metrics, name, &MetricInfo::column);
      const bool is_mean = metric != schema_.metrics.end() && metric->reduction == Reduction::mean;
      double total = 0;
      for (std::size_t row = first; row < end; ++row)
        total += is_mean ? values[row] * samples[row] : values[row];
      // A column that earlier steps lack has no sum over all of them.
      const bool is_late =
          name != "samples" && totals.steps > static_cast<double>(end - first) && !totals.sums.contains(name);
      (name == "samples" ? totals.samples : totals.sums[name]) += is_late ? NAN : total;
      if (std::ranges::count(schema_.phases, name, &PhaseInfo::column) > 0) totals.seconds += total;
    }
  }

  static Json totals_json(const ColumnSums& totals) {
    Json object = {
        {"steps", totals.steps}, {"samples", totals.samples}, {"seconds", or_null(totals.seconds)}};
    for (const auto& [name, value] : totals.sums) object[name] = or_null(value);
    return object;
  }

  Schema schema_ = image_classification_schema();
  std::size_t steps_without_order_ = 0;
  ColumnSums warmup_;
  ColumnSums steady_;
  std::vector<ColumnSums> epochs_;
  std::vector<RunningTotal> running_;
};

}  // namespace

Json summarize_journal(const fs::path& journal, const std::function<void(const Chunk&)>& on_chunk) {
  Json events = Json::array();
  Json tables = Json::object();
  StepSums sums;
  const auto add_chunk = [&](const Chunk& chunk) {
    Json& table = tables[chunk.table];
    if (table.is_null()) table = {{"rows", 0}};
    if (table["columns"].size() != chunk.columns.size()) table["columns"] = columns_to_json(chunk.columns);
    table["rows"] = table["rows"].get<std::size_t>() + chunk.rows;
    if (chunk.table == "steps") sums.add(chunk);
    if (on_chunk) on_chunk(chunk);
  };
  Json schema;
  const auto declare = [&](Json declared) {
    sums.declare(schema_from_json(declared, journal.string()), journal);
    schema = std::move(declared);
  };
  read_journal(journal, {.schema = declare,
                         .event = [&](Json event) { remove_secrets(events.emplace_back(std::move(event))); },
                         .chunk = add_chunk});
  Json totals = sums.to_json(events);
  return {{"schema", std::move(schema)},
          {"events", std::move(events)},
          {"totals", std::move(totals)},
          {"tables", std::move(tables)}};
}

}  // namespace lockstep
