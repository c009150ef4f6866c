#include "trainer/comm/backend.hpp"

#include <ATen/ops/empty.h>

#include "core/names.hpp"
#include "trainer/device/device.hpp"

namespace lockstep {
namespace {

struct BackendMaker {
  std::string_view name;
  bool (*compiled)();
  std::unique_ptr<Backend> (*make)(Session&, Device&);
};

constexpr std::array backend_makers = {
#define BACKEND(name, ...) BackendMaker{#name, name##_is_compiled, make_##name},
#include "catalog/backends.def"
#undef BACKEND
};

double bytes_in(const at::Tensor& tensor) {
  return tensor.defined() ? static_cast<double>(tensor.nbytes()) : 0;
}

/// Carries GPU tensors over a host backend, through pinned memory.
class StagedBackend : public Backend {
 public:
  StagedBackend(std::unique_ptr<Backend> host, Device& device) : host_(std::move(host)), device_(device) {}

  void execute(const Operation& operation) override {
    if (const std::optional<std::int64_t> offset = operation.offset_in_place())
      return execute_in_place(operation, *offset);
    Operation staged = operation;
    staged.input = pinned_like(operation.input);
    staged.output = pinned_like(operation.output);
    if (staged.input.defined()) staged.input.copy_(operation.input, /*non_blocking=*/true);
    device_.synchronize();
    host_->execute(staged);
    // LibTorch's pinned allocator holds a block back until the copies that read it are done.
    if (operation.op == Op::all_reduce || operation.op == Op::broadcast)
      operation.input.copy_(staged.input, true);
    if (staged.output.defined()) operation.output.copy_(staged.output, true);
  }

  std::unique_ptr<Backend> split(const Subgroup& members) override {
    std::unique_ptr<Backend> host = host_->split(members);
    if (!host) return nullptr;
    return std::make_unique<StagedBackend>(std::move(host), device_);
  }

  Json facts() const override {
    return {{"transport", text_at(host_->facts(), "transport") + ", staged through pinned memory"}};
  }

 private:
  void execute_in_place(const Operation& operation, std::int64_t offset) {
    Operation staged = operation;
    staged.input = staged.output = pinned_like(operation.whole());
    at::Tensor& part = operation.op == Op::all_gather ? staged.input : staged.output;
    part = part.narrow(0, offset, operation.part().numel());
    staged.input.copy_(operation.input, /*non_blocking=*/true);
    device_.synchronize();
    host_->execute(staged);
    operation.output.copy_(staged.output, /*non_blocking=*/true);
  }

  static at::Tensor pinned_like(const at::Tensor& tensor) {
    if (!tensor.defined()) return {};
    return at::empty(tensor.sizes(), at::TensorOptions().dtype(tensor.dtype()).pinned_memory(true));
  }

  std::unique_ptr<Backend> host_;
  Device& device_;
};

}  // namespace

double Operation::bytes() const { return std::max(bytes_in(input), bytes_in(output)); }

std::optional<std::int64_t> Operation::offset_in_place() const {
  if (op != Op::all_gather && op != Op::reduce_scatter) return std::nullopt;
  const auto start = reinterpret_cast<std::uintptr_t>(whole().const_data_ptr());
  const auto own = reinterpret_cast<std::uintptr_t>(part().const_data_ptr());
  if (own < start || own >= start + whole().nbytes()) return std::nullopt;
  return static_cast<std::int64_t>((own - start) / whole().itemsize());
}

double Operation::sent_bytes(int rank, int size) const {
  if (size == 1) return 0;
  const double others = static_cast<double>(size - 1) / size;
  if (op == Op::all_reduce) return 2 * others * bytes();
  if (op == Op::broadcast) return (rank + 1) % size == from ? 0 : bytes();
  return op == Op::exchange ? bytes_in(input) : others * bytes();
}

bool is_compiled(const BackendInfo& backend) {
  return find_named(backend_makers, backend.name, "backend").compiled();
}

std::unique_ptr<Backend> make_backend(const std::string& name, Session& session, Device& device) {
  std::unique_ptr<Backend> backend = find_named(backend_makers, name, "backend").make(session, device);
  if (device.where().is_cpu() || backend_named(name).needs_gpus) return backend;
  return std::make_unique<StagedBackend>(std::move(backend), device);
}

}  // namespace lockstep
