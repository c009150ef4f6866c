#include "record/timeline.hpp"

#include <algorithm>
#include <cmath>

#include "core/limits.hpp"

namespace lockstep {
namespace {

/// The greatest whole number that a double holds exactly.
constexpr double greatest_count = 9e15;

/// One table of one rank, whose errors say where it is.
class TableReader {
 public:
  TableReader(const TableStore& tables, const std::string& run, int rank, const std::string& table,
              const Names& columns)
      : records_(tables.read(rank, table, columns)),
        place_(fmt::format("{}: rank {}'s {}", run, rank, table)) {}

  std::size_t rows() const { return records_.rows; }

  [[noreturn]] void refuse(std::string_view problem) const {
    throw InputError("{} {}, so the archive is damaged", place_, problem);
  }

  /// Each column can be taken once. One that was not recorded is empty.
  std::vector<double> take_optional(const std::string& name) {
    return records_.has(name) ? std::move(records_.columns[name]) : std::vector<double>();
  }

  std::vector<double> take(const std::string& name) {
    if (rows() > 0 && !records_.has(name)) refuse(fmt::format("have no column '{}'", name));
    return take_optional(name);
  }

  /// A value that counts something, or that picks one of `limit` things.
  std::int64_t whole(double value, std::string_view what, double limit = greatest_count) const {
    const bool is_in_range = value >= 0 && value < limit;  // And so no NaN.
    if (!is_in_range || static_cast<double>(static_cast<std::int64_t>(value)) != value)
      refuse_value(value, what);
    return static_cast<std::int64_t>(value);
  }

 private:
  [[noreturn]] void refuse_value(double value, std::string_view what) const {
    refuse(fmt::format("have {} as a {}", value, what));
  }

