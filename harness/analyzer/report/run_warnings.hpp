#pragma once

#include <span>
#include "analyzer/analysis/cases.hpp"
#include "analyzer/analysis/speedup_baselines.hpp"
#include "analyzer/report/table.hpp"
#include "record/run.hpp"

namespace lockstep {

/// Warns of each run that is no result, and says why. Unfinished ones are also named at the end of the lead.
void name_runs_left_out(Table& table, const RunList& runs);

/// "a", "a, b, c", or "a, and 7 more".
std::string name_some(const Names& names);

/// Says, once for each message, which of the runs are to be doubted and why. The kinds of warning that
/// the runs in `warned_of` carry are left out. A warning that distorts the times also ends the table's lead,
/// so call this once that is written.
void add_validity_warnings(Table& table, const RunList& runs, const RunList& warned_of = {});

/// For the column `warnings`: "injected synthetic".
std::string warning_names(const RunList& runs);

/// For people: "an injected delay, synthetic data".
std::string warnings_in_words(const RunList& runs);

// An answer claims no more than the evidence under it.

/// What an answer asserts. Each rests on all that those before it rest on.
enum class Claim : std::uint8_t {
  speed,    ///< How fast whole steps are.
  phases,   ///< Where a step's time goes.
  kernels,  ///< What the GPUs did over a whole trace.
};

/// Why the runs cannot bear the claim, as "3 steps ...". Empty if they can.
std::string doubt_about(const RunList& runs, Claim claim);

/// Begins the lead with "Cannot tell" and the reason, if there is one. `runs` are those that it rests on.
void open_with_doubts(Table& table, const RunList& runs, Claim claim);

/// The runs with the most workers, which an answer about several runs opens with.
RunList largest_runs(const RunList& runs);

// What `speedup`, `explain` and the report say about a run's baseline.

std::string_view name_of(Basis basis);

/// Says why a run has no baseline, and how to get one. It asks for no run that the job could not make, such
/// as one of a sharded model on a single worker.
class BaselineAdvice {
 public:
  explicit BaselineAdvice(const RunList& finished);
  std::string operator()(const NoBaseline& missing) const;

 private:
  std::map<std::pair<std::string, std::string>, std::set<int>> counts_;  ///< By back end and workload.
};

/// Warns of each setting that makes a speedup more than the workers' doing.
void warn_of_unlike_baseline(Table& table, const std::string& run_name,
                             const std::vector<Difference>& unlike);

/// The same as a sentence to append to a finding, with a space before it. Empty without such settings.
std::string unlike_baseline_note(const std::vector<Difference>& unlike);

void warn_of_sharded_baseline(Table& table, const Run& run);

/// Accounts for both queues of each run on GPUs, and gives it the warning `launch_bound` if they wait for
/// their hosts. Every run passes through here before it is analysed. The warning advises only what none of
/// the runs has tried.
void check_for_launch_bound(std::span<Run> runs);

}  // namespace lockstep
