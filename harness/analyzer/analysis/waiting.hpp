// The last rank to arrive at a collective waits for nobody, so the shortest time over its members is the
// transfer, and the rest is waiting. That needs neither a barrier nor a common clock.

#pragma once

#include "record/run.hpp"

namespace lockstep {

/// The steps that every rank recorded, less the warm-up, in rising order.
StepNumbers common_steady_steps(const Run& run);

/// Ranks that meet again and again: a group in its collectives, or two of its ranks in their messages.
struct Channel {
  std::string group;
  std::vector<int> ranks;           ///< Sorted. Empty stands for all.
  int sender = MessagePeers::none;  ///< Of messages that go one way.

  auto operator<=>(const Channel&) const = default;
};

/// A rank's collectives in some steps, in an order that all members of a channel share.
std::map<Channel, std::vector<Collective>> calls_by_channel(const Run& run, const Worker& worker,
                                                            const StepNumbers& steps);

/// All the collectives of one channel, in that order.
struct Meetings {
  std::vector<std::pair<std::int64_t, std::int64_t>> steps_and_sequences = {};
  std::vector<double> transfer_s = {};
  std::map<std::size_t, double> longest_s = {};  ///< Of the all-to-alls among them, by their place.
  std::vector<std::size_t> members = {};         ///< Places in Run::ranks.

  /// For messages that go one way: each as its two ends recorded it.
  std::vector<Collective> sends = {};
  std::vector<Collective> receives = {};
};

using MeetingsByChannel = std::map<Channel, Meetings>;

/// The axis of the layout that a call serves. Nothing for a group that spans several, as the world may.
std::optional<LayoutAxis> axis_of(const Run& run, const Channel& channel, Op op);

/// The time in which collectives held up a steady step. Of those that run beside compute, such as prefetched
/// gathers, only the transfer that holds up all of the channel's ranks counts as such.
struct Waiting {
  struct Total {
    double count = 0;
    double seconds = 0;
  };
  using Transfers = std::map<std::tuple<std::size_t, Op, double>, Total>;

  double transfer_s = 0;                     ///< The mean over ranks.
  std::vector<double> rank_transfer_s = {};  ///< By rank, as is the next.
  std::vector<double> wait_s = {};
  Transfers transfers =
      {};  ///< The first rank's whole transfers, hidden or not, by its group, operation and bytes.

  struct Split {
    double wait_s = 0;
    double transfer_s = 0;
  };
  /// By rank and the name of a LayoutAxis, for a job that splits its model. The rest is under "".
  std::vector<std::map<std::string_view, Split>> by_axis = {};

  /// The transfer that lengthens the step: that of the rank which the others wait for, less any that passes
  /// while a slower host issues further work.
  double critical_transfer_s = 0;
};

/// Fills `channels` too. Nothing if a rank's records are missing, or if it sends to one rank while it
/// receives from another, as in gossip.
std::optional<Waiting> split_waiting(const Run& run, const StepNumbers& steps, MeetingsByChannel& channels);

}  // namespace lockstep
