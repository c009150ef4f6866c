#include <algorithm>

#include "analyzer/commands/command.hpp"
#include "analyzer/formats/sheet.hpp"
#include "analyzer/report/planning/planning.hpp"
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

std::vector<AskedCase> read_cases(const Sheet& sheet) {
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

Scenarios scenarios_from(const Flags& flags, const std::optional<Sheet>& cases) {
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
  if (cases) {
    if (std::max({scenarios.bandwidths_gbps.size(), scenarios.methods.size(), scenarios.shardings.size(),
                  scenarios.batches.size()}) > 1)
      throw InputError(
          "--at gives one row for each case, so the other flags take one value each; the file may "
          "have the columns aggregation, sharding, bandwidth_gbps and batch_size");
    scenarios.cases = read_cases(*cases);
    refuse_overridden_flags(flags, scenarios.cases);
  }
  if (scenarios.workers.empty()) scenarios.workers = {2, 4, 8, 16, 32, 64};
  return scenarios;
}

std::optional<Sheet> sheet_of_cases(const Flags& flags) {
  if (!flags.has("at")) return std::nullopt;
  if (flags.has("workers") || flags.has("held-out"))
    throw InputError("--at lists the cases itself; leave out --workers and --held-out");
  const fs::path path = flags.text("at");
  Sheet sheet(read_file(path, limits::json_bytes), {"workers"}, path);
  if (sheet.rows() == 0) throw InputError("{}: has a header but no rows", path.string());
  return sheet;
}

void warn_of_unread(const Names& columns, const fs::path& file) {
  if (!columns.empty())
    print_warning(fmt::format("--at does not read the columns {} of {}", join(columns), file.string()));
}

RunList runs_beside(const fs::path& file, const RunList& runs) {
  std::map<std::string, bool> is_file;
  return runs_where(runs, [&](const Run& run) {
    std::error_code ignored;
    if (!is_file.contains(run.path)) is_file[run.path] = fs::equivalent(run.path, file, ignored);
    return !is_file[run.path];
  });
}

/// The file of cases may lie among the runs, and its measurements must not shape their own predictions. If it
/// is all the evidence that there is, they cannot be judged.
void keep_cases_apart(const fs::path& file, Study& study, Scenarios& scenarios) {
  const RunList others = runs_beside(file, study.runs);
  if (!others.empty()) {
    study = {others, runs_beside(file, study.all)};
    return;
  }
  std::set<std::pair<int, std::optional<int>>> fitted;
  for (const Run* run : study.runs) fitted.emplace(run->workers, run->setup.hosts);
  for (AskedCase& asked : scenarios.cases) {
    if (fitted.contains({asked.workers, asked.hosts})) asked.measured_s.reset();
  }
}

/// Whether the run is one of several layouts, which only a model of the whole step can set side by side.
bool is_of_layout(const Run* run) { return run->setup.job && !run->is<TrainingLog>(); }

Table predict_layouts(Call& call, const Sheet& sheet, const Study& study) {
  const Flags& flags = call.flags;
  const fs::path file = flags.text("at");
  for (const char* flag : {"aggregation", "compute-ms", "gradient-mb", "backend", "efficiency"}) {
    if (flags.has(flag)) throw InputError("--{} does not apply to the layouts in {}", flag, file.string());
  }
  if (sheet.rows() > limits::step_table_rows)
    throw InputError("{}: has more than {} rows", file.string(), limits::step_table_rows);
  Json defaults = Json::object();
  for (std::string column : {"sequence_length", "batch_size", "sharding", "shard_group_size"}) {
    std::string flag = column;
    std::ranges::replace(flag, '_', '-');
    if (flags.has(flag)) defaults[column] = flags.text(flag);
  }
  StatedCluster stated = call.stated_cluster();
  const bool is_own_output = sheet.has("step_s_low");
  const RunList others = runs_beside(file, study.runs);
  // What the cases leave out is that of the measured jobs, if those agree on it.
  const std::vector<MeasuredJob> measured = LayoutEvidence(study.runs, stated).jobs();
  const auto agree = [&](const auto& figure) {
    return !measured.empty() && std::ranges::all_of(measured, [&](const MeasuredJob& each) {
      return std::invoke(figure, each.job) == std::invoke(figure, measured.front().job);
    });
  };
  if (agree([](const ParallelJob& job) { return job.shape.parameters(); })) {
    const ParallelJob& job = measured.front().job;
    if (!stated.model) stated.model = {job.model, job.shape};
    if (agree(&ParallelJob::sequence_length)) defaults.emplace("sequence_length", job.sequence_length);
    if (agree(&ParallelJob::precision)) defaults.emplace("precision", job.precision);
  }
  std::vector<Run> cases;
  for (std::size_t row = 0; row < sheet.rows(); ++row) {
    cases.push_back(job_in_row(sheet, row, file, stated.model ? &*stated.model : nullptr, defaults));
    if (is_own_output || (others.empty() && !study.runs.empty())) cases.back().step_s.reset();
  }
  if (!is_own_output) warn_of_unread(sheet.columns_beside(columns_of_job_tables()), file);
  const LayoutEvidence evidence(others.empty() ? study.runs : others, stated);
  return layout_table(forecast_layouts(evidence, cases), evidence);
}

int run_predict(Call& call) {
  const std::optional<Sheet> cases = sheet_of_cases(call.flags);
  call.reads_step_tables = true;
  if (cases && (gives_jobs(*cases) || call.flags.has("model"))) {
    call.needs_runs = false;
    return call.print([&](const Study& study) { return predict_layouts(call, *cases, study); },
                      "a list of cases");
  }
  if (call.flags.has("model") || call.flags.has("sequence-length"))
    throw InputError(
        "--model and --sequence-length go with a list of layouts in --at; `analyzer plan` finds layouts");
  Scenarios asked = scenarios_from(call.flags, cases);
  asked.gpu = call.stated_gpu();
  if (asked.gpu != nullptr && !asked.workers_per_host && call.flags.positional().empty())
    asked.workers_per_host = asked.gpu->gpus_per_host;
  call.needs_runs = !asked.job.compute_s || !asked.job.gradient_bytes;
  if (call.needs_runs && call.flags.positional().empty())
    throw InputError("name results to predict from, or state the job with --compute-ms and --gradient-mb");
  if (call.flags.has("held-out"))
    return call.print(
        [&](const Study& study) {
          return std::ranges::any_of(study.runs, is_of_layout)
                     ? held_out_layout_table(LayoutEvidence(study.runs, call.stated_cluster()))
                     : held_out_table(hold_out(study));
        },
        "runs at several worker counts, and one more or a collective sweep to fit the link to");
  bool predicted = false;
  call.print(
      [&](Study study) {
        if (cases && gives_degrees(*cases) &&
            std::ranges::any_of(study.runs, [](const Run* run) { return run->setup.job != nullptr; })) {
          predicted = true;
          return predict_layouts(call, *cases, study);
        }
        Scenarios scenarios = asked;
        if (cases) {
          warn_of_unread(unread_columns(*cases, {"bandwidth_gbps"}), call.flags.text("at"));
          keep_cases_apart(call.flags.text("at"), study, scenarios);
        }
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
          table_flags(with_cluster_flags(
              {{"at", "FILE", "a CSV file of cases: workers, and perhaps hosts, batch_size and a layout"},
               {"aggregation", "M,...",
                "the methods, such as overlap or fp16+overlap (default: those that were run)"},
               {"sharding", "MODE,...", "none, optimizer or full (default: as run)"},
               {"shard-group-size", "N", "how many workers share one copy (default: as run)"},
               {"batch-size", "B,...", "as train.batch_size (default: those that were run)"},
               {"compute-ms", "MS", "one worker's step without communication (default: as measured)"},
               {"gradient-mb", "MB", "the size of the float32 gradients (default: as measured)"},
               {"backend", "NAME", "for a job that is only stated: nccl (the default), gloo or mpi"},
               {"efficiency", "PERCENT", "the threshold to give the worker count for (default: 70)"},
               {"held-out", "", "prints only the errors on runs that were left out of the fit"}})),
          {"analyzer predict results/sweep results/collectives --workers 2,4,...,1024",
           "analyzer predict results/sweep --workers 64 --bandwidth-gbps 1,10,100 --aggregation overlap,fp16",
           "analyzer predict steps.csv --at cases.csv",
           "analyzer predict --compute-ms 120 --gradient-mb 102 --bandwidth-gbps 100 --workers-per-host 8"},
          run_predict};
}

}  // namespace lockstep
