#include <algorithm>

#include "analysis/causes.hpp"
#include "analysis/tables.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

struct Explained {
  const Run& run;
  const Run& baseline;
  const Account& account;
  const Account& base;
};

/// What the cause is, the evidence for it, and what to try.
std::string describe_cause(const std::string& cause, const Explained& case_at_hand) {
  const auto& [run, baseline, account, base] = case_at_hand;
  const double pace = account.pace.contains(cause) ? account.pace.at(cause) : 0;
  const double share = 100 * pace / account.whole_pace();
  const auto slower = [&] {
    return base.pace.contains(cause)
               ? over(pace * run.workers, base.pace.at(cause) * baseline.workers).value_or(0)
               : 0;
  };
  const std::string unit = run.records ? "a step" : "an epoch";
  if (cause == "compute") {
    const char* remedy = "Check whether workers share cores, memory bandwidth or a power limit";
    if (text_at(run.config, "train.scaling") == "strong")
      remedy = "Each worker's batch shrank; try a larger global batch";
    if (run.warns("oversubscribed"))
      remedy = "The run is oversubscribed; give each worker a processor of its own";
    return fmt::format("slower compute: a sample takes a worker {:.2f} times as long as in the baseline. {}.",
                       slower(), remedy);
  }
  if (cause == "data_loading")
    return fmt::format(
        "data loading, at {:.0f}% of {}. Try more threads for each worker, or lighter augmentation.", share,
        unit);
  if (cause == "waiting_straggler")
    return fmt::format("waiting for a straggler: {}. Check that host, or run without it.", account.straggler);
  if (cause == "waiting_jitter") {
    return fmt::format(
        "waiting for whichever rank happens to be last, at {:.0f}% of a step; the network is not at fault. "
        "{}.",
        share,
        run.warns("oversubscribed") ? "The run is oversubscribed; give each worker a processor of its own"
                                    : "Try binding workers to cores, a quieter machine, or train.accumulate");
  }
  if (cause == "transfer")
    return fmt::format(
        "transfer: even the last rank to arrive spends {:.0f}% of a step in it. Try {}, or a larger batch; "
        "`analyzer predict` says which pays.",
        share,
        method_name(run) == "allreduce" ? "overlap, fp16 or powersgd aggregation"
                                        : "a method that sends less");
  if (cause == "communication_unsplit")
    return fmt::format(
        "communication, at {:.0f}% of {}; these records cannot tell waiting from transfer. Run Lockstep with "
        "allreduce there to split it.",
        share, unit);
  if (cause == "encoding")
    return fmt::format(
        "encoding and decoding gradients, at {:.0f}% of a step. Try a cheaper method, or none.", share);
  if (cause == "fixed_cost")
    return fmt::format(
        "the fixed cost of each step, such as the optimizer, at {:.0f}% of {}. Try a larger batch for each "
        "worker.",
        share, unit);
  if (cause == "extra_epochs") {
    return fmt::format(
        "extra epochs: it took {} to reach the goal, and the baseline {}. Tune the learning rate and "
        "its warm-up for the larger batch.",
        rough(run.epochs_to_target.value_or(0)), rough(baseline.epochs_to_target.value_or(0)));
  }
  return cause == "warm_up" ? "the slow first steps. Train for longer, or read the steady rate."
                            : "time that the recorded phases do not account for.";
}

std::string summarize_gap(const std::string& label, const Gap& gap, const Explained& case_at_hand) {
  const std::string times = fmt::format("{} took {} s where ideal scaling gives {} s", label,
                                        rough(case_at_hand.account.total_s), rough(gap.ideal_s));
  if (gap.gap_s < 0.02 * gap.ideal_s) return times + ", so little or nothing was lost.";
  const auto largest =
      std::ranges::max_element(gap.causes, {}, [](const auto& cause) { return cause.second; });
  return fmt::format("{}. The largest cause, at {} s, is {}", times, rough(largest->second),
                     describe_cause(largest->first, case_at_hand));
}

