#include <algorithm>

#include "analyzer/report/acceptance/remarks.hpp"
#include "analyzer/report/wording.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

using LinkList = std::vector<const MeasuredLink*>;

std::string ends_text(const MeasuredLink& link) {
  const auto end = [&](std::size_t at) {
    const NetworkCard& card = link.cards.at(at);
    if (!card.name.empty()) return fmt::format("{} on {}", card.name, card.host);
    return !is_collective_test(*link.run) && link.ranks.at(at) != card.first_rank
               ? fmt::format("rank {} on {}", link.ranks.at(at), card.host)
               : card.host;
  };
  return end(0) + " and " + end(1);
}

std::string slow_links_reason(const ClusterCheck& check, const LinkList& slow) {
  const std::optional<double>& limit = check.limits.min_gbps;
  const MeasuredLink& slowest = *slow.front();
  const std::string fault = limit ? fmt::format("below the required {} Gbit/s", exact(*limit)) : "slow";
  const std::string against =
      limit ? "" : fmt::format(" where {} is the least accepted", rough(slowest.expectation.required));
  const auto links = std::ranges::count_if(check.links.links,
                                           [](const MeasuredLink& link) { return link.rate.has_value(); });
  if (links == 1)
    return fmt::format("the link between {} is {}: {} {} Gbit/s{}", ends_text(slowest), fault,
                       check.runs.size() > 1 ? "its slowest test reaches" : "it reaches",
                       rough(slowest.gbps()), against);
  return fmt::format("{} of {} links {} {}, and the slowest reaches {} Gbit/s{}", slow.size(), links,
                     slow.size() == 1 ? "is" : "are", fault, rough(slowest.gbps()), against);
}

void remark_on_causes(const ClusterLinks& links, std::size_t slow, Remarks& remarks) {
  const LinkCauses& causes = links.causes;
  for (const SuspectHost& suspect : causes.suspects) {
    const std::string check =
        fmt::format("check its network card{}{}, cable and switch port.", suspect.cards.size() > 1 ? "s" : "",
                    suspect.cards.empty() ? "" : " " + listed(suspect.cards, "and"));
    remarks.causes.push_back(
        suspect.slow_links == slow
            ? fmt::format("Every slow link has {} at one end; {}", suspect.host, check)
            : fmt::format("{} of the {} links of {} are slow, and far behind what their other ends reach; {}",
                          suspect.slow_links, suspect.links, suspect.host, check));
  }
  for (const FabricSplit& split : causes.splits) {
    Names groups;
    for (const Names& hosts : split.groups) groups.push_back(fmt::format("({})", join(hosts)));
    remarks.causes.push_back(
        fmt::format("The fabric is split{}: {} slow links join {} groups of hosts, within which the links "
                    "are good. Check the switches and cables between {}.",
                    split.cards.empty() ? "" : " on " + listed(split.cards, "and"), split.slow_links,
                    groups.size(), listed(groups, "and")));
  }
  for (const std::string& name : causes.slow_rails)
    remarks.causes.push_back(
        fmt::format("{} is slow on every host that has it; check that rail's switch. If training will not "
                    "use that network, name the others in collectives.cards or NCCL_IB_HCA.",
                    name));
  const bool has_cause = !causes.suspects.empty() || !causes.splits.empty() || !causes.slow_rails.empty();
  if (causes.unexplained == 0 || links.links.size() == 1) return;
  if (slow == links.links.size()) {
    remarks.causes.push_back(fmt::format(
        "Every link is slow, so look at what they share: the switches, which network the test used{}.",
        links.links.front().expectation.limit ? ", and whether the limit is in Gbit/s"
                                              : ", and NCCL's settings"));
  } else if (has_cause) {
    remarks.causes.push_back(
        fmt::format("That leaves {}; check the cables and switches on the way.",
                    count_of(static_cast<std::int64_t>(causes.unexplained), "other slow link")));
  } else if (const Run& run = *links.links.front().run; !is_collective_test(run) && !run.complete()) {
    remarks.causes.push_back(fmt::format("The test ended too early to tell which end is at fault; check {}.",
                                         ends_text(links.links.front())));
  } else {
    remarks.causes.emplace_back(
        "No one host is to blame; check the cables and switches between the slow pairs, and test them "
        "again.");
  }
}

