#include "analyzer/simulator/gpu_cluster.hpp"

#include <algorithm>
#include <map>

#include "core/stats.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

/// What NCCL's large collectives reach of a link's nominal rate.
constexpr double usual_link_share = 0.78;

/// The workers of a group, and the hosts that they lie on.
Cluster spread_of(RankSet ranks, int workers, int domain) {
  const std::int64_t span = std::int64_t{ranks.stride} * ranks.size;
  if (workers <= domain || domain % span == 0) return {ranks.size, 1};
  const int together = std::clamp(domain / ranks.stride, 1, ranks.size);
  return {ranks.size, std::max(2, cluster_of(ranks.size, together).hosts)};
}

}  // namespace

double Route::seconds(const LinkModel& within, const LinkModel& between) const {
  return std::max(within_bytes * within.s_per_byte, between_bytes * between.s_per_byte) +
         hops * (leaves_host ? between : within).latency_s;
}

Route route_of(const std::string& backend, const Transmission& sent) {
  const bool leaves_host = sent.among.hosts > 1;
  if (sent.op == name_of(Op::exchange))
    return {leaves_host ? 0 : sent.bytes, leaves_host ? sent.bytes : 0, 1, leaves_host};
  const double workers = sent.among.workers;
  const double together = workers / sent.among.hosts;
  if (sent.op == name_of(Op::all_to_all))
    return {sent.bytes * (together - 1) / workers, sent.bytes * (workers - together) / workers, 1,
            leaves_host};
  const double bytes = sent.bus_bytes() / sent.sharing;
  return {together > 1 ? bytes : 0, leaves_host ? bytes / together : 0, hop_count(backend, sent),
          leaves_host};
}

int GpuCluster::domain() const {
  const bool spans_hosts = gpu != nullptr && gpu->nvlink_domain && per_host >= gpu->gpus_per_host;
  return spans_hosts ? std::max(per_host, gpu->nvlink_domain.value_or(1)) : per_host;
}

Route GpuCluster::route(const ParallelJob& job, const PlannedMessage& message) const {
  return route_of(usual_gpu_backend, {std::string(name_of(message.op)), message.bytes,
                                      spread_of(job.ranks(message.group), job.workers, domain())});
}

LinkModel GpuCluster::within() const {
  constexpr double pcie_gb_per_s = 24;
  const double nominal = 1e9 * gpu->nvlink_gb_per_s.value_or(pcie_gb_per_s);
  return {links.within.latency_s.value_or(3e-6),
          1 / links.within.bytes_per_s.value_or(usual_link_share * nominal)};
}

LinkModel GpuCluster::between() const {
  const double nominal = 1e9 / 8 * gpu->network_gbps;
  return {links.between.latency_s.value_or(5e-6),
          1 / links.between.bytes_per_s.value_or(usual_link_share * nominal)};
}

double GpuCluster::peak(const std::string& precision, bool quantized) const {
  std::optional<double> tflops = gpu->peak_tflops(precision);
  if (tflops && !quantized && (precision == "fp8" || precision == "fp4")) tflops = gpu->peak_tflops("bf16");
  if (tflops) return 1e12 * *tflops;
  Names has;
  for (const auto& each : gpu->tflops.items()) has.push_back(each.key());
  throw InputError("{} has no peak for {}, only for {}", gpu->name(),
                   gpu->peak_tflops(precision) ? "bf16, which " + precision + " needs too" : precision,
                   printable(listed(has, "and")));
}

Prediction rehearsal_step(const ParallelPlan& plan, double compute_s, int domain, const Network& network) {
  constexpr std::array figures = {&Prediction::seconds, &Prediction::low_s, &Prediction::high_s};
  const ParallelJob& job = plan.job();
  std::vector<StepOperation> operations;
  for (int stage = 0; stage < plan.job().pp; ++stage) {
    const std::size_t first = operations.size();
    for (StepOperation each : plan.stage_step(stage)) {
      if (each.after != StepOperation::none) each.after += first;
      operations.push_back(each);
    }
  }
  std::map<std::size_t, Prediction> by_subject;
  for (const StepOperation& operation : operations) {
    const auto [time, is_new] = by_subject.try_emplace(operation.subject);
    if (!is_new) continue;
    const PlannedTask task = PlannedTask::of(operation);
    if (task.duty == Duty::compute)
      time->second = LogSpread().around(plan.rehearsed_s(task.piece, compute_s));
    for (const PlannedMessage& message : plan[task.piece].sent(task.duty)) {
      Cluster group = spread_of(job.ranks(message.group), job.workers, domain);
      if (message.op == Op::exchange) group = {2, std::min(group.hosts, 2)};
      const Prediction sent = network.time(
          cluster_of(job.workers, domain).within(group).carrying(name_of(message.op), message.bytes));
      for (const auto figure : figures) time->second.*figure += sent.*figure;
    }
  }
  const StepGraph graph(std::move(operations));
  Prediction step;
  for (const auto figure : figures)
    step.*figure = greatest(
        graph.replay([&](const StepOperation& each) { return by_subject.at(each.subject).*figure; }));
  return step;
}

}  // namespace lockstep
