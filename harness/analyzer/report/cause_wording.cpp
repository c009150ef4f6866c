#include "analyzer/report/cause_wording.hpp"

#include "analyzer/report/incident_wording.hpp"
#include "analyzer/report/run_warnings.hpp"
#include "analyzer/report/tables.hpp"
#include "analyzer/report/wording.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

/// What the largest cause is, the evidence for it, and what to try.
std::string describe_cause(const Explanation& explanation) {
  const LargestCause& largest = *explanation.largest;
  const Run& run = *explanation.run;
  const TriedSettings& tried = explanation.tried;
  const double percent = 100 * largest.share_of_step;
  const char* unit = run.has_steps() ? "a step" : "an epoch";
  if (largest.with_own) {
    return fmt::format(
        "a straggler: {}. {}. The table has that rank's extra time under {}, and the others' under waiting.",
        describe_straggler(*largest.straggler), remedy_for_straggler(*largest.straggler),
        cause_words(*largest.with_own));
  }
  switch (largest.lost.cause) {
    case Cause::compute:
      return fmt::format(
          "slower compute: a sample takes a worker {:.2f} times as long as in the baseline. {}.",
          largest.slowdown, remedy_for_slow_compute(run, tried));
    case Cause::data_loading:
      return fmt::format("data loading, at {:.0f}% of {}. {}.", percent, unit,
                         remedy_for_slow_loading(run, tried));
    case Cause::waiting_straggler:
      if (!largest.straggler)
        return "waiting for a straggler, but not the same one in most launches, so no one host is at fault. "
               "Look for other jobs on the hosts; `analyzer workers` names the slow rank of each launch.";
      return fmt::format("waiting for a straggler: {}. {}.", describe_straggler(*largest.straggler),
                         remedy_for_straggler(*largest.straggler));
    case Cause::waiting_jitter:
      return fmt::format(
          "waiting for whichever rank happens to be last, at {:.0f}% of a step; the network is not at fault. "
          "{}.",
          percent, remedy_for_jitter(run, tried));
    case Cause::transfer:
      return fmt::format("transfer: even the last rank to arrive spends {:.0f}% of a step in it. {}.",
                         percent, remedy_for_transfer(run, tried));
    case Cause::pipeline_bubble:
    case Cause::stage_imbalance:
    case Cause::work_imbalance:
      return describe_idle_cause(compare_ranks(run), largest.lost.cause);
    case Cause::communication_unsplit:
      if (run.mesh()[Axis::pipeline] > 1)
        return fmt::format(
            "waiting for other stages, at {:.0f}% of a step. Its steps could not be replayed, so the bubble "
            "cannot be told from uneven stages or from transfer; `analyzer workers` says why.",
            percent);
      return fmt::format(
          "communication, at {:.0f}% of {}; these records cannot tell waiting from transfer. {} to split it.",
          percent, unit,
          run.is_users_script() ? "It takes the same collectives from every rank"
                                : "Run the harness on those hosts");
    case Cause::encoding:
      return fmt::format("encoding and decoding gradients, at {:.0f}% of a step. {}.", percent,
                         remedy_for_encoding(tried));
    case Cause::fixed_cost:
      return fmt::format("the fixed cost of each step, such as the optimizer, at {:.0f}% of {}. {}.", percent,
                         unit, remedy_for_fixed_cost(run, tried));
    case Cause::launch_bound:
      return fmt::format(
          "the hosts' time to issue the work, which the GPUs wait for{}. {}.",
          run.setup.strong_scaling ? ", and which does not shrink with each worker's batch" : "",
          remedy_for_launch_bound(run, tried));
    case Cause::extra_epochs:
      return fmt::format(
          "extra epochs: it took {} to reach the goal, and the baseline {}. Tune the learning rate and "
          "its warm-up for the larger batch.",
          rough(run.epochs_to_target.value_or(0)), rough(explanation.baseline->epochs_to_target.value_or(0)));
    case Cause::checkpoints:
      return fmt::format(
          "saving checkpoints, at {:.0f}% of the steps' time. Save less often, to a faster disk, or with "
          "torch.distributed.checkpoint.async_save.",
          percent);
    case Cause::incidents:
      return fmt::format("slow spells and pauses. {}", describe_worst_slowdown(run));
    case Cause::restarts:
      return "the job's restarts: the downtime, the steps that were done again, and starting anew. `analyzer "
             "diagnose` says why each attempt ended.";
    case Cause::warm_up:
      return "the slow first steps. Train for longer, or read the steady rate.";
    case Cause::residual:
      break;
  }
  return "time that the recorded phases do not account for.";
}

