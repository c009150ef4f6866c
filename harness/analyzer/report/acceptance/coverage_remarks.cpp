#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "analyzer/report/acceptance/remarks.hpp"
#include "analyzer/report/wording.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

void remark_on_unfinished(const ClusterCheck& check, Remarks& remarks) {
  const auto is_one_file = [](const Run* one, const Run* other) { return one->path == other->path; };
  RunList unfinished = check.gaps.unfinished;
  unfinished.erase(std::ranges::unique(unfinished, is_one_file).begin(), unfinished.end());
  Names files;
  for (const Run* run : unfinished)
    files.push_back(run->error.empty() ? run->path : fmt::format("{} ({})", run->path, run->error));
  if (!files.empty()) {
    remarks.gaps.push_back(
        check.is_of_logs() ? fmt::format("a test did not finish in {}", count_of(std::ssize(files), "log"))
                           : "the launch did not finish, or some ranks' records are missing");
    remarks.details.push_back(fmt::format("Did not finish: {}.", first_few(files, 6)));
  }
  std::map<std::string, int> logs_of_host;
  for (const Run* run : check.is_of_logs() ? unfinished : RunList()) {
    for (const std::string& host : hosts_of(*run)) ++logs_of_host[host];
  }
  Names recurring;
  for (const auto& [host, logs] : logs_of_host) {
    if (logs > 1) recurring.push_back(fmt::format("{} is in {}", host, logs));
  }
  if (!recurring.empty()) remarks.details.push_back(fmt::format("Of those logs, {}.", first_few(recurring)));
  if (const RunList& partly = check.gaps.partly_read; !partly.empty())
    remarks.gaps.push_back(fmt::format(
        "{} has {}{}", partly.front()->path, partly.front()->as<CollectiveTrials>().unread,
        partly.size() > 1 ? fmt::format(", and {} more logs are not whole", partly.size() - 1) : ""));
  if (const RunList& unplaced = check.gaps.on_unknown_hosts; !unplaced.empty())
    remarks.gaps.push_back(
        fmt::format("{} does not list all its ranks, so its hosts are unknown", unplaced.front()->path));
  if (!check.unreadable.empty()) {
    remarks.gaps.push_back(
        fmt::format("{} could not be read", count_of(std::ssize(check.unreadable), "file")));
    remarks.details.push_back(fmt::format("Could not be read: {}.", first_few(check.unreadable, 3)));
  }
}

void remark_on_untested_links(const ClusterCheck& check, Remarks& remarks) {
  const Gaps& gaps = check.gaps;
  Names cards;
  for (const UntestedCards& each : gaps.untested_cards)
    cards.push_back(fmt::format("{} link went through {} on {}",
                                each.is_certain ? "no" : "it is not known whether a", join(each.cards),
                                hosts_text(each.hosts)));
  if (!cards.empty()) {
    remarks.gaps.push_back(first_few(cards, 3));
    remarks.details.push_back(
        fmt::format("{}. If training will not use a card, name the others in collectives.cards.",
                    check.runs.front()->backend == "gloo"
                        ? "Gloo tests a card that has its own route to another host, unless 'interface' or "
                          "GLOO_SOCKET_IFNAME leaves it out"
                        : "The back end chooses each rank's card, so launch a rank for every GPU"));
  }
  if (gaps.paired_first_ranks_only)
    remarks.gaps.emplace_back(
        "the run paired only the first rank of each host, so run it again with this release");
  Names pairs;
  for (const Names& pair : gaps.pairs_without_log) pairs.push_back(join(pair, " and "));
  if (!pairs.empty()) {
    remarks.gaps.push_back(
        fmt::format("there is no log of {} of the {} pairs of hosts", pairs.size(), check.possible_pairs()));
    remarks.details.push_back(fmt::format("There is no log of {}.", first_few(pairs)));
  }
  if (!gaps.thinly_linked_hosts.empty())
    remarks.gaps.push_back(
        fmt::format("too few logs link {} to the other hosts", hosts_text(gaps.thinly_linked_hosts)));
}

void remark_on_missed_tests(const Gaps& gaps, Remarks& remarks) {
  for (const MissedTest& missed : gaps.missed_tests) {
    Names places;
    for (const Names& hosts : missed.by) places.push_back(join(hosts, " and "));
    const std::string test =
        fmt::format("the {} in {} on {} that others had", tested_op(*missed.example),
                    missed.example->trials().front().dtype, count_of(missed.example->workers, "rank"));
    remarks.gaps.push_back(
        fmt::format("{} {} not judged by {}",
                    count_of(std::ssize(places), missed.by.front().size() == 1 ? "host" : "pair"),
                    places.size() == 1 ? "was" : "were", test));
    remarks.details.push_back(fmt::format("Run the missing {} on {}. The others ran it as in {}.",
                                          tested_op(*missed.example), first_few(places),
                                          missed.example->path));
  }
}

