#pragma once

#include <functional>
#include <map>
#include <variant>

#include "catalog/models.hpp"
#include "record/parallel_job.hpp"
#include "record/plan.hpp"
#include "record/timeline.hpp"
#include "record/warning.hpp"
#include "record/worker.hpp"

namespace lockstep {

/// From the best to the worst. No file holds `running` or `stalled`, which only a live job's journals show.
enum class Status : std::uint8_t { complete, running, stalled, incomplete, failed };

/// The stages that a case passes, in order.
enum class Stage : std::uint8_t {
  listed,
  configured,
  connected,
  model_built,
  first_step,
  finished,
  goal_met
};
constexpr std::array<std::string_view, 7> stage_names = {
    "listed", "configured", "connected", "model built", "first step", "finished", "goal met"};

std::string_view name_of(Status status);
constexpr std::string_view name_of(Stage stage) { return stage_names.at(static_cast<std::size_t>(stage)); }

/// Any name but "complete" and "failed" is `incomplete`.
Status status_named(std::string_view name);

/// The finest level at which a run's phases were timed. Each level includes those before it.
enum class Detail : std::uint8_t {
  none,      ///< No phase was timed, as in a DAWNBench result.
  totals,    ///< Phase times of the whole run.
  epochs,    ///< Each rank's phase times for each epoch.
  steps,     ///< A Timeline, with samples counted, but without the order of phases within a step.
  timeline,  ///< A Timeline with that order.
};

enum class Mode : std::uint8_t { train, test };
constexpr std::string_view name_of(Mode mode) { return mode == Mode::train ? "train" : "test"; }

/// One epoch of training, or one evaluation, over all ranks. An epoch may hold several evaluations.
struct Epoch {
  Mode mode = Mode::train;
  double epoch = 0;
  std::optional<double> samples = {};
  std::vector<std::optional<double>> metrics = {};  ///< Means over the samples; read them with metric().
  std::optional<double> duration_s = {};
  std::optional<double> batch_s = {};     ///< The duration less the time between batches.
  std::optional<double> elapsed_s = {};   ///< Since the first batch ended, with evaluations, as in DAWNBench.
  std::optional<double> train_s = {};     ///< Training time alone, up to here.
  std::optional<std::int64_t> step = {};  ///< Of an evaluation: the number of the step that comes next.
  std::optional<double> progress = {};    ///< The same in epochs, so 2.5 is halfway through the third.
  std::optional<double> trained_samples = {};  ///< All ranks' samples, up to an evaluation.
  bool within_epoch = false;  ///< Whether more of its epoch's steps followed this evaluation.

  /// The epoch's number or, for an evaluation within it, how far training had come.
  double position() const { return within_epoch ? progress.value_or(epoch) : epoch; }

  /// Takes a place in the schema's metrics, as in `epoch.metric(run.schema.metric_with(MetricRole::loss))`.
  std::optional<double> metric(std::optional<std::size_t> index) const {
    return index && *index < metrics.size() ? metrics[*index] : std::nullopt;
  }
};

/// The times of one collective at one size, of one message over a link, or of one operation of a worker.
struct Trial {
  enum class Kind : std::uint8_t { collective, link, compute, copy, host_collective };

