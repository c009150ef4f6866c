#include "comm/store.hpp"

#include <torch/csrc/distributed/c10d/HashStore.hpp>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "comm/mpi_session.hpp"
#include "core/error.hpp"
#include "core/text.hpp"
#include "launch/network.hpp"
#include "launch/pmi.hpp"

namespace lockstep {
namespace {

/// Waits on the store have no limit of their own: the watchdog ends them if a rank falls silent.
constexpr std::chrono::hours store_timeout(24 * 7);

Store open_store(const std::string& address, int port, std::optional<int> listening) {
  c10d::TCPStoreOptions options;
  options.port = static_cast<std::uint16_t>(port);
  options.isServer = listening.has_value();
  options.masterListenFd = listening;
  options.waitWorkers = false;
  options.timeout = store_timeout;
  return c10::make_intrusive<c10d::TCPStore>(address, options);
}

/// "PORT,ADDRESS,...": the addresses of rank 0 that others might reach.
std::string offer_addresses(int port, bool one_host, const std::string& interface) {
  std::string offer = std::to_string(port);
  for (const Interface& own : list_interfaces()) {
    if (!one_host && !own.loopback() && (interface.empty() || own.name == interface))
      offer += "," + own.address;
  }
  return offer;
}

/// Rank 0's address and port, from whichever service the launcher has.
std::pair<std::string, int> learn_address(const Launch& launch, int own_port, const std::string& interface) {
  if (launch.bootstrap == Launch::Bootstrap::address) {
    const auto address = resolve_host(launch.address);
    if (!address)
      throw InputError("cannot resolve '{}', the host of rank 0; check MASTER_ADDR",
                       printable(launch.address));
    return {*address, launch.port};
  }
  const std::string offer = offer_addresses(own_port, launch.one_host, interface);
  std::vector<std::string> parts = split(
      launch.bootstrap == Launch::Bootstrap::mpi ? mpi_broadcast(offer) : pmi_broadcast(launch.rank, offer),
      ',');
  const int port = std::stoi(parts.at(0));
  parts.erase(parts.begin());
  if (launch.one_host) return {"127.0.0.1", port};
  if (parts.empty()) {
    throw InputError("rank 0 has no {} for other hosts to reach; usable here: {}",
                     interface.empty() ? "interface" : "interface '" + interface + "'",
                     describe_usable(list_interfaces()));
  }
  return {choose_address(parts, list_interfaces()), port};
}

}  // namespace

Rendezvous meet(const Launch& launch, const std::string& interface) {
  if (launch.bootstrap == Launch::Bootstrap::alone) {
    const Store store = c10::make_intrusive<c10d::HashStore>();
    return {store, store, "127.0.0.1"};
  }
  if (launch.bootstrap == Launch::Bootstrap::mpi) start_mpi(launch, interface);
  const bool serves = launch.rank == 0 && !launch.agent_owns_store;
  const Listener listener = serves ? listen_on(launch.one_host, launch.port) : Listener{-1, 0};
  Store server = serves ? open_store("127.0.0.1", listener.port, listener.descriptor) : Store();
  auto [address, port] = learn_address(launch, listener.port, interface);
  if (launch.one_host && !launch.agent_owns_store) address = "127.0.0.1";

  const auto prefixed = [&](const Store& store) -> Store {
    return c10::make_intrusive<c10d::PrefixStore>("lockstep/" + launch.attempt, store);
  };
  return {prefixed(serves ? server : open_store(address, port, std::nullopt)),
          prefixed(open_store(serves ? "127.0.0.1" : address, port, std::nullopt)), address};
}

}  // namespace lockstep