void remark_on_unmet_limits(const ClusterCheck& check, Remarks& remarks) {
  const Gaps& gaps = check.gaps;
  if (gaps.lacks_rate) remarks.gaps.emplace_back("no link was measured, which takes two hosts or more");
  if (gaps.lacks_latency)
    remarks.gaps.emplace_back("some link's latency was not measured, which takes sizes of 1 KiB or less");
  if (gaps.lacks_compute)
    remarks.gaps.emplace_back("the workers' fp32 compute was not measured, which acceptance.yaml does");
  if (!gaps.hosts_without_health.empty())
    remarks.gaps.push_back(
        fmt::format("NVML could not be read on {}, so throttling and memory errors are unknown",
                    hosts_text(gaps.hosts_without_health)));
  if (gaps.lacks_standard)
    remarks.gaps.push_back(
        fmt::format("a figure has no rating and no peer to be judged against, so test more hosts alike, or "
                    "give --min-gbps{}",
                    check.is_of_logs() ? "" : " or --min-gflops"));
}

void remark_on_scope(const ClusterCheck& check, Remarks& remarks) {
  const auto has = [&](Figure::Test test) {
    return std::ranges::count(check.figures, test, &Figure::test) > 0;
  };
  Names& left_out = remarks.left_out;
  if (!has(Figure::Test::product)) {
    left_out.emplace_back("the workers' compute, memory and health, which acceptance.yaml tests");
  } else if (check.corruption.compared == 0) {
    left_out.emplace_back(
        "bf16, memory, the soak and silent data corruption, which this run does not record");
  }
  if (check.hosts.size() == 1) left_out.emplace_back("the network, since there is one host");
  if (check.hosts.size() > 1 && check.links.pairs.empty())
    left_out.emplace_back("the link between any one pair of hosts");
  if (const std::size_t tested = check.links.pairs.size();
      tested > 0 && tested < check.possible_pairs() && check.gaps.pairs_without_log.empty())
    left_out.push_back(fmt::format(
        "{} of the {} pairs of hosts{}", check.possible_pairs() - tested, check.possible_pairs(),
        check.is_of_logs() || !check.gaps.unfinished.empty() ? "" : ", which collectives.all_pairs adds"));
  const auto spans_cluster = [&](const Figure& figure) {
    return figure.test == Figure::Test::cluster_collective && figure.hosts.size() == check.hosts.size();
  };
  const auto judges_cluster = [&](const Figure& figure) {
    return spans_cluster(figure) && figure.outcome != Outcome::unjudged;
  };
  if (check.hosts.size() > (check.is_of_logs() ? 2 : 1) &&
      std::ranges::none_of(check.figures, judges_cluster))
    left_out.emplace_back(
        std::ranges::any_of(check.figures, spans_cluster)
            ? "whether the collective of all hosts is fast enough, since the links give no rate to expect"
            : "a collective of all the hosts at once");
  const auto has_more_gpus = [&](const Figure& figure) {
    return judges_cluster(figure) && std::cmp_greater(figure.run->workers, check.hosts.size());
  };
  const auto is_of_one_card = [](const MeasuredLink& link) { return link.span == LinkSpan::card; };
  if (check.is_of_logs() && std::ranges::any_of(check.figures, has_more_gpus) &&
      std::ranges::all_of(check.links.measurements, is_of_one_card))
    left_out.emplace_back("whether the collective of all hosts fills more than one card of each");
  std::set<std::string> unjudged;
  for (const Figure& figure : check.figures) {
    if (figure.test != Figure::Test::cluster_collective && figure.outcome == Outcome::unjudged)
      unjudged.insert(test_name(figure));
  }
  if (!unjudged.empty())
    left_out.push_back(fmt::format("whether the {} is fast enough, since it has no rating and no peer",
                                   listed({unjudged.begin(), unjudged.end()}, "or")));
  if (const Json& cards = member(check.runs.front()->recorded.config, "collectives.cards"); !cards.empty()) {
    Names names;
    for (const Json& card : cards) names.push_back(as_text(card));
    left_out.push_back("network cards other than " + listed(names, "and"));
  }
  if (!check.limits.hosts && check.limits.host_names.empty())
    left_out.emplace_back("whether a host is missing, which --expect-hosts checks");
}

}  // namespace

void remark_on_coverage(const ClusterCheck& check, Remarks& remarks) {
  remark_on_unfinished(check, remarks);
  remark_on_untested_links(check, remarks);
  remark_on_missed_tests(check.gaps, remarks);
  remark_on_unmet_limits(check, remarks);
  remark_on_scope(check, remarks);
}

}  // namespace lockstep