  Kind kind = Kind::collective;
  std::string op;
  std::string dtype;
  std::string device;
  double bytes = 0;  ///< Of the whole array, as nccl-tests counts it.
  double flops = 0;
  int rank = 0;  ///< Who sends, computes or copies. For a collective within a host, the host's first rank.
  int peer = 0;
  std::vector<double> seconds;
  std::string card = {};  ///< For a link, the network cards at its ends, where they are known.
  std::string peer_card = {};
  bool averaged = false;  ///< Whether each of `seconds` is a mean of many calls, which hides the slow ones.
  bool wrong_values = false;
};

/// Loss curves, as the mean over ranks, at whatever points the source sampled.
struct Losses {
  std::vector<double> train;
  std::vector<double> test;
};

/// How gradients were aggregated. The defaults describe plain data parallelism.
struct AggregationFacts {
  std::string method = "allreduce";
  bool overlap = false;  ///< The config's key, which the method `overlap` leaves off.
  std::optional<bool> lossy = {};
  std::optional<double> gradient_bytes = {};
  std::optional<double> bucket_mb = {};
  std::optional<double> topk_fraction = {};
  std::optional<double> period = {};
  std::optional<double> powersgd_rank = {};
};

/// The settings that analyses compute with. Text is empty where the source does not say.
struct Setup {
  std::string name = {};  ///< Of the config, or of a leaderboard's entry.
  std::optional<Names> tags = {};
  std::optional<std::int64_t> seed = {};
  std::string device = {};
  std::string precision = {};
  std::string kernels = {};
  std::string machine = {};
  std::optional<int> hosts = {};
  std::optional<int> likely_per_host =
      {};  ///< How many workers to take a host to have had, if `hosts` is unknown.
  std::optional<double> link_gbps = {};  ///< The least nominal rate of any host's link, across several hosts.
  std::optional<int> threads = {};       ///< For each worker.
  double injected_delay_ms = 0;          ///< In each step.
  std::optional<double> batch_size = {};
  std::optional<double> accumulate = {};  ///< The passes in a step.
  bool strong_scaling = false;
  std::optional<double> steps_per_epoch = {};
  AggregationFacts aggregation = {};
  bool cuda_graphs = false;
  Recompute recompute = Recompute::none;
  int vpp = 1;                                  ///< The interleaved chunks of a pipeline stage.
  std::optional<int> micro_batches = {};        ///< Into which a pipeline cuts each pass's batch.
  std::shared_ptr<const ParallelJob> job = {};  ///< Where the source gives the model's whole shape.
  std::optional<double> rehearsed_compute_s = {};
  std::string sharding = {};                    ///< "optimizer" or "full". Empty if nothing is sharded.
  std::optional<double> shard_group_size = {};  ///< How many ranks share one copy. Unset stands for all.
  std::optional<double> peak_flops = {};  ///< What one worker could do in a second, if the user gave it.
};

/// Time outside the steps, and memory. Each is the greatest over ranks.
struct Overheads {
  std::optional<double> setup_s = {};
  std::optional<double> evaluation_s = {};
  std::optional<double> checkpoint_s = {};
  std::optional<double> wall_s = {};  ///< The steps by the host's clock, which checks the phase timer.
  std::optional<double> peak_memory_bytes = {};
  std::optional<double> peak_gpu_bytes = {};
  std::optional<double> idle_memory_bytes = {};      ///< Of the process, before it built its model.
  std::optional<double> memory_estimate_bytes = {};  ///< The expected need on the device, beyond that.
};

/// A launch on the wall clock. Where the harness resumed a run, that is all of its launches.
struct Course {
  struct Resume {
    std::int64_t step = 0;
    double lost_s = 0;  ///< From the checkpoint until training went on from it.
  };

  double began_unix_s = 0;
  std::optional<double> ended_unix_s = {};
  std::optional<std::int64_t> saved_steps = {};  ///< How many were done at the last checkpoint.
  double launcher_s = 0;  ///< How long before `began_unix_s` torchrun, or else Python, was started.
  double saving_in_evaluations_s = 0;
  std::vector<Resume> resumes = {};
};

/// Which launch this is, and its place among the others; see case_rule.hpp. Text is empty where unknown.
struct Attempt {
  std::string run_id = {};
  std::optional<double> last_start_unix_s = {};  ///< Later than the run's start if it was resumed.
  bool accepted = false;  ///< Whether a person has marked it as the gate's new baseline.
  bool swept = false;     ///< Whether a sweep's record names it.
  std::string suite = {};
  std::string date = {};
  std::string case_name = {};
  std::string superseded_by = {};  ///< The path of a later attempt that counts in its place.
  Names in_place_of = {};          ///< The paths of shorter copies of this launch.
};

/// Values by key that tell cases apart. The keys are open-ended, since every config key is one, so they are
/// only compared and listed, by case_rule.hpp and by a table's labels.
struct Identity {
  Json workload = Json::object();  ///< What must be equal before one run may be divided by another.
  Json settings = Json::object();  ///< The workload, and all else that tells one case from another.
};

/// As the source gives them, to be shown, exported and searched by --where. Analyses use Setup instead.
struct AsRecorded {
  Json config = Json::object();
  Json environment = Json::object();
  Json plan = {};                   ///< Read it with recorded_plan().
  bool config_is_complete = false;  ///< Whether the config has every key of the release that wrote it.
};

/// What the recorder left untimed so as not to disturb a script on a GPU. Each includes those before it.
enum class Untimed : std::uint8_t {
  nothing,
  ends,           ///< When collectives ended. The step's wait for them is still known.
  communication,  ///< That wait too, which is then within the other phases.
  phases,         ///< All but whole steps.
};

/// Whose loop it was. No config key applies to a user's script.
enum class Loop : std::uint8_t {
  benchmark,
  recorded_script,
  profiled_script,  ///< Its ranks may have Worker::gpu_activity.
};

struct RunRanks;
struct Slowdowns;

// The kinds of record, each with what only it has.

struct Training {
  Loop loop = Loop::benchmark;
  Detail detail = Detail::none;
  Untimed untimed = Untimed::nothing;

