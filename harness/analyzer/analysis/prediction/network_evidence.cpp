#include "analyzer/analysis/prediction/predictor.hpp"

#include "analyzer/analysis/cases.hpp"
#include "analyzer/analysis/prediction/fitted_job.hpp"
#include "core/stats.hpp"

namespace lockstep {

bool shows_bandwidth(const MeasuredTransmissions& times) {
  return std::ranges::any_of(
      times, [](const MeasuredTransmission& each) { return each.sent.bytes > latency_bound_bytes; });
}

MeasuredTransmissions times_on_device(const Run& sweep, const std::string& device) {
  const std::map<CurveKind, Curve> curves = collective_curves({&sweep});
  MeasuredTransmissions times;
  for (const auto& [kind, curve] : curves) {
    const bool has_better = kind.dtype != "fp32" && curves.contains({kind.op, "fp32", kind.device});
    if (has_better || (!device.empty() && kind.device != device)) continue;
    std::ranges::move(swept_times(sweep, kind, curve), std::back_inserter(times));
  }
  for (MeasuredTransmission& each : times) {
    if (each.sent.op == "alltoall") each.sent.op = name_of(Op::all_to_all);
    if (each.sent.op == "sendrecv") each.sent.op = name_of(Op::exchange);
  }
  std::erase_if(times, [](const MeasuredTransmission& each) {
    return std::ranges::count(op_names, each.sent.op) == 0;
  });
  return times;
}

MeasuredTransmissions swept_times(const Run& sweep, const CurveKind& kind, const Curve& curve) {
  MeasuredTransmissions times;
  for (const auto& [bytes, seconds] : curve) {
    if (bytes > 0 && median(seconds) > 0)
      times.push_back({{kind.op, bytes, cluster_of(sweep)}, median(seconds)});
  }
  return times;
}

LevelEvidence swept_level(const Evidence& evidence, bool between_hosts) {
  const Setup& job = evidence.sample().setup;
  for (const bool of_own_machine : {true, false}) {
    MeasuredTransmissions times;
    RunList used;
    for (const Run* sweep : evidence.sweeps()) {
      if ((cluster_of(*sweep).hosts > 1) != between_hosts ||
          (sweep->setup.machine == job.machine) != of_own_machine)
        continue;
      const MeasuredTransmissions more = times_on_device(*sweep, job.device);
      if (!more.empty()) used.push_back(sweep);
      times.insert(times.end(), more.begin(), more.end());
    }
    if (shows_bandwidth(times))
      return {std::make_shared<NetworkLevel>(evidence.sample().backend, times, /*swept=*/true), used};
  }
  return {};
}

LevelEvidence trained_level(const Evidence& evidence, const std::optional<SyncSettings>& sync,
                            bool between_hosts) {
  using ProfileTest = std::function<bool(const RunProfile&)>;
  const auto gather = [&](const ProfileTest& wanted) {
    std::pair<MeasuredTransmissions, RunList> found;
    for (const RunProfile* profile : evidence.profiles()) {
      if (!wanted(*profile)) continue;
      const std::size_t before = found.first.size();
      std::ranges::copy_if(
          profile->traffic.times, std::back_inserter(found.first),
          [&](const MeasuredTransmission& each) { return (each.sent.among.hosts > 1) == between_hosts; });
      if (found.first.size() > before) found.second.push_back(profile->run);
    }
    return found;
  };
  const ProfileTest alike = [&](const RunProfile& each) { return each.sync == sync; };
  const ProfileTest blocking = [](const RunProfile& each) {
    return !overlaps_communication(*each.run) && !each.sync.sharding.shards_parameters();
  };
  const ProfileTest any = [](const RunProfile&) { return true; };
  for (const ProfileTest& wanted : {alike, blocking, any}) {
    const auto [times, runs] = gather(wanted);
    if (!shows_bandwidth(times)) continue;
    const MeasuredTransmissions undisturbed = gather(blocking).first;
    return {std::make_shared<NetworkLevel>(evidence.sample().backend, times, /*swept=*/false,
                                           undisturbed.empty() ? times : undisturbed),
            runs};
  }
  return {};
}

LumpedNetwork lumped_network(const Evidence& evidence) {
  const bool is_ring = goes_around_a_ring(evidence.sample().backend, std::string(name_of(Op::all_reduce)));
  const double ring_share = is_ring ? 1 : LumpedNetwork::usual_ring_share;
  const double lone_s = lone_communication_s(evidence);
  std::map<int, std::vector<double>> repeats;
  for (const RunProfile* each : evidence.profiles()) {
    if (each->cluster.workers < 2) continue;
    repeats[each->cluster.hosts].push_back(std::max(0.0, each->traffic.transfer_s - lone_s) /
                                           LumpedNetwork::growth(each->cluster.workers, ring_share));
  }
  std::map<int, double> costs_s;
  for (const auto& [hosts, costs] : repeats) costs_s[hosts] = median(costs);
  return {costs_s, ring_share};
}

}  // namespace lockstep
