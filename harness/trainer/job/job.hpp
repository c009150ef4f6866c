#pragma once

#include <atomic>

#include "record/journal_claim.hpp"
#include "record/run.hpp"
#include "trainer/job/resumption.hpp"
#include "trainer/job/stall_notes.hpp"

namespace lockstep {

struct Request {
  Config config;
  fs::path output;
  bool resume = false;
  double launched_s = 0;                                  ///< On the steady clock.
  std::function<std::string(const Run&)> summarize = {};  ///< What rank 0 prints once the archive is written.
};

/// One rank's part in one launch, from placement to the archive.
class Job {
 public:
  Job(Session& session, Request request);
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  ~Job() { session_.watchdog().on_abort(nullptr); }

  /// Returns the exit status. What all ranks share is thrown as an AgreedError.
  int run();

  /// Records a failure that is this rank's alone, and ends all ranks.
  [[noreturn]] void abort(const std::exception& error);

 private:
  void place();
  void connect();
  bool already_complete() const;
  void open_journal();
  void record_start();
  void record_absence(const std::string& reason);
  std::optional<Stop> perform();
  std::optional<Stop> rehearse(const std::string& where);
  void save_weights();
  void finish(RankPosition::Fate fate, const std::string& error, int signal = 0);
  void pack();
  void withdraw();
  void remove_empty_folders();

  Session& session_;
  Request request_;
  Config& config_;
  std::vector<RankHardware> rank_hardware_;
  Placement placement_;
  bool flushes_denormals_ = false;
  Layout layout_;
  std::string run_id_;
  Device cpu_;
  std::unique_ptr<Device> gpu_;
  std::optional<Resumption> resumption_;
  std::unique_ptr<Communicator> host_;
  std::unique_ptr<Communicator> gpu_group_;
  std::optional<JournalClaim> claim_;
  std::unique_ptr<Journal> journal_;
  std::optional<StallNotes> stall_notes_;
  std::unique_ptr<TaskContext> task_;
  std::unique_ptr<Trainer> trainer_;
  std::string fingerprint_;
  std::atomic<bool> finished_ = false;
};

}  // namespace lockstep
