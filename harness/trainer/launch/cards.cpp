#include "trainer/launch/cards.hpp"

#include <algorithm>
#include <span>

#include "core/text.hpp"

namespace lockstep {
namespace {

const Interface* partner_of(const Interface& card, const std::vector<Interface>& others) {
  const auto fit = [&](const Interface& other) {
    if (other.address == card.address) return 0;  // A container bridge, which leads back to its own host.
    return 2 * static_cast<int>(card.shares_subnet(other.address)) +
           static_cast<int>(card.name == other.name);
  };
  const auto best = std::ranges::max_element(others, {}, fit);
  return best != others.end() && fit(*best) > 0 ? &*best : nullptr;
}

double counter_in(const fs::path& file) { return parse_number(trim(read_start(file, 32))).value_or(0); }

}  // namespace

std::vector<Interface> usable_cards(const Interface& own, const std::vector<Interface>& interfaces) {
  std::vector<Interface> cards = {own};
  for (const Interface& other : interfaces) {
    if (!other.loopback() && is_ipv6(other.address) == is_ipv6(own.address) &&
        std::ranges::find(cards, other.name, &Interface::name) == cards.end())
      cards.push_back(other);
  }
  return cards;
}

std::vector<CardPair> pair_cards(const std::vector<Interface>& first, const std::vector<Interface>& second) {
  std::vector<CardPair> pairs = {{first.front(), second.front()}};
  for (const Interface& card : std::span(first).subspan(1)) {
    if (const Interface* partner = partner_of(card, second)) pairs.emplace_back(card, *partner);
  }
  for (const Interface& card : second) {
    if (std::ranges::any_of(pairs, [&](const CardPair& pair) { return pair.second.name == card.name; }))
      continue;
    if (const Interface* partner = partner_of(card, first)) pairs.emplace_back(*partner, card);
  }
  return pairs;
}

Names rdma_ports(const fs::path& root) {
  Names ports;
  std::error_code none;
  for (const auto& device : fs::directory_iterator(root / "sys/class/infiniband", none)) {
    for (const auto& port : fs::directory_iterator(device.path() / "ports", none)) {
      if (read_start(port.path() / "state", 32).find("ACTIVE") != std::string::npos)
        ports.push_back(device.path().filename().string() + ":" + port.path().filename().string());
    }
  }
  std::ranges::sort(ports);
  return ports;
}

Traffic card_traffic(const Names& cards, const fs::path& root) {
  Traffic traffic;
  for (const std::string& card : cards) {
    const std::size_t colon = std::min(card.find(':'), card.size() - 1);
    const fs::path port =
        root / "sys/class/infiniband" / card.substr(0, colon) / "ports" / card.substr(colon + 1);
    const fs::path interface = root / "sys/class/net" / card / "statistics";
    // A card is one or the other. InfiniBand counts in words of four bytes.
    traffic[card] =
        counter_in(interface / "tx_bytes") + counter_in(interface / "rx_bytes") +
        4 * (counter_in(port / "counters/port_xmit_data") + counter_in(port / "counters/port_rcv_data"));
  }
  return traffic;
}

Names busy_cards(const Traffic& before, const Traffic& after, double bytes, const std::string& expected) {
  Names busy;
  double carried = 0;
  for (const auto& [card, total] : after) {
    const double share = (total - before.at(card)) / bytes;
    if (card == expected && share >= 0.9) return {card};
    if (share < 0.05) continue;  // MPI may spread a message over eight cards or more.
    busy.push_back(card);
    carried += share;
  }
  // Some drivers bring their counters up to date only every second or so.
  return carried >= 0.5 ? busy : Names();
}

}  // namespace lockstep
