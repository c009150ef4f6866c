#pragma once

#include <functional>
#include <memory>

#include "record/collective.hpp"
#include "record/records.hpp"
#include "record/schema.hpp"

namespace lockstep {

/// Which columns of Steps to read, beside the numbers and the warm-up flags, which are always read.
struct StepColumns {
  bool progress = false;  ///< epoch, samples and start_s.
  bool phases = false;
  bool cpu = false;
  bool host = false;  ///< host_s and host_wait_s, where the device has a clock of its own.
  bool metrics = false;
  bool exposed = false;
  bool issuing = false;
  bool pauses = false;  ///< gc_s and checkpoint_s.
};

/// One rank's steps in order, column by column. A column that was not asked for or not recorded is empty.
struct Steps {
  std::vector<std::int64_t> number;  ///< Rising. It need not begin at 0, and may have gaps.
  std::vector<bool> warmup;
  std::vector<double> epoch;
  std::vector<double> samples;
  std::vector<double> start_s;
  std::vector<std::vector<double>> phase_s;  ///< By the schema's phase and then by row, as are the next two.
  std::vector<std::vector<double>> cpu_s;
  std::vector<std::vector<double>> host_s;
  std::vector<double> host_wait_s;
  std::vector<std::vector<double>>
      metrics;                    ///< By the schema's metric: the sum over the step's samples, or NaN.
  std::vector<double> exposed_s;  ///< The time in collectives that held up the step.

  /// By phase and row: the host's time less its waits for the GPU and for collectives. A source gives it only
  /// if it saw those waits, and that a host sets the pace. The GPUs' times then misjudge a slow rank.
  std::vector<std::vector<double>> issuing_s;

  std::vector<double> gc_s;  ///< The parts of a script's phases in Python's garbage collector, and in saving.
  std::vector<double> checkpoint_s;

  std::size_t size() const { return number.size(); }
  std::optional<std::size_t> row_of(std::int64_t step_number) const;
};

/// One visit to a phase, on the rank's own clock.
struct Interval {
  std::int64_t step = 0;
  int pass = 0;
  std::size_t phase = 0;
  double start_s = 0;
  double end_s = 0;
};

/// One rank's part in one collective. Other ranks' parts have the same group, step and sequence. A message is
/// matched by its order instead: within a group and a step, a rank's sends to another are that one's
/// receives.
struct Collective {
  std::int64_t step = 0;
  std::size_t group = 0;  ///< A place in Worker::groups.
  std::int64_t sequence = 0;
  Op op = Op::all_reduce;
  CollectivePurpose purpose = CollectivePurpose::unknown;
  int bucket = 0;
  MessagePeers peers = {};
  std::optional<std::size_t> issued_in = {};  ///< The phase.
  double bytes = 0;                           ///< Of the whole array, as nccl-tests counts it.
  double enqueue_s = 0;
  double start_s = 0;
  double end_s = 0;
  double hidden_s = 0;  ///< The part that ran beside other work.

  double seconds() const { return end_s - start_s; }
  double exposed_s() const { return std::max(0.0, seconds() - hidden_s); }
};

/// Chooses steps by their numbers.
using StepFilter = std::function<bool(std::int64_t)>;
using StepNumbers = std::vector<std::int64_t>;

/// `steps` must rise, and outlive the filter.
StepFilter among(const StepNumbers& steps);

/// Where a run's binary tables lie: in an archive, in journals, or in memory.
class TableStore {
 public:
  virtual ~TableStore() = default;

  /// Columns that the table lacks are left out.
  virtual Records read(int rank, const std::string& table, const Names& columns) const = 0;
};

/// A run's steps and collectives. They can be far larger than memory, so each call reads one rank's anew.
/// Each throws an InputError for records that are damaged.
class Timeline {
 public:
  /// `group_counts` says how many groups each rank declares, where that is not one.
  Timeline(std::string place, Schema schema, std::shared_ptr<const TableStore> tables,
           std::map<int, std::size_t> group_counts = {})
      : place_(std::move(place)),
        schema_(std::move(schema)),
        tables_(std::move(tables)),
        group_counts_(std::move(group_counts)) {}

  Steps steps(int rank, StepColumns wanted = {}) const;

  /// In the order in which they happened. Format 1 has only each step's totals, which are then laid end to
  /// end; Run::detail says whether that may differ from the true order.
  std::vector<Interval> intervals(int rank, const StepFilter& wanted = nullptr) const;

  /// In the order in which the rank began them.
  std::vector<Collective> collectives(int rank, const StepFilter& wanted = nullptr) const;

  /// The same records of only the steps from `first` to `last`, and sums over the steady or the other steps.
  Timeline within(std::int64_t first, std::int64_t last) const;
  Json sums(int rank, bool of_warmup) const;

 private:
  std::string place_;
  Schema schema_;
  std::shared_ptr<const TableStore> tables_;
  std::map<int, std::size_t> group_counts_;
};

}  // namespace lockstep