  /// What shares are made of, by the schema's phase: the steady steps where a source tells them apart. It is
  /// empty without any such time, and a phase that the source did not time apart has no value.
  std::vector<std::optional<double>> phase_s = {};
  std::shared_ptr<const Timeline> timeline = {};  ///< There if `detail` is at least Detail::steps.
  std::function<Losses()> sampled_losses =
      {};  ///< Finer than the epochs, and too slow to read before someone asks.
  std::vector<Trial> latency_trials = {};  ///< A rehearsal times the smallest all-reduce before its steps.
  bool launch_bound = false;  ///< Whether a GPU waits for its host in most steps; see Worker::queues.
  mutable std::shared_ptr<const RunRanks> compared = {};  ///< The analyzer keeps its costliest results here.
  mutable std::shared_ptr<const Slowdowns> slowdowns = {};
};

/// Timed collectives, links and single workers.
struct CollectiveTrials {
  std::vector<Trial> trials = {};
  std::string unread = {};  ///< What else in its log may have been a test, but gave no figure.
};

/// A leaderboard's entry, which has only its evaluations, and stands beside entries of other workloads.
struct PublishedEntry {};

struct StepTableRow {
  std::optional<double> sync_s = {};  ///< The part of Run::step_s that communication held up.
  bool out_of_memory = false;
};

/// A tool's finished statistics, in the shape of fairchem's reports: {measurement: {metric: {statistic:
/// number}}}.
struct GivenStatistics {
  Json by_measurement;
  bool timed_by_lockstep = false;  ///< Other tools mean something else by CPU time and CUDA time.
};

/// What a job printed about its steps.
struct TrainingLog {
  /// What else took time since the line before.
  enum class Extra : std::uint8_t { nothing, start_up, evaluation, checkpoint };
  struct Line {
    std::int64_t first_step = 0;  ///< From 1, as the log counts.
    std::int64_t last_step = 0;
    double step_s = 0;
    double wall_s = 0;  ///< Since the line before. Newer releases leave the `extra` out of `step_s`.
    Extra extra = Extra::nothing;

    double steps() const { return static_cast<double>(last_step - first_step + 1); }
  };

  /// `stopped` from outside, as by Slurm. Run::error has the words.
  enum class Ending : std::uint8_t { unknown, finished, stopped, hang, crash };

  std::vector<Line> lines = {};
  Extra last_extra = Extra::nothing;  ///< After the last line of a job that finished.
  Ending ending = Ending::unknown;
  std::optional<int> failed_rank = {};
  std::string failed_host = {};
};

/// The dumps of PyTorch's flight recorder. Each rank has only its Worker::position.
struct FlightDumps {};

/// A sweep's note of a launch that left no results.
struct LaunchNote {};

/// One launch, whichever tool recorded it: its kind, and what the tables list for any kind. What a source
/// does not record is absent, never zero.
struct Run {
  std::string path;
  std::string
      source;  ///< The tool, for labels and to keep tools' runs apart. Logic asks for the kind instead.
  std::variant<Training, CollectiveTrials, PublishedEntry, StepTableRow, GivenStatistics, TrainingLog,
               FlightDumps, LaunchNote>
      kind = {};
  Status status = Status::complete;
  Stage stage = Stage::finished;
  std::string error = {};
  std::optional<double> started_unix_s = {};

  std::string model = {};
  std::string backend = {};
  int workers = 0;  ///< 0 when unknown.

  Schema schema = {};
  Setup setup = {};
  ModelFacts model_facts = {};
  Identity identity = {};
  Attempt attempt = {};
  std::optional<Course> course = {};
  AsRecorded recorded = {};
  std::vector<Warning> warnings = {};

  std::vector<Worker> ranks = {};
  std::vector<Epoch> epochs = {};  ///< In the order in which they ended.

