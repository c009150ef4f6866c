// One file of the profiler, reduced to what a Run needs. Its size no longer grows with the operators.

#pragma once

#include "analyzer/formats/profiler/host_steps.hpp"
#include "record/timeline.hpp"

namespace lockstep::profiler {

using PhaseSeconds = std::array<double, trace_phase_count>;

/// What Gloo says of a call in place of its group.
struct CallClues {
  std::uint64_t thread = 0;
  bool is_unplaced = false;  ///< Whether its group is unknown.
  CollectiveFacts::Direction direction = CollectiveFacts::Direction::none;
  std::optional<int> peer_in_group = {};
};

/// A process group that the rank is in, from distributedInfo.
struct DeclaredGroup {
  ProcessGroup group;
  std::string description = {};  ///< Such as "mesh_tp".
};

/// Points in time are seconds since the trace's first event, on the clock of the device that does the work.
struct TracedStep {
  std::int64_t number = 0;
  bool evaluates = false;
  std::size_t lost_kernels = 0;
  std::optional<double> samples = {};
  double start_s = 0;
  PhaseSeconds phase_s = {};
  PhaseSeconds host_s = {};
  PhaseSeconds issuing_s = {};  ///< That, less the host's waits for the GPU and for collectives.
  double hidden_s = 0;
  double starved_s = 0;  ///< In which the GPU had nothing to run, outside the data loader and collectives.
  std::vector<Interval> intervals = {};
  std::vector<Collective> collectives = {};  ///< Their `group` is a place in RankTrace::groups.
  std::vector<CallClues> clues = {};         ///< One for each of those.
};

struct RankTrace {
  std::string path;
  std::optional<int> rank = {};
  bool rank_is_from_name = false;
  int workers = 0;  ///< 0 when unknown.
  std::string backend = {};
  std::string host = {};
  std::int64_t process = 0;
  double start_unix_s = 0;
  double length_s = 0;

  StepMarks marks = StepMarks::none;
  std::vector<TracedStep> steps = {};
  std::optional<std::int64_t> unfinished_step = {};
  std::vector<ProcessGroup> groups = {};
  std::vector<DeclaredGroup> declared =
      {};  ///< Those of several ranks, in the order in which they were made.
  std::optional<GpuActivity> gpu = {};

  std::string gpu_name = {};
  int visible_gpus = 0;
  std::string nccl_version = {};
  std::string optimizer = {};
  std::size_t parameter_tensors = 0;
  double passes_in_a_step = 0;
  WorkSummary work = {};
  Names costly_options = {};  ///< Those of the profiler that were on, such as with_stack.
  std::size_t events = 0;
  std::size_t badly_timed = 0;
  bool is_sharded = false;
  bool is_replicated = false;
  bool communicates = false;
  bool lacks_kernels = false;   ///< See TracedCollectives.
  bool groups_unknown = false;  ///< Whether the job has sub-groups, and a collective does not name its own.
};

/// The other end of a message, from its `place` in the group. In a group of two, it needs none.
std::optional<int> peer_in(const ProcessGroup& group, const RankTrace& trace, std::optional<int> place);
MessagePeers peers_of(CollectiveFacts::Direction direction, std::optional<int> peer);

/// Nothing if the file is no trace of PyTorch's profiler. Throws an InputError if it is a damaged one.
std::optional<RankTrace> read_rank_trace(const fs::path& path);

}  // namespace lockstep::profiler
