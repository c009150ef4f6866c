#include "analyzer/simulator/transmission.hpp"

#include <cmath>

#include "catalog/backends.hpp"
#include "record/collective_test.hpp"

namespace lockstep {

Cluster cluster_of(int workers, int per_host) { return {workers, (workers + per_host - 1) / per_host}; }

Transmission Cluster::within(Cluster group) const {
  return {"", 0, group, group.hosts > 1 ? 1.0 * per_host() / group.per_host() : 1};
}

double Transmission::bus_bytes() const { return bus_factor(op, among.workers) * bytes * sharing; }

// Where a back end has no rings for gathers and scatters, Lockstep runs rings of its own.
bool goes_around_a_ring(const std::string& backend, const std::string& op) {
  if (op == "exchange" || op == "sendrecv") return false;
  const AllReduceAlgorithm algorithm = backend_named(backend).all_reduce;
  if (op == "all_reduce") return algorithm == AllReduceAlgorithm::ring;
  return algorithm == AllReduceAlgorithm::tree_of_hosts || (op != "broadcast" && op != "reduce");
}

double hop_count(const std::string& backend, const Transmission& sent) {
  // In the tuning model of NCCL, a hop over NVLink costs about an eighth of one over the network.
  constexpr double hop_within_host = 0.125;
  if (sent.op == "exchange" || sent.op == "sendrecv") return 1;
  const auto [workers, hosts] = sent.among;
  const double passes = sent.op == "all_reduce" ? 2 : 1;
  const bool chains_gpus = backend_named(backend).all_reduce == AllReduceAlgorithm::tree_of_hosts;
  const bool has_levels = chains_gpus && hosts > 1;
  if (goes_around_a_ring(backend, sent.op))
    return passes * (has_levels ? hosts - 1 + hop_within_host * (workers - hosts) : workers - 1);
  if (has_levels) return passes * (std::log2(hosts) + hop_within_host * (sent.among.per_host() - 1));
  return passes * (chains_gpus ? workers - 1 : std::log2(workers));
}

Prediction LogSpread::around(double seconds) const {
  return {seconds, seconds * std::exp(-deviations_for_90 * below),
          seconds * std::exp(deviations_for_90 * above)};
}

double doublings_between(double one, double other) { return std::abs(std::log2(one / other)); }

}  // namespace lockstep
