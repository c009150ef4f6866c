// Where a rank stood when its records end. The recorder, the harness and PyTorch's flight recorder each give
// this, and `analyzer diagnose` works out from it who held up whom.

#pragma once

#include <optional>
#include <vector>

#include "core/json.hpp"
#include "core/names.hpp"
#include "record/collective.hpp"

namespace lockstep {

/// Ranks that number their calls alike: a process group, or the two ends of the messages in one direction.
struct CallGroup {
  std::string name;
  std::string description = {};  ///< For people, such as "mesh_tp".
  std::vector<int> ranks = {};   ///< Empty for all.
  std::int64_t issued = 0;       ///< The number of this rank's last call.
};

/// What several calls have in common.
struct IssuedKind {
  std::size_t group = 0;  ///< A place in RankPosition::groups.
  std::string op = {};
  std::string arguments = {};  ///< Only those that all members must agree on, such as "1024 bytes".
  MessagePeers peers = {};

  bool is_message() const { return peers != MessagePeers(); }
  auto operator<=>(const IssuedKind&) const = default;
};

struct IssuedCall {
  /// A journal knows only that a call was `issued`. It cannot have finished before all members issued it.
  enum class State : std::uint8_t { issued, queued, started, finished };

  std::int64_t number = 0;  ///< Within its group, from 1. 0 where the source does not number it.
  std::uint32_t kind = 0;   ///< A place in RankPosition::kinds.
  State state = State::issued;

  bool is_pending() const { return state == State::queued || state == State::started; }
};

struct RankPosition {
  enum class Fate : std::uint8_t {
    dumped,    ///< Only its calls are known.
    stalled,   ///< It is alive, but has made no progress for long.
    finished,  ///< It left its training without an error.
    failed,    ///< With an error of its own.
    let_down,  ///< With an error that only says that a peer has gone or has not come.
    killed,
  };

  Fate fate = Fate::dumped;
  bool was_stalled = false;         ///< Also if it has ended since.
  bool is_frozen = false;           ///< As by SIGSTOP.
  bool is_waiting = false;          ///< Whether it was seen within a collective, or a wait for one.
  int signal = 0;                   ///< That killed it, if that is known.
  std::optional<int> accuses = {};  ///< The rank whose silence the harness's watchdog ended the job for.
  std::string error = {};

  std::optional<std::int64_t> step = {};       ///< The one that it did not finish.
  std::optional<double> progress_unix_s = {};  ///< When it last made any.
  std::optional<double> unix_s = {};           ///< When it was found so.
  Names stack = {};                            ///< Python's, with the innermost frame first.

  std::vector<CallGroup> groups = {};
  std::vector<IssuedKind> kinds = {};
  std::vector<IssuedCall> calls = {};  ///< Its latest, in the order in which it issued them.

  const IssuedKind& kind_of(const IssuedCall& call) const { return kinds[call.kind]; }
  const CallGroup& group_of(const IssuedCall& call) const { return groups[kind_of(call).group]; }
};

/// A journal's "position" event, and the way back. That throws an InputError for a damaged one.
Json position_event(const RankPosition& position);
RankPosition position_from_event(const Json& event, int workers, const std::string& place);

/// Adds a frame outside those of `stack`, unless it is the recorder's or only passes a call on. Folders may
/// hold a user's name, so they are left out. False once the stack is whole.
bool add_frame(Names& stack, std::string_view file, std::int64_t line, std::string_view function);

/// Tells a stall from a step that is merely long. All times are on one clock.
class StallClock {
 public:
  enum class Change : std::uint8_t { none, stalled, resumed };

  /// `progress` is any count that moves while the rank works, and `steps` how many it has done.
  Change look(double now_s, double progress, double steps);

  bool is_stalled() const { return is_stalled_; }
  double progress_s() const { return progress_s_; }

 private:
  double progress_ = -1;
  double progress_s_ = 0;
  double steps_ = -1;
  double steps_s_ = 0;
  double step_s_ = 0;
  double longest_pause_s_ = 0;
  double steps_at_stall_ = 0;
  std::optional<double> stirred_s_;
  bool is_stalled_ = false;
};

}  // namespace lockstep
