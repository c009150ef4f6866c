#include "record/collective_test.hpp"

#include <algorithm>
#include <set>

#include "core/text.hpp"

namespace lockstep {

double bus_factor(std::string_view op, int workers) {
  if (op == "broadcast" || op == "reduce" || op == "exchange" || op == "sendrecv") return 1;
  return (op == "all_reduce" ? 2.0 : 1.0) * (workers - 1) / workers;
}

double algorithm_factor(std::string_view op, int workers) {
  return op == "hypercube" ? bus_factor(op, workers) : 1;
}

bool is_level(const std::optional<TimedSize>& smaller, const TimedSize& larger, int ranks) {
  constexpr double mebibyte = 1 << 20;
  if (larger.bytes >= std::clamp(2 * mebibyte * ranks, 1024 * mebibyte, 4096 * mebibyte)) return true;
  // The rate also stands still at small sizes, where NCCL changes its protocol or its algorithm.
  if (!smaller || larger.seconds < 1e-3 || larger.bytes < mebibyte * std::max(1, ranks / 16)) return false;
  return larger.bytes / larger.seconds <= 1.1 * smaller->bytes / smaller->seconds;
}

void declare_collective_test(Run& run, const std::string& op) {
  run.kind = CollectiveTrials();
  run.identity.workload["op"] = op;
  run.identity.settings["op"] = or_null(op);
}

bool is_collective_test(const Run& run) {
  return run.is<CollectiveTrials>() && run.identity.workload.contains("op");
}

std::string tested_op(const Run& run) { return text_at(run.identity.workload, "op"); }

bool is_held_to_ring(const Run& run) { return lower(text_at(run.identity.settings, "NCCL_ALGO")) == "ring"; }

Names hosts_of(const Run& run) {
  std::set<std::string> hosts;
  for (const Worker& worker : run.ranks) hosts.insert(worker.host);
  return {hosts.begin(), hosts.end()};
}

}  // namespace lockstep
