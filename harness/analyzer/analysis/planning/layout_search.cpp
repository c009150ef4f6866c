#include <numeric>

#include "analyzer/analysis/planning/planner.hpp"

namespace lockstep {
namespace {

/// With fewer tokens of a sequence than this on a rank, context parallelism only adds messages.
constexpr std::int64_t least_context = 1024;
constexpr int most_chunks = 16;
constexpr int most_micro_batch = 256;

std::vector<int> divisors_of(std::int64_t number, std::int64_t most) {
  std::vector<int> divisors;
  for (int each = 1; each <= std::min(number, most); ++each) {
    if (number % each == 0) divisors.push_back(each);
  }
  return divisors;
}

using Visit = std::function<void(const ParallelJob&)>;

void vary_memory_savings(ParallelJob job, const Visit& visit) {
  for (const char* sharding : {"optimizer", "full", "none"}) {
    job.sharding.mode = sharding;
    if (job.sharding.shards() && job.dp() * job.cp == 1) continue;
    if (job.sharding.shards_parameters() && job.pp > 1) continue;
    for (const Recompute recompute : {Recompute::none, Recompute::selective, Recompute::full}) {
      job.recompute = recompute;
      visit(job);
    }
  }
}

/// Frameworks interleave whole groups of micro-batches, and chunks that are equal if the embedding and the
/// head may count as layers.
bool can_interleave(const ParallelJob& job) {
  const std::int64_t chunks = std::int64_t{job.pp} * job.vpp;
  return job.pp > 1 && job.accumulate % job.pp == 0 && (chunks - job.shape.layers % chunks) % chunks <= 2;
}

void vary_schedule(ParallelJob job, std::int64_t replica_batch, const Visit& visit) {
  for (const int batch_size : divisors_of(replica_batch, most_micro_batch)) {
    job.batch_size = batch_size;
    job.accumulate = replica_batch / batch_size;
    for (job.vpp = 1; job.vpp <= most_chunks; ++job.vpp) {
      if ((job.vpp == 1 || can_interleave(job)) && job.problem().empty()) vary_memory_savings(job, visit);
    }
  }
}

}  // namespace

void for_each_layout(ParallelJob job, std::int64_t global_batch, const Visit& visit) {
  const TransformerShape& shape = job.shape;
  for (const int tp : divisors_of(std::gcd(shape.kv_heads, shape.mlp_width), job.workers)) {
    if (job.workers % tp != 0) continue;
    for (const int pp : divisors_of(job.workers / tp, shape.layers)) {
      for (const int cp : divisors_of(job.workers / tp / pp,
                                      std::max<std::int64_t>(1, job.sequence_length / least_context))) {
        job.tp = tp;
        job.pp = pp;
        job.cp = cp;
        job.sequence_parallel = tp > 1 && job.sequence_length / cp % tp == 0;
        if (global_batch % job.dp() != 0) continue;
        for (const int ep : divisors_of(job.dp(), std::max<std::int64_t>(1, shape.experts))) {
          job.ep = ep;
          vary_schedule(job, global_batch / job.dp(), visit);
        }
      }
    }
  }
}

}  // namespace lockstep
