#include <cmath>
#include <numeric>

#include "analyzer/report/planning/planning.hpp"
#include "analyzer/report/run_warnings.hpp"
#include "analyzer/report/wording.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

constexpr std::array<std::string_view, step_part_count> step_part_words = {
    "compute",
    "recomputation",
    "waiting for the host to launch kernels",
    "tensor-parallel communication",
    "context-parallel communication",
    "expert-parallel communication",
    "messages between stages",
    "the pipeline's bubble",
    "data-parallel communication",
    "the optimizer",
    "waiting for the slowest rank",
    "more that the measured steps show, without its cause"};

/// A smaller margin than this share of the memory is within the estimate's error.
constexpr double thin_margin = 0.1;

std::string percent(double share) { return fmt::format("{:.0f}%", 100 * share); }

std::string seconds_text(double seconds) {
  return seconds < 1 ? step_text(seconds) : amount_text(seconds) + " s";
}

std::string interval_text(const Prediction& step) {
  return fmt::format("{} (90% interval: {} to {})", seconds_text(step.seconds), seconds_text(step.low_s),
                     seconds_text(step.high_s));
}

std::string mfu_range_text(const PlacedJob& placed, const Prediction& step) {
  return fmt::format("an MFU of {} ({} to {})", percent(mfu_of(placed, step.seconds)),
                     percent(mfu_of(placed, step.high_s)), percent(mfu_of(placed, step.low_s)));
}

std::string job_text(const ParallelJob& job) {
  return fmt::format("{} in {}, with {} sequences of {} tokens in a step", job.model, job.precision,
                     grouped_digits(static_cast<double>(job.global_batch())),
                     grouped_digits(static_cast<double>(job.sequence_length)));
}

std::string no_fit_text(const NoFit& none, const TrainingPlan& plan) {
  const PlacedJob& asked = plan.asked;
  const GpuSpec& gpu = *asked.cluster.gpu;
  const ParallelJob& job = asked.job;
  const std::string gpus = gpus_text(none.workers, gpu);
  if (!none.leanest && plan.is_narrowed)
    return fmt::format("No layout of {} on {} matches --where.", job.model, gpus);
  if (!none.leanest) {
    return fmt::format(
        "No layout of {} is possible on {}: dp x tp x pp x cp must be {}, where dp divides the global batch "
        "of {}, tp divides the {} key-value heads, and pp is at most the {} layers. A global batch of {} "
        "would do.",
        job.model, gpus, none.workers, job.global_batch(), job.shape.kv_heads, job.shape.layers,
        (job.global_batch() + none.workers - 1) / none.workers * none.workers);
  }
  const double needed_gib = none.leanest->memory_gib();
  Names remedies;
  if (none.enough_workers) remedies.push_back(gpus_text(*none.enough_workers, gpu));
  if (needed_gib > gpu.memory_gib && needed_gib <= gpu_with_most_memory().memory_gib)
    remedies.push_back(
        fmt::format("{} of at least {} GiB", count_of(none.workers, "GPU"), std::ceil(needed_gib)));
  return fmt::format(
      "No layout of {} fits on {}. The leanest ({}) needs about {} GiB of a GPU's {}, of which {} are for "
      "the parameters, gradients and optimizer. {}",
      job_text(job), gpus, layout_text(none.leanest->job), amount_text(needed_gib),
      amount_text(gpu.memory_gib), amount_text(none.leanest->memory.state_bytes / 0x1p30),
      remedies.empty()
          ? "More workers would not help either, so shorten the sequences or raise the global batch."
          : fmt::format("It would fit on {}.", join(remedies, ", or on ")));
}

std::string budget_text(const LayoutForecast& best, const TrainingBudget& budget) {
  const TrainingBudget used{budget.tokens.value_or(1e12), budget.gpu_hour_usd.value_or(1)};
  const auto days = [&](double step_s) { return amount_text(used.days(best.job, step_s).value_or(0)); };
  const auto cost = [&](double step_s) {
    return (budget.gpu_hour_usd ? "$" : "") + large_number_text(used.cost_usd(best.job, step_s).value_or(0));
  };
  const StepEstimate& step = best.step;
  return fmt::format(
      "{} {} days ({} to {}) and {}{} ({} to {}), without evaluations, checkpoints and restarts.",
      budget.tokens ? large_number_text(*budget.tokens) + " tokens take" : "Each trillion tokens takes",
      days(step.seconds), days(step.low_s), days(step.high_s), cost(step.seconds),
      budget.gpu_hour_usd ? "" : " GPU-hours", cost(step.low_s), cost(step.high_s));
}

std::string slower_text(const LayoutForecast& other, const LayoutForecast& best) {
  return fmt::format("{} ({:.1f}% longer)", layout_text(other.job),
                     100 * (other.step.seconds / best.step.seconds - 1));
}

