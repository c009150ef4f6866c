#include "comm/c10d_group.hpp"

namespace lockstep {
namespace {

void exchange_on(c10d::Backend& group, const Operation& operation) {
  std::vector<at::Tensor> input = {operation.input};
  std::vector<at::Tensor> output = {operation.output};
  std::vector<c10::intrusive_ptr<c10d::Work>> works;
  // NCCL deadlocks on a ring of sends unless each rank's send and receive are one group.
  const bool grouped = operation.input.defined() && operation.output.defined() && operation.input.is_cuda();
  if (grouped) group.startCoalescing();
  if (operation.output.defined()) works.push_back(group.recv(output, operation.from, 0));
  if (operation.input.defined()) works.push_back(group.send(input, operation.to, 0));
  if (grouped) works = {group.endCoalescing()};
  for (const auto& work : works) work->wait();
}

}  // namespace

void execute_on(c10d::Backend& group, const Operation& operation) {
  at::Tensor input = operation.input;
  at::Tensor output = operation.output;
  std::vector<at::Tensor> in_place = {input};
  std::vector<std::int64_t> equal_splits;
  c10d::BroadcastOptions broadcast;
  broadcast.rootRank = operation.from;
  switch (operation.op) {
    case Op::all_reduce:
      group.allreduce(in_place)->wait();
      break;
    case Op::all_gather:
      group._allgather_base(output, input)->wait();
      break;
    case Op::reduce_scatter:
      group._reduce_scatter_base(output, input)->wait();
      break;
    case Op::broadcast:
      group.broadcast(in_place, broadcast)->wait();
      break;
    case Op::all_to_all:
      group.alltoall_base(output, input, equal_splits, equal_splits)->wait();
      break;
    case Op::exchange:
      exchange_on(group, operation);
      break;
  }
}

}  // namespace lockstep
