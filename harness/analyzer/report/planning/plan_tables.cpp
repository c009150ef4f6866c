#include <cmath>
#include <ranges>

#include "analyzer/report/charts.hpp"
#include "analyzer/report/columns.hpp"
#include "analyzer/report/planning/planning.hpp"
#include "analyzer/report/wording.hpp"
#include "core/stats.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

constexpr double seconds_in_day = 86'400;

/// A row that begins with the job's own columns, so that it can be given back to `predict --at`.
Json job_row(const PlacedJob& placed) {
  Json row = columns_of(placed.job);
  row["gpu"] = placed.cluster.gpu == nullptr ? Json() : Json(placed.cluster.gpu->name());
  row["hosts"] = cluster_of(placed.job.workers, placed.cluster.per_host).hosts;
  row["dp"] = placed.job.dp();
  row["parameters"] = placed.job.shape.parameters();
  return row;
}

/// People see the layout, and what differs between the rows.
Table table_of_jobs(std::vector<Json> rows, const std::vector<Field>& figures) {
  const Names layout = {"workers", "dp",         "tp",         "pp",       "vpp",      "cp",
                        "ep",      "batch_size", "accumulate", "sharding", "recompute"};
  const Names labels = {"model", "gpu", "sequence_length", "precision"};
  const auto differs = [&](const std::string& name) {
    return std::ranges::any_of(
        rows, [&](const Json& row) { return member(row, name) != member(rows.front(), name); });
  };
  Table table;
  for (const std::string& name : labels)
    table.add_fields({differs(name) ? row_label(name) : detail(name, Unit::plain)});
  for (const std::string& name : layout) {
    const bool is_unused =
        name.ends_with('p') && !differs(name) && !rows.empty() && member(rows.front(), name) == 1;
    table.add_fields({is_unused              ? detail(name, Unit::plain)
                      : name == "accumulate" ? Field{name}
                                             : row_label(name)});
  }
  table.add_fields(figures);
  table.add_fields({detail("hosts", Unit::plain), detail("parameters", Unit::count)});
  const Json usual = columns_of({.shape = {.heads = 1}});
  for (const std::string& name : job_columns()) {
    if (usual.contains(name) ||
        std::ranges::any_of(rows, [&](const Json& row) { return row.contains(name); }))
      table.add_fields({detail(name, Unit::plain)});
  }
  table.rows = std::move(rows);
  return table;
}

Json forecast_row(const LayoutForecast& each) {
  Json row = job_row(each);
  row["step_s"] = each.step.seconds;
  row["step_s_low"] = each.step.low_s;
  row["step_s_high"] = each.step.high_s;
  row["tokens_per_s"] = each.job.step_tokens() / each.step.seconds;
  row["mfu"] = mfu_of(each, each.step.seconds);
  row["memory_gib"] = each.memory_gib();
  row["fits"] = each.fits;
  row["kind"] = "predicted";
  return row;
}

std::vector<Field> forecast_fields(const std::vector<Field>& more) {
  std::vector<Field> fields = {essential("step_s", Unit::number), {"step_s_low", Unit::number},
                               {"step_s_high", Unit::number},     {"tokens_per_s", Unit::count},
                               essential("mfu", Unit::share),     essential("memory_gib", Unit::number)};
  fields.insert(fields.end(), more.begin(), more.end());
  fields.push_back(detail("kind", Unit::plain));
  return fields;
}

Table table_of_plans(const std::vector<const LayoutForecast*>& layouts, const TrainingBudget& budget,
                     std::string title) {
  std::vector<Json> rows;
  rows.reserve(layouts.size());
  for (const LayoutForecast* each : layouts) {
    Json& row = rows.emplace_back(forecast_row(*each));
    row["days"] = cell(budget.days(each->job, each->step.seconds));
    row["cost_usd"] = cell(budget.cost_usd(each->job, each->step.seconds));
  }
  Table table = table_of_jobs(
      std::move(rows), forecast_fields({essential("days", Unit::number), essential("cost_usd", Unit::count),
                                        detail("fits", Unit::plain)}));
  table.title = std::move(title);
  return table;
}

