#pragma once

#include "record/checkup.hpp"
#include "record/rank_position.hpp"
#include "record/schema.hpp"

namespace lockstep {

struct PhaseTotals {
  double seconds = 0;  ///< On the clock of the device that does the work.
  std::optional<double> cpu_s = {};
  std::optional<double> host_s = {};  ///< Only where the device runs behind the host, as a GPU does.
};

/// The parts of the communication phases, and what ran beside them.
struct CommunicationTotals {
  double encode_s = 0;
  double exposed_s = 0;  ///< In collectives.
  double decode_s = 0;
  double hidden_s = 0;  ///< In collectives, but outside the communication phases.
  double sent_bytes = 0;
};

/// Sums over some of one rank's steps. A source that records only epochs counts each as one step.
struct Totals {
  double steps = 0;
  double samples = 0;
  double seconds = 0;
  std::vector<PhaseTotals> phases = {};             ///< One for each of the schema's, even without steps.
  std::vector<std::optional<double>> metrics = {};  ///< Likewise; the sum over the samples.
  std::optional<CommunicationTotals> communication = {};
  std::optional<double> host_wait_s = {};  ///< The part of host_s in which the host waited for the device.

  /// The part of the compute and other phases in which the GPU had no work, where single kernels show it.
  std::optional<double> starved_s = {};
  double checkpoint_s = 0;  ///< Saving within the phases, as a user's script does.

  double seconds_in(const std::vector<std::size_t>& some_phases) const;
};

struct EpochTotals : Totals {
  double epoch = 0;
};

/// One evaluation of the test set. Metrics are means over the samples, by the schema's metric.
struct EvaluationRecord {
  double epoch = 0;
  std::int64_t step = 0;
  std::optional<double> seconds = {};
  std::optional<double> batch_s = {};
  double samples = 0;
  std::vector<std::optional<double>> metrics = {};
  double own_samples = 0;  ///< This rank's part, which may be empty.
  std::vector<std::optional<double>> own_metrics = {};
  std::optional<std::size_t> not_finite = {};  ///< A metric that was measured, and was NaN or infinite.
  std::optional<double> trained_s = {};  ///< In all this rank's steps before it. Older archives lack it.
  double trained_samples = 0;
  bool ends_earlier_launch = false;  ///< Whether the run was resumed before the next evaluation.
};

/// Adding `offset_s` to this rank's time `at_s` gives rank 0's.
struct ClockReading {
  double at_s = 0;
  double offset_s = 0;
  int launch = 0;  ///< Counts resumes, between which clocks jump.
};

/// The host issues a step's work, and the device runs it.
enum class Queue : std::uint8_t { device, host };

/// Which of the two bounds a rank's steady steps. The analyzer works it out; see analysis/queues.hpp.
struct QueueBalance {
  Queue bound_by = Queue::device;
  bool sets_pace = false;  ///< Whether the GPU waits for this host in most steps, for its data loader too.
  std::optional<double> host_work_s = {};  ///< To issue a step, without any wait for the GPU.
  double host_loading_s = 0;  ///< The parts of that in the data phases and in the compute phases.
  double host_compute_s = 0;

  /// By phase, what the GPU needs in a step, less idle time and collectives. Empty if the records never show
  /// it.
  std::vector<double> busy_s = {};
  bool busy_is_upper_bound = false;  ///< Whether a large phase was never seen without idle time.

  bool on_host_clock = false;  ///< Whether Worker::steady now holds the host's times.
  Totals as_recorded = {};     ///< The steady totals on the GPU's clock.
};

/// All the calls of one GPU kernel on one rank.
struct KernelTotals {
  std::string name;
  bool communicates = false;
  double calls = 0;
  double seconds = 0;
};

/// What a rank's GPU did while it was traced, within its steps or not. Time in which several kernels ran
/// counts once, except in `kernels`.
struct GpuActivity {
  double span_s = 0;  ///< From the start of the first kernel, copy or fill to the end of the last.
  double idle_s = 0;
  double compute_s = 0;
  double communication_s = 0;
  double overlapped_s = 0;  ///< In both of those at once.
  double memory_s = 0;      ///< In copies and fills.
  std::vector<KernelTotals> kernels = {};
};

/// One rank of a run.
struct Worker {
  int rank = 0;
  std::string host = {};
  std::string gpu = {};  ///< Its name, as CUDA gives it. Empty on the CPU, as is the next.
  std::string gpu_uuid = {};
  std::vector<ProcessGroup> groups = {{"world"}};
  MeshPlace place = {};

  /// Equal for ranks that hold layers of the same shapes and run the same forward pass. Empty if that is
  /// unknown.
  std::string layers_id = {};
  double step_flops = 0;      ///< Of both passes, where they were counted.
  double gradient_bytes = 0;  ///< Of its own parameters in a user's script, where they are known.

  /// The most that its work may grow with, in a mean steady step and in any unit. 0 if that is unknown.
  double load = 0;

  Totals warmup = {};
  Totals steady = {};
  std::vector<EpochTotals> epochs = {};
  std::vector<EvaluationRecord> evaluations = {};
  std::vector<ClockReading> clock = {};
  Checkup checkup = {};                       ///< Only for runs of collectives.
  std::optional<RankPosition> position = {};  ///< Absent while it makes progress, and if it fell silent.
  std::optional<QueueBalance> queues = {};
  std::optional<GpuActivity> gpu_activity = {};  ///< Only where single kernels were recorded.

  bool on_host_clock() const { return queues && queues->on_host_clock; }
  const Totals& steady_as_recorded() const { return queues ? queues->as_recorded : steady; }
};

}  // namespace lockstep