void remark_on_slow_links(const ClusterCheck& check, Remarks& remarks) {
  const LinkList slow = check.links.with(Outcome::slow);
  if (slow.empty()) return;
  remarks.reasons.push_back(slow_links_reason(check, slow));
  remark_on_causes(check.links, slow.size(), remarks);
  const auto describe = [&](bool (*applies)(const MeasuredLink&), const auto& text_of) {
    const auto first = std::ranges::find_if(slow, [&](const MeasuredLink* link) { return applies(*link); });
    const auto count = std::ranges::count_if(slow, [&](const MeasuredLink* link) { return applies(*link); });
    if (count > 0) remarks.causes.push_back(text_of(**first, count_of(count, "slow link")));
  };
  describe(flaps, [](const MeasuredLink& link, const std::string& count) {
    return fmt::format("The rate flaps on {}: between {} it reaches {} Gbit/s at times, but averages {}.",
                       count, ends_text(link), rough(link.rate->best_gbps), rough(link.gbps()));
  });
  describe(collapses, [](const MeasuredLink& link, const std::string& count) {
    return fmt::format("The rate collapses at large sizes on {}: between {} it falls from {} to {} Gbit/s.",
                       count, ends_text(link), rough(link.rate->peak_gbps), rough(link.gbps()));
  });
  Names named;
  for (const MeasuredLink* link : slow)
    named.push_back(fmt::format(
        "{} ({})", ends_text(*link),
        link->connect_error ? "no connection: " + *link->connect_error : rough(link->gbps()) + " Gbit/s"));
  remarks.details.push_back(
      fmt::format("The slow {} between {}.", slow.size() == 1 ? "link is" : "links are", first_few(named)));
}

void remark_on_pairs(const ClusterCheck& check, Remarks& remarks) {
  Names late;
  Names wrong;
  for (const HostPair& pair : check.links.pairs) {
    const std::string hosts = pair.worst.cards[0].host + " and " + pair.worst.cards[1].host;
    if (pair.late)
      late.push_back(fmt::format("{} ({} µs)", hosts, rough(1e6 * pair.greatest_latency_s.value_or(0))));
    if (pair.wrong_values) wrong.push_back(hosts);
  }
  if (!check.with_wrong_values.empty()) {
    Names paths;
    for (const Run* run : check.with_wrong_values) paths.push_back(run->path);
    remarks.reasons.emplace_back("a test gave wrong values");
    remarks.causes.push_back(wrong.empty()
                                 ? fmt::format("A collective gave wrong values in {}.", first_few(paths, 3))
                                 : fmt::format("A test gave wrong values on {}: {}.",
                                               count_of(std::ssize(wrong), "pair"), first_few(wrong)));
  }
  if (late.empty()) return;
  const std::string above =
      fmt::format("latency is above {} µs", exact(check.limits.max_latency_us.value_or(0)));
  remarks.reasons.push_back(fmt::format("the {} on {} of hosts", above, count_of(std::ssize(late), "pair")));
  remarks.details.push_back(fmt::format("The {} between {}.", above, first_few(late)));
}

std::string why_unproven(const MeasuredLink& link) {
  if (!link.rate->is_level)
    return fmt::format("the rate was still rising at the largest size, {} bytes, so test {}",
                       grouped_digits(link.rate->bytes),
                       is_collective_test(*link.run) ? "with -e 1G or more" : "again with this release");
  if (link.share_proved < 1)
    return fmt::format(
        "an all-reduce proves only {} of its bus bandwidth of {} Gbit/s, so test with sendrecv_perf, "
        "or with NCCL_ALGO=Ring and -J",
        rough(link.gbps()), rough(link.gbps() / link.share_proved));
  return fmt::format(
      "one TCP connection reached {} of the card's {} Gbit/s, so test over NCCL, or give --min-gbps",
      rough(link.gbps()), rough(link.expectation.rated.value_or(0)));
}

/// A limit takes the place of the peers, but a buyer should still hear of a link that is far behind them.
void remark_on_links_behind_peers(const ClusterLinks& links, Remarks& remarks) {
  Names behind;
  for (const MeasuredLink* link : links.with(Outcome::good)) {
    if (2 * link->gbps() < link->expectation.of_peers)
      behind.push_back(fmt::format("{} ({} of {} Gbit/s)", ends_text(*link), rough(link->gbps()),
                                   rough(link->expectation.of_peers.value_or(0))));
  }
  if (!behind.empty())
    remarks.causes.push_back(
        fmt::format("Accepted, but below half of the usual rate: {}.", first_few(behind, 3)));
}

}  // namespace

void remark_on_links(const ClusterCheck& check, Remarks& remarks) {
  remark_on_slow_links(check, remarks);
  remark_on_pairs(check, remarks);
  remark_on_links_behind_peers(check.links, remarks);
  if (const LinkList unproven = check.links.with(Outcome::unproven); !unproven.empty())
    remarks.gaps.push_back(fmt::format("the rate of {} is not proven: between {}, {}",
                                       count_of(std::ssize(unproven), "link"), ends_text(*unproven.front()),
                                       why_unproven(*unproven.front())));
}

}  // namespace lockstep