struct Errors {
  std::vector<double> sizes;
  int held = 0;

  double add(const Prediction& predicted, double measured_s) {
    sizes.push_back(std::abs(predicted.seconds / measured_s - 1));
    held += predicted.low_s <= measured_s && measured_s <= predicted.high_s ? 1 : 0;
    return predicted.seconds / measured_s - 1;
  }

  std::string text(std::string_view noun) const {
    return fmt::format("{} the median error is {:.1f}% and the worst {:.1f}%; the intervals hold {}.",
                       count_of(std::ssize(sizes), noun), 100 * median(sizes), 100 * greatest(sizes), held);
  }
};

}  // namespace

std::optional<double> TrainingBudget::days(const ParallelJob& job, double step_s) const {
  return divide(tokens, job.step_tokens() / step_s * seconds_in_day);
}

std::optional<double> TrainingBudget::cost_usd(const ParallelJob& job, double step_s) const {
  const std::optional<double> needed = days(job, step_s);
  return needed && gpu_hour_usd ? std::optional(*needed * 24 * job.workers * *gpu_hour_usd) : std::nullopt;
}

std::vector<const LayoutForecast*> fastest_by_workers(const TrainingPlan& plan) {
  std::map<int, const LayoutForecast*> fastest;
  for (const LayoutForecast& each : plan.layouts) fastest.try_emplace(each.job.workers, &each);
  const auto values = fastest | std::views::values;
  return {values.begin(), values.end()};
}

Table plan_table(const TrainingPlan& plan, const LayoutEvidence& evidence, const TrainingBudget& budget,
                 const std::string& model_argument) {
  constexpr std::size_t most_shown = 10;
  std::vector<const LayoutForecast*> all;
  std::vector<const LayoutForecast*> shown;
  for (const LayoutForecast& each : plan.layouts) {
    all.push_back(&each);
    if (shown.size() < most_shown && each.job.workers == all.front()->job.workers) shown.push_back(&each);
  }
  Table table = table_of_plans(all, budget, "");
  answer_plan(table, plan, budget);
  describe_basis(table, evidence, plan.asked.cluster, plan.unfused_attention);
  if (all.empty()) {
    table.status = exit_status::bad_input;
    return table;
  }
  if (const auto fastest = fastest_by_workers(plan); fastest.size() > 1)
    table.parts.push_back(
        table_of_plans(fastest, budget, "Predicted: the fastest layout on each count of GPUs"));
  table.parts.push_back(
      table_of_plans(shown, budget,
                     fmt::format("Predicted: the fastest layouts on {}; --format csv lists all {} that fit",
                                 count_of(all.front()->job.workers, "GPU"),
                                 grouped_digits(static_cast<double>(all.size())))));
  table.listing = split(launch_settings(plan, model_argument), '\n');
  return table;
}

