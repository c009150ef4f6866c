#pragma once

#include "core/time.hpp"
#include "record/journal.hpp"
#include "record/warning.hpp"
#include "trainer/comm/communicator.hpp"
#include "trainer/comm/session.hpp"
#include "trainer/config/config.hpp"

namespace lockstep {

/// What one rank's task works with.
struct TaskContext {
  const Config& config;  ///< With every `auto` resolved.
  Session& session;
  const std::vector<RankHardware>& rank_hardware;
  Device& device;
  Communicator& group;  ///< For the device's tensors.
  Communicator& host;   ///< For the host's; the same one on the CPU.
  Journal& journal;
  double origin_s;  ///< Where the steady clock stood at this rank's time zero.

  /// This rank's time in its records. It runs on through a resume.
  double now_s() const { return monotonic_seconds() - origin_s; }

  /// A line for the person who watches, from rank 0 alone.
  void say(const std::string& line) const {
    if (session.rank() == 0) fmt::print(stderr, "{}\n", line);
  }

  void warn(Flaw flaw, const std::string& text) const {
    journal.event("warning", {{"name", name_of(flaw)}, {"text", text}});
  }

  /// The delay that the config asks of this rank, if any.
  Injection injection(const Schema& schema) const;

  /// Records how far this rank's clock is from rank 0's. Every rank must call it.
  void record_clock_offset() const;
};

/// For each rank, the first rank on its host.
std::vector<int> host_numbers(const std::vector<RankHardware>& ranks);

}  // namespace lockstep
