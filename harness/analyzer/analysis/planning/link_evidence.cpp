// The latency and the bandwidth of a cluster's links, from the collectives that were timed on them.

#include "analyzer/analysis/planning/layout_evidence.hpp"
#include "analyzer/analysis/prediction/predictor.hpp"

namespace lockstep {
namespace {

MeasuredTransmissions timed_collectives(const Run& run) {
  const bool is_sweep = run.is<CollectiveTrials>();
  MeasuredTransmissions times =
      is_sweep ? times_on_device(run, run.setup.device) : observe_traffic(run).times;
  std::erase_if(times, [&](const MeasuredTransmission& each) {
    const auto is = [&](Op op) { return each.sent.op == name_of(op); };
    // A step gathers and scatters in place, which on the CPU takes rings that a sweep does not time.
    const bool is_unlike =
        is_sweep && !backend_named(run.backend).needs_gpus && (is(Op::all_gather) || is(Op::reduce_scatter));
    // A message's time holds the wait for its peer, and no plan has a broadcast.
    return is_unlike || is(Op::exchange) || is(Op::broadcast) || !(each.seconds > 0);
  });
  return times;
}

/// Sizes between the smallest and the largest follow neither term, since protocols change there.
KnownLink link_through(const std::vector<LinkSample>& all) {
  double largest = 0;
  for (const LinkSample& each : all) largest = std::max(largest, each.bus_bytes);
  if (largest <= 16 * latency_bound_bytes) return {};
  std::vector<LinkSample> relative;
  bool has_small = false;
  for (const auto& [hops, bytes, seconds] : all) {
    has_small = has_small || bytes <= latency_bound_bytes;
    if (bytes <= latency_bound_bytes || bytes >= largest / 4)
      relative.push_back({hops / seconds, bytes / seconds, 1});
  }
  const std::optional<LinkModel> link = fit_link(relative);
  if (!link || !(link->s_per_byte > 0)) return {};
  return {1 / link->s_per_byte, has_small ? std::optional(link->latency_s) : std::nullopt};
}

/// Sweeps go before other runs, since they have the links to themselves.
MeasuredNetwork::Level level_in(const RunList& runs, bool between_hosts) {
  for (const bool swept : {true, false}) {
    MeasuredTransmissions times;
    for (const Run* run : runs) {
      if (run->is<CollectiveTrials>() != swept) continue;
      std::ranges::copy_if(
          timed_collectives(*run), std::back_inserter(times),
          [&](const MeasuredTransmission& each) { return (each.sent.among.hosts > 1) == between_hosts; });
    }
    if (shows_bandwidth(times)) return std::make_shared<NetworkLevel>(runs.front()->backend, times, swept);
  }
  return nullptr;
}

}  // namespace

bool times_links(const Run& run) {
  return run.workers > 1 &&
         (run.is<CollectiveTrials>() || (records_collectives(run) && !run.is_users_script()));
}

KnownLinks fitted_links(const RunList& runs, std::optional<int> domain) {
  // By how little they say: a sweep has the links to itself, full hosts use all their network cards, and an
  // all-reduce is what every back end does best.
  using Samples = std::map<std::tuple<bool, int, bool>, std::vector<LinkSample>>;
  Samples within;
  Samples between;
  for (const Run* run : runs) {
    const int per_host = cluster_of(*run).per_host();
    for (auto [sent, seconds] : timed_collectives(*run)) {
      if (domain && *domain > per_host)
        sent.among.hosts = cluster_of(sent.among.hosts * per_host, *domain).hosts;
      const Route route = route_of(run->backend, sent);
      (route.leaves_host
           ? between
           : within)[{!run->is<CollectiveTrials>(), -per_host, sent.op != name_of(Op::all_reduce)}]
          .push_back({route.hops, route.leaves_host ? route.between_bytes : route.within_bytes, seconds});
    }
  }
  const auto best_of = [](const Samples& samples) {
    for (const auto& [kind, each] : samples) {
      if (const KnownLink link = link_through(each); link.bytes_per_s) return link;
    }
    return KnownLink();
  };
  return {best_of(within), best_of(between)};
}

std::optional<MeasuredNetwork> network_for(const Run& rehearsal, const GpuCluster& cluster,
                                           const RunList& others, StatedLinks stated) {
  const MeasuredNetwork::Level within = level_in(others, false);
  const MeasuredNetwork::Level between = level_in(others, true);
  if (cluster.gpu != nullptr && !within && !stated.within_gbps)
    stated.within_gbps = 8e-9 / cluster.within().s_per_byte;
  if (cluster.gpu != nullptr && !between && !stated.between_gbps)
    stated.between_gbps = 8e-9 * cluster.domain() / cluster.between().s_per_byte;
  const bool is_known =
      rehearsal.workers > cluster.domain() ? between || stated.between_gbps : within || stated.within_gbps;
  return is_known ? std::optional(MeasuredNetwork(rehearsal.backend, within, between, stated)) : std::nullopt;
}

}  // namespace lockstep