const LayoutForecast* first_other(const TrainingPlan& plan,
                                  const std::function<bool(const LayoutForecast&)>& wanted) {
  const auto found =
      std::find_if(plan.layouts.begin() + 1, plan.layouts.end(), [&](const LayoutForecast& each) {
        return each.job.workers == plan.layouts.front().job.workers && wanted(each);
      });
  return found == plan.layouts.end() ? nullptr : &*found;
}

/// The flags that rule out every layout ahead of `job`, which is one of the plan's.
std::string conditions_for(const ParallelJob& job, const TrainingPlan& plan) {
  const Json wanted = columns_of(job);
  std::vector<Json> ahead;
  for (const LayoutForecast& each : plan.layouts) {
    if (&each.job == &job) break;
    if (each.job.workers == job.workers) ahead.push_back(columns_of(each.job));
  }
  Names flags;
  for (const char* key : {"tp", "pp", "vpp", "cp", "ep", "batch_size", "sharding", "recompute"}) {
    if (std::erase_if(ahead, [&](const Json& other) { return other.at(key) != wanted.at(key); }) > 0)
      flags.push_back(fmt::format("--where {}={}", key, as_text(wanted.at(key))));
  }
  return join(flags, " ");
}

std::string memory_text(const TrainingPlan& plan) {
  const LayoutForecast& best = plan.layouts.front();
  const double room_gib = best.cluster.gpu->memory_gib;
  const auto has_margin = [&](const LayoutForecast& each) {
    return each.memory_gib() <= (1 - thin_margin) * room_gib;
  };
  if (best.memory_gib() > room_gib) return "It has been run on these GPUs, and so it fits in their memory.";
  std::string text =
      fmt::format("It needs about {} GiB of a GPU's {}, a margin of {}.", amount_text(best.memory_gib()),
                  amount_text(room_gib), percent(1 - best.memory_gib() / room_gib));
  if (has_margin(best)) return text;
  text += " That is within the estimate's error";
  const LayoutForecast* safer = first_other(plan, has_margin);
  return text + (safer == nullptr
                     ? "."
                     : fmt::format("; the fastest with a margin of {} is {}; for its settings, add {}.",
                                   percent(thin_margin), slower_text(*safer, best),
                                   conditions_for(safer->job, plan)));
}

std::string parts_text(const StepParts& parts, double step_s) {
  std::array<std::size_t, step_part_count> order = {};
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](std::size_t part) { return parts.seconds.at(part); });
  Names shares;
  for (const std::size_t part : order) {
    if (const double share = parts.seconds.at(part) / step_s; share >= 0.005)
      shares.push_back(fmt::format("{} {}", percent(share), step_part_words.at(part)));
  }
  return fmt::format("Its step is {}.", listed(shares, "and"));
}

std::string rivals_text(const TrainingPlan& plan) {
  const LayoutForecast& best = plan.layouts.front();
  const LayoutForecast* next = first_other(plan, [&](const LayoutForecast& each) {
    return plan.rivals == 0 || !each.step.differs_from(best.step);
  });
  if (next == nullptr) return "No other layout fits.";
  if (plan.rivals == 0)
    return fmt::format("It is clearly faster than the next, {}.", slower_text(*next, best));
  return fmt::format("{} cannot be told from it without a measurement. The nearest is {}.",
                     count_of(static_cast<std::int64_t>(plan.rivals), "other layout"),
                     slower_text(*next, best));
}

std::string scaling_text(const std::vector<const LayoutForecast*>& fastest, const LayoutForecast& best) {
  const auto gpu_s = [](const LayoutForecast* each) { return each->step.seconds * each->job.workers; };
  const LayoutForecast* cheapest = std::ranges::min(fastest, {}, gpu_s);
  if (cheapest == &best) return "That is also the cheapest of these counts.";
  return fmt::format(
      "It is cheapest on {}, where it costs {} less and takes {} times as long, with a margin of {} in "
      "memory.",
      count_of(cheapest->job.workers, "GPU"), percent(1 - gpu_s(cheapest) / gpu_s(&best)),
      amount_text(cheapest->step.seconds / best.step.seconds),
      percent(std::max(0.0, 1 - cheapest->memory_gib() / cheapest->cluster.gpu->memory_gib)));
}

std::string next_run_text(const std::vector<NextRun>& runs) {
  const auto reach = [](double factor) { return percent(std::log(factor)); };
  std::string text = fmt::format(
      "A short run of this layout would narrow the interval most, from about {} either way to {}.",
      reach(runs.front().reach_now), reach(runs.front().reach_after));
  if (runs.size() == 1) return text;
  const NextRun& small = runs.back();
  return text + fmt::format(" One on only {} (dp {}, a global batch of {}) would narrow it to {}.",
                            count_of(small.job.workers, "GPU"), small.job.dp(), small.job.global_batch(),
                            reach(small.reach_after));
}

