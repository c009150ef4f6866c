#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>

#include "comm/c10d_group.hpp"
#include "comm/session.hpp"

namespace lockstep {
namespace {

class GlooBackend : public Backend {
 public:
  explicit GlooBackend(Session& session) : interface_(session.interface().name) {
    // The watchdog ends a silent run first, because it can name the rank.
    auto options =
        c10d::ProcessGroupGloo::Options::create(std::chrono::seconds(std::lround(session.timeout_s()) + 30));
    options->devices = {c10d::ProcessGroupGloo::createDeviceForHostname(session.interface().address)};
    options->threads = 1;
    const Watchdog::Waiting waiting(session.watchdog());
    group_ = c10::make_intrusive<c10d::ProcessGroupGloo>(session.fresh_store(), session.rank(),
                                                         session.size(), options);
  }

  void execute(const Operation& operation) override { execute_on(*group_, operation); }
  Json facts() const override { return {{"transport", "TCP on " + interface_}}; }

 private:
  std::string interface_;
  c10::intrusive_ptr<c10d::Backend> group_;
};

}  // namespace

std::unique_ptr<Backend> make_gloo(Session& session, Device& /*device*/) {
  return std::make_unique<GlooBackend>(session);
}

}  // namespace lockstep
