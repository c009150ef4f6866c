// Who waits for whom, across all groups.

#include <algorithm>
#include <deque>
#include <memory>
#include <ranges>
#include <set>
#include <span>
#include <unordered_map>

#include "analyzer/analysis/incidents/calls.hpp"

namespace lockstep {
namespace {

using Reason = Culprit::Reason;
using State = IssuedCall::State;

/// Each rank and each call that some rank waits in is a node. A rank leads to its calls, and a call to the
/// members that hold it up, so the graph grows with the ranks and not with their square.
class WaitGraph {
 public:
  WaitGraph(const Run& run, bool has_stopped) : run_(run), ranks_(run.workers), edges_(run.workers) {
    for (const Worker& worker : run.ranks) {
      if (!worker.position) continue;
      RankNode& rank = ranks_[worker.rank] = {&worker};
      for (const CallGroup& group : worker.position->groups) rank.issued[group.name] = group.issued;
      const auto pending = std::ranges::find_if(worker.position->calls, &IssuedCall::is_pending);
      if (pending != worker.position->calls.end()) rank.oldest = &*pending;
    }
    for (const Worker& worker : run.ranks) {
      if (worker.position) add_waits_of(worker, has_stopped);
    }
    // Gloo's dump does not show that a call has failed, as the last one with a rank that left no dump may
    // have.
    for (const Worker& worker : run.ranks) {
      if (run.is<FlightDumps>() && edges_[worker.rank].empty()) add_wait_for_silent_ranks(worker);
    }
  }

  std::vector<Culprit> culprits() const {
    std::vector<Culprit> found;
    for (int rank = 0; rank < run_.workers; ++rank) {
      const RankNode& node = ranks_[rank];
      if (node.stuck) {
        found.push_back({rank, Reason::gpu_stuck, node.stuck});
      } else if (!node.awaited.empty() && (edges_[rank].empty() || is_out_of_action(rank))) {
        found.push_back({rank, reason_for(rank), first_missed(rank)});
      }
    }
    // A rank within a collective, or a live one that has yet to notice the stall, is the lesser suspect.
    const auto is_doubtful = [&](const Culprit& each) {
      const RankPosition* own = position_of(each.rank);
      return own != nullptr ? own->is_waiting && !own->is_frozen
                            : run_.is_alive() && worker_with_rank(run_, each.rank) != nullptr;
    };
    if (!std::ranges::all_of(found, is_doubtful)) std::erase_if(found, is_doubtful);
    return found.empty() ? culprits_of_deadlock() : found;
  }

  std::optional<NamedCall> entered_by_all() const { return entered_by_all_; }

 private:
  struct RankNode {
    const Worker* worker = nullptr;  ///< Null without a position.
    std::unordered_map<std::string, std::int64_t> issued = {};
    const IssuedCall* oldest = nullptr;   ///< Of those that a dump shows as unfinished.
    std::vector<NamedCall> awaited = {};  ///< The calls in which others wait for it.
    std::optional<NamedCall> stuck = {};

    std::int64_t issued_in(const std::string& group) const {
      return issued.contains(group) ? issued.at(group) : 0;
    }
  };

  const RankPosition* position_of(int rank) const {
    return ranks_[rank].worker == nullptr ? nullptr : &ranks_[rank].worker->position.value();
  }

  std::span<const IssuedCall> calls_from_oldest(int rank) const {
    const IssuedCall* oldest = ranks_[rank].oldest;
    if (oldest == nullptr) return {};
    return {oldest, std::to_address(position_of(rank)->calls.end())};
  }

  bool is_out_of_action(int rank) const {
    return position_of(rank) == nullptr || position_of(rank)->is_frozen;
  }

  Reason reason_for(int rank) const {
    const RankPosition* own = position_of(rank);
    if (own == nullptr) return Reason::silent;
    if (own->is_frozen) return Reason::frozen;
    return own->fate == RankPosition::Fate::finished ? Reason::left_early : Reason::never_came;
  }

  std::vector<int> members_of(const CallGroup& group) const {
    const auto all = std::views::iota(0, run_.workers);
    return group.ranks.empty() ? std::vector(all.begin(), all.end()) : group.ranks;
  }

  /// What a rank's GPU waits in is its oldest unfinished call. Without states, it may be its last in any
  /// group.
  void add_waits_of(const Worker& worker, bool has_stopped) {
    const RankPosition& position = worker.position.value();
    if (const IssuedCall* oldest = ranks_[worker.rank].oldest) {
      if (oldest->number > 0) return add_collective(worker, *oldest, /*may_be_unfinished=*/true);
      for (const IssuedCall& call : calls_from_oldest(worker.rank)) {
        if (call.number != 0) break;
        if (call.is_pending()) add_message(worker, call);
      }
      return;
    }
    std::set<std::size_t> groups;
    for (const IssuedCall& call : std::views::reverse(position.calls)) {
      if (call.number > 0 && groups.insert(position.kind_of(call).group).second &&
          call.state == State::issued)
        add_collective(worker, call, has_stopped);
    }
  }

