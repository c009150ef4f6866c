#include "trainer/comm/gloo.hpp"

#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>

#include "trainer/comm/c10d_group.hpp"
#include "trainer/comm/ring.hpp"

namespace lockstep {
namespace {

class GlooBackend : public Backend {
 public:
  GlooBackend(Store store, int rank, int size, Interface interface, double timeout_s)
      : store_(std::move(store)), interface_(std::move(interface)), timeout_s_(timeout_s) {
    // The watchdog ends a silent run first, because it can name the rank.
    auto options = c10d::ProcessGroupGloo::Options::create(std::chrono::seconds(std::lround(timeout_s) + 30));
    options->devices = {c10d::ProcessGroupGloo::createDeviceForHostname(interface_.address)};
    options->threads = 1;
    group_ = c10::make_intrusive<c10d::ProcessGroupGloo>(store_, rank, size, options);
  }

  void execute(const Operation& operation) override {
    if (!ran_as_ring(*this, operation)) execute_on(*group_, operation);
  }

  Json facts() const override { return {{"transport", "TCP on " + interface_.name}}; }

  std::unique_ptr<Backend> split(const Subgroup& members) override {
    if (members.size() == 0) return nullptr;
    return make_gloo_group(c10::make_intrusive<c10d::PrefixStore>(members.label, store_), members.rank,
                           members.size(), interface_, timeout_s_);
  }

 private:
  Store store_;
  Interface interface_;
  double timeout_s_;
  c10::intrusive_ptr<c10d::Backend> group_;
};

}  // namespace

std::unique_ptr<Backend> make_gloo_group(const Store& store, int rank, int size, const Interface& interface,
                                         double timeout_s) {
  return std::make_unique<GlooBackend>(store, rank, size, interface, timeout_s);
}

bool gloo_is_compiled() { return true; }

std::unique_ptr<Backend> make_gloo(Session& session, Device& /*device*/) {
  const Watchdog::Waiting waiting(session.watchdog());
  return make_gloo_group(session.fresh_store(), session.rank(), session.size(), session.interface(),
                         session.timeout_s());
}

std::unique_ptr<Backend> make_gloo_pair(Session& session, const Store& store, int place,
                                        const Interface& interface) {
  const Watchdog::Waiting waiting(session.watchdog());
  return make_gloo_group(store, place, 2, interface, session.timeout_s());
}

}  // namespace lockstep
