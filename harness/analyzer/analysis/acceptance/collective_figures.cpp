#include <algorithm>
#include <cmath>

#include "analyzer/analysis/acceptance/clusters.hpp"
#include "analyzer/analysis/acceptance/figures.hpp"
#include "catalog/backends.hpp"
#include "catalog/gpus.hpp"
#include "core/stats.hpp"

namespace lockstep {
namespace {

/// Of NVLink's rate, or of the links'. A ring through hundreds of hosts is not level even at 4 GiB.
double least_collective_share(const Run& run) { return run.setup.hosts > 128 ? 0.35 : 0.5; }

bool is_ring(const std::string& op) {
  static const Names rings = {"all_reduce", "all_gather", "reduce_scatter", "broadcast", "reduce"};
  return std::ranges::count(rings, op) > 0;
}

double ranks_per_host(const Run& run) {
  return std::ceil(static_cast<double>(run.workers) / run.setup.hosts.value_or(1));
}

/// Of an all-to-all of two hosts, the part of the bus bandwidth that did not stay within a host.
double crossing_gbps(const MeasuredLink& link) {
  return link.gbps() * 0.5 / bus_factor("all_to_all", link.run->workers);
}

void hold_collective(Figure& figure, const SustainedRate& rate, double expected) {
  const double required = least_collective_share(*figure.run) * expected;
  figure.expectation.rated = expected;
  figure.expectation.require(required, rate.is_level ? required : 0);
}

Figure collective_figure(const Run& run, Figure::Test test, const CurveKind& kind, const SustainedRate& rate,
                         int ranks) {
  Figure figure{&run, test, kind.op};
  figure.rate = test == Figure::Test::host_collective ? rate.gbps / 8 : rate.gbps;
  figure.kind = fmt::format("{} {} {} {} {} {}", workload_key(run), run.setup.machine, kind.dtype, ranks,
                            run.setup.hosts.value_or(0), rate.is_level ? 0 : rate.bytes);
  return figure;
}

/// Two or three GPUs may have only a part of each other's NVLinks, and so may operations that are no ring.
Figure figure_within_host(const Run& run, const Worker& first, const CurveKind& kind, const Curve& curve,
                          int ranks) {
  const SustainedRate rate = sustained_rate(curve, bus_factor(kind.op, ranks), ranks);
  Figure figure = collective_figure(run, Figure::Test::host_collective, kind, rate, ranks);
  figure.hosts = {first.host};
  const GpuSpec* gpu = find_gpu_spec(first.gpu);
  if (gpu != nullptr && gpu->nvlink_gb_per_s && backend_named(run.backend).needs_gpus && ranks >= 4 &&
      is_ring(kind.op))
    hold_collective(figure, rate, *gpu->nvlink_gb_per_s);
  return figure;
}

void add_figures_within_hosts(const Run& run, std::vector<Figure>& figures) {
  std::map<int, Curve> by_first_rank;
  for (const Trial& trial : run.trials()) {
    if (trial.kind == Trial::Kind::host_collective) by_first_rank[trial.rank][trial.bytes] = trial.seconds;
  }
  if (by_first_rank.empty()) return;
  const Names hosts = hosts_by_rank(run);
  for (const Worker& worker : run.ranks) {
    if (by_first_rank.contains(worker.rank))
      figures.push_back(figure_within_host(run, worker, {"all_reduce"}, by_first_rank[worker.rank],
                                           static_cast<int>(std::ranges::count(hosts, worker.host))));
  }
}

/// NCCL runs a ring through each card of a host, but no faster than the host's GPUs reach each other.
std::optional<double> gbps_of_all_cards(const ClusterLinks& links, const std::vector<Figure>& within_hosts) {
  std::map<std::string, double> by_host;
  for (const CardSummary& card : links.cards) by_host[card.card.host] += card.best_gbps;
  std::vector<double> bounds;
  for (const auto& [host, gbps] : by_host) bounds.push_back(gbps);
  if (bounds.empty()) return std::nullopt;
  for (const Figure& figure : within_hosts) bounds.push_back(8 * figure.rate);
  return least(bounds);
}

/// Other back ends sum on a processor, and their ring may cross a link once for each rank of a host. Where
/// the cards have no rate, the processors may be the limit, and nothing can be expected.
std::optional<double> gbps_of_one_ring(const Run& run, const ClusterLinks& links) {
  const auto is_rated = [](const MeasuredLink& link) { return link.expectation.rated.has_value(); };
  if (links.links.empty() || !std::ranges::all_of(links.links, is_rated)) return std::nullopt;
  return std::min(links.links.front().gbps(), one_connection_gbps) / ranks_per_host(run);
}

/// What the slowest pair reached in the same test, less the part of an all-to-all that stayed within a host.
std::optional<double> gbps_of_pair_tests(const Run& test, const ClusterLinks& links, const std::string& op) {
  std::vector<double> rates;
  for (const MeasuredLink& link : links.measurements) {
    const Run& pair = *link.run;
    const bool is_alike = pair.workers * test.setup.hosts.value_or(0) == 2 * test.workers &&
                          pair.ranks.size() * test.workers == test.ranks.size() * pair.workers;
    if (is_alike && tested_op(pair) == op && link.rate && link.rate->is_level)
      rates.push_back(op == "all_to_all" ? crossing_gbps(link) : link.gbps());
  }
  return rates.empty() ? std::nullopt : std::optional(least(rates));
}

/// The least that pair tests of other operations or shapes let one expect. A ring goes at the rate at which a
/// host reaches the next, and an all-to-all divides that between a host's ranks.
std::optional<double> gbps_of_unlike_pair_tests(const Run& test, const ClusterLinks& links,
                                                const std::string& op) {
  if (!is_ring(op) && op != "all_to_all" && op != "sendrecv") return std::nullopt;
  const double communicators = std::max(1.0, static_cast<double>(test.ranks.size()) / test.workers);
  std::map<std::string, double> least_by_kind;
  for (const MeasuredLink& link : links.measurements) {
    if (!link.rate || !link.rate->is_level) continue;
    const double senders = link.span == LinkSpan::card ? 1 : link.run->workers / 2.0;
    const double of_each = link.span == LinkSpan::gpu ? crossing_gbps(link) : link.gbps() / senders;
    const double of_host = of_each * std::min(senders, ranks_per_host(test)) / communicators;
    const double gbps = is_ring(op) ? of_host : of_host / ranks_per_host(test);
    double& kept = least_by_kind.try_emplace(link.kind, gbps).first->second;
    kept = std::min(kept, gbps);
  }
  std::optional<double> most;
  for (const auto& [kind, gbps] : least_by_kind) most = std::max(most.value_or(0), gbps);
  return most;
}

class CollectiveFigures {
 public:
  CollectiveFigures(const ClusterLinks& links, std::optional<double> min_gbps)
      : links_(links), min_gbps_(min_gbps) {}

