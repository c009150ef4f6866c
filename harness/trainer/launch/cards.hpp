#pragma once

#include <map>

#include "core/files.hpp"
#include "core/names.hpp"
#include "trainer/launch/network.hpp"

namespace lockstep {

/// The interfaces that could carry a rank's traffic, with one address each: `own` first, then the others
/// that have an address of its kind.
std::vector<Interface> usable_cards(const Interface& own, const std::vector<Interface>& interfaces);

using CardPair = std::pair<Interface, Interface>;

/// Which card of one host to test against which of another, so that each card with a partner is in some
/// pair. A partner is on the same subnet or, failing that, has the same name. The first cards are a pair.
std::vector<CardPair> pair_cards(const std::vector<Interface>& first, const std::vector<Interface>& second);

/// The active ports of InfiniBand and RoCE cards, such as "mlx5_0:1".
Names rdma_ports(const fs::path& root = "/");

/// The bytes that each card has sent and received so far.
using Traffic = std::map<std::string, double>;
Traffic card_traffic(const Names& cards, const fs::path& root = "/");

/// The cards that carried `bytes` between two readings. It is `expected` alone if that could have.
Names busy_cards(const Traffic& before, const Traffic& after, double bytes, const std::string& expected);

}  // namespace lockstep
