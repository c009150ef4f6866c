#pragma once

#include "record/journal.hpp"
#include "record/run.hpp"

namespace lockstep {

/// Reduces one journal to the worker.json of docs/archive-format.md. `on_chunk` sees the rows pass.
Json summarize_journal(const fs::path& journal, const std::function<void(const Chunk&)>& on_chunk = nullptr);

/// From sums by column, as worker.json has them. `place` is for errors.
Totals totals_from_json(const Json& sums, const Schema& schema, const std::string& place);

/// One rank's worker.json, known to begin with a sound "start" event.
class WorkerSummary {
 public:
  /// `place` is for errors.
  WorkerSummary(Json summary, std::string place);

  int rank() const { return rank_; }
  std::string run_id() const { return text_at(last("start"), "run_id"); }
  const std::string& place() const { return place_; }
  const Json& tables() const { return member(summary_, "tables"); }

  /// Null in format 1, and for a rank that ended before it had built its model.
  const Json& declared_schema() const { return member(summary_, "schema"); }

  /// Whether the order of phases is recorded for every step, which it is not for those of format 1.
  bool records_order() const;

  std::vector<const Json*> events(std::string_view kind) const;

  /// The last event of a kind, or null.
  const Json& last(std::string_view kind) const;

  /// Throws an InputError if this rank declares other phases or metrics than the run's `schema` has.
  Worker to_worker(const Schema& schema) const;

  /// How long the rank's very first step took.
  double first_step_s() const;

 private:
  Json summary_;
  std::string place_;
  int rank_ = 0;
};

/// Builds the run that its workers' summaries describe. Some ranks may be missing.
Run assemble_run(const std::string& path, const std::vector<WorkerSummary>& summaries,
                 const std::shared_ptr<const TableStore>& tables, const std::optional<Mesh>& layout = {});

/// The epochs and the evaluations of a run's ranks, joined. See Run::epochs.
std::vector<Epoch> epochs_of(const Run& run, const WorkerSummary& first_rank);

/// Sets the run's total time, step time, throughput and phases from its ranks' totals.
void add_figures(Run& run);

/// Sets Run::status, with its reason and its warnings, and Run::course.
void add_ending(Run& run, const std::vector<const WorkerSummary*>& ranks);

/// For a run whose journals are still being written.
void mark_alive(Run& run);

/// These two need the rest of the run's head, the first rank's "start" event, and its "setup" event.
Setup setup_of(const Run& run, const Json& start, const Json& built);
Identity identity_of(const Run& run, const Json& start, const Json& built);

/// What a config, by dotted key, says of a run's Setup.
Setup setup_in_config(const Json& config);

/// Joins the "trial" events with every rank's "trials" table.
std::vector<Trial> recorded_trials(const std::vector<const WorkerSummary*>& ranks, int workers,
                                   const TableStore& tables);

/// Sets Run::disturbed, with its warning, if other processes took more than a tenth of the processor time
/// that a launch of the harness wanted. docs/methods.md has the rule. `ranks` are in the order of Run::ranks.
void check_for_disturbance(Run& run, const std::vector<const WorkerSummary*>& ranks);

}  // namespace lockstep
