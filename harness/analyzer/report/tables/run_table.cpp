#include "analyzer/report/tables.hpp"

#include <algorithm>

#include <set>
#include "analyzer/report/columns.hpp"
#include "analyzer/report/labels.hpp"
#include "analyzer/report/run_warnings.hpp"
#include "analyzer/report/wording.hpp"
#include "core/text.hpp"
#include "core/time.hpp"

namespace lockstep {
namespace {

/// Turns a member or a function of a Run into the getter of a column.
template <class Getter>
auto of_listed_run(const Getter& value) {
  return [value](const ListedRun& row) { return cell(std::invoke(value, *row.run)); };
}

/// The same for a member of one of the Run's parts.
template <class Part, class Value>
auto of_listed_run(Part Run::* part, Value Part::* value) {
  return [part, value](const ListedRun& row) { return cell((row.run->*part).*value); };
}

/// The columns that only runs with another unit of work, other metrics or another kind of goal bring.
void add_declared_columns(Columns<ListedRun>& columns, const RunList& runs) {
  const auto unused = [&](const std::string& name) { return columns.head().unused_name(name, "declared_"); };
  for (const std::string& unit : further_work_units(runs)) {
    if (unit == tokens_unit) continue;
    columns.add({unused(unit + "_per_s"), Unit::number}, [unit](const ListedRun& row) {
      return counts_work_in(*row.run, unit) ? row.work_per_s : std::nullopt;
    });
  }
  for (const MetricInfo& metric : further_final_metrics(runs)) {
    if (metric.role == MetricRole::loss && metric.name == "loss") continue;
    columns.add({unused("final_" + metric.name), unit_of(metric)}, of_listed_run([metric](const Run& run) {
                  return run.final_metric(place_of(metric, run.schema));
                }));
  }
  const auto has_other_goal = [](const Run* run) {
    return goal_metric(run->schema) && !accuracy_target(run->schema);
  };
  if (std::ranges::none_of(runs, has_other_goal)) return;
  columns.add(detail("target_metric", Unit::plain),
              [](const ListedRun& row) { return row.run->schema.goal.value_or(Goal()).metric; });
}

bool is_judged_by_its_loss(const Run* run) {
  const std::optional<std::size_t> loss = run->schema.metric_with(MetricRole::loss);
  return loss && loss == run->schema.headline_metric() && run->has_steps();
}

/// Goals are shown as percentages if all of them are on fractions.
Unit unit_of_goals(const RunList& runs) {
  const bool all_fractions = std::ranges::all_of(runs, [](const Run* run) {
    const std::optional<std::size_t> metric = goal_metric(run->schema);
    return !metric || run->schema.metrics[*metric].is_fraction();
  });
  return all_fractions ? Unit::share : Unit::number;
}

void answer_with_best_run(Table& table, const RunList& runs, const Labels& labels) {
  if (runs.empty()) return;
  const RunList finished = runs_where(runs, &Run::can_be_judged);
  const auto count = [&](Status status) { return std::ranges::count(runs, status, &Run::status); };
  const std::string all = count_of(std::ssize(runs), "run");
  if (count(Status::stalled) > 0)
    table.answer(
        fmt::format("{} of {} stalled; `analyzer diagnose` says where.", count(Status::stalled), all));
  if (count(Status::running) > 0)
    table.answer(fmt::format("{} of {} still running.", count(Status::running), all));
  if (const auto unfinished = count(Status::incomplete) + count(Status::failed); unfinished > 0)
    table.answer(fmt::format("{} of {} did not finish; `analyzer diagnose` says why.", unfinished, all));
  const RunList rated = runs_where(finished, [](const Run& run) { return run.samples_per_s.has_value(); });
  std::set<std::string> workloads;
  for (const Run* run : rated) workloads.insert(workload_key(*run));
  if (workloads.size() > 1)
    table.answer(
        fmt::format("These runs are of {} workloads, whose rates do not compare; --where chooses one.",
                    workloads.size()));
  if (workloads.size() == 1) {
    const Run& fastest = *std::ranges::max(rated, {}, &Run::samples_per_s);
    const WorkUnit& work = fastest.schema.work;
    table.answer(fmt::format("{} trains {}at {} {}/s.", labels.text(fastest),
                             rated.size() > 1 ? fmt::format("fastest of {} runs, ", rated.size()) : "",
                             amount_text(*fastest.samples_per_s * work.per_sample),
                             counts_work_in(fastest, work.name) ? work.name : "samples"));
  }
  const RunList timed =
      runs_where(finished, [](const Run& run) { return run.time_to_target_s && goal_metric(run.schema); });
  const auto has_that_goal = [&](const Run* run) { return run->schema.goal == timed.front()->schema.goal; };
  if (timed.empty() || workloads.size() > 1 || !std::ranges::all_of(timed, has_that_goal)) return;
  const Run& soonest = *std::ranges::min(timed, {}, &Run::time_to_target_s);
  table.answer(fmt::format("{} reached the goal of {}{} after {} of training.",
                           soonest.is<PublishedEntry>() ? soonest.setup.name : labels.text(soonest),
                           describe_goal(soonest.schema), timed.size() > 1 ? " soonest," : "",
                           duration_text(*soonest.time_to_target_s)));
}

}  // namespace

Table run_table(const RunListing& listing) {
  const Labels labels(listing.runs);
  const Table labelled{labels.fields()};
  Columns<ListedRun> columns;
  // Where a setting of the same name tells these runs apart, the column shows that setting.
  const auto add_fact = [&](const Field& field, auto value) {
    if (!labelled.has_field(field.name)) columns.add(field, value);
  };
  const auto text = [](const char* name) { return detail(name, Unit::plain); };
  // Sharding is there to save memory, so people see what it took.
  const bool memory_matters =
      std::ranges::any_of(listing.runs, [](const Run* run) { return is_sharded(*run); });

  std::vector<Field> leading = {row_label("path"), {"source"}, row_label("model")};
  leading.insert(leading.end(), labelled.fields.begin(), labelled.fields.end());
  columns.add_labels(leading, labels, &ListedRun::run)
      .add({"path"}, of_listed_run(&Run::path))
      .add({"source"}, of_listed_run(&Run::source))
      .add({"model"}, of_listed_run(&Run::model))
      .add(row_label("status"), [](const ListedRun& row) { return name_of(row.run->status); });
  const bool any_splits =
      std::ranges::any_of(listing.runs, [](const Run* run) { return run->mesh().splits_model(); });
  for (const LayoutAxis& axis : layout_axes) {
    columns.add({std::string(axis.name), Unit::plain, !any_splits}, of_listed_run([axis](const Run& run) {
                  return (run.is<Training>() || run.schema.mesh) && run.workers > 0 &&
                                 !run.has(Flaw::unknown_layout)
                             ? Json(run.mesh().size_of(axis))
                             : Json();
                }));
  }
  add_fact({"parameters", Unit::count}, of_listed_run(&Run::model_facts, &ModelFacts::parameters));
  columns.add(essential("samples_per_s", Unit::number), of_listed_run(&Run::samples_per_s))
      .add(essential("tokens_per_s", Unit::number),
           [](const ListedRun& row) {
             return counts_work_in(*row.run, tokens_unit) ? row.work_per_s : std::nullopt;
           })
      .add({"flops_per_s", Unit::count}, &ListedRun::flops_per_s)
      .add({"mfu", Unit::share}, &ListedRun::mfu)
      .add(essential("final_accuracy", Unit::share), of_listed_run(&Run::final_accuracy))
      .add({"final_loss", Unit::number, std::ranges::none_of(listing.runs, is_judged_by_its_loss)},
           of_listed_run(
               [](const Run& run) { return run.final_metric(run.schema.metric_with(MetricRole::loss)); }));
  add_declared_columns(columns, listing.runs);
  columns.add(essential("time_to_target_s", Unit::number), of_listed_run(&Run::time_to_target_s))
      .add({"cost_usd", Unit::number}, &ListedRun::cost_usd)
      .add({"goodput", Unit::share, std::ranges::all_of(listing.runs, &Run::complete)}, &ListedRun::goodput)
      .add({"training_memory_mb", Unit::number, !memory_matters}, &ListedRun::training_memory_mb)
      .add({"memory_estimate_mb", Unit::number, !memory_matters}, &ListedRun::memory_estimate_mb)
      .add({"warnings"}, [](const ListedRun& row) { return Json(warning_names({row.run})); })
      .add(detail("target", unit_of_goals(listing.runs)),
           [](const ListedRun& row) { return row.run->schema.goal.value_or(Goal()).value; })
      .add(detail("step_s"), of_listed_run(&Run::step_s))
      .add(detail("total_s"), of_listed_run(&Run::total_s))
      .add(detail("samples", Unit::count), of_listed_run(&Run::samples))
      .add(detail("epochs"), &ListedRun::epochs);
  add_fact(detail("setup_s"), of_listed_run(&Run::overheads, &Overheads::setup_s));
  add_fact(detail("evaluation_s"), of_listed_run(&Run::overheads, &Overheads::evaluation_s));
  add_fact(detail("checkpoint_s"), of_listed_run(&Run::overheads, &Overheads::checkpoint_s));
  add_fact(detail("wall_s"), of_listed_run(&Run::overheads, &Overheads::wall_s));
  columns.add(detail("peak_memory_mb"), &ListedRun::peak_memory_mb)
      .add(detail("peak_gpu_mb"), &ListedRun::peak_gpu_mb)
      .add(detail("peak_tflops"), &ListedRun::peak_tflops)
      .add(detail("last_train_loss"), &ListedRun::last_train_loss)
      .add(detail("last_val_loss"), &ListedRun::last_test_loss);
  add_fact(detail("forward_flops", Unit::count),
           of_listed_run(&Run::model_facts, &ModelFacts::forward_flops));
  add_fact(text("family"), of_listed_run(&Run::model_facts, &ModelFacts::family));
  add_fact(text("name"), of_listed_run(&Run::setup, &Setup::name));
  add_fact(text("tags"), of_listed_run(&Run::setup, &Setup::tags));
  add_fact(text("seed"), of_listed_run(&Run::setup, &Setup::seed));
  columns
      .add(text("started"), of_listed_run([](const Run& run) {
             return run.started_unix_s ? format_timestamp(*run.started_unix_s) : "";
           }))
      .add(text("machine"), of_listed_run(&Run::setup, &Setup::machine))
      .add(text("stage"), [](const ListedRun& row) { return name_of(row.run->stage); })
      .add(text("error"), of_listed_run(&Run::error))
      .add(text("config"), of_listed_run(&Run::recorded, &AsRecorded::config));
  add_fact(text("suite"), of_listed_run(&Run::attempt, &Attempt::suite));
  add_fact(text("date"), of_listed_run(&Run::attempt, &Attempt::date));
  add_fact(text("case"), of_listed_run(&Run::attempt, &Attempt::case_name));
  add_fact(text("superseded_by"), of_listed_run(&Run::attempt, &Attempt::superseded_by));

  Table table = columns.table_of(listing.rows);
  answer_with_best_run(table, listing.runs, labels);
  if (table.lead.empty() && !listing.runs.empty())
    table.answer(count_of(std::ssize(listing.runs), "run") + " finished.");
  table.lead_restates_rows = true;
  for (const ListedRun& row : listing.rows) {
    if (row.mfu > 1)
      table.warn(
          fmt::format("{}: its mfu is above 100%, so its peak is too low; peak_tflops is the peak of one "
                      "worker in the run's precision",
                      row.run->path));
  }
  add_validity_warnings(table, listing.runs);
  return table;
}

}  // namespace lockstep
