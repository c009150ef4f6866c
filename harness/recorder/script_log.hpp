#pragma once

#include <deque>
#include <optional>
#include <set>

#include "record/step_log.hpp"
#include "record/warning.hpp"
#include "recorder/replay.hpp"
#include "recorder/step_finder.hpp"

namespace lockstep {

/// Writes the steps and evaluations of one rank of a script into its journal.
class ScriptLog : public StepSink {
 public:
  struct Settings {
    double origin_s = 0;    ///< The run's time 0, on the host's monotonic clock.
    double launched_s = 0;  ///< On the same clock.
    double warmup_steps = 0;
    bool asynchronous = false;  ///< Whether a GPU runs behind the host.
    Json setup = {};            ///< The "setup" event, without its seconds.
  };

  ScriptLog(Journal& journal, Schema schema, Settings settings);

  const Schema& schema() const { return schema_; }
  double steps() const { return steps_; }

  /// Marks name routes by the order in which they were added.
  void add_route(Op op, CollectivePurpose purpose, const ProcessGroup& group, int group_size,
                 MessagePeers peers);

  /// Python's garbage collector or a checkpoint has held up the script. It comes before the marks around it.
  struct Pause {
    bool is_checkpoint = false;
    double host_s = 0;
    double seconds = 0;
  };
  void add_pause(const Pause& pause) { pauses_.push_back(pause); }

  /// Forgets the pauses until then.
  void write_checkpoints_until(double host_s, bool in_evaluation);

  /// The step that the script is in, when its optimizers have made that many updates.
  std::int64_t step_after(double updates) const;

  /// Only the first warning of a name is kept.
  void warn(const Warning& warning);
  void warn_of_what_was_never_seen();

  void step(std::span<const Mark> marks, const Instant& end, bool lost_collectives) override;
  void evaluation(std::span<const Mark> marks, const Instant& end) override;
  void test_results(std::span<const Mark> marks) override;
  void optimizer_unseen() override;

 private:
  void check_for_unseen_evaluation(std::span<const Mark> marks);
  double samples_in(std::span<const Mark> marks);
  void follow_epochs(std::span<const Mark> marks);

  Journal& journal_;
  Schema schema_;
  Settings settings_;
  StepLog log_;
  StepReplay replay_;
  std::vector<Route> routes_;
  std::set<std::string> warned_;
  std::set<MarkKind> seen_;
  std::optional<double> least_inferences_;  ///< In a pass, of any step so far.
  std::deque<double> read_ahead_;           ///< The sizes of batches that are loaded, and not yet trained on.
  std::optional<double> training_loader_;
  Json evaluation_;  ///< The event of one whose results may still come.
  std::deque<Pause> pauses_;
  double steps_ = 0;
  double updates_ = 0;  ///< In those steps.
  double epoch_ = 1;
  double steps_since_warmup_ = 0;
  bool evaluated_ = false;  ///< Since the last step.
};

}  // namespace lockstep
