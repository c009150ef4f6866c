#include "analyzer/analysis/acceptance/inventory.hpp"

#include <algorithm>
#include <set>

#include "core/hostlist.hpp"
#include "core/text.hpp"
#include "record/collective_test.hpp"

namespace lockstep {
namespace {

class Inventory {
 public:
  void add(Property property, const std::string& host, const std::string& value,
           const std::string& holder = "") {
    if (!value.empty()) values_[property][host][value].insert(holder);
  }
  void add(Property property, const std::string& host, std::optional<double> value,
           const std::string& holder = "") {
    if (value) add(property, host, exact(*value), holder);
  }

  void add_worker(const Worker& worker) {
    const Checkup& checkup = worker.checkup;
    add(Property::gpu, worker.host, worker.gpu);
    add(Property::driver, worker.host, checkup.driver);
    add(Property::cuda, worker.host, checkup.cuda);
    add(Property::nccl, worker.host, checkup.nccl);
    add(Property::cpu, worker.host, checkup.cpu);
    if (checkup.health) {
      add(Property::power_limit_w, worker.host, checkup.health->power_limit_w,
          fmt::format("rank {}", worker.rank));
      add(Property::nvlinks, worker.host, checkup.health->nvlinks, fmt::format("rank {}", worker.rank));
    }
    if (!checkup.cards) return;
    for (const CardFacts& card : *checkup.cards) {
      cards_[worker.host].insert(card.name);
      add(Property::card_gbps, worker.host, card.gbps, card.name);
      add(Property::mtu, worker.host, card.mtu, card.name);
    }
  }

  std::vector<InventoryEntry> entries() {
    for (const auto& [host, cards] : cards_) add(Property::cards, host, std::to_string(cards.size()));
    std::vector<InventoryEntry> all;
    for (const auto& [property, by_host] : values_) all.push_back(entry_of(property, by_host));
    return all;
  }

 private:
  using Holders = std::map<std::string, std::set<std::string, NaturalOrder>, NaturalOrder>;
  using ByHost = std::map<std::string, Holders, NaturalOrder>;

  static InventoryEntry entry_of(Property property, const ByHost& by_host) {
    InventoryEntry entry{property};
    for (const auto& [host, holders] : by_host) {
      HostValues has;
      for (const auto& [value, names] : holders) {
        // Of a host with a fast and a slow network, how many cards have each value counts too.
        const bool counts =
            holders.size() > 1 && (property == Property::card_gbps || property == Property::mtu);
        has.values.insert(has.values.end(), counts ? names.size() : 1, value);
        has.holders[value].assign(names.begin(), names.end());
      }
      auto group = std::ranges::find(entry.groups, has, &HostGroup::has);
      if (group == entry.groups.end()) group = entry.groups.insert(group, {has});
      group->hosts.push_back(host);
    }
    const bool is_amount =
        property == Property::gpus || (property >= Property::power_limit_w && property <= Property::mtu);
    const auto standing = [&](const HostGroup& group) {
      double least = 1e300;
      for (const std::string& value : group.has.values)
        least = std::min(least, parse_number(value).value_or(0));
      return std::pair(group.hosts.size(), is_amount ? least : 0);
    };
    std::ranges::stable_sort(entry.groups, std::greater(), standing);
    entry.has_usual = entry.groups.size() < 2 || standing(entry.groups[0]) != standing(entry.groups[1]);
    return entry;
  }

  std::map<Property, ByHost> values_;
  std::map<std::string, std::set<std::string>> cards_;
};

}  // namespace

std::map<std::string, HostGpus> gpus_by_host(const RunList& runs) {
  std::map<std::string, HostGpus> by_host;
  for (const Run* run : runs) {
    std::map<std::string, std::set<std::string>> used;
    for (const Worker& worker : run->ranks) {
      HostGpus& gpus = by_host[worker.host];
      if (worker.checkup.host_gpus)
        gpus.present = static_cast<int>(std::clamp(*worker.checkup.host_gpus, 0.0, 1e6));
      if (run->setup.device == "cpu") continue;
      used[worker.host].insert(worker.gpu_uuid.empty() ? std::to_string(worker.rank) : worker.gpu_uuid);
    }
    for (const auto& [host, gpus] : used) by_host[host].tested_at_once.insert(static_cast<int>(gpus.size()));
  }
  return by_host;
}

std::vector<InventoryEntry> inventory_of(const RunList& runs, const AcceptanceLimits& limits) {
  Inventory inventory;
  for (const Run* run : runs) {
    for (const Worker& worker : run->ranks) inventory.add_worker(worker);
  }
  const std::map<std::string, HostGpus> gpus = gpus_by_host(runs);
  if (std::ranges::any_of(gpus, [](const auto& host) { return host.second.present > 0; })) {
    for (const auto& [host, own] : gpus) inventory.add(Property::gpus, host, own.present);
  }
  std::vector<InventoryEntry> entries = inventory.entries();
  for (InventoryEntry& entry : entries)
    entry.must_agree = entry.property != Property::cpu &&
                       (entry.property != Property::card_gbps || !limits.min_gbps) &&
                       (entry.property != Property::nccl || !is_collective_test(*runs.front()));
  return entries;
}

}  // namespace lockstep