/// What the other cases with this workload and worker count showed. It has a space before it, or is empty.
std::string measured_alternative(const Explanation& explanation) {
  if (!explanation.faster_rival) return "";
  const auto [choice, own] = *explanation.faster_rival;
  return fmt::format(" These runs measured {} to be {} this case; `analyzer choose` ranks them.",
                     contender_name(*choice, choice->winner()),
                     speed_text(choice->winner().speed.value / own->speed.value));
}

struct CauseNames {
  std::string_view key;    ///< In columns and JSON.
  std::string_view words;  ///< In sentences.
};

/// In the order of Cause.
constexpr auto cause_names = std::to_array<CauseNames>({
    {"checkpoints", "saving checkpoints"},
    {"communication_unsplit", "communication"},
    {"compute", "compute"},
    {"data_loading", "data loading"},
    {"encoding", "encoding gradients"},
    {"fixed_cost", "the fixed cost of a step"},
    {"incidents", "slow spells and pauses"},
    {"launch_bound", "GPUs waiting for their hosts"},
    {"pipeline_bubble", "the pipeline's bubble"},
    {"stage_imbalance", "uneven pipeline stages"},
    {"transfer", "network transfer"},
    {"waiting_jitter", "waiting for the last rank"},
    {"waiting_straggler", "waiting for a straggler"},
    {"work_imbalance", "unequal work between ranks"},
    {"extra_epochs", "the number of epochs to the goal"},
    {"restarts", "restarts"},
    {"warm_up", "the first steps"},
    {"residual", "unaccounted time"},
});
static_assert(cause_names.size() == static_cast<std::size_t>(Cause::residual) + 1);

}  // namespace

std::string step_without(const RunRanks& ranks, double gain_s, double earlier_gain_s) {
  const double step_s = ranks.run->step_s.value_or(0) - earlier_gain_s;
  return fmt::format("a step would take {} instead of {}", step_text(step_s - gain_s), step_text(step_s));
}

std::optional<double> price_of(const RunRanks& ranks, Cause cause) {
  if (!ranks.replays) return std::nullopt;
  const Replays& replays = *ranks.replays;
  if (cause == Cause::pipeline_bubble) return replays.even_s ? std::optional(replays.bubble_s) : std::nullopt;
  return cause == Cause::stage_imbalance ? replays.even_stages_gain_s : replays.equal_work_gain_s;
}

std::string describe_idle_cause(const RunRanks& ranks, Cause cause) {
  const Replays replays = ranks.replays.value_or(Replays());
  const std::string price =
      step_without(ranks, price_of(ranks, cause).value_or(0),
                   cause == Cause::stage_imbalance ? replays.equal_work_gain_s.value_or(0) : 0);
  if (cause == Cause::pipeline_bubble)
    return fmt::format(
        "the pipeline's bubble, in which even equal stages idle while it fills and drains: without it, {}. "
        "Try more micro-batches in a step, or an interleaved schedule.",
        price);
  if (cause == Cause::work_imbalance) {
    const bool has_experts = ranks.run->mesh()[Axis::expert] > 1;
    return fmt::format(
        "unequal work between ranks, as from {}, for which no host is at fault: with equal work, {}. {}.",
        has_experts ? "popular experts" : "sequences of unequal length", price,
        has_experts ? "Try a load-balancing loss, a capacity limit, or spreading the popular experts"
                    : "Try packing or sorting the samples so that each rank gets as much");
  }
  const bool has_peers = std::ranges::any_of(ranks.ranks, [&](const RankFigures& rank) {
    return rank.pace && rank.worker->place[Axis::pipeline] == replays.heaviest_stage;
  });
  return fmt::format(
      "uneven stages: stage {} computes {:.2f} times as long as the others, and with even stages{}, {}. Move "
      "layers from it to the other stages{}.",
      replays.heaviest_stage, replays.heaviest_stage_ratio,
      replays.equal_work_gain_s ? " on top of equal work" : "", price,
      has_peers ? "" : "; no other rank is known to do its work, so its host's speed is not judged");
}

