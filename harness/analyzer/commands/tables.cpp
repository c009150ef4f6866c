// The commands that print one table of report/tables.

#include "analyzer/report/tables.hpp"
#include "analyzer/commands/command.hpp"
#include "core/limits.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

Table tabulate_runs(const Study& study) { return run_table(list_runs(study)); }
Table tabulate_speedups(const Study& study) { return speedup_table(speedups_of(study)); }
Table tabulate_choices(const Study& study) { return choice_table(choose_among(study)); }
Table tabulate_shares(const Study& study) { return share_table(shares_of(study)); }
Table tabulate_epochs(const Study& study) { return epoch_table(list_epochs(study)); }
Table tabulate_workers(const Study& study) { return worker_table(compare_ranks(study)); }
Table tabulate_causes(const Study& study) { return explain_table(explain_scaling(study)); }

Call& within_steps(Call& call) {
  if (call.flags.has("steps")) call.only_steps = asked_steps(call.flags);
  return call;
}

int print_incidents(Call& call) {
  const std::string by = call.flags.text("by", "incident");
  if (by != "incident" && by != "part")
    throw InputError("--by: {}", unknown_name("row", by, {"incident", "part"}));
  bool has_jobs = false;
  const int status = call.print(
      [&](const Study& study) {
        const std::vector<JobHistory> jobs = diagnose(study);
        has_jobs = !jobs.empty();
        if (by == "part") return goodput_table(jobs);
        Table table = incident_table(jobs);
        if (Table& shown = table.parts.front(); shown.rows.size() < table.rows.size())
          shown.title += "; --format csv has all";
        return table;
      },
      "journals or archives of training, a flight recorder's dumps, or a training log");
  return has_jobs ? status : exit_status::bad_input;
}

int print_collectives(Call& call) {
  const std::vector<int> workers = call.flags.counts("predict", limits::workers);
  const std::optional<int> per_host = call.flags.count("workers-per-host", limits::workers);
  if (std::ranges::count(workers, 1) > 0)
    throw InputError("--predict: one worker sends nothing; give 2 or more");
  if (per_host && workers.empty()) throw InputError("--workers-per-host goes with --predict");
  bool predicted = workers.empty();
  const int status = call.print(
      [&](const Study& study) {
        if (workers.empty()) return collective_table(collective_times(study.runs));
        const CollectiveForecast forecast = forecast_collectives(study.runs, workers, per_host);
        predicted = !forecast.predicted.empty();
        return collective_table(collective_times(study.runs), forecast);
      },
      "a run of collectives.yaml, or a log of nccl-tests");
  return predicted ? status : exit_status::bad_input;
}

}  // namespace

std::vector<AnalyzerCommand> table_commands() {
  const Flag target = shared_flag("target");
  const Flag steps = shared_flag("steps");
  return {
      {"runs",
       "One row for each run: rate, accuracy, time to the goal, cost and warnings.",
       table_flags({target}),
       {"analyzer runs results --sort=-samples_per_s",
        "analyzer runs results entries --target 90 --where model=resnet9"},
       [](Call& call) { return call.print(tabulate_runs, "a run"); }},
      {"speedup",
       "Speedup and efficiency for each case and worker count.",
       with_phase_flags(table_flags({shared_flag("baseline-workers")})),
       {"analyzer speedup results/sweep --format markdown"},
       [](Call& call) { return call.print(tabulate_speedups, "finished training runs with phase times"); }},
      {"choose",
       "Which setting is fastest at each worker count, with intervals.",
       table_flags({target}),
       {"analyzer choose results/methods", "analyzer choose results/methods --where workers=8"},
       [](Call& call) { return call.print(tabulate_choices, "finished training runs with steady steps"); }},
      {"shares",
       "The seconds and the share of each phase.",
       with_phase_flags(table_flags()),
       {"analyzer shares results/sweep --phases fwd_pass,backprop,agg"},
       [](Call& call) { return call.print(tabulate_shares, "training runs with phase times"); }},
      {"epochs",
       "Accuracy, loss and throughput by epoch.",
       table_flags({target}),
       {"analyzer epochs results/resnet --where mode=test"},
       [](Call& call) { return call.print(tabulate_epochs, "training runs that record their epochs"); }},
      {"workers",
       "Each rank's waiting and transfer, and whether it is a straggler.",
       table_flags({steps}),
       {"analyzer workers results/resnet/metrics_gloo-8.zip"},
       [](Call& call) {
         return within_steps(call).print(tabulate_workers, "training runs with phase times");
       }},
      {"explain",
       "The time that a job loses, by cause, and what to try.",
       table_flags({shared_flag("baseline-workers"), steps}),
       {"analyzer explain traces", "analyzer explain results/sweep --where workers=8"},
       [](Call& call) {
         return within_steps(call).print(
             tabulate_causes, "a recorded or profiled job, or the harness's runs at two worker counts");
       }},
      {"diagnose",
       "Hangs, crashes, slow spells, pauses and restarts: which rank, when, and at what cost.",
       table_flags(
           {{"by", "ROW", "a row for each incident (the default), or for each part of a job's wall time"}}),
       {"analyzer diagnose runs", "analyzer diagnose nccl_trace_rank_*",
        "analyzer diagnose slurm-*.out --by part"},
       print_incidents},
      {"collectives",
       "Latency and bandwidth of each collective by size.",
       table_flags({{"predict", "N,...", "adds predicted rows for these worker counts, with 90% intervals"},
                    shared_flag("workers-per-host")}),
       {"analyzer collectives results/collectives --where op=all_reduce",
        "analyzer collectives logs --predict 64,128,...,2048"},
       print_collectives},
      links_command(),
      {"history",
       "Whether a suite got slower on one date, and what passed and failed.",
       table_flags({{"date", "YYYY-MM-DD", "the date to show (default: the latest)"},
                    {"suite", "NAME", "which suite, if there are several"},
                    shared_flag("gate")}),
       {"analyzer history results/daily --date 2026-03-02"},
       [](Call& call) {
         return call.print(
             [&](const Study& study) {
               const std::string suite = call.flags.text("suite");
               const History history = history_of(study.runs, suite, call.flags.text("date"));
               return history_table(history, verdicts_of(study, suite, history.recent_dates));
             },
             "runs with a date, as a suite's have");
       }},
  };
}

}  // namespace lockstep
