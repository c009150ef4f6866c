#pragma once

#include <memory>
#include <span>

#include "models/model.hpp"
#include "record/schema.hpp"
#include "trainer/data/batching.hpp"
#include "trainer/data/dataset.hpp"
#include "trainer/device/device.hpp"

namespace lockstep {

/// What the host has prepared of a batch, in host memory: the samples themselves, or where the device finds
/// them.
using StagedBatch = std::vector<at::Tensor>;

/// On the device, with one row for each sample.
struct Batch {
  at::Tensor inputs;
  at::Tensor targets;
};

struct ModelOutput {
  at::Tensor main;
  std::vector<at::Tensor> auxiliary = {};  ///< Further outputs that only the training loss uses.
};

/// What add_scores() needs of one pass. It is kept until the step's last pass and the optimizer are done.
using Outcome = std::vector<at::Tensor>;

struct DataFacts {
  std::string id;  ///< A checksum, which a checkpoint's must equal.
  std::int64_t train_samples = 0;
  std::int64_t test_samples = 0;
  std::string checksum = {};  ///< Of every byte, where `id` only samples the data.
};

/// One rank's share of an evaluation.
struct Evaluation {
  double samples = 0;
  std::vector<double> sums = {};  ///< Over the samples, for each of the schema's metrics.
  double load_s = 0;
};

/// What is trained: the data, the model, the loss and the metrics. It never talks to other ranks.
///
/// The stage functions run on the host and launch nothing on the device. The functions from load() to
/// add_scores() only launch work on the device and never wait for it. Whatever differs from step to step
/// reaches them through the staged batch or the pass's random numbers.
class Workload {
 public:
  virtual ~Workload() = default;

  /// The phases, which are training_phases(), and the metrics, one of them the loss, the goal and the unit of
  /// work.
  virtual Schema schema() const = 0;

  /// The config key that sets the goal, for messages.
  virtual std::string goal_key() const = 0;

  virtual const Model& model() const = 0;
  virtual const DataFacts& data() const = 0;

  /// An estimate of the most memory that one pass over `samples` samples takes on the device, beside the
  /// parameters, their 16-bit copies, their gradients and the optimizer's state. An evaluation with that
  /// batch takes no more. `config` may differ from the run's in its precision and activation checkpointing.
  virtual double activation_bytes(std::int64_t /*samples*/, const Config& /*config*/) const { return 0; }

  /// Whether making it ran the model, so that most of the operators' code is already in memory.
  virtual bool has_run_a_pass() const { return false; }

  /// The "model" and the "data" of the "setup" event. Ranks that differ in any of it cannot train together.
  virtual Json describe() const = 0;

  /// The figures of an evaluation for the progress line, such as "test loss 1.204  top-1 57.10%".
  virtual std::string describe_scores(std::span<const double> sums, double samples) const = 0;

  /// A staged batch is valid until the next one of its kind is staged.
  virtual StagedBatch stage_training(std::span<const std::int64_t> indices, std::int64_t epoch) = 0;

  /// With cuda_graphs, the staged tensors have already been copied to the device.
  virtual Batch load(const StagedBatch& staged) = 0;
  virtual ModelOutput forward(const Batch& batch, Random& random) const = 0;

  /// The mean over the batch's samples.
  virtual at::Tensor loss(const ModelOutput& output, const Batch& batch) const = 0;
  virtual Outcome outcome(const ModelOutput& output, const Batch& batch, const at::Tensor& loss) const = 0;

  /// Adds a pass to `scores`, which are score_count() float64 sums on the device.
  virtual void add_scores(const Outcome& outcome, const at::Tensor& scores) const = 0;
  virtual std::int64_t score_count() const = 0;

  /// Once the scores have reached the host, turns them into a sum over the samples for each metric.
  virtual std::vector<double> metric_sums(std::span<const double> scores) const = 0;

  /// Scores a part of the test set, and waits for the device. `train_batch` is a size that is known to fit.
  virtual Evaluation evaluate(Range samples, std::int64_t train_batch) = 0;
};

struct WorkloadContext {
  using Warn = std::function<void(Flaw flaw, const std::string& text)>;

  const Config& config;
  Device& device;
  int workers = 1;
  LoadOptions loading = {};
  Warn warn = [](Flaw, const std::string&) {};  ///< Records a reason to doubt the run's figures.
};

struct WorkloadEntry {
  std::string_view name;
  bool (*trains)(const Config&);  ///< Whether the config's model is one of this workload's.
  void (*check)(const Config&);   ///< Throws for a key that it would ignore, or that contradicts another.
  std::unique_ptr<Workload> (*make)(const WorkloadContext&);
};

const std::vector<WorkloadEntry>& workload_table();

/// Throws unless a workload can train with this config, as far as that shows without reading any file.
void check_workload(const Config& config);

/// Loads the data and builds the model of the first workload in the table that trains the config's model.
std::unique_ptr<Workload> make_workload(const WorkloadContext& context);

}  // namespace lockstep