std::string verdict_of(double measured_s, const Prediction& expected) {
  if (measured_s > expected.high_s) return "slower than expected";
  return measured_s < expected.low_s ? "faster than expected" : "within the expected range";
}

std::string rehearsal_text(const ExpectedStep& step) {
  const double measured_s = step.run->step_s.value_or(0);
  const double waits_s = step.run->setup.rehearsed_compute_s.value_or(0);
  const std::string took =
      fmt::format("The rehearsal {} ({}) took {} a step, of which {} stood for compute.", step.run->path,
                  layout_text(step.placed.job), seconds_text(measured_s), seconds_text(waits_s));
  if (!step.expected)
    return took +
           " Nothing usable shows its links, so it cannot be set against its plan. Add a sound sweep of "
           "collectives or another rehearsal on the same hosts, or give --bandwidth-gbps.";
  return fmt::format("{} That is {}: its plan gives {}.", took, verdict_of(measured_s, *step.expected),
                     interval_text(*step.expected));
}

void judge_job(Table& table, const ExpectedStep& step, const Prediction& expected, const TrainingPlan& plan) {
  const PlacedJob& placed = step.placed;
  const double measured_s = step.run->step_s.value_or(0);
  table.answer(fmt::format(
      "Measured: {} takes {} a step on {} ({}, {}), an MFU of {}. That is {}: without this measurement, its "
      "layout would be put at {} and {}.",
      step.run->path, seconds_text(measured_s), gpus_text(placed.job.workers, *placed.cluster.gpu),
      placed.job.precision, layout_text(placed.job), percent(mfu_of(placed, measured_s)),
      verdict_of(measured_s, expected), interval_text(expected), mfu_range_text(placed, expected)));
  const auto best = std::ranges::find(plan.layouts, placed.job.workers,
                                      [](const LayoutForecast& each) { return each.job.workers; });
  if (best == plan.layouts.end() || !does_same_work(best->job, placed.job) ||
      best->cluster.gpu != placed.cluster.gpu)
    return;
  if (layout_text(best->job) == layout_text(placed.job) || best->step.seconds > 0.99 * measured_s) {
    table.answer("No other layout is expected to be faster.");
    return;
  }
  table.answer(
      fmt::format("With {}, its step is predicted to take {} less time{}.", layout_text(best->job),
                  percent(1 - best->step.seconds / measured_s),
                  best->step.high_s < measured_s ? "" : ", but that is within the prediction's error"));
}

std::string_view no_evidence_text(NoEvidence reason) {
  constexpr std::array<std::string_view, 7> texts = {
      "it has no finished steps, or none of several workers' collectives",
      "an injected delay, shared processors or a debug build distort it",
      "it ran neither on one GPU nor over NCCL, and so shows nothing of GPUs and their links",
      "its GPU is not known; name it with --gpu",
      "it ran on another kind of GPU",
      "its model's shape is not known; give --model with as many parameters, or a step table with the "
      "shape's columns",
      "it does not give its layout, micro-batch and sequence length; --layout and --sequence-length can "
      "supply two of them"};
  return texts.at(static_cast<std::size_t>(reason));
}

std::string links_text(const LayoutEvidence& evidence, const GpuCluster& cluster) {
  const StatedLinks& stated = evidence.stated().links;
  const auto level = [](const KnownLink& known, bool is_stated, const LinkModel& link, int sharers) {
    return fmt::format("{} Gbit/s ({})", amount_text(8e-9 * sharers / link.s_per_byte),
                       is_stated           ? "as stated"
                       : known.bytes_per_s ? "measured"
                                           : "assumed");
  };
  return fmt::format(
      "A host has {} with {} GiB each. Bus bandwidth is {} {}, and {} for each host beyond that.",
      gpus_text(cluster.per_host, *cluster.gpu), amount_text(cluster.gpu->memory_gib),
      level(cluster.links.within, stated.within_gbps.has_value(), cluster.within(), 1),
      cluster.domain() > cluster.per_host ? fmt::format("among {} GPUs", cluster.domain()) : "within a host",
      level(cluster.links.between, stated.between_gbps.has_value(), cluster.between(), cluster.per_host));
}

}  // namespace

std::string gpus_text(int workers, const GpuSpec& gpu) {
  return fmt::format("{} x {}", grouped_digits(workers), gpu.name());
}

