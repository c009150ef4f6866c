// Gloo's events do not name their process group. A group has two threads of its own, though, and the groups'
// threads start in the order of the groups. This tries each way to match those, and keeps one that the ranks'
// traces bear out.

#include <algorithm>
#include <cmath>

#include "analyzer/formats/profiler/trace_run.hpp"
#include "record/find_mesh.hpp"

namespace lockstep::profiler {
namespace {

constexpr std::size_t most_matched_groups = 10;

/// Calls `visit(call, clues)` for each call whose group is unknown, either the messages or the others.
template <class Visit>
void for_each_unplaced(RankTrace& trace, bool messages, const Visit& visit) {
  for (TracedStep& step : trace.steps) {
    for (std::size_t at = 0; at < step.clues.size(); ++at) {
      if (step.clues[at].is_unplaced && (step.collectives[at].op == Op::exchange) == messages)
        visit(step.collectives[at], step.clues[at]);
    }
  }
}

void place_call(RankTrace& trace, const ProcessGroup& group, Collective& call, CallClues& clues) {
  call.group = std::ranges::find(trace.groups, group) - trace.groups.begin();
  if (call.group == trace.groups.size()) trace.groups.push_back(group);
  clues.is_unplaced = false;
}

/// Whether each send has its receive, if all went through each rank's group in this place.
bool messages_fit(const Cycle& cycle, std::size_t place) {
  std::map<std::pair<int, int>, std::array<bool, 2>> ends;
  bool fits = true;
  for (const auto& [rank, trace] : cycle) {
    for_each_unplaced(*trace, true, [&](const Collective& /*call*/, const CallClues& clues) {
      const std::optional<int> peer = peer_in(trace->declared[place].group, *trace, clues.peer_in_group);
      const bool sends = clues.direction == CollectiveFacts::Direction::send;
      fits = fits && peer;
      if (peer) ends[sends ? std::pair(rank, *peer) : std::pair(*peer, rank)].at(sends ? 0 : 1) = true;
    });
  }
  return fits && std::ranges::all_of(ends, [](const auto& each) { return each.second[0] && each.second[1]; });
}

/// A group that is named for the pipeline goes first. Gives the place of the one that was taken.
std::optional<std::size_t> place_messages(const Cycle& cycle) {
  const std::vector<DeclaredGroup>& declared = cycle.begin()->second->declared;
  bool has_messages = false;
  for_each_unplaced(*cycle.begin()->second, true,
                    [&](const Collective&, const CallClues&) { has_messages = true; });
  std::optional<std::size_t> chosen;
  for (std::size_t place = 0; has_messages && place < declared.size(); ++place) {
    if ((!chosen || axis_named(declared[place].description) == Axis::pipeline) && messages_fit(cycle, place))
      chosen = place;
  }
  for (const auto& [rank, trace] : chosen ? cycle : Cycle()) {
    for_each_unplaced(*trace, true, [&](Collective& call, CallClues& clues) {
      const ProcessGroup& group = trace->declared[chosen.value_or(0)].group;
      call.peers = peers_of(clues.direction, peer_in(group, *trace, clues.peer_in_group));
      place_call(*trace, group, call, clues);
    });
  }
  return chosen;
}

/// By thread, the number of its pair.
using ThreadPairs = std::map<std::uint64_t, std::size_t>;

ThreadPairs pairs_of_threads(RankTrace& trace) {
  ThreadPairs pairs;
  for_each_unplaced(trace, false, [&](const Collective&, const CallClues& clues) { pairs[clues.thread]; });
  std::size_t count = 0;
  for (auto& [thread, pair] : pairs) pair = count++ / 2;
  return pairs;
}

/// Whether the members of each group ran the same collectives at the same times, if the pairs of threads are
/// those of the groups in these `places`.
bool collectives_fit(const Cycle& cycle, const std::map<int, ThreadPairs>& pairs,
                     const std::vector<std::size_t>& places) {
  constexpr double clock_error_s = 1e-3;
  struct Meeting {
    Op op;
    double last_start_s = -HUGE_VAL;
    double first_end_s = HUGE_VAL;
    std::int64_t absent = 0;
  };
  std::map<std::tuple<std::size_t, std::vector<int>, std::int64_t, int>, Meeting> meetings;
  bool fits = true;
  for (const auto& [rank, trace] : cycle) {
    std::map<std::pair<std::size_t, std::int64_t>, int> counts;
    for_each_unplaced(*trace, false, [&](const Collective& call, const CallClues& clues) {
      const std::size_t place = places.at(pairs.at(rank).at(clues.thread));
      const std::vector<int>& ranks = trace->declared[place].group.ranks;
      Meeting& meeting =
          meetings
              .try_emplace(
                  {place, ranks, call.step, counts[{place, call.step}]++},
                  Meeting{.op = call.op, .absent = ranks.empty() ? trace->workers : std::ssize(ranks)})
              .first->second;
      meeting.last_start_s = std::max(meeting.last_start_s, trace->start_unix_s + call.enqueue_s);
      meeting.first_end_s = std::min(meeting.first_end_s, trace->start_unix_s + call.end_s);
      --meeting.absent;
      fits = fits && meeting.op == call.op &&
             (call.op == Op::broadcast || meeting.last_start_s <= meeting.first_end_s + clock_error_s);
    });
  }
  return fits && std::ranges::all_of(meetings, [](const auto& each) { return each.second.absent == 0; });
}

/// Ranks that keep step with each other fit several ways. The likeliest leaves out the group of the messages,
/// and then the default group, which many jobs use only to start.
void place_collectives(const Cycle& cycle, std::optional<std::size_t> of_messages) {
  std::map<int, ThreadPairs> pairs;
  for (const auto& [rank, trace] : cycle) pairs[rank] = pairs_of_threads(*trace);
  const std::size_t threads = pairs.begin()->second.size();
  if (threads % 2 == 1 ||
      std::ranges::any_of(pairs, [&](const auto& each) { return each.second.size() != threads; }))
    return;
  const std::size_t groups = cycle.begin()->second->declared.size();
  std::multimap<std::pair<bool, bool>, std::vector<std::size_t>> fitting;
  for (unsigned chosen = 0; chosen < 1U << groups; ++chosen) {
    std::vector<std::size_t> places;
    for (std::size_t place = 0; place < groups; ++place) {
      if ((chosen >> place & 1U) != 0) places.push_back(place);
    }
    if (2 * places.size() == threads && collectives_fit(cycle, pairs, places))
      fitting.emplace(std::pair(std::ranges::count(places, of_messages) > 0, (chosen & 1U) != 0), places);
  }
  if (fitting.empty()) return;
  const auto& [unlikeliness, places] = *fitting.begin();
  const std::vector<DeclaredGroup>& first = cycle.begin()->second->declared;
  const auto ranks_at = [&](std::size_t place) { return first[place].group.ranks; };
  for (const auto& [other_unlikeliness, other] : fitting) {
    if (other_unlikeliness == unlikeliness && !std::ranges::equal(other, places, {}, ranks_at, ranks_at))
      return;
  }
  for (const auto& [rank, trace] : cycle) {
    for_each_unplaced(*trace, false, [&](Collective& call, CallClues& clues) {
      place_call(*trace, trace->declared[places.at(pairs[rank].at(clues.thread))].group, call, clues);
    });
  }
}

}  // namespace

void find_gloo_groups(const Cycle& cycle) {
  const RankTrace& first = *cycle.begin()->second;
  const auto is_unlike = [&](const auto& entry) {
    return entry.second->declared.size() != first.declared.size();
  };
  if (first.backend != "gloo" || std::ssize(cycle) != first.workers ||
      first.declared.size() > most_matched_groups || std::ranges::any_of(cycle, is_unlike))
    return;
  place_collectives(cycle, place_messages(cycle));
  for (const auto& [rank, trace] : cycle) {
    trace->groups_unknown = std::ranges::any_of(trace->steps, [](const TracedStep& step) {
      return std::ranges::any_of(step.clues, &CallClues::is_unplaced);
    });
  }
}

}  // namespace lockstep::profiler