  /// A call has finished if any member has gone on from it.
  std::vector<int> silent_members_unless_finished(const NamedCall& call) const {
    std::vector<int> silent;
    for (const int member : members_of(*call.group)) {
      const RankPosition* own = position_of(member);
      if (own == nullptr) {
        silent.push_back(member);
      } else if (ranks_[member].issued_in(call.group->name) >= call.number && !own->calls.empty() &&
                 (own->group_of(own->calls.back()).name != call.group->name ||
                  own->calls.back().number > call.number)) {
        return {};
      }
    }
    return silent;
  }

  void add_wait_for_silent_ranks(const Worker& worker) {
    const RankPosition& position = worker.position.value();
    if (position.calls.empty() || position.calls.back().state != State::issued) return;
    const NamedCall last = named(worker, position.calls.back());
    const auto [known, is_new] = unfinished_.try_emplace({last.group->name, last.number});
    if (is_new) known->second = silent_members_unless_finished(last);
    for (const int member : known->second) {
      edges_[worker.rank].push_back(member);
      if (ranks_[member].awaited.empty()) ranks_[member].awaited.push_back(last);
    }
  }

  /// Of the calls in which others wait for a rank, the one that it would by its habit have made first.
  NamedCall first_missed(int rank) const {
    const std::vector<NamedCall>& awaited = ranks_[rank].awaited;
    const RankPosition* own = position_of(rank);
    if (own == nullptr || awaited.size() == 1) return awaited.front();
    for (std::size_t at = habit_before(*own, own->calls.size()).next; at < own->calls.size(); ++at) {
      const auto found = std::ranges::find(awaited, own->group_of(own->calls[at]).name,
                                           [](const NamedCall& each) { return each.group->name; });
      if (found != awaited.end()) return *found;
    }
    return awaited.front();
  }

  /// Two ranks that are each at a message for the other do not wait for each other, but for the transfer.
  void add_message(const Worker& worker, const IssuedCall& call) {
    const MessagePeers peers = worker.position.value().kind_of(call).peers;
    const int peer = std::max(peers.to, peers.from);
    if (peer == MessagePeers::none) return;
    const MessagePeers counterpart =
        peers.to == peer ? MessagePeers{.from = worker.rank} : MessagePeers{.to = worker.rank};
    for (const IssuedCall& each : calls_from_oldest(peer)) {
      if (each.number != 0) break;
      if (!each.is_pending() || position_of(peer)->kind_of(each).peers != counterpart) continue;
      if (!entered_by_all_) entered_by_all_ = named(worker, call);
      return;
    }
    edges_[worker.rank].push_back(peer);
    ranks_[peer].awaited.push_back(named(worker, call));
  }

  struct Meeting {
    std::size_t node = 0;
    bool someone_finished = false;
    bool someone_started = false;
    bool all_issued = true;
  };

  Meeting meeting_of(const Worker& worker, const IssuedCall& call, bool may_be_unfinished) {
    const CallGroup& group = worker.position.value().group_of(call);
    const auto [known, is_new] = meetings_.try_emplace({group.name, call.number}, Meeting{edges_.size()});
    Meeting& meeting = known->second;
    if (!is_new) return meeting;
    std::vector<std::size_t>& laggards = edges_.emplace_back();
    for (const int member : members_of(group)) {
      RankNode& other = ranks_[member];
      const std::int64_t issued = other.issued_in(group.name);
      const bool is_absent = other.worker == nullptr ? may_be_unfinished : issued < call.number;
      const IssuedCall* own =
          is_absent || other.worker == nullptr ? nullptr : pending_call(member, group.name, call.number);
      meeting.all_issued = meeting.all_issued && !is_absent;
      meeting.someone_started = meeting.someone_started || (own != nullptr && own->state == State::started);
      meeting.someone_finished = meeting.someone_finished || (call.is_pending() && !is_absent &&
                                                              other.worker != nullptr && own == nullptr);
      if (!is_absent && (own == nullptr || own == other.oldest) &&
          (other.worker == nullptr || !is_out_of_action(member)))
        continue;
      laggards.push_back(member);
      other.awaited.push_back(first_not_issued(worker, call, issued));
    }
    if (laggards.empty() && !entered_by_all_ &&
        (call.is_pending() || (worker.position->is_waiting && &call == &worker.position->calls.back())))
      entered_by_all_ = named(worker, call);
    return meeting;
  }

