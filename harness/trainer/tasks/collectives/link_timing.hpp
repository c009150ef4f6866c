// Times one link between two ranks.

#pragma once

#include "trainer/launch/pairing.hpp"
#include "trainer/tasks/task_context.hpp"

namespace lockstep {

/// One end of a link. The two ends talk through a part of the store that is theirs alone.
class LinkEnd {
 public:
  LinkEnd(const Store& round, const LinkTurn& turn, int rank);

  /// Gives the other end this text, and returns its text.
  std::string trade(const std::string& text);

  int place;  ///< 0 or 1.
  int peer;
  Store store;

 private:
  int trades_ = 0;
};

/// One direction of a link. Only the sender's times are of use.
struct Transfers {
  std::int64_t bytes = 0;
  std::vector<double> seconds = {};  ///< Of a message and a one-byte answer, as the mean over each stretch.
  bool wrong_values = false;
};

struct LinkTimes {
  std::vector<double> round_trips_s = {};
  std::array<Transfers, 2> from = {};  ///< By the sender's place.
  double carried_bytes = 0;
};

/// Both ends call it. `other` is the peer's rank in `group`.
LinkTimes time_link(LinkEnd& end, Communicator& group, Device& device, int other,
                    const CollectivesConfig& config);

}  // namespace lockstep
