// Ranks that entered the same collective with different arguments, and which of them is in the wrong.

#include <algorithm>
#include <ranges>
#include <set>
#include <unordered_map>

#include "analyzer/analysis/incidents/calls.hpp"

namespace lockstep {
namespace {

bool are_alike(const IssuedKind& one, const IssuedKind& other) {
  return one.op == other.op && one.arguments == other.arguments;
}

/// One group's collectives, as the first member that has each recorded it.
struct GroupHistory {
  std::unordered_map<std::int64_t, const IssuedKind*> kinds;
  std::set<std::int64_t> disputed;
  double disputed_share = 1;  ///< How far into some member's calls the first dispute lies.
};

/// The last of the calls that share a number, as those of a batch do, stands for them.
template <class Visit>
void for_each_collective(const Run& run, const Visit& visit) {
  for (const Worker& worker : run.ranks) {
    const std::span<const IssuedCall> calls =
        worker.position ? worker.position->calls : std::span<const IssuedCall>();
    for (std::size_t at = 0; at < calls.size(); ++at) {
      const IssuedKind& kind = worker.position->kind_of(calls[at]);
      const bool goes_on = at + 1 < calls.size() && calls[at + 1].number == calls[at].number &&
                           worker.position->kind_of(calls[at + 1]).group == kind.group;
      if (calls[at].number > 0 && !kind.is_message() && !goes_on) visit(worker, at);
    }
  }
}

/// The group and the number of the earliest call on which its members disagree. Sparse tensors differ in size
/// all along, and that is no fault.
std::optional<std::pair<std::string, std::int64_t>> first_dispute(const Run& run) {
  constexpr std::size_t calls_for_a_habit = 16;
  std::unordered_map<std::string, GroupHistory> groups;
  for_each_collective(run, [&](const Worker& worker, std::size_t at) {
    const NamedCall call = named(worker, worker.position->calls[at]);
    GroupHistory& group = groups[call.group->name];
    if (are_alike(*group.kinds.try_emplace(call.number, call.kind).first->second, *call.kind)) return;
    group.disputed.insert(call.number);
    group.disputed_share = std::min(
        group.disputed_share, static_cast<double>(at) / static_cast<double>(worker.position->calls.size()));
  });
  std::optional<std::tuple<double, std::string, std::int64_t>> first;
  for (const auto& [name, group] : groups) {
    const bool is_habitual = group.disputed.size() > calls_for_a_habit && group.disputed_share < 0.1;
    if (group.disputed.empty() || is_habitual) continue;
    const std::tuple dispute(group.disputed_share, name, *group.disputed.begin());
    if (!first || dispute < *first) first = dispute;
  }
  return first ? std::optional(std::pair(std::get<1>(*first), std::get<2>(*first))) : std::nullopt;
}

/// A rank's calls in the group of `first`, from that one on.
std::vector<const IssuedKind*> kinds_from(const Run& run, const NamedCall& first) {
  const RankPosition& position = worker_with_rank(run, first.rank)->position.value();
  std::vector<const IssuedKind*> kinds;
  for (const IssuedCall& call : position.calls) {
    if (&position.group_of(call) == first.group && call.number >= first.number)
      kinds.push_back(&position.kind_of(call));
  }
  return kinds;
}

/// Whether `other` left out the call `made`, rather than that `made` took the place of its call. Then ranks
/// of other groups make it too, or the two ranks' later calls agree better when they are shifted by one.
bool was_left_out(const Run& run, const NamedCall& made, const NamedCall& other,
                  const std::map<int, NamedCall>& members) {
  const auto is_like_it = [&](const IssuedKind& kind) { return are_alike(kind, *made.kind); };
  for (const Worker& worker : run.ranks) {
    if (worker.position && !members.contains(worker.rank) &&
        std::ranges::any_of(worker.position->kinds, is_like_it))
      return true;
  }
  const std::vector<const IssuedKind*> own = kinds_from(run, made);
  const std::vector<const IssuedKind*> theirs = kinds_from(run, other);
  int lead = 0;
  for (std::size_t at = 1; at < own.size() && at < theirs.size(); ++at)
    lead += (are_alike(*own[at], *theirs[at - 1]) ? 1 : 0) - (are_alike(*own[at], *theirs[at]) ? 1 : 0);
  return lead > 0;
}

}  // namespace

NamedCall named(const Worker& worker, const IssuedCall& call) {
  const RankPosition& position = worker.position.value();
  return {&position.kind_of(call), &position.group_of(call), call.number, worker.rank};
}

Habit habit_before(const RankPosition& position, std::size_t end) {
  const auto back = [&](std::size_t count) { return position.calls[end - 1 - count].kind; };
  // The Z algorithm, from the end.
  std::vector<std::size_t> lengths(end);
  for (std::size_t shift = 1, from = 0, to = 0; shift < end; ++shift) {
    std::size_t& length = lengths[shift] = shift < to ? std::min(to - shift, lengths[shift - from]) : 0;
    while (shift + length < end && back(length) == back(shift + length)) ++length;
    if (shift + length > to) std::tie(from, to) = std::pair(shift, shift + length);
  }
  const auto longest = std::ranges::max_element(lengths);
  return {end == 0 ? 0 : *longest, end - (longest - lengths.begin())};
}

std::vector<int> breakers_of_habit(const std::map<int, std::size_t>& lengths, bool may_have_left_out) {
  const std::size_t least = std::ranges::min(lengths | std::views::values);
  const std::size_t most = std::ranges::max(lengths | std::views::values);
  std::vector<int> breakers;
  std::vector<int> others;
  for (const auto& [rank, length] : lengths)
    (length == least || most <= 2 * least + 1 ? breakers : others).push_back(rank);
  const bool is_left_out =
      may_have_left_out && least == 0 && !others.empty() && others.size() <= breakers.size();
  return is_left_out ? others : breakers;
}

bool find_mismatch(const Run& run, Incident& incident) {
  const auto dispute = first_dispute(run);
  if (!dispute) return false;
  std::map<int, NamedCall> calls;
  std::map<int, std::size_t> habits;
  std::map<std::pair<std::string, std::string>, std::size_t> votes;
  for_each_collective(run, [&](const Worker& worker, std::size_t at) {
    const NamedCall call = named(worker, worker.position->calls[at]);
    if (call.number != dispute->second || call.group->name != dispute->first) return;
    calls[worker.rank] = call;
    habits[worker.rank] = habit_before(*worker.position, at + 1).length;
  });
  for (const auto& [rank, call] : calls) ++votes[{call.kind->op, call.kind->arguments}];
  if (votes.size() < 2) return false;  // A damaged record has one number twice.
  const auto is_outvoted = [&](int rank) {
    return 2 * votes[{calls[rank].kind->op, calls[rank].kind->arguments}] <= calls.size();
  };
  std::vector<int> ranks;
  std::ranges::copy_if(calls | std::views::keys, std::back_inserter(ranks), is_outvoted);
  const auto opposite_of = [&](int rank) {
    return std::ranges::find_if(
               calls, [&](const auto& each) { return !are_alike(*each.second.kind, *calls[rank].kind); })
        ->second;
  };
  if (ranks.size() == calls.size()) {
    const int novice = breakers_of_habit(habits, /*may_have_left_out=*/false).front();
    ranks = breakers_of_habit(habits, was_left_out(run, calls[novice], opposite_of(novice), calls));
  }
  for (const int rank : ranks)
    incident.culprits.push_back({rank, Culprit::Reason::other_call, opposite_of(rank), calls[rank]});
  return true;
}

}  // namespace lockstep
