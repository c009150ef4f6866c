#include "analyzer/report/cause_wording.hpp"

#include "analyzer/report/labels.hpp"
#include "analyzer/report/wording.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

constexpr const char* oversubscribed_remedy =
    "The run is oversubscribed; give each worker a processor of its own";

struct Remedy {
  std::string words;
  bool applies = true;
};

Names applicable(const std::vector<Remedy>& remedies) {
  Names words;
  for (const Remedy& remedy : remedies) {
    if (remedy.applies) words.push_back(remedy.words);
  }
  return words;
}

std::string try_one_of(const std::vector<Remedy>& remedies) {
  Names words = applicable(remedies);
  if (words.empty())
    return "These runs have measured the usual remedies, and `analyzer runs` has their rates";
  if (words.size() > 1) words.back().insert(0, "or ");
  return "Try " + join(words);
}

Remedy larger_batch(const Run& run, const TriedSettings& tried) {
  return {"a larger batch", !tried.larger_batch_than(run)};
}

/// Such a run gathers its parameters in every pass, so accumulating gradients saves it no meetings.
bool shards_parameters(const Run& run) { return run.setup.sharding == "full"; }

Remedy optimizer_sharding(const Run& run, const TriedSettings& tried) {
  return {"sharding.mode optimizer if the parameters fit in memory",
          shards_parameters(run) && !tried.sharding_modes.contains("optimizer")};
}

/// The workers on each host, if there are several hosts with several workers each. Otherwise 0.
int workers_sharing_a_host(const Run& run) {
  const int hosts = run.setup.hosts.value_or(1);
  return hosts < 2 || run.workers <= hosts || run.workers % hosts != 0 ? 0 : run.workers / hosts;
}

std::vector<Remedy> remedies_for_sharded_transfer(const Run& run, const TriedSettings& tried) {
  const int on_a_host = workers_sharing_a_host(run);
  const bool shards_across_hosts =
      on_a_host > 0 && run.setup.shard_group_size.value_or(run.workers) > on_a_host;
  return {
      {fmt::format("sharding.group_size {} to keep the gathers within a host", on_a_host),
       shards_across_hosts && !tried.shard_group_sizes.contains(on_a_host)},
      optimizer_sharding(run, tried),
      {"reducing beside the backward pass (aggregation.overlap)", !shards_parameters(run) && !tried.overlap},
      {"bf16 aggregation", is_lossless_variant(variant_of(run)) && !tried.methods.contains("bf16")}};
}

Remedy untried_methods(const Run& run, const TriedSettings& tried) {
  const bool is_lossless = is_lossless_variant(variant_of(run));
  const bool halved = tried.methods.contains("fp16") || tried.methods.contains("bf16");
  const bool is_halved = run.setup.aggregation.method == "fp16" || run.setup.aggregation.method == "bf16";
  const Names methods = applicable({{"overlap", (is_lossless || is_halved) && !tried.overlap},
                                    {"fp16", is_lossless && !halved},
                                    {"powersgd", !tried.methods.contains("powersgd")},
                                    {"hierarchical", is_lossless && workers_sharing_a_host(run) > 0 &&
                                                         !tried.methods.contains("hierarchical")}});
  return {listed(methods, "or") + " aggregation", !methods.empty()};
}

}  // namespace

std::string remedy_for_slow_compute(const Run& run, const TriedSettings& tried) {
  if (run.has(Flaw::oversubscribed)) return oversubscribed_remedy;
  if (run.setup.strong_scaling)
    return "Each worker's batch shrank. " +
           try_one_of({{"a larger global batch", !tried.larger_batch_than(run)}});
  if (shards_parameters(run) && !run.is_users_script()) {
    return "Its gathers and reductions run beside the passes and share their processor. " +
           try_one_of({larger_batch(run, tried), optimizer_sharding(run, tried)});
  }
  return "Check whether workers share cores, memory bandwidth or a power limit";
}

