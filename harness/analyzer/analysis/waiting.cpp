#include "analyzer/analysis/waiting.hpp"

#include <algorithm>
#include <cmath>
#include <mutex>
#include <set>

#include "core/parallel.hpp"
#include "core/stats.hpp"

namespace lockstep {
namespace {

using SecondsByStep = std::map<Channel, std::map<std::int64_t, double>>;

bool is_between_two(const MessagePeers& peers) {
  return peers != MessagePeers() &&
         (peers.to == peers.from || std::min(peers.to, peers.from) == MessagePeers::none);
}

Channel channel_of(const Worker& worker, const Collective& call) {
  const ProcessGroup& group = worker.groups.at(call.group);
  Channel channel{group.name, group.ranks};
  const auto [to, from] = call.peers;
  if (is_between_two(call.peers)) {
    channel.ranks = {worker.rank, std::max(to, from)};
    if (to != from) channel.sender = to == MessagePeers::none ? from : worker.rank;
  }
  std::ranges::sort(channel.ranks);
  channel.ranks.erase(std::ranges::unique(channel.ranks).begin(), channel.ranks.end());
  return channel;
}

std::size_t size_of_channel(const Run& run, const Channel& channel) {
  return channel.ranks.empty() ? run.ranks.size() : channel.ranks.size();
}

/// False if the rank's collectives are not those of the members before it. An exchange with unknown or
/// several peers does not say whom it waited for.
bool add_member(Meetings& meetings, std::size_t size, std::size_t place,
                const std::vector<Collective>& calls) {
  // Ranks may have begun to count at different points of their set-up.
  const auto key = [&](const Collective& call) {
    return std::pair(call.step, call.sequence - calls.front().sequence);
  };
  if (const auto [to, from] = calls.front().peers; to != from && is_between_two(calls.front().peers))
    (to == MessagePeers::none ? meetings.receives : meetings.sends) = calls;
  if (meetings.members.empty()) {
    for (const Collective& call : calls) meetings.steps_and_sequences.push_back(key(call));
    meetings.transfer_s.assign(calls.size(), INFINITY);
  }
  meetings.members.push_back(place);
  if (calls.size() != meetings.transfer_s.size()) return false;
  for (std::size_t at = 0; at < calls.size(); ++at) {
    if (meetings.steps_and_sequences[at] != key(calls[at]) || (calls[at].op == Op::exchange && size > 2))
      return false;
    meetings.transfer_s[at] = std::min(meetings.transfer_s[at], calls[at].seconds());
    if (calls[at].op == Op::all_to_all)
      meetings.longest_s[at] = std::max(meetings.longest_s[at], calls[at].seconds());
  }
  return true;
}

/// A send may end before its data has arrived, or be waited for much later, so it times no transfer. The time
/// from its start to the receive's end does, once the two clocks are aligned. That is done in each step as
/// NTP does it, by taking the quickest message in either direction to have been equally quick.
void time_messages_by_both_ends(MeetingsByChannel& channels) {
  struct Quickest {
    double gap_s = INFINITY;
    double receive_s = INFINITY;
  };
  std::map<std::tuple<int, int, std::int64_t>, Quickest> quickest;  // By sender, receiver and step.
  const auto for_each_message = [&](const auto& visit) {
    for (auto& [channel, meetings] : channels) {
      for (std::size_t at = 0; at < std::min(meetings.sends.size(), meetings.receives.size()); ++at) {
        const Collective& send = meetings.sends[at];
        const Collective& receive = meetings.receives[at];
        visit(quickest[{channel.sender, send.peers.to, send.step}],
              quickest[{send.peers.to, channel.sender, send.step}], receive.end_s - send.start_s, receive,
              meetings.transfer_s[at]);
      }
    }
  };
  for_each_message(
      [](Quickest& own, Quickest& /*back*/, double gap_s, const Collective& receive, double /*transfer_s*/) {
        own = {std::min(own.gap_s, gap_s), std::min(own.receive_s, receive.seconds())};
      });
  for_each_message(
      [](Quickest& own, Quickest& back, double gap_s, const Collective& receive, double& transfer_s) {
        const double least_s =
            std::max(0.0, std::min({(own.gap_s + back.gap_s) / 2, own.receive_s, back.receive_s}));
        if (std::isfinite(back.gap_s)) transfer_s = std::min(receive.seconds(), least_s + gap_s - own.gap_s);
        // A receive that was posted early may have been done long before the step asked for it.
        if (receive.hidden_s > receive.exposed_s())
          transfer_s = std::min(transfer_s, std::max(least_s, receive.exposed_s()));
      });
  for (auto& [channel, meetings] : channels) meetings.sends = meetings.receives = std::vector<Collective>();
}

/// A message is transfer only for the end that it held up. `shared_s` has the transfer of every other
/// channel.
void split_by_axis(const Run& run, const StepNumbers& steps, const MeetingsByChannel& channels,
                   const std::map<Channel, double>& shared_s, Waiting& waiting) {
  const auto count = static_cast<double>(steps.size());
  waiting.by_axis.resize(run.ranks.size());
  for_each_in_parallel(run.ranks.size(), [&](std::size_t place) {
    for (const auto& [channel, calls] : calls_by_channel(run, run.ranks[place], steps)) {
      std::map<Op, Waiting::Split> by_op;
      double own_s = 0;
      for (std::size_t at = 0; at < calls.size(); ++at) {
        const double transfer_s =
            std::min(calls[at].exposed_s(), channels.at(channel).transfer_s[at]) / count;
        by_op[calls[at].op].wait_s += calls[at].exposed_s() / count;
        by_op[calls[at].op].transfer_s += transfer_s;
        own_s += transfer_s;
      }
      const bool is_shared = shared_s.contains(channel);
      if (!is_shared) waiting.rank_transfer_s[place] += own_s;
      for (const auto& [op, own] : by_op) {
        const double transfer_s =
            is_shared && own_s > 0 ? own.transfer_s * shared_s.at(channel) / own_s : own.transfer_s;
        Waiting::Split& split = waiting.by_axis[place][axis_of(run, channel, op).value_or(LayoutAxis()).name];
        split = {split.wait_s + std::max(0.0, own.wait_s - transfer_s), split.transfer_s + transfer_s};
      }
    }
  });
  waiting.transfer_s = mean(waiting.rank_transfer_s);
}

/// By channel and step: how much of the transfers held up the member that they held up least. A step that
/// begins to wait for a collective waits until its end, which is where the transfer lies. Each rank's part is
/// summed over the step before ranks are compared: with prefetching they sit out different collectives. It
/// reads the collectives a second time, since keeping them all could take more memory than there is.
SecondsByStep least_exposed_seconds(const Run& run, const StepNumbers& steps,
                                    const MeetingsByChannel& channels) {
  SecondsByStep least_s;
  std::mutex mutex;
  for_each_in_parallel(run.ranks.size(), [&](std::size_t place) {
    for (const auto& [channel, calls] : calls_by_channel(run, run.ranks[place], steps)) {
      const std::scoped_lock lock(mutex);
      const std::vector<double>& transfer_s = channels.at(channel).transfer_s;
      std::map<std::int64_t, double>& by_step = least_s[channel];
      for (std::size_t at = 0; at < calls.size();) {
        const std::int64_t step = calls[at].step;
        double seconds = 0;
        for (; at < calls.size() && calls[at].step == step; ++at)
          seconds += std::min(calls[at].exposed_s(), transfer_s[at]);
        double& least = by_step.try_emplace(step, seconds).first->second;
        least = std::min(least, seconds);
      }
    }
  });
  return least_s;
}

Waiting::Transfers first_ranks_transfers(const Run& run, const StepNumbers& steps,
                                         const MeetingsByChannel& channels) {
  Waiting::Transfers transfers;
  for (const auto& [channel, calls] : calls_by_channel(run, run.ranks.front(), steps)) {
    for (std::size_t at = 0; at < calls.size(); ++at) {
      Waiting::Total& total =
          transfers[{calls[at].group, calls[at].op, calls[at].bytes > 0 ? calls[at].bytes : 0}];
      // The members of an all-to-all finish far apart, and the last holds up the rest. Only in a rehearsal is
      // that known to be the network's doing.
      const Meetings& meetings = channels.at(channel);
      const bool ends_apart = calls[at].op == Op::all_to_all && run.has(Flaw::rehearsal);
      total = {total.count + 1,
               total.seconds + (ends_apart ? meetings.longest_s.at(at) : meetings.transfer_s[at])};
    }
  }
  return transfers;
}

/// Whether the step records show time in collectives, which the list of collectives must then account for.
bool reports_exposed_time(const Worker& worker) {
  return worker.steady.communication && worker.steady.communication->exposed_s > 0;
}

/// A GPU whose host runs ahead sits out its own spare time in collectives. What a rank loses to the others is
/// only the rest of the step after its host's work, which its steady totals hold.
void wait_on_bounding_queues(const Run& run, Waiting& waiting) {
  for (std::size_t place = 0; place < run.ranks.size(); ++place) {
    const Totals& steady = run.ranks[place].steady;
    waiting.wait_s[place] = steady.communication.value_or(CommunicationTotals()).exposed_s / steady.steps;
  }
  waiting.critical_transfer_s = std::min(waiting.transfer_s, std::ranges::min(waiting.wait_s));
  for (double& seconds : waiting.wait_s) seconds -= waiting.critical_transfer_s;
}

}  // namespace

std::optional<LayoutAxis> axis_of(const Run& run, const Channel& channel, Op op) {
  const Mesh mesh = run.mesh();
  const auto place_of = [&](int rank) {
    const Worker* worker = worker_with_rank(run, rank);
    return worker != nullptr ? worker->place : mesh.place_of(rank);
  };
  std::vector<LayoutAxis> spanned;
  for (const LayoutAxis& each : layout_axes) {
    const auto coordinate = [&](int rank) {
      return each.axis == Axis::replicate ? mesh.replica_of(place_of(rank)) : place_of(rank)[each.axis];
    };
    const bool differs =
        channel.ranks.empty() ? mesh.size_of(each) > 1 : std::ranges::any_of(channel.ranks, [&](int rank) {
          return coordinate(rank) != coordinate(channel.ranks.front());
        });
    if (differs && each.axis == Axis::expert && op == Op::all_to_all) return each;
    if (differs && each.axis != Axis::expert) spanned.push_back(each);
  }
  // Gradients are reduced over the context's ranks along with the replicas.
  if (spanned.size() == 2 && spanned[0].axis == Axis::replicate && spanned[1].axis == Axis::context)
    spanned.pop_back();
  return spanned.size() == 1 ? std::optional(spanned.front()) : std::nullopt;
}

StepNumbers common_steady_steps(const Run& run) {
  if (!run.has_steps() || !run.step_s) return {};
  std::optional<StepNumbers> common;
  std::mutex mutex;
  for_each_in_parallel(run.ranks.size(), [&](std::size_t place) {
    const Steps steps = run.timeline().steps(run.ranks[place].rank);
    StepNumbers steady;
    for (std::size_t row = 0; row < steps.size(); ++row) {
      if (!steps.warmup[row]) steady.push_back(steps.number[row]);
    }
    const std::scoped_lock lock(mutex);
    if (!common) common = steady;
    if (steady != *common)
      std::erase_if(*common, [&](std::int64_t step) { return !std::ranges::binary_search(steady, step); });
  });
  return common.value_or(StepNumbers());
}

std::map<Channel, std::vector<Collective>> calls_by_channel(const Run& run, const Worker& worker,
                                                            const StepNumbers& steps) {
  std::map<Channel, std::vector<Collective>> channels;
  std::map<std::pair<std::size_t, MessagePeers>, std::vector<Collective>*> known;
  for (Collective& call : run.timeline().collectives(worker.rank, among(steps))) {
    std::vector<Collective>*& calls = known[{call.group, call.peers}];
    if (calls == nullptr) calls = &channels[channel_of(worker, call)];
    if (is_between_two(call.peers)) call.sequence = 0;
    calls->push_back(call);
  }
  const auto order = [](const Collective& call) { return std::pair(call.step, call.sequence); };
  for (auto& [channel, calls] : channels) {
    if (!std::ranges::is_sorted(calls, {}, order)) std::ranges::stable_sort(calls, {}, order);
  }
  return channels;
}

std::optional<Waiting> split_waiting(const Run& run, const StepNumbers& steps, MeetingsByChannel& channels) {
  if (steps.empty() || std::ssize(run.ranks) != run.workers || !run.ranks.front().steady.communication)
    return std::nullopt;
  const auto count = static_cast<double>(steps.size());
  Waiting waiting{.rank_transfer_s = std::vector<double>(run.ranks.size()),
                  .wait_s = std::vector<double>(run.ranks.size())};
  std::set<Channel> partly_hidden;
  bool all_meet = true;
  std::mutex mutex;
  for_each_in_parallel(run.ranks.size(), [&](std::size_t place) {
    for (const auto& [channel, calls] : calls_by_channel(run, run.ranks[place], steps)) {
      for (const Collective& call : calls) waiting.wait_s[place] += call.exposed_s() / count;
      const bool hides = std::ranges::any_of(calls, [](const Collective& call) { return call.hidden_s > 0; });
      const std::scoped_lock lock(mutex);
      if (hides) partly_hidden.insert(channel);
      all_meet = all_meet && add_member(channels[channel], size_of_channel(run, channel), place, calls);
    }
  });
  for (const auto& [channel, meetings] : channels)
    all_meet = all_meet && meetings.members.size() == size_of_channel(run, channel);
  if (!all_meet || (channels.empty() && std::ranges::all_of(run.ranks, reports_exposed_time)))
    return std::nullopt;

  time_messages_by_both_ends(channels);
  const bool has_axes = run.mesh().splits_model();
  std::map<Channel, double> shared_s;
  SecondsByStep exposed_s =
      partly_hidden.empty() ? SecondsByStep() : least_exposed_seconds(run, steps, channels);
  for (const auto& [channel, meetings] : channels) {
    if (has_axes && channel.sender != MessagePeers::none) continue;
    double& transfer_s = shared_s[channel];
    if (partly_hidden.contains(channel)) {
      for (const auto& [step, seconds] : exposed_s[channel]) transfer_s += seconds / count;
    } else {
      for (const double seconds : meetings.transfer_s) transfer_s += seconds / count;
    }
    for (const std::size_t place : meetings.members) waiting.rank_transfer_s[place] += transfer_s;
    waiting.transfer_s += transfer_s * (static_cast<double>(meetings.members.size()) / run.workers);
  }
  if (has_axes) split_by_axis(run, steps, channels, shared_s, waiting);
  waiting.transfers = first_ranks_transfers(run, steps, channels);
  for (std::size_t place = 0; place < run.ranks.size(); ++place)
    waiting.wait_s[place] = std::max(0.0, waiting.wait_s[place] - waiting.rank_transfer_s[place]);
  // Ranks of a quick group go on to wait for those of a slow one, and the network is the cause of that too.
  const auto awaited = std::ranges::min_element(waiting.wait_s) - waiting.wait_s.begin();
  waiting.critical_transfer_s = waiting.rank_transfer_s[awaited];
  if (std::ranges::any_of(run.ranks, &Worker::on_host_clock)) wait_on_bounding_queues(run, waiting);
  return waiting;
}

}  // namespace lockstep
