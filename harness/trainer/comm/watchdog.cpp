#include "trainer/comm/watchdog.hpp"

#include <c10/util/Exception.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <set>

#include "core/checksum.hpp"
#include "core/error.hpp"
#include "core/text.hpp"
#include "core/time.hpp"

namespace lockstep {
namespace {

constexpr double beat_period_s = 0.25;
constexpr double grace_s = 2;

std::atomic<int> caught_signal = 0;

std::string rank_key(const char* kind, int rank) { return fmt::format("{}/{}", kind, rank); }

}  // namespace

std::string brief_message(const std::exception& error) {
  const auto* from_torch = dynamic_cast<const c10::Error*>(&error);
  std::string_view text = trim(from_torch != nullptr ? from_torch->what_without_backtrace() : error.what());
  // TorchScript's messages begin with a traceback, and Gloo's with a place in its source.
  if (text.starts_with("The following operation failed")) text.remove_prefix(text.rfind('\n') + 1);
  if (text.starts_with('[') && text.find("] ") != std::string_view::npos)
    text.remove_prefix(text.find("] ") + 2);
  return std::string(text.substr(0, text.find('\n')));
}

std::string explain_failure(const std::exception& error) {
  if (dynamic_cast<const Error*>(&error) != nullptr) return error.what();
  std::string message = brief_message(error);
  const bool on_gpu = dynamic_cast<const c10::OutOfMemoryError*>(&error) != nullptr ||
                      message.find("CUDA out of memory") != std::string::npos;
  const bool on_host = dynamic_cast<const std::bad_alloc*>(&error) != nullptr ||
                       message.find("can't allocate memory") != std::string::npos;
  if (!on_gpu && !on_host) return message;
  return fmt::format(
      "out of {}memory; lower train.batch_size and raise train.accumulate, use precision bf16, or put fewer "
      "ranks on each {}",
      on_host ? "" : "GPU ", on_host ? "host" : "GPU");
}

Watchdog::Watchdog(int rank, int size, double timeout_s)
    : rank_(rank),
      size_(size),
      timeout_s_(timeout_s),
      deadline_s_(monotonic_seconds() + timeout_s + grace_s) {
  if (size > 1) sentinel_.emplace(beat_period_s, [this] { check_own_pulse(); });
}

void Watchdog::watch(Store store) {
  store_ = std::move(store);
  put_text(*store_, rank_key("beat", rank_), "0 0");
  neighbour_heard_s_ = monotonic_seconds();
  deadline_s_ = neighbour_heard_s_ + timeout_s_ + grace_s;
  connected_ = true;
  heart_.emplace(beat_period_s, [this] {
    try {
      tick();
    } catch (const std::exception&) {
      note_lost(0);
      end(fmt::format("lost the connection to {}, which has ended or been cut off", describe(0)), true);
    }
  });
}

void Watchdog::retire() {
  heart_.reset();
  sentinel_.reset();
}

void Watchdog::name_hosts(std::vector<std::string> hosts) {
  const std::scoped_lock lock(mutex_);
  hosts_ = std::move(hosts);
}

void Watchdog::on_abort(std::function<void(const std::string&)> last_words) {
  const std::scoped_lock lock(ending_);
  last_words_ = std::move(last_words);
}

void Watchdog::add_note(Note note) {
  const std::scoped_lock lock(ending_);
  note_ = std::move(note);
}

std::optional<int> Watchdog::lost_rank() const {
  const int rank = lost_rank_;
  return rank < 0 ? std::nullopt : std::optional(rank);
}

/// The first one stands, since the store goes too once the job ends.
void Watchdog::note_lost(int rank) {
  int none = -1;
  lost_rank_.compare_exchange_strong(none, rank);
}

std::string Watchdog::describe(int rank) {
  const std::scoped_lock lock(mutex_);
  return fmt::format("rank {}{}", rank,
                     hosts_.empty() ? "" : " on " + hosts_.at(static_cast<std::size_t>(rank)));
}

Watchdog::Waiting::Waiting(Watchdog& watchdog) : watchdog_(watchdog) {
  watchdog.waiting_since_s_ = monotonic_seconds();
  ++watchdog.waits_;
}

Watchdog::Waiting::~Waiting() {
  if (--watchdog_.waits_ > 0) watchdog_.waiting_since_s_ = monotonic_seconds();
}

Watchdog::Beat Watchdog::beat_of(int rank) {
  if (!store_->check({rank_key("beat", rank)})) return {.count = -1};
  const std::vector<std::string> parts = split(get_text(*store_, rank_key("beat", rank)), ' ');
  Beat beat{std::stoll(parts.at(0)), parts.at(1) == "1"};
  for (std::size_t at = 2; at + 1 < parts.size(); at += 2)
    beat.collectives[parts[at]] = std::stoll(parts[at + 1]);
  return beat;
}

bool Watchdog::Beat::is_ahead_of(const Beat& other) const {
  return std::ranges::any_of(collectives, [&](const auto& own) {
    const auto theirs = other.collectives.find(own.first);
    return theirs != other.collectives.end() && theirs->second < own.second;
  });
}

/// Groups with the same members may share a count, since each member makes the calls of them all.
std::string Watchdog::join_group(std::vector<int> world_ranks) {
  std::ranges::sort(world_ranks);
  const std::string group = fmt::format("{:08x}", crc32_of(std::span<const int>(world_ranks)));
  const std::scoped_lock lock(mutex_);
  members_[group] = std::move(world_ranks);
  return collectives_.emplace(group, 0).first->first;
}

RankPosition Watchdog::position() {
  const std::scoped_lock lock(mutex_);
  RankPosition position{.is_waiting = waits_ > 0, .step = std::max<std::int64_t>(0, begun_ - 1)};
  for (const auto& [group, calls] : collectives_) {
    position.calls.push_back({calls, static_cast<std::uint32_t>(position.kinds.size())});
    position.kinds.push_back({position.groups.size(), "collective"});
    position.groups.push_back({group, "", members_[group], calls});
  }
  return position;
}

void Watchdog::count_collective(const std::string& group) {
  const std::scoped_lock lock(mutex_);
  ++collectives_.at(group);
}

/// Each rank checks only the next rank's heartbeat, so the store's load is linear in the number of ranks.
void Watchdog::tick() {
  const bool waiting = waits_ > 0;
  const double waiting_since_s = waiting_since_s_;
  std::string beat = fmt::format("{} {:d}", ++beats_, waiting);
  {
    const std::scoped_lock lock(mutex_);
    for (const auto& [group, calls] : collectives_) beat += fmt::format(" {} {}", group, calls);
  }
  put_text(*store_, rank_key("beat", rank_), beat);
  if (store_->check({"abort"})) end_as_told();
  agree_on_stop();
  if (size_ == 1) return;

  const int neighbour = (rank_ + 1) % size_;
  const std::int64_t count = beat_of(neighbour).count;
  const double now_s = monotonic_seconds();
  deadline_s_ = now_s + timeout_s_ + grace_s;
  if (count > neighbour_beats_) neighbour_heard_s_ = now_s;
  neighbour_beats_ = std::max(neighbour_beats_, count);
  if (now_s - neighbour_heard_s_ > timeout_s_) {
    note_lost(neighbour);
    abort(count < 0
              ? fmt::format(
                    "rank {} did not connect within {} s; check that it was started, and its own output",
                    neighbour, timeout_s_)
              : fmt::format("{} has been silent for {} s: it was killed, is frozen or is cut off",
                            describe(neighbour), timeout_s_));
  }
  if (waiting && now_s - waiting_since_s > timeout_s_ + grace_s) abort(describe_stall());
}

/// A frozen store blocks the heartbeat thread itself, so a second thread watches that one.
void Watchdog::check_own_pulse() {
  if (monotonic_seconds() < deadline_s_) return;
  std::unique_lock lock(mutex_);
  const std::string failure = failure_;
  lock.unlock();
  if (!failure.empty()) end(failure, true);
  note_lost(0);
  end(connected_ ? fmt::format("{} has been silent for {} s: it is frozen, or rank {} is cut off from it",
                               describe(0), timeout_s_, rank_)
                 : fmt::format("rank {} could not join the others within {} s: rank 0 or another did not "
                               "start, or cannot be reached",
                               rank_, timeout_s_),
      true);
}

/// Follows the waits from this rank to the members of its groups that have made fewer calls, and on through
/// their groups, to the ranks that are ahead of nobody. The counts are needed because a rank that is not
/// known to wait may still be a victim: its host can be held up in a kernel launch, behind a collective.
std::vector<int> Watchdog::ranks_behind_stall() {
  std::vector<Beat> beats;
  beats.reserve(static_cast<std::size_t>(size_));
  for (int rank = 0; rank < size_; ++rank) beats.push_back(beat_of(rank));
  std::set<int> awaited;
  for (std::vector<int> unvisited = {rank_}; !unvisited.empty();) {
    const Beat& waiter = beats[unvisited.back()];
    unvisited.pop_back();
    for (int rank = 0; rank < size_; ++rank) {
      if (waiter.is_ahead_of(beats[rank]) && awaited.insert(rank).second) unvisited.push_back(rank);
    }
  }
  std::vector<int> behind;
  for (int rank = 0; rank < size_; ++rank) {
    // A wait that is not counted, such as for a connection or a lone receive, may be for any rank.
    if (beats[rank].waiting || (!awaited.empty() && !awaited.contains(rank))) continue;
    if (std::ranges::none_of(beats, [&](const Beat& other) { return beats[rank].is_ahead_of(other); }))
      behind.push_back(rank);
  }
  return behind;
}

std::string Watchdog::describe_stall() {
  std::vector<std::string> suspects;
  for (const int rank : ranks_behind_stall()) suspects.push_back(describe(rank));
  if (!suspects.empty() && std::ssize(suspects) < size_) {
    constexpr std::size_t most_named = 4;
    if (suspects.size() > most_named) {
      suspects[most_named - 1] = fmt::format("one of {} others", suspects.size() - most_named + 1);
      suspects.resize(most_named);
    }
    return fmt::format(
        "{} is alive but has kept the others waiting for {} s; raise timeout_s if a step can take that long",
        join(suspects, " or "), timeout_s_);
  }
  return fmt::format(
      "a collective has not ended after {} s although every rank is in it; check the network, or raise "
      "timeout_s",
      timeout_s_);
}

std::optional<int> Watchdog::find_silent_rank() {
  try {
    std::vector<std::int64_t> counts;
    counts.reserve(static_cast<std::size_t>(size_));
    for (int rank = 0; rank < size_; ++rank) counts.push_back(beat_of(rank).count);
    sleep_seconds(5 * beat_period_s);
    for (int rank = 0; rank < size_; ++rank) {
      if (rank != rank_ && beat_of(rank).count == counts[static_cast<std::size_t>(rank)]) return rank;
    }
  } catch (const std::exception&) {
    return 0;  // The store lives in rank 0.
  }
  return std::nullopt;
}

void Watchdog::abort_for_peer(const std::string& symptom) {
  const std::optional<int> silent = find_silent_rank();
  if (silent) note_lost(*silent);
  abort(silent ? fmt::format("{} has ended or been cut off ({})", describe(*silent),
                             symptom.substr(0, symptom.find(". ")))
               : fmt::format("{}: {}", describe(rank_), symptom));
}

void Watchdog::abort_for_stall() {
  const std::optional<int> silent = find_silent_rank();
  if (silent) note_lost(*silent);
  std::string reason =
      fmt::format("{} has ended or been cut off (a collective timed out)", describe(silent.value_or(0)));
  try {
    if (!silent) reason = describe_stall();
  } catch (const std::exception&) {
    abort(reason);  // The store has gone, and rank 0 with it.
  }
  abort(reason);
}

void Watchdog::abort(const std::string& reason, int status) {
  {
    const std::scoped_lock lock(mutex_);
    failure_ = reason;
  }
  deadline_s_ = monotonic_seconds() + grace_s;
  try {
    if (!store_ || store_->add("aborters", 1) == 1) {
      first_to_abort_ = true;  // Our own heartbeat thread may see the key first, and end the process.
      if (store_) put_text(*store_, "abort", fmt::format("{} {} {}", status, lost_rank_.load(), reason));
      end(reason, true, status);
    }
    end_as_told();
  } catch (const std::exception&) {
    end(reason, true, status);
  }
}

void Watchdog::end_as_told() {
  const std::string told = get_text(*store_, "abort");
  const std::string after_status = told.substr(told.find(' ') + 1);
  lost_rank_ = std::stoi(after_status);
  end(after_status.substr(after_status.find(' ') + 1), false, std::stoi(told));
}

void Watchdog::end(const std::string& reason, bool speak, int status) {
  ending_.lock();  // Never unlocked: the first thread to come here ends the process.
  if (last_words_) last_words_(reason);
  // Other launchers keep each rank's output apart, so there every rank has to say it.
  const bool merged = process_variable("OMPI_COMM_WORLD_RANK") || process_variable("PMI_RANK") ||
                      process_variable("SLURM_PROCID");
  speak = speak || first_to_abort_ || !merged;
  if (speak) fmt::print(stderr, "harness: error: {}\n", reason);
  if (const std::string note = note_ ? note_(reason, speak) : ""; !note.empty())
    fmt::print(stderr, "harness: note: {}: {}\n", describe(rank_), note);
  // The others need a moment to learn why, before the store goes or the launcher kills them.
  if (size_ > 1) sleep_seconds((rank_ == 0 ? 4 : 3) * beat_period_s);
  _exit(status);
}

void Watchdog::catch_signals() {
  struct sigaction action{};
  action.sa_handler = [](int number) {
    // A second Ctrl-C ends the process at once, without a checkpoint.
    if (caught_signal.exchange(number) == SIGINT && number == SIGINT)
      _exit(exit_status::signal_base + number);
  };
  action.sa_flags = SA_RESTART;
  for (const int number : {SIGTERM, SIGINT, SIGUSR1}) sigaction(number, &action, nullptr);
}

void Watchdog::request_stop(const Stop& stop) {
  const std::scoped_lock lock(mutex_);
  if (!requested_) requested_ = stop;
}

/// Each rank proposes the number of steps that it has begun, and begins no more until all have
/// proposed. The greatest proposal is then a step that every rank can reach and none has passed.
void Watchdog::agree_on_stop() {
  if (const int number = caught_signal; number != 0) {
    request_stop({exit_status::signal_base + number,
                  fmt::format("stopped by signal {} ({})", number, strsignal(number))});
  }
  std::unique_lock lock(mutex_);
  const std::optional<Stop> requested = requested_;
  const bool proposed = proposal_.has_value();
  if (decision_) return;
  lock.unlock();

  if (requested && !std::exchange(stop_posted_, true) && store_->add("stoppers", 1) == 1) {
    put_text(*store_, "stop", fmt::format("{} {}", requested->status, requested->reason));
  }
  if (!proposed) {
    if (!store_->check({"stop"})) return;
    lock.lock();
    const std::int64_t proposal = proposal_.emplace(begun_);
    lock.unlock();
    put_text(*store_, rank_key("proposal", rank_), std::to_string(proposal));
    if (store_->add("proposals", 1) == size_) {
      std::int64_t last = 0;
      for (int rank = 0; rank < size_; ++rank)
        last = std::max<std::int64_t>(last, std::stoll(get_text(*store_, rank_key("proposal", rank))));
      put_text(*store_, "decision", std::to_string(last));
    }
  }
  if (!store_->check({"decision"})) return;
  const std::int64_t last = std::stoll(get_text(*store_, "decision"));
  const std::string stop = get_text(*store_, "stop");
  lock.lock();
  decision_.emplace(last, Stop{std::stoi(stop), stop.substr(stop.find(' ') + 1)});
  decided_.notify_all();
}

bool Watchdog::stopping() {
  const std::scoped_lock lock(mutex_);
  return proposal_.has_value();
}

std::optional<Stop> Watchdog::stop_before(std::int64_t step) {
  std::unique_lock lock(mutex_);
  decided_.wait(lock, [this] { return !proposal_ || decision_; });
  if (decision_ && step >= decision_->first) return decision_->second;
  begun_ = step + 1;
  return std::nullopt;
}

}  // namespace lockstep
