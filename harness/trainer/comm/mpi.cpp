#include <ATen/ops/from_blob.h>
#include <mpi.h>

#include <array>
#include <limits>
#include <span>

#include "core/time.hpp"
#include "trainer/comm/backend.hpp"
#include "trainer/comm/lane.hpp"
#include "trainer/comm/mpi_session.hpp"
#include "trainer/comm/ring.hpp"
#include "trainer/comm/session.hpp"

namespace lockstep {
namespace {

/// MPI has no 16-bit floats. LibTorch adds them, with the processor's vector instructions.
template <at::ScalarType type>
void add_halves(void* addend, void* total, int* count,
                MPI_Datatype* /*datatype*/) {  // NOLINT(readability-non-const-parameter)
  at::from_blob(total, {*count}, type).add_(at::from_blob(addend, {*count}, type));
}

void* address_of(const at::Tensor& tensor) { return tensor.defined() ? tensor.data_ptr() : nullptr; }

int count_in(const at::Tensor& tensor) {
  if (!tensor.defined()) return 0;
  if (tensor.numel() > std::numeric_limits<int>::max())
    throw RunError("MPI takes 2^31 - 1 elements at most; use gloo or nccl");
  return static_cast<int>(tensor.numel());
}

class MpiBackend : public Backend {
 public:
  /// Takes over `group`, unless that is the world.
  MpiBackend(MPI_Comm group, int size, bool one_host) : group_(group), size_(size), one_host_(one_host) {
    check_mpi(MPI_Op_create(add_halves<at::kHalf>, 1, &add_fp16_));
    check_mpi(MPI_Op_create(add_halves<at::kBFloat16>, 1, &add_bf16_));
  }
  MpiBackend(const MpiBackend&) = delete;
  MpiBackend& operator=(const MpiBackend&) = delete;

  ~MpiBackend() override {
    int finished = 0;
    MPI_Finalized(&finished);
    if (finished != 0) return;
    MPI_Op_free(&add_fp16_);
    MPI_Op_free(&add_bf16_);
    if (group_ != MPI_COMM_WORLD) MPI_Comm_free(&group_);
  }

  std::unique_ptr<Backend> split(const Subgroup& members) override {
    MPI_Comm part = MPI_COMM_NULL;
    check_mpi(
        MPI_Comm_split(group_, members.size() == 0 ? MPI_UNDEFINED : members.color, members.rank, &part));
    if (part == MPI_COMM_NULL) return nullptr;
    return std::make_unique<MpiBackend>(part, members.size(), one_host_);
  }

  void execute(const Operation& operation) override {
    if (ran_as_ring(*this, operation)) return;
    const at::Tensor& typed = operation.input.defined() ? operation.input : operation.output;
    MPI_Datatype type = datatype_of(typed);
    MPI_Op sum = sum_of(typed);
    void* in = address_of(operation.input);
    void* out = address_of(operation.output);
    const int count = count_in(operation.input);
    switch (operation.op) {
      case Op::all_reduce:
        if (Lane::current() != nullptr) return all_reduce_politely(operation.input);
        return check_mpi(MPI_Allreduce(MPI_IN_PLACE, in, count, type, sum, group_));
      case Op::all_gather:
        return check_mpi(MPI_Allgather(in, count, type, out, count, type, group_));
      case Op::reduce_scatter:
        return check_mpi(MPI_Reduce_scatter_block(in, out, count / size_, type, sum, group_));
      case Op::broadcast:
        return check_mpi(MPI_Bcast(in, count, type, operation.from, group_));
      case Op::all_to_all:
        return check_mpi(MPI_Alltoall(in, count / size_, type, out, count / size_, type, group_));
      case Op::exchange:
        if (Lane::current() != nullptr && in != nullptr && out != nullptr)
          return exchange_politely(operation);
        return check_mpi(MPI_Sendrecv(
            in, count, type, operation.input.defined() ? operation.to : MPI_PROC_NULL, 0, out,
            count_in(operation.output), type, operation.output.defined() ? operation.from : MPI_PROC_NULL, 0,
            group_, MPI_STATUS_IGNORE));
    }
  }

  Json facts() const override {
    return {{"transport", process_variable("OMPI_MCA_btl") == "self,sm,vader" && one_host_
                              ? "shared memory"
                              : "chosen by MPI"}};
  }

 private:
  static MPI_Datatype datatype_of(const at::Tensor& tensor) {
    switch (tensor.scalar_type()) {
      case at::kFloat:
        return MPI_FLOAT;
      case at::kDouble:
        return MPI_DOUBLE;
      case at::kInt:
        return MPI_INT32_T;
      case at::kLong:
        return MPI_INT64_T;
      case at::kHalf:
      case at::kBFloat16:
        return MPI_UINT16_T;
      case at::kByte:
        return MPI_UINT8_T;
      default:
        throw RunError("the MPI back end cannot carry {}", c10::toString(tensor.scalar_type()));
    }
  }

  MPI_Op sum_of(const at::Tensor& tensor) const {
    if (tensor.scalar_type() == at::kHalf) return add_fp16_;
    return tensor.scalar_type() == at::kBFloat16 ? add_bf16_ : MPI_SUM;
  }

  void all_reduce_politely(const at::Tensor& tensor) const {
    MPI_Request request = MPI_REQUEST_NULL;
    check_mpi(MPI_Iallreduce(MPI_IN_PLACE, tensor.data_ptr(), count_in(tensor), datatype_of(tensor),
                             sum_of(tensor), group_, &request));
    poll({&request, 1});
  }

  void exchange_politely(const Operation& operation) const {
    std::array<MPI_Request, 2> requests = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
    MPI_Datatype type = datatype_of(operation.input);
    check_mpi(MPI_Irecv(operation.output.data_ptr(), count_in(operation.output), type, operation.from, 0,
                        group_, &requests.front()));
    check_mpi(MPI_Isend(operation.input.data_ptr(), count_in(operation.input), type, operation.to, 0, group_,
                        &requests.back()));
    poll(requests);
  }

  /// On the lane, a blocking call would spin, which takes the processor from the model, and a non-blocking
  /// one moves only while MPI is being called. So this polls, with naps while others have work to do.
  static void poll(std::span<MPI_Request> requests) {
    constexpr double nap_s = 100e-6;
    for (int done = 0;;) {
      for (int attempt = 0; attempt < 8 && done == 0; ++attempt)
        check_mpi(
            MPI_Testall(static_cast<int>(requests.size()), requests.data(), &done, MPI_STATUSES_IGNORE));
      if (done != 0) return;
      if (!Lane::current()->awaited()) sleep_seconds(nap_s);
    }
  }

  MPI_Comm group_;
  int size_;
  bool one_host_;
  MPI_Op add_fp16_ = MPI_OP_NULL;
  MPI_Op add_bf16_ = MPI_OP_NULL;
};

}  // namespace

bool mpi_is_compiled() { return true; }

std::unique_ptr<Backend> make_mpi(Session& session, Device& /*device*/) {
  const Watchdog::Waiting waiting(session.watchdog());
  start_mpi(session.launch(), "");
  return std::make_unique<MpiBackend>(MPI_COMM_WORLD, session.size(), session.launch().one_host);
}

}  // namespace lockstep
