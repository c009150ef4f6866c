#include "analyzer/report/acceptance/certificate.hpp"

#include <algorithm>
#include <set>

#include "analyzer/analysis/acceptance/clusters.hpp"
#include "analyzer/report/acceptance/remarks.hpp"
#include "analyzer/report/wording.hpp"
#include "core/hostlist.hpp"
#include "core/text.hpp"
#include "core/time.hpp"

namespace lockstep {
namespace {

std::string tested_when(const RunList& runs) {
  std::set<double> starts;
  for (const Run* run : runs) {
    if (run->started_unix_s) starts.insert(*run->started_unix_s);
  }
  if (starts.empty()) return "";
  const auto minute = [](double unix_s) {
    return format_timestamp(unix_s).substr(0, 16).replace(10, 1, " ");
  };
  const std::string first = minute(*starts.begin());
  const std::string last = minute(*starts.rbegin());
  return (first == last ? first : first + " to " + last) + " UTC";
}

std::string describe_limits(const AcceptanceLimits& limits) {
  Names parts;
  if (limits.min_gbps)
    parts.push_back(fmt::format("at least {} Gbit/s on every link", exact(*limits.min_gbps)));
  if (limits.max_latency_us)
    parts.push_back(fmt::format("a latency of at most {} µs", exact(*limits.max_latency_us)));
  if (limits.min_gflops)
    parts.push_back(fmt::format("at least {} GFLOP/s on every worker", exact(*limits.min_gflops)));
  if (limits.hosts) parts.push_back("at least " + count_of(*limits.hosts, "host"));
  if (!limits.host_names.empty()) parts.push_back("every one of " + compress_hostlist(limits.host_names));
  if (limits.gpus) parts.push_back(count_of(*limits.gpus, "GPU"));
  return listed(parts, "and");
}

std::string describe_tested(const ClusterCheck& check) {
  Names parts;
  std::set<std::pair<std::string, std::string>> pairs;
  std::int64_t links = 0;
  for (const MeasuredLink& link : check.links.links) {
    if (!link.rate || link.is_within_host()) continue;
    ++links;
    pairs.emplace(link.cards[0].host, link.cards[1].host);
  }
  const std::size_t possible = check.possible_pairs();
  if (links > 0)
    parts.push_back(
        count_of(links, "link") +
        (pairs.size() == possible ? "" : fmt::format(" (on {} of the {} pairs)", pairs.size(), possible)));
  std::set<int> workers;
  std::int64_t collectives = 0;
  for (const Figure& figure : check.figures) {
    if (figure.rank) workers.insert(*figure.rank);
    collectives += !figure.rank && figure.outcome != Outcome::unjudged ? 1 : 0;
  }
  if (!workers.empty()) parts.push_back(count_of(std::ssize(workers), "worker"));
  if (parts.empty() && collectives == 0) collectives = std::ssize(check.figures);
  if (collectives > 0) parts.push_back(count_of(collectives, "collective"));
  return fmt::format("{} of {}", parts.empty() ? "nothing" : listed(parts, "and"),
                     count_of(std::ssize(check.hosts), "host"));
}

/// A fault that all of them have would not show.
std::string judged_by_peers_alone(const ClusterCheck& check) {
  const auto by_peers = [](const Expectation& expectation) {
    return expectation.of_peers && !expectation.rated && !expectation.limit;
  };
  std::set<std::string> parts;
  for (const MeasuredLink& link : check.links.links) {
    if (by_peers(link.expectation)) parts.insert("the links");
  }
  for (const Figure& figure : check.figures) {
    if (by_peers(figure.expectation)) parts.insert(figure.rank ? "the workers" : "the collectives");
  }
  if (parts.empty()) return "";
  return fmt::format(" The hardware's rating is unknown for {}, so they were judged by their peers alone.",
                     listed({parts.begin(), parts.end()}, "and"));
}

std::string passing_verdict(const ClusterCheck& check, const Certificate& certificate) {
  std::string text = fmt::format("PASS: no fault in {}{}", certificate.tested,
                                 certificate.limits.empty() ? "" : ", with " + certificate.limits);
  if (const std::vector<const MeasuredLink*> good = check.links.with(Outcome::good); !good.empty()) {
    const std::string measure = link_measure(*good.front());
    text += fmt::format("; the slowest link reaches {} Gbit/s{}", rough(good.front()->gbps()),
                        measure.empty() ? "" : " (" + measure + ")");
  }
  if (check.hosts.size() > 1 &&
      std::ranges::all_of(check.runs, [](const Run* run) { return run->setup.hosts == 1; }))
    text += ". The network between the hosts was not tested";
  return text + "." + judged_by_peers_alone(check);
}

}  // namespace

Certificate certificate_of(const ClusterCheck& check) {
  Remarks remarks;
  for (const auto remark :
       {remark_on_attendance, remark_on_links, remark_on_workers, remark_on_inventory, remark_on_coverage})
    remark(check, remarks);
  Certificate certificate{"", remarks.causes, remarks.details, remarks.gaps};
  std::ranges::copy(remarks.left_out, std::back_inserter(certificate.not_tested));
  certificate.tested = describe_tested(check);
  certificate.date = tested_when(check.runs);
  certificate.limits = describe_limits(check.limits);
  const Verdict verdict = check.verdict();
  if (verdict == Verdict::regression)
    certificate.verdict = fmt::format("FAIL: {}.", join(remarks.reasons, "; "));
  if (verdict == Verdict::inconclusive)
    certificate.verdict =
        fmt::format("CANNOT TELL: nothing that was measured fails, but {}.", first_few(remarks.gaps, 3));
  if (verdict == Verdict::pass) certificate.verdict = passing_verdict(check, certificate);
  return certificate;
}

std::string cluster_name(const ClusterCheck& check) {
  return check.is_of_logs() ? common_folder(check.runs).filename().string() : check.runs.front()->path;
}

std::string drain_list(const Names& hosts) {
  Names nodes;
  for (const std::string& host : hosts) {
    // The list is pasted into a command, and a log may call its host anything.
    std::string& node = nodes.emplace_back(without_domain(host.substr(0, host.find('#'))));
    std::ranges::replace_if(
        node, [](unsigned char c) { return std::isalnum(c) == 0 && c != '-' && c != '_' && c != '.'; }, '_');
  }
  return compress_hostlist(nodes);
}

}  // namespace lockstep
