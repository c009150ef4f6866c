#include "launch/network.hpp"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include <set>

#include "core/error.hpp"
#include "core/files.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

const sockaddr_in& as_ipv4(const sockaddr* address) { return *reinterpret_cast<const sockaddr_in*>(address); }
sockaddr* as_generic(sockaddr_in& address) { return reinterpret_cast<sockaddr*>(&address); }

std::string address_text(const sockaddr_in& address) {
  std::array<char, INET_ADDRSTRLEN> text{};
  return inet_ntop(AF_INET, &address.sin_addr, text.data(), text.size());
}

}  // namespace

bool Interface::shares_subnet(const std::string& other) const {
  return ((inet_addr(address.c_str()) ^ inet_addr(other.c_str())) & netmask) == 0;
}

std::vector<Interface> list_interfaces() {
  std::vector<Interface> interfaces;
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) throw RunError("cannot list the network interfaces: {}", system_message());
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || entry->ifa_addr->sa_family != AF_INET ||
        (entry->ifa_flags & IFF_UP) == 0)
      continue;
    interfaces.push_back({entry->ifa_name, address_text(as_ipv4(entry->ifa_addr)),
                          as_ipv4(entry->ifa_netmask).sin_addr.s_addr});
  }
  freeifaddrs(first);
  return interfaces;
}

std::string describe_usable(const std::vector<Interface>& interfaces) {
  std::vector<std::string> usable;
  for (const Interface& interface : interfaces) {
    if (!interface.loopback()) usable.push_back(fmt::format("{} ({})", interface.name, interface.address));
  }
  return usable.empty() ? "none" : join(usable);
}

bool names_loopback(const std::string& host) { return host == "localhost" || host.starts_with("127."); }

std::optional<std::string> resolve_host(const std::string& host) {
  addrinfo wanted{};
  wanted.ai_family = AF_INET;
  wanted.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (getaddrinfo(host.c_str(), nullptr, &wanted, &found) != 0) return std::nullopt;
  std::string address = address_text(as_ipv4(found->ai_addr));
  freeaddrinfo(found);
  return address;
}

std::optional<Interface> route_to(const std::string& address) {
  const int probe = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  sockaddr_in end{.sin_family = AF_INET, .sin_port = htons(9), .sin_addr = {inet_addr(address.c_str())}};
  socklen_t length = sizeof end;
  const bool routed =
      connect(probe, as_generic(end), length) == 0 && getsockname(probe, as_generic(end), &length) == 0;
  close(probe);
  for (const Interface& interface : list_interfaces()) {
    if (routed && interface.address == address_text(end)) return interface;
  }
  return std::nullopt;
}

std::string choose_address(const std::vector<std::string>& offered, const std::vector<Interface>& own) {
  const auto is_ours = [&](const std::string& address) {
    return std::ranges::find(own, address, &Interface::address) != own.end();
  };
  // An address that both hosts have, such as a container bridge's, leads back to this host.
  std::vector<std::string> foreign = offered;
  std::erase_if(foreign, is_ours);
  if (foreign.empty()) return offered.front();
  for (const std::string& address : foreign) {
    if (std::ranges::any_of(own,
                            [&](const Interface& interface) { return interface.shares_subnet(address); }))
      return address;
  }
  return foreign.front();
}

std::string nccl_transports(std::string_view log) {
  constexpr std::string_view mark = " via ";
  std::set<std::string> kinds;
  for (const std::string& line : split(log, '\n')) {
    const std::size_t at = line.find(mark);
    if (at == std::string::npos || line.find(" Channel ") == std::string::npos) continue;
    std::vector<std::string> parts = split(line.substr(at + mark.size()), '/');
    std::erase_if(parts, [](const std::string& part) { return parse_integer(part).has_value(); });
    kinds.insert(join(parts, "/"));
  }
  return join({kinds.begin(), kinds.end()});
}

Listener listen_on(bool loopback_only, int port) {
  const int descriptor = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  const int yes = 1;
  setsockopt(descriptor, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
  sockaddr_in address{.sin_family = AF_INET,
                      .sin_port = htons(static_cast<std::uint16_t>(port)),
                      .sin_addr = {htonl(loopback_only ? INADDR_LOOPBACK : INADDR_ANY)}};
  socklen_t length = sizeof address;
  if (bind(descriptor, as_generic(address), length) != 0 || listen(descriptor, SOMAXCONN) != 0 ||
      getsockname(descriptor, as_generic(address), &length) != 0) {
    const std::string reason = system_message();
    close(descriptor);
    throw RunError("cannot listen on port {}: {}; give each job its own MASTER_PORT", port, reason);
  }
  return {descriptor, ntohs(address.sin_port)};
}

}  // namespace lockstep
