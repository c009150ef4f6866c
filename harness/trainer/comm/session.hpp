#pragma once

#include <functional>

#include "core/error.hpp"
#include "core/json.hpp"
#include "core/names.hpp"
#include "trainer/comm/watchdog.hpp"
#include "trainer/launch/network.hpp"

namespace lockstep {

/// An error that every rank throws at the same point, so that one reports it and all leave together.
class AgreedError : public Error {
 public:
  using Error::Error;
};

/// The ranks of one launch, joined through a key-value store. It carries small messages, outside
/// the timed steps, and works the same under every launcher and backend.
class Session {
 public:
  Session(Launch launch, double timeout_s, const std::string& interface);

  int rank() const { return launch_.rank; }
  int size() const { return launch_.size; }
  double timeout_s() const { return timeout_s_; }
  const Launch& launch() const { return launch_; }
  Watchdog& watchdog() { return watchdog_; }

  /// Each rank's host, or nothing for a rank that has not connected. Any thread may ask.
  Names connected_hosts() const;

  /// Every rank's value, by rank.
  std::vector<Json> all_gather(const Json& own);

  /// Returns once every rank has called it.
  void barrier() { all_gather(Json()); }

  /// Runs `work` on every rank. If it throws on any, all throw one AgreedError.
  void agree(const std::function<void()>& work);

  /// Lets one rank wait, without a limit, until another calls announce() with the same word.
  void announce(const std::string& word) { put_text(*rendezvous_.main, "word/" + word, "1"); }
  void await(const std::string& word) { get_text(*rendezvous_.main, "word/" + word); }

  /// A prefix for such words that no earlier call has given. Every rank must call it.
  std::string unique_prefix() { return fmt::format("{}/", uses_++); }

  /// Chooses the interface that peers reach this rank on. `wanted` may be empty.
  void choose_interface(const std::string& wanted, bool one_host);
  const Interface& interface() const { return interface_; }
  bool interface_was_named() const { return interface_was_named_; }

  /// A part of the store that no earlier group has used.
  Store fresh_store();

  /// Disconnects from the other ranks. Rank 0 goes last, because it serves the store.
  void leave();

 private:
  Launch launch_;
  double timeout_s_;
  Watchdog watchdog_;
  Rendezvous rendezvous_;
  Interface interface_;
  bool interface_was_named_ = false;
  int uses_ = 0;
};

}  // namespace lockstep
