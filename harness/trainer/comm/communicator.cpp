#include "trainer/comm/communicator.hpp"

#include <ATen/ops/tensor.h>
#include <c10/util/Exception.h>

#include <algorithm>

#include "core/time.hpp"
#include "trainer/comm/watchdog.hpp"

namespace lockstep {

Communicator::Communicator(std::unique_ptr<Backend> backend, Device& device, int rank, int size,
                           Watchdog* watchdog)
    : backend_(std::move(backend)),
      rank_(rank),
      size_(size),
      watchdog_group_(Watchdog::world),
      shared_(std::make_shared<Shared>(device, watchdog)) {}

template <class Call>
void Communicator::call_backend(std::string_view what, const Call& call) {
  std::optional<Watchdog::Waiting> waiting;
  if (shared_->watchdog != nullptr) waiting.emplace(*shared_->watchdog);
  try {
    call();
  } catch (const c10::OutOfMemoryError&) {
    throw;
  } catch (const std::exception& error) {
    throw PeerError("{}{} failed: {}", what,
                    group_ == 0 ? "" : fmt::format(" in the group '{}'", groups()[group_].name),
                    brief_message(error));
  }
}

std::unique_ptr<Communicator> Communicator::split(int color, int key, const std::string& name) {
  if (color < no_color)
    throw RunError("the group '{}' has the color {}; give one of 0 or more, or no_color", name, color);
  if (std::ranges::count(groups(), name, &ProcessGroup::name) > 0)
    throw RunError("this rank is already in a group named '{}'; give each split its own name", name);
  if (shared_->timer != nullptr)
    throw RunError("the group '{}' was split off within the timed steps; split before the first step", name);

  const Subgroup members = agree_on_members(color, key);
  std::unique_ptr<Backend> backend;
  call_backend("split", [&] { backend = backend_->split(members); });
  if (color == no_color) return nullptr;

  auto group =
      std::make_unique<Communicator>(std::move(backend), shared_->device, members.rank, members.size());
  group->shared_ = shared_;
  group->group_ = static_cast<int>(groups().size());
  if (shared_->watchdog != nullptr)
    group->watchdog_group_ = shared_->watchdog->join_group(members.world_ranks);
  shared_->groups.push_back({name, members.world_ranks});
  return group;
}

Subgroup Communicator::agree_on_members(int color, int key) {
  const at::Tensor own = at::tensor({color, key}, at::kInt).to(shared_->device.where());
  const at::Tensor all = own.new_empty({2 * std::int64_t{size_}});
  execute({Op::all_gather, own, all});
  shared_->device.synchronize();  // The watchdog knows of this wait, but not of the one in the copy below.
  const at::Tensor on_host = all.cpu().view({size_, 2});
  const auto given = on_host.accessor<int, 2>();

  Subgroup members{.label = fmt::format("split/{}/{}", splits_++, color), .color = color};
  if (color == no_color) return members;
  std::vector<std::pair<int, int>> keys_and_ranks;
  for (int rank = 0; rank < size_; ++rank) {
    if (given[rank][0] == color) keys_and_ranks.emplace_back(given[rank][1], rank);
  }
  std::ranges::sort(keys_and_ranks);
  for (const auto& [their_key, rank] : keys_and_ranks) {
    if (rank == rank_) members.rank = members.size();
    members.world_ranks.push_back(group_ == 0 ? rank : groups()[group_].ranks.at(rank));
  }
  return members;
}

void Communicator::run(const Operation& operation, CollectivePurpose purpose, int bucket) {
  PhaseTimer* timer = shared_->timer;
  if (timer == nullptr) return execute(operation);
  const Lane* lane = Lane::current();
  std::optional<PhaseTimer::Blocked> blocked;
  if (lane == nullptr) blocked.emplace(*timer);
  const auto peer = [&](const at::Tensor& message, int rank) {
    if (operation.op != Op::exchange || !message.defined()) return MessagePeers::none;
    return group_ == 0 ? rank : groups()[group_].ranks.at(rank);
  };
  const std::size_t span = timer->open_span(
      {.op = operation.op,
       .purpose = purpose,
       .group = group_,
       .bucket = bucket,
       .peers = {peer(operation.input, operation.to), peer(operation.output, operation.from)},
       .sequence = sequence_++,
       .bytes = operation.bytes(),
       .sent_bytes = operation.sent_bytes(rank_, size_),
       .enqueue_s = lane != nullptr ? lane->enqueued_s() : monotonic_seconds()});
  execute(operation);
  timer->close_span(span);
}

void Communicator::execute(const Operation& operation) {
  // One worker is the baseline of every speedup, so its steps skip staging and the backend's overhead.
  if (size_ == 1 && shared_->timer != nullptr) {
    if (operation.output.defined() && !operation.offset_in_place()) operation.output.copy_(operation.input);
    return;
  }
  const bool on_all_members =
      operation.op != Op::exchange || (operation.input.defined() && operation.output.defined());
  call_backend(name_of(operation.op), [&] {
    if (shared_->watchdog != nullptr && on_all_members) shared_->watchdog->count_collective(watchdog_group_);
    backend_->execute(operation);
  });
}

Handle Communicator::start(std::function<void()> job) {
  if (!shared_->lane) shared_->lane.emplace(shared_->device);
  return shared_->lane->start(std::move(job), shared_->timer);
}

void Communicator::timed(Span::Kind kind, int bucket, const std::function<void()>& work) {
  PhaseTimer* timer = shared_->timer;
  if (timer == nullptr) return work();
  const std::size_t span = timer->open_span({.kind = kind, .group = group_, .bucket = bucket});
  work();
  timer->close_span(span);
}

}  // namespace lockstep