  void add(const Run& run) {
    if (is_pair_test(run) || run.workers < 2 || run.ranks.empty() || !run.setup.hosts) return;
    add_figures_within_hosts(run, figures);
    for (const auto& [kind, curve] : collective_curves({&run})) {
      // Of a sweep of ours, only this one goes on until its rate is level.
      if (!is_collective_test(run) && (kind.op != "all_reduce" || kind.dtype != "fp32")) continue;
      figures.push_back(run.setup.hosts == 1
                            ? figure_within_host(run, run.ranks.front(), kind, curve, run.workers)
                            : figure_across_hosts(run, kind, curve));
    }
  }

  std::vector<Figure> figures;

 private:
  std::optional<double> expected_gbps(const Run& run, const std::string& op) const {
    if (!is_collective_test(run))
      return backend_named(run.backend).needs_gpus ? gbps_of_all_cards(links_, figures)
                                                   : gbps_of_one_ring(run, links_);
    const std::optional<double> of_alike = gbps_of_pair_tests(run, links_, op);
    return of_alike || min_gbps_ ? of_alike : gbps_of_unlike_pair_tests(run, links_, op);
  }

  Figure figure_across_hosts(const Run& run, const CurveKind& kind, const Curve& curve) const {
    const SustainedRate rate = sustained_rate(curve, bus_factor(kind.op, run.workers), run.workers);
    Figure figure = collective_figure(run, Figure::Test::cluster_collective, kind, rate, run.workers);
    figure.hosts = hosts_of(run);
    const std::optional<double> expected = expected_gbps(run, kind.op);
    if (expected > 0) {
      hold_collective(figure, rate, *expected);
    } else if (min_gbps_ && (links_.links.empty() || is_collective_test(run))) {
      figure.expectation.set_limit(*min_gbps_ / share_proved_of_links(run, kind.op),
                                   rate.is_level ? *min_gbps_ : 0);
    }
    return figure;
  }

  const ClusterLinks& links_;
  std::optional<double> min_gbps_;
};

/// Which switches a set of hosts spans moves its rate, and other work on a CPU moves that of its ranks.
double least_share_of_like_collectives(const Figure& figure) {
  if (!backend_named(figure.run->backend).needs_gpus) return 0.3;
  return figure.test == Figure::Test::host_collective ? 0.8 : 0.7;
}

}  // namespace

std::vector<Figure> collective_figures(const RunList& runs, const ClusterLinks& links,
                                       std::optional<double> min_gbps) {
  CollectiveFigures found(links, min_gbps);
  for (const Run* run : runs) found.add(*run);
  judge_beside_peers(found.figures, least_share_of_like_collectives);
  return found.figures;
}

}  // namespace lockstep