  Records records_;
  std::string place_;
};

/// A column that a later format added has no value in the rows from before it.
std::optional<double> value_if_recorded(const std::vector<double>& column, std::size_t row) {
  return row < column.size() && !std::isnan(column[row]) ? std::optional(column[row]) : std::nullopt;
}

Names step_columns_for(const Schema& schema, const StepColumns& wanted) {
  Names columns = {"step", "warmup"};
  if (wanted.progress) columns.insert(columns.end(), {"epoch", "start_s"});
  if (wanted.progress || wanted.metrics) columns.emplace_back("samples");
  if (wanted.exposed) columns.emplace_back("collective");
  if (wanted.host) columns.emplace_back("ring_wait");
  if (wanted.pauses) columns.insert(columns.end(), {"gc_s", "checkpoint_s"});
  for (const PhaseInfo& phase : schema.phases) {
    if (wanted.phases) columns.push_back(phase.column);
    if (wanted.cpu) columns.push_back("cpu_" + phase.column);
    if (wanted.host) columns.push_back("host_" + phase.column);
    if (wanted.issuing) columns.push_back("host_own_" + phase.column);
  }
  for (const MetricInfo& metric : schema.metrics) {
    if (wanted.metrics) columns.push_back(metric.column);
  }
  return columns;
}

/// Another clock's times of the phases, or nothing unless every phase has them.
std::vector<std::vector<double>> take_phase_columns(TableReader& table, const Schema& schema,
                                                    const std::string& prefix) {
  std::vector<std::vector<double>> columns;
  for (const PhaseInfo& phase : schema.phases) {
    if (columns.emplace_back(table.take_optional(prefix + phase.column)).size() != table.rows()) return {};
  }
  return columns;
}

}  // namespace

StepFilter among(const StepNumbers& steps) {
  const bool has_gaps = steps.empty() || steps.back() - steps.front() >= std::ssize(steps);
  return [&steps, has_gaps](std::int64_t step) {
    return has_gaps ? std::ranges::binary_search(steps, step) : step >= steps.front() && step <= steps.back();
  };
}

std::optional<std::size_t> Steps::row_of(std::int64_t step_number) const {
  if (number.empty() || step_number < number.front()) return std::nullopt;
  // Most runs have no gaps, and then the row follows from the number.
  const auto row = static_cast<std::size_t>(step_number - number.front());
  if (row < size() && number[row] == step_number) return row;
  const auto found = std::ranges::lower_bound(number, step_number);
  if (found == number.end() || *found != step_number) return std::nullopt;
  return found - number.begin();
}

Steps Timeline::steps(int rank, StepColumns wanted) const {
  TableReader table(*tables_, place_, rank, "steps", step_columns_for(schema_, wanted));
  Steps steps;
  steps.number.reserve(table.rows());
  for (const double number : table.take("step")) steps.number.push_back(table.whole(number, "step's number"));
  if (std::ranges::adjacent_find(steps.number, std::greater_equal()) != steps.number.end())
    table.refuse("are not numbered in rising order");
  for (const double warmup : table.take("warmup")) steps.warmup.push_back(warmup != 0);
  if (wanted.progress) {
    steps.epoch = table.take("epoch");
    steps.start_s = table.take("start_s");
  }
  if (wanted.progress || wanted.metrics) steps.samples = table.take("samples");
  if (wanted.exposed) steps.exposed_s = table.take("collective");
  if (wanted.pauses && !schema_.has_column("gc_s")) steps.gc_s = table.take_optional("gc_s");
  if (wanted.pauses && !schema_.has_column("checkpoint_s"))
    steps.checkpoint_s = table.take_optional("checkpoint_s");
  if (wanted.cpu) steps.cpu_s = take_phase_columns(table, schema_, "cpu_");
  if (wanted.issuing) steps.issuing_s = take_phase_columns(table, schema_, "host_own_");
  if (wanted.host) {
    steps.host_s = take_phase_columns(table, schema_, "host_");
    steps.host_wait_s = table.take_optional("ring_wait");
  }
  for (const PhaseInfo& phase : schema_.phases) {
    if (wanted.phases) steps.phase_s.push_back(table.take(phase.column));
  }
  for (const MetricInfo& metric : schema_.metrics) {
    if (!wanted.metrics) break;
    // A metric that only evaluations measure has no column.
    std::vector<double>& sums = steps.metrics.emplace_back(table.take_optional(metric.column));
    sums.resize(steps.size(), NAN);
    if (metric.reduction == Reduction::mean)
      std::ranges::transform(sums, steps.samples, sums.begin(), std::multiplies());
  }
  return steps;
}

std::vector<Interval> Timeline::intervals(int rank, const StepFilter& wanted) const {
  const Steps all = steps(rank, {.progress = true, .phases = true});
  const std::vector<double> counts =
      TableReader(*tables_, place_, rank, "steps", {"intervals"}).take_optional("intervals");
  TableReader table(*tables_, place_, rank, "intervals", {"step", "pass", "phase", "seconds"});
  const std::vector<double> step = table.take("step");
  const std::vector<double> pass = table.take("pass");
  const std::vector<double> phase = table.take("phase");
  const std::vector<double> seconds = table.take("seconds");

  std::vector<Interval> found;
  for (std::size_t row = 0; row < all.size(); ++row) {
    const std::int64_t number = all.number[row];
    if (wanted && !wanted(number)) continue;
    double at_s = all.start_s[row];
    const auto add = [&](std::int64_t in_pass, std::size_t of_phase, double length_s) {
      found.push_back({number, static_cast<int>(in_pass), of_phase, at_s, at_s + length_s});
      at_s += length_s;
    };
    const auto listed = std::ranges::equal_range(step, static_cast<double>(number));
    if (static_cast<double>(listed.size()) != value_if_recorded(counts, row).value_or(0))
      table.refuse(fmt::format("do not match what step {} says of them", number));
    for (std::size_t each = 0; listed.empty() && each < schema_.phases.size(); ++each)
      add(0, each, all.phase_s[each][row]);
    for (auto at = listed.begin() - step.begin(); at < listed.end() - step.begin(); ++at) {
      add(table.whole(pass[at], "pass", 1e9),
          table.whole(phase[at], "phase", static_cast<double>(schema_.phases.size())), seconds[at]);
    }
  }
  return found;
}

std::vector<Collective> Timeline::collectives(int rank, const StepFilter& wanted) const {
  TableReader table(*tables_, place_, rank, "collectives",
                    {"step", "sequence", "op", "bucket", "bytes", "enqueue_s", "start_s", "end_s", "hidden",
                     "group", "purpose", "phase", "to", "from"});
  const std::vector<double> step = table.take("step");
  const std::vector<double> sequence = table.take("sequence");
  const std::vector<double> op = table.take("op");
  const std::vector<double> bucket = table.take("bucket");
  const std::vector<double> bytes = table.take("bytes");
  const std::vector<double> enqueue_s = table.take("enqueue_s");
  const std::vector<double> start_s = table.take("start_s");
  const std::vector<double> end_s = table.take("end_s");
  const std::vector<double> hidden_s = table.take("hidden");
  const std::vector<double> group = table.take_optional("group");
  const std::vector<double> purpose = table.take_optional("purpose");
  const std::vector<double> phase = table.take_optional("phase");
  const std::vector<double> to = table.take_optional("to");
  const std::vector<double> from = table.take_optional("from");
  const auto peer = [&](const std::vector<double>& column, std::size_t row) {
    const double value = value_if_recorded(column, row).value_or(MessagePeers::none);
    return value == MessagePeers::none ? MessagePeers::none
                                       : static_cast<int>(table.whole(value, "peer", limits::workers));
  };
  const auto groups = static_cast<double>(group_counts_.contains(rank) ? group_counts_.at(rank) : 1);

  std::vector<Collective> calls;
  calls.reserve(table.rows());
  for (std::size_t row = 0; row < table.rows(); ++row) {
    const std::int64_t number = table.whole(step[row], "step's number");
    if (wanted && !wanted(number)) continue;
    Collective& call = calls.emplace_back(number);
    call.group = table.whole(value_if_recorded(group, row).value_or(0), "group", groups);
    call.sequence = table.whole(sequence[row], "sequence number");
    call.op = static_cast<Op>(table.whole(op[row], "kind of collective", op_names.size()));
    // A later release may know more purposes, and no figure depends on them.
    const std::int64_t carries = table.whole(value_if_recorded(purpose, row).value_or(0), "purpose");
    if (carries < std::ssize(purpose_names)) call.purpose = static_cast<CollectivePurpose>(carries);
    call.bucket = static_cast<int>(table.whole(bucket[row], "bucket", 1e9));
    if (const std::optional<double> issued_in = value_if_recorded(phase, row))
      call.issued_in = table.whole(*issued_in, "phase", static_cast<double>(schema_.phases.size()));
    if (call.op == Op::exchange) call.peers = {peer(to, row), peer(from, row)};
    call.bytes = bytes[row];
    call.enqueue_s = enqueue_s[row];
    call.start_s = start_s[row];
    call.end_s = end_s[row];
    call.hidden_s = hidden_s[row];
  }
  return calls;
}

}  // namespace lockstep