  std::optional<double> total_s = {};  ///< Training time, warm-up included; the slowest rank's.
  std::optional<double> samples = {};
  std::optional<double> samples_per_s = {};
  std::optional<double> step_s = {};
  std::optional<double> epoch_s = {};  ///< A steady epoch, for sources that count no samples.
  std::optional<double> time_to_target_s = {};
  std::optional<double> epochs_to_target = {};
  std::optional<double> samples_to_target = {};
  std::optional<double> cost_per_hour = {};
  Overheads overheads = {};
  bool disturbed = false;  ///< Whether other processes took its processors; see disturbance.hpp.
  Names files = {};        ///< What it was read from, if `path` alone does not say.

  bool complete() const { return status == Status::complete; }
  bool is_alive() const { return status == Status::running || status == Status::stalled; }

  /// Whether its step time stands as a result. Few long jobs run to their end, so a log need not.
  bool can_be_judged() const {
    return complete() || (is<TrainingLog>() && step_s && status != Status::failed);
  }
  bool times_only_whole_steps() const { return is<StepTableRow>() || is<TrainingLog>(); }

  template <class Kind>
  bool is() const {
    return std::holds_alternative<Kind>(kind);
  }

  /// A run of another kind reads as one that recorded none of this.
  template <class Kind>
  const Kind& as() const {
    static const Kind nothing{};
    return is<Kind>() ? std::get<Kind>(kind) : nothing;
  }
  const Training& training() const { return as<Training>(); }
  const std::vector<Trial>& trials() const { return as<CollectiveTrials>().trials; }
  const Timeline& timeline() const { return *training().timeline; }
  bool has_steps() const { return training().detail >= Detail::steps; }
  bool is_users_script() const { return training().loop != Loop::benchmark; }
  bool is_profiled() const { return training().loop == Loop::profiled_script; }

  /// The declared one or, for a run that declares none, data parallelism over all its workers.
  Mesh mesh() const;

  /// Makes the sizes of the model's axes settings, so that two layouts are two cases.
  void add_layout_to_identity();

  /// Whether this rank's samples and metrics count. The others of its replica record the same samples.
  bool counts(const Worker& worker) const {
    return !schema.mesh || schema.mesh->speaks_for_replica(worker.place);
  }

  /// Sets `samples` and `samples_per_s` from the ranks' totals and `step_s`, if all ranks are there.
  void add_throughput();

  /// The sets of ranks that do the same work, as places in `ranks`. There is one for each pipeline stage, but
  /// stages of one rank are joined if their layers are the same.
  std::vector<std::vector<std::size_t>> peers() const;

  bool has_goal() const { return schema.goal.has_value(); }
  bool has(Flaw flaw) const;

  /// Sets the status of a run that did not finish, with its warning.
  void mark_unfinished(Status how, std::string why);

  /// One that goes on from another worker count's checkpoint lacks the earlier steps, and so may meet its
  /// goal without a time to it.
  bool met_goal() const;

  /// Whether some evaluation was made before its epoch had ended.
  bool evaluates_within_epochs() const;

  /// Whether the time in communication is known apart from the compute that it may be mixed with.
  bool times_communication() const;

  /// At the last evaluation that has it. Takes a place in the schema's metrics.
  std::optional<double> final_metric(std::optional<std::size_t> index) const;
  std::optional<double> final_accuracy() const {
    return final_metric(schema.metric_with(MetricRole::accuracy));
  }

  /// The sampled curves, or else the epochs' losses.
  Losses loss_curves() const;

  /// Sets the goal, and the time to the first evaluation that meets it.
  void aim_at(const Goal& goal);

  /// The mean over ranks of a figure of their steady or their warm-up steps.
  double steady_mean(const std::function<double(const Totals&)>& figure) const;
  double warmup_mean(const std::function<double(const Totals&)>& figure) const;

  /// What the phases of one role take of the steady steps, as the mean over ranks.
  double steady_role_s(PhaseRole role) const;
  double steady_share(PhaseRole role) const;

  /// Seconds in a phase, as the mean over ranks.
  double steady_phase_s(std::size_t phase) const;
  double warmup_phase_s(std::size_t phase) const;
};

/// Null if the run has no record of that rank.
const Worker* worker_with_rank(const Run& run, int rank);

/// Nothing for a run that did not follow a Plan of ours, or is older than Plans. Throws an InputError if the
/// record of it is damaged.
std::optional<PlanInputs> recorded_plan(const Run& run);

using RunList = std::vector<const Run*>;

}  // namespace lockstep
