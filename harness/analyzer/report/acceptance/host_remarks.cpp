#include <algorithm>

#include "analyzer/report/acceptance/remarks.hpp"
#include "analyzer/report/wording.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

void remark_on_lost_rank(const LostRank& lost, bool knows_names, Remarks& remarks) {
  if (lost.host.empty()) {
    remarks.reasons.push_back(fmt::format("the host of rank {} never joined the test", lost.rank));
    remarks.causes.push_back(
        fmt::format("The launch ended: {}.{}", lost.error,
                    knows_names ? "" : " Give --expect-hosts a hostfile to have the absent host named."));
    return;
  }
  remarks.reasons.push_back(fmt::format("{} died, or was cut off, during the test", lost.host));
  remarks.causes.push_back(fmt::format(
      "The launch ended: {}.{}", lost.error,
      lost.is_certain ? "" : " Only one host's records say so, and that host may have been cut off itself."));
}

/// "1400 on eth1": the values that the usual hosts lack, with the cards or ranks that have them.
std::string odd_values_text(const HostValues& odd, const HostValues& usual) {
  Names parts;
  for (const auto& [value, holders] : odd.holders) {
    if (std::ranges::count(odd.values, value) <= std::ranges::count(usual.values, value)) continue;
    parts.push_back(holders.front().empty() ? value : fmt::format("{} on {}", value, listed(holders, "and")));
  }
  return parts.empty() ? listed(odd.values, "and") : join(parts);
}

}  // namespace

void remark_on_attendance(const ClusterCheck& check, Remarks& remarks) {
  const Attendance& attendance = check.attendance;
  const AcceptanceLimits& limits = check.limits;
  if (attendance.lost) remark_on_lost_rank(*attendance.lost, !limits.host_names.empty(), remarks);
  Names dead;
  for (const DeadHost& each : attendance.dead) {
    dead.push_back(each.host);
    remarks.causes.push_back(
        fmt::format("All {} tests of {} died, while its partners finished others.", each.tests, each.host));
  }
  const auto is_or_are = [](const Names& hosts) {
    return hosts_text(hosts) + (hosts.size() == 1 ? " is" : " are");
  };
  if (!dead.empty()) remarks.reasons.push_back(is_or_are(dead) + " dead");
  if (!attendance.missing_hosts.empty())
    remarks.reasons.push_back(is_or_are(attendance.missing_hosts) + " missing");
  if (attendance.unlisted_hosts.size() == check.hosts.size() && !check.hosts.empty()) {
    remarks.causes.push_back(
        fmt::format("No name that --expect-hosts gives is that of a tested host; those call themselves {}.",
                    hosts_text(check.hosts)));
  } else if (!attendance.unlisted_hosts.empty()) {
    remarks.details.push_back(
        fmt::format("Tested, but not named by --expect-hosts: {}.", hosts_text(attendance.unlisted_hosts)));
  }
  if (attendance.hosts_short > 0)
    remarks.reasons.push_back(fmt::format("only {} of the {} expected hosts took part ({})",
                                          check.hosts.size(), limits.hosts.value_or(0),
                                          hosts_text(check.hosts)));
  const int gpus = limits.gpus.value_or(0);
  if (!attendance.lacking_gpus.empty())
    remarks.reasons.push_back(fmt::format("{} short of the {} expected on each host",
                                          is_or_are(attendance.lacking_gpus), count_of(gpus, "GPU")));
  if (attendance.gpus_short > 0)
    remarks.reasons.push_back(
        fmt::format("the cluster has only {} of the {} expected GPUs", gpus - attendance.gpus_short, gpus));
  if (!attendance.with_idle_gpus.empty())
    remarks.gaps.push_back(fmt::format("not every GPU of {} was tested, so launch a rank on each",
                                       hosts_text(attendance.with_idle_gpus)));
}

void remark_on_inventory(const ClusterCheck& check, Remarks& remarks) {
  Names properties;
  for (const InventoryEntry& entry : check.inventory) {
    if (entry.groups.size() < 2) continue;
    const HostGroup& usual = entry.groups.front();
    Names odd;
    for (std::size_t at = 1; at < entry.groups.size(); ++at)
      odd.push_back(fmt::format("{} {} {}", hosts_text(entry.groups[at].hosts),
                                entry.groups[at].hosts.size() == 1 ? "has" : "have",
                                odd_values_text(entry.groups[at].has, usual.has)));
    const std::string words = names_of(entry.property).words;
    Names usual_values;
    for (const auto& [value, holders] : usual.has.holders) usual_values.push_back(value);
    (entry.fails() ? remarks.causes : remarks.details)
        .push_back(fmt::format("The hosts differ in {}: {}, where {} {} {}.", words, first_few(odd, 4),
                               hosts_text(usual.hosts), usual.hosts.size() == 1 ? "has" : "have",
                               listed(usual_values, "and")));
    if (entry.fails()) properties.push_back(words.substr(0, words.find(" (")));
  }
  if (!properties.empty()) remarks.reasons.push_back("the hosts differ in " + listed(properties, "and"));
}

}  // namespace lockstep
