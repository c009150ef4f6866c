#include "trainer/comm/session.hpp"

#include <torch/csrc/distributed/c10d/PrefixStore.hpp>

#include <algorithm>

#include "core/text.hpp"
#include "trainer/comm/mpi_session.hpp"
#include "trainer/launch/host.hpp"

namespace lockstep {

Session::Session(Launch launch, double timeout_s, const std::string& interface)
    : launch_(std::move(launch)),
      timeout_s_(timeout_s),
      watchdog_(launch_.rank, launch_.size, timeout_s),
      rendezvous_(meet(launch_, interface)) {
  if (rendezvous_.main->add(fmt::format("hardware/{}", rank()), 1) > 1) {
    throw InputError("another process is already rank {} at {}:{}; give each job its own MASTER_PORT", rank(),
                     launch_.address, launch_.port);
  }
  put_text(*rendezvous_.main, fmt::format("host/{}", rank()), host_name());
  watchdog_.watch(rendezvous_.watchdog);
}

Names Session::connected_hosts() const {
  c10d::Store& store = *rendezvous_.watchdog;  // The main thread may be waiting on the other connection.
  Names hosts;
  for (int peer = 0; peer < size(); ++peer) {
    const std::string key = fmt::format("host/{}", peer);
    hosts.push_back(store.check({key}) ? get_text(store, key) : "");
  }
  return hosts;
}

std::vector<Json> Session::all_gather(const Json& own) {
  c10d::Store& store = *rendezvous_.main;
  const std::string round = fmt::format("share/{}", uses_++);
  put_text(store, fmt::format("{}/{}", round, rank()), dump_json(own));
  if (rank() == 0) {
    std::vector<std::string> parts;
    parts.reserve(static_cast<std::size_t>(size()));
    for (int peer = 0; peer < size(); ++peer)
      parts.push_back(get_text(store, fmt::format("{}/{}", round, peer)));
    put_text(store, round, "[" + join(parts, ",") + "]");
  }
  return Json::parse(get_text(store, round));
}

void Session::agree(const std::function<void()>& work) {
  Json own;
  try {
    work();
  } catch (const std::exception& error) {
    own = {{"status", status_of(error)}, {"message", explain_failure(error)}, {"host", host_name()}};
  }
  const std::vector<Json> outcomes = all_gather(own);
  const auto failed = std::ranges::find_if_not(outcomes, &Json::is_null);
  if (failed == outcomes.end()) return;
  std::string message = text_at(*failed, "message");
  const bool on_all = std::ranges::all_of(
      outcomes, [&](const Json& outcome) { return text_at(outcome, "message") == message; });
  if (!on_all)
    message = fmt::format("rank {} on {}: {}", failed - outcomes.begin(), text_at(*failed, "host"), message);
  throw AgreedError(member(*failed, "status").get<int>(), message);
}

void Session::choose_interface(const std::string& wanted, bool one_host) {
  // A host often resolves its own name to loopback, so this uses the address at which the others reached rank
  // 0.
  std::string reached = "127.0.0.1";
  for (const Json& address : all_gather(rendezvous_.address)) {
    if (!one_host && !names_loopback(as_text(address))) reached = as_text(address);
  }
  agree([&] {
    const std::vector<Interface> own = list_interfaces();
    const std::string name =
        wanted.empty() ? split(process_variable("GLOO_SOCKET_IFNAME").value_or("") + ",", ',').at(0) : wanted;
    std::optional<Interface> chosen = route_to(reached);
    if (!name.empty()) {
      // Gloo needs the same kind of address on all ranks, which is the kind that they met on.
      auto named = std::ranges::find_if(own, [&](const Interface& each) {
        return each.name == name && is_ipv6(each.address) == is_ipv6(reached);
      });
      if (named == own.end()) named = std::ranges::find(own, name, &Interface::name);
      if (named == own.end())
        throw InputError("interface '{}' is not up with an IP address; usable: {}", printable(name),
                         describe_usable(own));
      chosen = *named;
    }
    if (!chosen || (chosen->loopback() && !one_host)) {
      throw InputError("other hosts cannot reach this one on {}; set the key 'interface' to one of: {}",
                       chosen ? chosen->name : "any route", describe_usable(own));
    }
    interface_ = *chosen;
    interface_was_named_ = !wanted.empty();
  });
}

Store Session::fresh_store() {
  return c10::make_intrusive<c10d::PrefixStore>(fmt::format("group/{}", uses_++), rendezvous_.main);
}

void Session::leave() {
  barrier();
  watchdog_.retire();
  Watchdog parting(rank(), size(), timeout_s_);  // Never told to watch, so it is a plain time limit.
  if (rank() == 0) {
    for (int peer = 1; peer < size(); ++peer) await(fmt::format("left/{}", peer));
  } else {
    announce(fmt::format("left/{}", rank()));
  }
  finish_mpi();
}

}  // namespace lockstep