  void add_collective(const Worker& worker, const IssuedCall& call, bool may_be_unfinished) {
    const Meeting meeting = meeting_of(worker, call, may_be_unfinished);
    if (!edges_[meeting.node].empty()) edges_[worker.rank].push_back(meeting.node);
    // No member gets through one of these unless all have done their part.
    const std::string& op = worker.position.value().kind_of(call).op;
    const bool needs_all = op.find("all") != std::string::npos ||
                           op.find("reduce_scatter") != std::string::npos || op == "barrier";
    if (call.is_pending() && meeting.all_issued &&
        ((meeting.someone_finished && needs_all) ||
         (meeting.someone_started && call.state == State::queued && edges_[meeting.node].empty())))
      ranks_[worker.rank].stuck = named(worker, call);
  }

  const IssuedCall* pending_call(int rank, const std::string& group, std::int64_t number) const {
    for (const IssuedCall& call : calls_from_oldest(rank)) {
      if (call.number == number && call.is_pending() && position_of(rank)->group_of(call).name == group)
        return &call;
    }
    return nullptr;
  }

  /// A host runs ahead of its GPU, so the call that another rank missed may be some way back.
  static NamedCall first_not_issued(const Worker& worker, const IssuedCall& call, std::int64_t issued) {
    const RankPosition& position = worker.position.value();
    const auto missed = std::ranges::find_if(position.calls, [&](const IssuedCall& each) {
      return issued > 0 && each.number == issued + 1 &&
             position.kind_of(each).group == position.kind_of(call).group;
    });
    return named(worker, missed == position.calls.end() || missed->number > call.number ? call : *missed);
  }

  /// The ranks that are left when those that nobody waits for are taken away, again and again.
  std::vector<int> ranks_in_cycles() const {
    std::vector<std::size_t> waiters(edges_.size());
    for (const std::vector<std::size_t>& targets : edges_) {
      for (const std::size_t target : targets) ++waiters[target];
    }
    std::deque<std::size_t> unawaited;
    for (std::size_t node = 0; node < edges_.size(); ++node) {
      if (waiters[node] == 0) unawaited.push_back(node);
    }
    for (; !unawaited.empty(); unawaited.pop_front()) {
      for (const std::size_t target : edges_[unawaited.front()]) {
        if (--waiters[target] == 0) unawaited.push_back(target);
      }
    }
    std::vector<int> ranks;
    for (int rank = 0; rank < run_.workers; ++rank) {
      if (waiters[rank] > 0) ranks.push_back(rank);
    }
    return ranks;
  }

  /// A rank that only started a call, and was then seen elsewhere, closes no cycle.
  std::vector<Culprit> culprits_of_deadlock() const {
    std::vector<Culprit> elsewhere;
    std::map<int, std::size_t> habits;
    for (const int rank : ranks_in_cycles()) {
      const RankPosition& own = *position_of(rank);
      if (!own.is_waiting && !own.stack.empty() && own.fate != RankPosition::Fate::dumped)
        elsewhere.push_back({rank, Reason::never_came, first_missed(rank)});
      habits[rank] =
          habit_before(own, ranks_[rank].oldest == nullptr ? own.calls.size()
                                                           : ranks_[rank].oldest - own.calls.data() + 1)
              .length;
    }
    if (habits.empty() || (!elsewhere.empty() && elsewhere.size() < habits.size())) return elsewhere;
    const std::vector<int> breakers = breakers_of_habit(habits, /*may_have_left_out=*/true);
    std::vector<Culprit> found;
    for (const int rank : breakers) {
      const RankNode& node = ranks_[rank];
      found.push_back(
          {rank, breakers.size() < habits.size() ? Reason::other_call : Reason::deadlocked,
           first_missed(rank),
           named(*node.worker,
                 node.oldest != nullptr ? *node.oldest : node.worker->position.value().calls.back())});
    }
    return found;
  }

  const Run& run_;
  std::vector<RankNode> ranks_;
  std::vector<std::vector<std::size_t>> edges_;  ///< The ranks' come first.
  std::map<std::pair<std::string, std::int64_t>, Meeting> meetings_;
  std::map<std::pair<std::string, std::int64_t>, std::vector<int>> unfinished_;
  std::optional<NamedCall> entered_by_all_;
};

}  // namespace

bool follow_waits(const Run& run, bool has_stopped, Incident& incident) {
  const WaitGraph graph(run, has_stopped);
  incident.culprits = graph.culprits();
  if (incident.culprits.empty()) incident.stuck_in = graph.entered_by_all();
  return !incident.culprits.empty() || incident.stuck_in;
}

}  // namespace lockstep
