#include <algorithm>

#include "analyzer/commands/command.hpp"
#include "analyzer/formats/sheet.hpp"
#include "analyzer/report/tables.hpp"
#include "catalog/backends.hpp"
#include "core/limits.hpp"
#include "core/text.hpp"
#include "record/methods.hpp"

namespace lockstep {
namespace {

/// Every one of `given` must be among the `known`. `place` begins the message.
Names checked_names(Names given, const Names& known, std::string_view kind, std::string_view place) {
  for (const std::string& name : given) {
    if (std::ranges::count(known, name) == 0)
      throw InputError("{}: {}", place, unknown_name(kind, name, known));
  }
  return given;
}

std::vector<AskedCase> read_cases(const fs::path& path) {
  const Sheet sheet(read_file(path, limits::json_bytes), {"workers"}, path);
  if (sheet.rows() == 0) throw InputError("{}: has a header but no rows", path.string());
  if (const Names unread = unread_columns(sheet, {"bandwidth_gbps"}); !unread.empty())
    print_warning(fmt::format("--at does not read the columns {} of {}", join(unread), path.string()));
  std::vector<AskedCase> cases;
  for (std::size_t row = 0; row < sheet.rows(); ++row) {
    cases.push_back({workers_in_row(sheet, row), hosts_in_row(sheet, row),
                     positive_in_row(sheet, row, "batch_size"), variant_in_row(sheet, row),
                     sharding_in_row(sheet, row), positive_in_row(sheet, row, "bandwidth_gbps")});
    if (!sheet.has("step_s_low")) cases.back().measured_s = positive_in_row(sheet, row, "step_s");
  }
  return cases;
}

/// A flag fills in what a case leaves out, so one that every case overrides would be ignored unnoticed.
void refuse_overridden_flags(const Flags& flags, const std::vector<AskedCase>& cases) {
  const auto check = [&](const char* flag, const char* column, const auto& states_it) {
    if (flags.has(flag) && std::ranges::all_of(cases, states_it))
      throw InputError("--{} has no effect, since every row of --at has its own {}", flag, column);
  };
  check("aggregation", "aggregation", [](const AskedCase& asked) { return !asked.method.empty(); });
  check("sharding", "sharding", [](const AskedCase& asked) { return !asked.sharding.empty(); });
  check("batch-size", "batch_size", [](const AskedCase& asked) { return asked.batch.has_value(); });
  check("workers-per-host", "hosts", [](const AskedCase& asked) { return asked.hosts.has_value(); });
  check("bandwidth-gbps", "bandwidth_gbps",
        [](const AskedCase& asked) { return asked.bandwidth_gbps.has_value(); });
}

bool shards_anything(const Predictions& predictions) {
  return std::ranges::any_of(predictions.forecasts, [](const Forecast& forecast) {
    return std::ranges::any_of(forecast.methods,
                               [](const MethodForecast& method) { return method.sync.sharding.shards(); });
  });
}

std::optional<double> scaled(std::optional<double> value, double factor) {
  return value ? std::optional(*value * factor) : std::nullopt;
}

Scenarios scenarios_from(const Flags& flags) {
  Scenarios scenarios{
      .workers = flags.counts("workers", limits::workers),
      .bandwidths_gbps = flags.numbers("bandwidth-gbps", 1e-6, 1e6),
      .methods = checked_names(flags.list("aggregation"), variant_names(), "method", "--aggregation"),
      .shardings = checked_names(flags.list("sharding"), sharding_modes(), "mode", "--sharding"),
      .batches = flags.numbers("batch-size", 1, 1e9),
      .shard_group_size = flags.count("shard-group-size", limits::workers),
      .links = {.within_gbps = flags.number("local-gbps", 1e-6, 1e6),
                .latency_s = scaled(flags.number("latency-us", 0, 1e9), 1e-6)},
      .job = {scaled(flags.number("compute-ms", 1e-3, 1e7), 1e-3),
              scaled(flags.number("gradient-mb", 1e-3, 1e7), 1e6)},
      .backend = flags.text("backend"),
      .workers_per_host = flags.count("workers-per-host", limits::workers),
      .efficiency = flags.number("efficiency", 1, 100).value_or(70) / 100};
  if (flags.has("backend"))
    checked_names({scenarios.backend}, names_of(backend_table), "back end", "--backend");
  if (flags.has("at")) {
    if (flags.has("workers") || flags.has("held-out"))
      throw InputError("--at lists the cases itself; leave out --workers and --held-out");
    if (std::max({scenarios.bandwidths_gbps.size(), scenarios.methods.size(), scenarios.shardings.size(),
                  scenarios.batches.size()}) > 1)
      throw InputError(
          "--at gives one row for each case, so the other flags take one value each; the file may "
          "have the columns aggregation, sharding, bandwidth_gbps and batch_size");
    scenarios.cases = read_cases(flags.text("at"));
    refuse_overridden_flags(flags, scenarios.cases);
  }
  if (scenarios.workers.empty()) scenarios.workers = {2, 4, 8, 16, 32, 64};
  return scenarios;
}

/// The file of cases may lie among the runs, and its measurements must not shape their own predictions. If it
/// is all the evidence that there is, they cannot be judged.
void keep_cases_apart(const fs::path& file, Study& study, Scenarios& scenarios) {
  std::map<std::string, bool> is_file;
  const auto is_other = [&](const Run& run) {
    std::error_code ignored;
    if (!is_file.contains(run.path)) is_file[run.path] = fs::equivalent(run.path, file, ignored);
    return !is_file[run.path];
  };
  const RunList others = runs_where(study.runs, is_other);
  if (!others.empty()) {
    study = {others, runs_where(study.all, is_other)};
    return;
  }
  std::set<std::pair<int, std::optional<int>>> fitted;
  for (const Run* run : study.runs) fitted.emplace(run->workers, run->setup.hosts);
  for (AskedCase& asked : scenarios.cases) {
    if (fitted.contains({asked.workers, asked.hosts})) asked.measured_s.reset();
  }
}

int run_predict(Call& call) {
  const Scenarios asked = scenarios_from(call.flags);
  call.reads_step_tables = true;
  call.needs_runs = !asked.job.compute_s || !asked.job.gradient_bytes;
  if (call.needs_runs && call.flags.positional().empty())
    throw InputError("name results to predict from, or state the job with --compute-ms and --gradient-mb");
  if (call.flags.has("held-out"))
    return call.print([](const Study& study) { return held_out_table(hold_out(study)); },
                      "runs at several worker counts, and one more or a collective sweep to fit the link to");
  bool predicted = false;
  call.print(
      [&](Study study) {
        Scenarios scenarios = asked;
        if (call.flags.has("at")) keep_cases_apart(call.flags.text("at"), study, scenarios);
        const Predictions predictions = predict_scaling(study, scenarios);
        if (call.flags.has("backend") && predictions.stated_runs.empty() && !predictions.forecasts.empty())
          throw InputError(
              "--backend is for a job that is only stated; choose among runs with --where backend=NAME");
        predicted = predictions.predicts_anything();
        if (predicted && scenarios.shard_group_size && !shards_anything(predictions))
          throw InputError(
              "--shard-group-size has no effect without sharding; add --sharding optimizer or full");
        return prediction_table(predictions);
      },
      "a finished training run, a step table, or --compute-ms with --gradient-mb, and something known of the "
      "network");
  return predicted ? exit_status::done : exit_status::bad_input;
}

}  // namespace

AnalyzerCommand predict_command() {
  return {"predict",
          "Simulates steps on clusters that were not run, with 90% intervals.",
          table_flags({{"workers", "N,...", "the worker counts; 2,4,...,1024 continues the series"},
                       {"workers-per-host", "K", "how many workers share a host (default: as measured)"},
                       {"at", "FILE", "a CSV file of cases, with workers and perhaps hosts and batch_size"},
                       {"aggregation", "M,...",
                        "the methods, such as overlap or fp16+overlap (default: those that were run)"},
                       {"sharding", "MODE,...", "none, optimizer or full (default: as run)"},
                       {"shard-group-size", "N", "how many workers share one copy (default: as run)"},
                       {"batch-size", "B,...", "as train.batch_size (default: those that were run)"},
                       {"bandwidth-gbps", "B,...", "the links between hosts (default: as measured)"},
                       {"latency-us", "L", "the latency of one hop between hosts (default: as measured)"},
                       {"local-gbps", "B", "the links within a host (default: as measured)"},
                       {"compute-ms", "MS", "one worker's step without communication (default: as measured)"},
                       {"gradient-mb", "MB", "the size of the float32 gradients (default: as measured)"},
                       {"backend", "NAME", "for a job that is only stated: nccl (the default), gloo or mpi"},
                       {"efficiency", "PERCENT", "the threshold to give the worker count for (default: 70)"},
                       {"held-out", "", "prints only the errors on runs that were left out of the fit"}}),
          {"analyzer predict results/sweep results/collectives --workers 2,4,...,1024",
           "analyzer predict results/sweep --workers 64 --bandwidth-gbps 1,10,100 --aggregation overlap,fp16",
           "analyzer predict steps.csv --at cases.csv",
           "analyzer predict --compute-ms 120 --gradient-mb 102 --bandwidth-gbps 100 --workers-per-host 8"},
          run_predict};
}

}  // namespace lockstep