Table layout_table(const ListedLayouts& listed, const LayoutEvidence& evidence) {
  std::vector<Json> rows;
  Errors errors;
  for (const LayoutForecast& each : listed.cases) {
    Json& row = rows.emplace_back(forecast_row(each));
    if (!each.measured_s) continue;
    row["measured_s"] = *each.measured_s;
    row["error"] = errors.add(each.step, *each.measured_s);
  }
  std::vector<Field> more = {essential("fits")};
  if (!errors.sizes.empty())
    more.insert(more.end(), {{"measured_s", Unit::number}, essential("error", Unit::change)});
  Table table = table_of_jobs(std::move(rows), forecast_fields(more));
  table.title = "Predicted, not measured; low to high is meant to hold 90% of measurements";
  const auto row_of = [&](const LayoutForecast& each) {
    return fmt::format("row {} ({} on {}: {})", &each - listed.cases.data() + 1,
                       each.job.model.empty() ? "the model" : each.job.model,
                       gpus_text(each.job.workers, *each.cluster.gpu), layout_text(each.job));
  };
  if (const auto too_large = std::ranges::find(listed.cases, false, &LayoutForecast::fits);
      too_large != listed.cases.end()) {
    const auto count = std::ranges::count(listed.cases, false, &LayoutForecast::fits);
    table.answer(fmt::format(
        "{} of {} {} not fit in memory, so {} could not be reached. The first is {}, which {}.", count,
        count_of(std::ssize(listed.cases), "case"), count == 1 ? "does" : "do",
        count == 1 ? "its time" : "their times", row_of(*too_large),
        too_large->memory_gib() > too_large->cluster.gpu->memory_gib
            ? fmt::format("needs about {} GiB of a GPU's {}", amount_text(too_large->memory_gib()),
                          amount_text(too_large->cluster.gpu->memory_gib))
            : "ran out of memory when it was tried"));
  } else {
    table.answer(listed.cases.size() == 1
                     ? "The case is expected to fit in memory."
                     : fmt::format("All {} cases are expected to fit in memory.", listed.cases.size()));
  }
  describe_basis(table, evidence, listed.cases.front().cluster, listed.unfused_attention);
  if (!errors.sizes.empty()) table.add_finding("On " + errors.text("listed measurement"));
  if (listed.most_telling)
    table.add_finding(fmt::format("Timing {} would narrow the intervals most.",
                                  row_of(listed.cases[*listed.most_telling])));
  return table;
}

Table held_out_layout_table(const LayoutEvidence& evidence) {
  std::vector<Json> rows;
  Errors errors;
  Names unknown;
  for (const auto& [run, placed, expected] : evidence.held_out()) {
    if (!expected) {
      unknown.push_back(run->path);
      continue;
    }
    Json& row = rows.emplace_back(job_row(placed));
    row.update({{"measured_s", cell(run->step_s)},
                {"predicted_s", expected->seconds},
                {"predicted_s_low", expected->low_s},
                {"predicted_s_high", expected->high_s},
                {"error", errors.add(*expected, run->step_s.value_or(NAN))},
                {"path", run->path}});
  }
  Table table = table_of_jobs(std::move(rows), {essential("measured_s", Unit::number),
                                                essential("predicted_s", Unit::number),
                                                {"predicted_s_low", Unit::number},
                                                {"predicted_s_high", Unit::number},
                                                essential("error", Unit::change),
                                                detail("path", Unit::plain)});
  table.title = "Held out: each measured layout against its prediction from the other runs";
  if (!errors.sizes.empty())
    table.answer("Predicted from the other runs: on " + errors.text("held-out case"));
  for (const auto& [run, reason] : evidence.unused()) {
    if (reason == NoEvidence::distorted)
      table.warn(run->path +
                 " is left out, since an injected delay, shared processors or a debug build distort it");
  }
  for (const std::string& path : unknown)
    table.warn(path + ": nothing else shows its links; add a sweep of collectives, or give --bandwidth-gbps");
  return table;
}

Json plan_chart(const TrainingPlan& plan, const TrainingBudget& budget) {
  const TrainingBudget drawn{budget.tokens.value_or(1e12), budget.gpu_hour_usd.value_or(1)};
  std::vector<Json> rows;
  for (const LayoutForecast* each : fastest_by_workers(plan)) {
    Json& row = rows.emplace_back(
        Json{{"label", count_of(each->job.workers, "GPU")}, {"workers", each->job.workers}});
    for (const auto& [suffix, seconds] :
         {std::pair("", each->step.seconds), std::pair("_low", each->step.low_s),
          std::pair("_high", each->step.high_s)}) {
      row[std::string("days") + suffix] = cell(drawn.days(each->job, seconds));
      row[std::string("cost") + suffix] = cell(drawn.cost_usd(each->job, seconds));
    }
  }
  return chart_spec(
      "time_and_cost", fmt::format("Predicted time and cost of {} tokens", large_number_text(*drawn.tokens)),
      {}, rows,
      {{"encoding", {{"y", {{"title", budget.gpu_hour_usd ? "Cost (US dollars)" : "Cost (GPU-hours)"}}}}}});
}

}  // namespace lockstep