std::string remedy_for_slow_loading(const Run& run, const TriedSettings& tried) {
  if (run.is_users_script()) return "Try more num_workers in the DataLoader, or lighter preprocessing";
  if (counts_work_in(run, tokens_unit)) return "Try keeping the tokens on a local disk";
  return try_one_of({{"more threads for each worker", tried.most_threads <= run.setup.threads.value_or(0)},
                     {"lighter augmentation"}});
}

std::string remedy_for_straggler(const Straggler& straggler) {
  const Run& run = *straggler.run;
  if (straggler.pace.uniform || run.schema.phases[straggler.pace.slow_phase].role != PhaseRole::data)
    return straggler.pace.fitful ? "Look for what only that rank or its host does now and then, such as "
                                   "logging or saving; `analyzer diagnose` lists the long stalls"
                                 : "Check that host, or run without it";
  return fmt::format("Check that rank's share of the data, and its host's disk{}",
                     run.is_users_script() ? "; more num_workers in the DataLoader may hide the delay" : "");
}

std::string remedy_for_jitter(const Run& run, const TriedSettings& tried) {
  if (run.has(Flaw::oversubscribed)) return oversubscribed_remedy;
  const Remedy accumulation{"gradient accumulation (train.accumulate)",
                            tried.most_accumulation <= run.setup.accumulate.value_or(1)};
  return try_one_of(
      {{"binding workers to cores"},
       {"a quieter machine"},
       run.is_users_script() || shards_parameters(run) ? larger_batch(run, tried) : accumulation});
}

std::string remedy_for_transfer(const Run& run, const TriedSettings& tried) {
  static const std::map<std::string_view, const char*> by_axis = {
      {"tp",
       "Most of it is tensor parallelism's. Try a smaller tp, within one host, or more pipeline stages in "
       "its place"},
      {"pp",
       "Most of it is between stages. Try splitting where the activations are small, or fewer interleaved "
       "chunks"},
      {"cp", "Most of it is context parallelism's. Try a smaller cp, within one host"},
      {"ep", "Most of it is the experts' all-to-all. Try a smaller ep, within one host"}};
  std::map<std::string_view, double> axes_s;
  for (const RankFigures& rank : compare_ranks(run).ranks) {
    for (const auto& [axis, split] : rank.by_axis) axes_s[axis] += split.transfer_s;
  }
  const auto most = std::ranges::max_element(axes_s, {}, [](const auto& each) { return each.second; });
  if (most != axes_s.end() && by_axis.contains(most->first)) return by_axis.at(most->first);
  if (run.is_users_script() && is_sharded(run))
    return try_one_of({larger_batch(run, tried), {"a 16-bit reduce_dtype"}, {"sharding only within a host"}});
  if (run.is_users_script())
    return try_one_of(
        {larger_batch(run, tried), {"accumulation under no_sync()"}, {"a 16-bit communication hook"}});
  std::vector<Remedy> remedies =
      is_sharded(run) ? remedies_for_sharded_transfer(run, tried) : std::vector{untried_methods(run, tried)};
  remedies.push_back(larger_batch(run, tried));
  return try_one_of(remedies) + (applicable(remedies).empty() ? "" : "; `analyzer predict` says which pays");
}

std::string remedy_for_encoding(const TriedSettings& tried) {
  return try_one_of({{"fp16 aggregation, which is cheap to encode", !tried.methods.contains("fp16")},
                     {"plain all-reduce", !tried.methods.contains("allreduce")}});
}

std::string remedy_for_fixed_cost(const Run& run, const TriedSettings& tried) {
  return try_one_of({{"a larger batch for each worker", !tried.larger_batch_than(run)}});
}

std::string remedy_for_launch_bound(const Run& run, const TriedSettings& tried) {
  if (run.is_users_script())
    return try_one_of({larger_batch(run, tried), {"torch.compile"}, {"CUDA graphs"}});
  // Full sharding allocates within the step, which a graph cannot replay.
  const bool could_replay = !tried.cuda_graphs && !shards_parameters(run);
  return try_one_of({{"a larger train.batch_size", !tried.larger_batch_than(run)},
                     {could_replay ? "cuda_graphs: true" : "a larger model"}});
}

}  // namespace lockstep