std::string layout_text(const ParallelJob& job) {
  Names parts;
  if (job.tp > 1)
    parts.push_back(
        fmt::format("tp {}{}", job.tp, job.sequence_parallel ? "" : " without sequence parallelism"));
  if (job.cp > 1) parts.push_back(fmt::format("cp {}", job.cp));
  if (job.pp > 1) parts.push_back(fmt::format("pp {}", job.pp));
  if (job.vpp > 1) parts.push_back(fmt::format("vpp {}", job.vpp));
  parts.push_back(fmt::format("dp {}", job.dp()));
  if (job.ep > 1) parts.push_back(fmt::format("ep {}", job.ep));
  parts.push_back(fmt::format("micro-batch {}", job.batch_size));
  if (job.sharding.shards() && job.dp() * job.cp > 1)
    parts.emplace_back(job.sharding.shards_parameters() ? "fully sharded" : "sharded optimizer");
  if (job.recompute != Recompute::none)
    parts.push_back(fmt::format("{} recomputation", name_of(job.recompute)));
  return join(parts);
}

void answer_plan(Table& table, const TrainingPlan& plan, const TrainingBudget& budget) {
  for (const ExpectedStep& step : plan.judged) {
    if (step.run->has(Flaw::rehearsal)) {
      table.answer(rehearsal_text(step));
    } else if (step.expected) {
      judge_job(table, step, *step.expected, plan);
    }
  }
  if (plan.length_is_models_limit)
    table.answer(
        fmt::format("This takes every sequence to have {} tokens, the most that the model allows. If you "
                    "train on shorter ones, give --sequence-length.",
                    grouped_digits(static_cast<double>(plan.asked.job.sequence_length))));
  if (!plan.layouts.empty()) {
    const LayoutForecast& best = plan.layouts.front();
    table.answer(
        fmt::format("Predicted, not measured: for {}, the fastest layout is {}, on {}, {} to a host. A step "
                    "takes {}, which is {}.",
                    job_text(best.job), layout_text(best.job), gpus_text(best.job.workers, *best.cluster.gpu),
                    std::min(best.job.workers, best.cluster.per_host), interval_text(best.step),
                    mfu_range_text(best, best.step)));
    table.answer(budget_text(best, budget));
    if (const auto fastest = fastest_by_workers(plan); fastest.size() > 1)
      table.answer(scaling_text(fastest, best));
    table.answer(memory_text(plan));
    table.answer(parts_text(plan.parts, best.step.seconds));
    table.answer(rivals_text(plan));
    if (!plan.next_runs.empty()) table.answer(next_run_text(plan.next_runs));
  }
  for (const NoFit& none : plan.no_fits) table.answer(no_fit_text(none, plan));
}

void describe_basis(Table& table, const LayoutEvidence& evidence, const GpuCluster& cluster,
                    bool unfused_attention) {
  const auto timed = std::ranges::count(evidence.jobs(), false, &MeasuredJob::out_of_memory);
  table.add_finding(timed == 0
                        ? "No training step was measured, so this rests on the GPU's data sheet and on what "
                          "usual software with FlashAttention reaches."
                        : fmt::format("This is fitted to {}, and holds for the same software and cluster.{}",
                                      count_of(timed, "measured job"),
                                      unfused_attention ? " The steps look like those of attention without "
                                                          "FlashAttention, whose scores take time and memory."
                                                        : ""));
  table.add_finding(links_text(evidence, cluster));
  table.add_finding(
      "MFU is over the GPU's peak without fp8 or fp4, and counts attention without its mask, as torchtitan "
      "does. Megatron's figure is lower.");
  if (constexpr double unusual = 2.5; evidence.slowness() > unusual) {
    table.lead.insert(
        table.lead.begin(),
        fmt::format(
            "Take care: the measured steps take {} times as long as such GPUs should, and all predictions "
            "here follow them. Check the GPU, its links and that the times are in seconds, or look for a "
            "fault with `analyzer diagnose`.",
            amount_text(evidence.slowness())));
  }
  std::map<NoEvidence, Names> paths;
  for (const auto& [run, reason] : evidence.unused()) {
    if (std::ranges::count(paths[reason], run->path) == 0) paths[reason].push_back(run->path);
  }
  for (const auto& [reason, alike] : paths)
    table.warn(fmt::format("{} did not shape this estimate: {}", name_some(alike), no_evidence_text(reason)));
  for (const Run* run : evidence.link_runs()) {
    if (const Cluster swept = cluster_of(*run);
        swept.hosts > 1 && swept.per_host() < cluster.per_host && evidence.link_runs().size() == 1)
      table.warn(
          fmt::format("{} has {} on each host, so each GPU is taken to have such a network card to itself",
                      run->path, count_of(swept.per_host(), "worker")));
  }
  RunList used = evidence.link_runs();
  for (const MeasuredJob& each : evidence.jobs()) {
    if (!each.out_of_memory()) used.push_back(each.run);
  }
  add_validity_warnings(table, used);
}

}  // namespace lockstep
