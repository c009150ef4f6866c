#include "record/step_graph.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

namespace lockstep {

std::size_t RankWriter::add(StepOperation operation) {
  operation.rank = rank_;
  operations_.push_back(operation);
  return (operation.lane == 0 ? last_computed_ : last_started_) = operations_.size() - 1;
}

std::size_t RankWriter::start(StepOperation operation) {
  operation.after = last_computed_;
  return add(operation);
}

std::size_t RankWriter::start(std::size_t subject, double amount) {
  return start({.kind = StepOperation::Kind::collective, .lane = 1, .subject = subject, .amount = amount});
}

void RankWriter::run(std::size_t subject, double amount) {
  add({.kind = StepOperation::Kind::collective,
       .after = last_started_,
       .subject = subject,
       .amount = amount});
}

StepGraph::StepGraph(std::vector<StepOperation> operations) : operations_(std::move(operations)) {
  constexpr std::size_t none = StepOperation::none;
  const std::size_t count = operations_.size();
  // An operation that meets nobody is a meeting of its own. The meetings that wait for one are a linked list.
  std::vector<std::size_t> first_member;
  std::vector<std::size_t> next_member(count, none);
  std::vector<std::size_t> unmet(count);
  std::vector<std::size_t> first_waiter(count, none);
  std::vector<std::pair<std::size_t, std::size_t>> waiters;
  std::vector<std::size_t> leaders;
  std::map<std::pair<int, int>, std::size_t> last_on_lane;
  for (std::size_t at = 0; at < count; ++at) {
    const StepOperation& each = operations_[at];
    ranks_ = std::max(ranks_, each.rank + 1);
    previous_.push_back(
        std::exchange(last_on_lane.try_emplace({each.rank, each.lane}, none).first->second, at));
    std::size_t leader = at;
    if (each.meeting != none) {
      first_member.resize(std::max(first_member.size(), each.meeting + 1), none);
      leader = first_member[each.meeting] = std::min(first_member[each.meeting], at);
    }
    if (leader == at) leaders.push_back(at);
    if (leader != at) next_member[at] = std::exchange(next_member[leader], at);
    for (const std::size_t awaited : {previous_[at], each.after}) {
      if (awaited == none) continue;
      ++unmet[leader];
      waiters.emplace_back(leader, std::exchange(first_waiter.at(awaited), waiters.size()));
    }
  }
  std::erase_if(leaders, [&](std::size_t leader) { return unmet[leader] > 0; });
  for (std::size_t ready = 0; ready < leaders.size(); ++ready) {
    for (std::size_t at = leaders[ready]; at != none; at = next_member[at]) {
      order_.push_back(at);
      for (std::size_t link = first_waiter[at]; link != none; link = waiters[link].second) {
        if (--unmet[waiters[link].first] == 0) leaders.push_back(waiters[link].first);
      }
    }
  }
}

std::vector<double> StepGraph::replay(const Seconds& seconds, std::vector<double> starts_s) const {
  starts_s.resize(ranks_);
  std::vector<double> ends_s(operations_.size(), INFINITY);
  const auto end_of = [&](std::size_t at) { return at == StepOperation::none ? 0 : ends_s[at]; };
  for (std::size_t first = 0, end = 0; first < order_.size(); first = end) {
    const std::size_t meeting = operations_[order_[first]].meeting;
    double start_s = 0;
    do {
      const StepOperation& each = operations_[order_[end]];
      start_s = std::max({start_s, starts_s[each.rank], end_of(previous_[order_[end]]), end_of(each.after)});
    } while (++end < order_.size() && meeting != StepOperation::none &&
             operations_[order_[end]].meeting == meeting);
    for (std::size_t at = first; at < end; ++at) {
      const StepOperation& each = operations_[order_[at]];
      ends_s[order_[at]] = start_s + (each.kind == StepOperation::Kind::wait ? 0 : seconds(each));
    }
  }
  for (std::size_t at = 0; at < operations_.size(); ++at)
    starts_s[operations_[at].rank] = std::max(starts_s[operations_[at].rank], ends_s[at]);
  return starts_s;
}

}  // namespace lockstep
