#include <ATen/ops/zeros.h>
#include <nccl.h>
#include <unistd.h>

#include "comm/c10d_group.hpp"
#include "comm/nccl_group.hpp"
#include "comm/session.hpp"
#include "core/files.hpp"
#include "core/limits.hpp"
#include "device/device.hpp"

namespace lockstep {
namespace {

/// NCCL tells its transports only in its log. Unless the user wants that log, it goes to a file of ours.
class NcclLog {
 public:
  NcclLog() {
    if (process_variable("NCCL_DEBUG") || process_variable("NCCL_DEBUG_FILE")) return;
    std::string name = fs::path(process_variable("TMPDIR").value_or("/tmp")) / "lockstep-nccl-XXXXXX";
    const int descriptor = mkstemp(name.data());
    if (descriptor < 0) return;
    close(descriptor);
    path_ = name;
    setenv("NCCL_DEBUG", "INFO", 1);
    setenv("NCCL_DEBUG_FILE", name.c_str(), 1);
  }
  NcclLog(const NcclLog&) = delete;
  NcclLog& operator=(const NcclLog&) = delete;
  ~NcclLog() { unlink(path_.c_str()); }

  std::string text() const { return read_start(path_, 4 * limits::mebibyte); }

 private:
  fs::path path_;
};

Watchdog* nccl_watchdog = nullptr;

class NcclBackend : public Backend {
 public:
  NcclBackend(Session& session, Device& device) {
    // Or NCCL would connect each algorithm on its first use, which may be in a steady step.
    setenv("NCCL_RUNTIME_CONNECT", "0", 0);
    const Interface& interface = session.interface();
    if (interface.loopback() || session.interface_was_named())
      setenv("NCCL_SOCKET_IFNAME", ("=" + interface.name).c_str(), 0);
    const NcclLog log;
    // NCCL's own watchdog sees what stalls on the device, and throws on its thread. Ours then takes over,
    // to record the failure and name the rank. It should not first wait a minute to dump its state.
    setenv("TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC", "250", 0);
    nccl_watchdog = &session.watchdog();
    earlier_handler_ = std::set_terminate([] { nccl_watchdog->abort_for_peer("NCCL failed or timed out"); });
    auto options = NcclGroup::Options::create(/*is_high_priority_stream=*/true);
    options->timeout = std::chrono::seconds(std::lround(session.timeout_s()) + 5);
    const Watchdog::Waiting waiting(session.watchdog());
    group_ = c10::make_intrusive<NcclGroup>(session.fresh_store(), session.rank(), session.size(), options);
    if (nccl_group_needs_binding) group_->setBoundDeviceId(device.where());

    // NCCL connects on first use, which should not be a timed one.
    execute_on(*group_, {Op::all_reduce, at::zeros({1}, device.where())});
    device.synchronize();
    int version = 0;
    ncclGetVersion(&version);
    version_ = fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
    transport_ = nccl_transports(log.text());
  }
  NcclBackend(const NcclBackend&) = delete;
  NcclBackend& operator=(const NcclBackend&) = delete;

  // Before the store goes, which the group's own threads read.
  ~NcclBackend() override {
    try {
      const Watchdog::Waiting waiting(*nccl_watchdog);
      group_->shutdown();
    } catch (const std::exception& error) {
      static_cast<void>(std::fprintf(stderr, "harness: warning: NCCL did not shut down: %s\n", error.what()));
    }
    std::set_terminate(earlier_handler_);
  }

  /// The group's stream waits for the caller's, and the caller's for the group's, so events that
  /// the caller records on either side of this take the collective's time on the device.
  void execute(const Operation& operation) override { execute_on(*group_, operation); }

  Json facts() const override { return {{"transport", or_null(transport_)}, {"nccl", version_}}; }

 private:
  c10::intrusive_ptr<NcclGroup> group_;
  std::terminate_handler earlier_handler_;
  std::string version_;
  std::string transport_;
};

}  // namespace

bool nccl_is_compiled() { return true; }

std::unique_ptr<Backend> make_nccl(Session& session, Device& device) {
  return std::make_unique<NcclBackend>(session, device);
}

}  // namespace lockstep
