#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <optional>

#include "core/error.hpp"
#include "core/periodic.hpp"
#include "record/rank_position.hpp"
#include "trainer/comm/store.hpp"

namespace lockstep {

/// An error's own words, without LibTorch's backtrace.
std::string brief_message(const std::exception& error);

/// The same, with a remedy where memory has run out. Our own errors are left whole.
std::string explain_failure(const std::exception& error);

/// Why the ranks stop before their end.
struct Stop {
  int status;
  std::string reason;
};

/// Carries heartbeats and stop requests through the store, on a thread of its own. It ends the process
/// when a peer falls silent or fails, since the main thread may be in a call that cannot time out.
class Watchdog {
 public:
  static constexpr const char* world = "world";

  /// Starts the clock: unless watch() follows within the timeout, the process ends.
  Watchdog(int rank, int size, double timeout_s);
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;
  ~Watchdog() { retire(); }

  void watch(Store store);
  void name_hosts(std::vector<std::string> hosts);
  void retire();

  /// Called with the reason just before the watchdog ends the process.
  void on_abort(std::function<void(const std::string&)> last_words);

  /// `note` may give a line to print after the reason. It is told whether this rank prints that reason.
  using Note = std::function<std::string(const std::string& reason, bool speaking)>;
  void add_note(Note note);

  /// From now on SIGTERM, SIGINT and SIGUSR1 ask for a stop instead of ending the process.
  static void catch_signals();
  void request_stop(const Stop& stop);

  /// Asked before each step. All ranks get their stop before the same step, yet none waits for
  /// another until a stop has been requested.
  std::optional<Stop> stop_before(std::int64_t step);

  /// Whether this rank has heard that a stop is coming.
  bool stopping();

  /// The rank whose silence is ending the job, if that is why it ends.
  std::optional<int> lost_rank() const;

  /// Ends every rank, with one message and one exit status.
  [[noreturn]] void abort(const std::string& reason, int status = exit_status::failed);

  /// The same for a failed collective, after a look at whose heartbeat has ended.
  [[noreturn]] void abort_for_peer(const std::string& symptom);

  /// The same for a failure that is this rank's own.
  [[noreturn]] void abort_for_own(const std::string& failure) { abort(describe(rank_) + ": " + failure); }

  /// The same for a collective that has timed out, after a look at who is not in it.
  [[noreturn]] void abort_for_stall();

  /// Starts a count for a group of these ranks of the world, and returns its name for count_collective().
  std::string join_group(std::vector<int> world_ranks);

  /// Counts a call that every member of a group makes. In a stall, the member that holds up the others has
  /// made fewer than they have.
  void count_collective(const std::string& group = world);

  /// How many calls this rank has made in each group, in which step it is, and whether it is waiting.
  RankPosition position();

  /// Marks a wait for other ranks, which may last the timeout at most. Waits may nest and overlap.
  class Waiting {
   public:
    explicit Waiting(Watchdog& watchdog);
    Waiting(const Waiting&) = delete;
    Waiting& operator=(const Waiting&) = delete;
    ~Waiting();

   private:
    Watchdog& watchdog_;
  };

 private:
  struct Beat {
    std::int64_t count = 0;
    bool waiting = false;
    std::map<std::string, std::int64_t> collectives = {{world, 0}};  ///< By group.

    /// Whether this rank has begun a collective that `other` belongs in, but has not reached.
    bool is_ahead_of(const Beat& other) const;
  };

  void tick();
  void note_lost(int rank);
  void check_own_pulse();
  void agree_on_stop();
  Beat beat_of(int rank);
  std::string describe(int rank);
  std::optional<int> find_silent_rank();
  std::vector<int> ranks_behind_stall();
  std::string describe_stall();
  [[noreturn]] void end(const std::string& reason, bool speak, int status = exit_status::failed);

  /// With the reason and the status that the first rank to abort has left in the store.
  [[noreturn]] void end_as_told();

  int rank_;
  int size_;
  double timeout_s_;
  Store store_;
  std::int64_t beats_ = 0;
  std::int64_t neighbour_beats_ = 0;
  double neighbour_heard_s_ = 0;
  bool stop_posted_ = false;
  std::atomic<bool> connected_ = false;
  std::atomic<double> deadline_s_;
  std::atomic<int> waits_ = 0;
  std::atomic<double> waiting_since_s_ = 0;  ///< When a wait last began or ended.
  std::atomic<int> lost_rank_ = -1;
  std::atomic<bool> first_to_abort_ = false;

  std::mutex mutex_;
  std::mutex ending_;
  std::condition_variable decided_;
  std::vector<std::string> hosts_;
  std::function<void(const std::string&)> last_words_;
  Note note_;
  std::string failure_;
  std::map<std::string, std::int64_t> collectives_ = {{world, 0}};
  std::map<std::string, std::vector<int>> members_;
  std::int64_t begun_ = 0;
  std::optional<Stop> requested_;
  std::optional<std::int64_t> proposal_;
  std::optional<std::pair<std::int64_t, Stop>> decision_;

  std::optional<Periodic> sentinel_;
  std::optional<Periodic> heart_;
};

}  // namespace lockstep