Names idle_findings(const RunRanks& ranks, const std::string& run_name, std::optional<Cause> but_for) {
  constexpr double least_share = 0.05;
  std::multimap<double, Cause, std::greater<>> priced;
  for (const Cause cause : {Cause::pipeline_bubble, Cause::stage_imbalance, Cause::work_imbalance}) {
    const double price_s = price_of(ranks, cause).value_or(0);
    if (cause != but_for && price_s > least_share * ranks.run->step_s.value_or(0))
      priced.emplace(price_s, cause);
  }
  Names findings;
  for (const auto& [price_s, cause] : priced)
    findings.push_back(fmt::format("In {}, time is lost to {}", run_name, describe_idle_cause(ranks, cause)));
  return findings;
}

std::string_view name_of(Cause cause) { return cause_names.at(static_cast<std::size_t>(cause)).key; }
std::string_view cause_words(Cause cause) { return cause_names.at(static_cast<std::size_t>(cause)).words; }

std::string explanation_headline(const Explanation& explanation, const Labels& labels) {
  const std::string name = labels.text(*explanation.run);
  const std::optional<LargestCause>& largest = explanation.largest;
  if (!explanation.lost_time()) {
    const char* outcome =
        explanation.baseline != nullptr ? "scales ideally, or nearly" : "waits for almost nothing";
    return largest ? fmt::format("{} {}, but only because a gain offsets what it loses to {}.", name, outcome,
                                 cause_words(largest->lost.cause))
                   : fmt::format("{} {}.", name, outcome);
  }
  return fmt::format("{} loses {:.0f}% of its time, {} to {}.", name,
                     100 * explanation.gap.gap_s / explanation.total_s,
                     2 * largest->lost.seconds > explanation.gap.gap_s ? "mostly" : "above all",
                     largest->with_own ? "a straggler" : cause_words(largest->lost.cause));
}

std::string describe_explanation(const Explanation& explanation, const Labels& labels) {
  const auto duration = [&](double seconds) { return duration_text(seconds, explanation.total_s); };
  std::string text =
      fmt::format("{} took {} where {} {}", labels.text(*explanation.run), duration(explanation.total_s),
                  explanation.baseline != nullptr ? "ideal scaling gives"
                                                  : "its own work, with nothing to wait for, takes",
                  duration(explanation.gap.ideal_s));
  text += explanation.lost_time() ? "." : ", so little or nothing was lost.";
  if (const std::optional<LargestCause>& largest = explanation.largest)
    text += fmt::format(" The largest cause, at {}, is {}", duration(largest->lost.seconds),
                        describe_cause(explanation));
  if (const std::optional<LostTime>& gain = explanation.gain)
    text += fmt::format(" That cause is offset by a gain of {} in {}.", duration(-gain->seconds),
                        cause_words(gain->cause));
  return text + measured_alternative(explanation) + unlike_baseline_note(explanation.unlike);
}

std::string describe_win(const WonByEpochs& win, const Labels& labels) {
  return fmt::format("{} beats {} only because it took {} epochs to {}'s {}; each of its epochs was slower.",
                     labels.text(*win.run), win.loser->backend, rough(win.run->epochs_to_target.value_or(0)),
                     win.loser->backend, rough(win.loser->epochs_to_target.value_or(0)));
}

std::string describe_odd_baseline(const OddBaseline& odd, const Labels& labels) {
  return fmt::format(
      "The baseline, {}, is odd: it spends {:.0f}% of its time in {}, which trains nothing. Speedups "
      "against it partly measure how that phase scales.",
      labels.text(*odd.run), 100 * odd.share, phase_text(odd.phase->name));
}

}  // namespace lockstep
