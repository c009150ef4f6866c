// What each host has, and which hosts differ from the others.

#pragma once

#include <set>

#include "analyzer/analysis/cases.hpp"

namespace lockstep {

enum class Property : std::uint8_t {
  gpu,
  gpus,
  driver,
  cuda,
  nccl,
  power_limit_w,
  nvlinks,
  cards,
  card_gbps,
  mtu,
  cpu
};

/// A host's GPUs or cards may differ among themselves, so a property has a list of values.
struct HostValues {
  Names values;
  std::map<std::string, Names> holders = {};  ///< Of each value, the cards that have it.

  bool operator==(const HostValues& other) const { return values == other.values; }
};

/// The hosts that have the same values.
struct HostGroup {
  HostValues has;
  Names hosts = {};
};

struct InventoryEntry {
  Property property;
  std::vector<HostGroup> groups;  ///< The usual one first: the largest or, of equal ones, the best equipped.
  bool has_usual = true;          ///< False if nothing tells which of two groups is the odd one.
  bool must_agree = true;

  bool fails() const { return must_agree && groups.size() > 1; }
};

/// The properties that the runs record. Processors may differ, and so may the cards' rates under the user's
/// limit, and the NCCL that logs name, which may be a container's.
std::vector<InventoryEntry> inventory_of(const RunList& runs, const AcceptanceLimits& limits);

struct HostGpus {
  std::optional<int> present = {};    ///< A log does not say.
  std::set<int> tested_at_once = {};  ///< The number in each of its tests.

  int tested() const { return tested_at_once.empty() ? 0 : *tested_at_once.rbegin(); }
};
std::map<std::string, HostGpus> gpus_by_host(const RunList& runs);

}  // namespace lockstep