/// A run that wins on time to the goal, but not on time for an epoch, won by luck or tuning, not by its back
/// end.
void note_epoch_luck(Table& table, const Labels& labels, const RunList& runs) {
  const auto per_epoch = [](const Run* run) { return over(run->time_to_target_s, run->epochs_to_target); };
  for (const Run* winner : runs) {
    for (const Run* loser : runs) {
      if (!per_epoch(winner) || !per_epoch(loser) || winner->workers != loser->workers ||
          winner->backend == loser->backend || winner->settings != loser->settings)
        continue;
      if (winner->time_to_target_s >= loser->time_to_target_s || per_epoch(winner) <= per_epoch(loser))
        continue;
      table.find(
          fmt::format("{} beats {} only because it took {} epochs to {}'s {}; each of its epochs was slower.",
                      labels.text(*winner), loser->backend, rough(winner->epochs_to_target.value_or(0)),
                      loser->backend, rough(loser->epochs_to_target.value_or(0))));
    }
  }
}

}  // namespace

Table explain_table(const Study& study) {
  const RunList runs = in_table_order(runs_where(study.runs, is_finished_training));
  const std::vector<Case> candidates =
      cases_of(runs_where(study.all.empty() ? study.runs : study.all, is_finished_training));
  const Labels labels(runs);
  Table table{labels.run_fields()};
  Table wide{table.fields, {}, "Seconds lost against ideal scaling, by cause"};
  table.add_fields({{"cause"},
                    {"seconds", Unit::number},
                    {"share", Unit::share},
                    detail("gap_s"),
                    detail("ideal_s"),
                    detail("total_s"),
                    detail("basis", Unit::plain)});
  wide.add_fields({{"total_s", Unit::number}, {"ideal_s", Unit::number}});
  std::map<const Run*, std::optional<Account>> bases;
  for (const Run* run : runs) {
    const Case* baseline = baseline_for(*run, candidates, study.baseline_workers);
    if (baseline == nullptr) {
      table.warn(
          fmt::format("{} cannot be explained without a finished allreduce run of its workload with {}; "
                      "`analyzer workers` needs none",
                      labels.series(*run), count_of(study.baseline_workers, "worker")));
      continue;
    }
    if (std::ranges::count(baseline->repeats, run) > 0) continue;
    const Run& base_run = baseline->typical();
    if (!bases.contains(&base_run)) bases[&base_run] = account_for(base_run);
    const std::optional<Account>& base = bases[&base_run];
    const std::optional<Account> account = account_for(*run);
    if (!account || !base) {
      table.warn(labels.text(*run) + " cannot be explained: it or its baseline has no steady steps");
      continue;
    }
    const Case base_case{{&base_run}};
    const std::string basis = basis_of({{run}}, &base_case);
    const Gap gap = explain_gap(*account, *base, static_cast<double>(base_run.workers) / run->workers,
                                basis == "time_to_target");
    Json across = {
        {"total_s", account->total_s}, {"ideal_s", gap.ideal_s}, {"gap_s", gap.gap_s}, {"basis", basis}};
    for (const auto& [cause, seconds] : gap.causes) {
      table.add(labels.of(*run), across);
      table.rows.back().update(
          {{"cause", cause}, {"seconds", or_null(seconds)}, {"share", or_null(over(seconds, gap.gap_s))}});
    }
    for (const auto& [cause, seconds] : gap.causes) {
      across[cause] = or_null(seconds);
      wide.add_fields({{cause, Unit::number}});
    }
    wide.add(labels.of(*run), across);
    table.find(summarize_gap(labels.text(*run), gap, {*run, base_run, *account, *base}));
    if (basis == "goal_missed")
      table.warn(labels.text(*run) + " or its baseline missed the goal, so only its throughput is explained");
    if (!run->records)
      table.warn("MLBench records whole epochs, so waiting, transfer and encoding cannot be told apart");
  }
  if (wide.rows.size() > 1) table.parts = {wide};
  note_epoch_luck(table, labels, runs);
  add_validity_warnings(table, runs);
  return table;
}

}  // namespace lockstep
