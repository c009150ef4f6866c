#include "analyzer/report/tables.hpp"

#include <algorithm>

#include "analyzer/report/columns.hpp"
#include "analyzer/report/labels.hpp"
#include "analyzer/report/run_warnings.hpp"
#include "analyzer/report/wording.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

/// If so, people need the step to tell an epoch's evaluations apart.
bool evaluates_within_epochs(const EpochListing& listing) {
  return std::ranges::any_of(listing.runs, &Run::evaluates_within_epochs);
}

/// Runs are set against each other only on the first run's headline metric.
std::string best_result_sentence(const RunList& runs, const Labels& labels) {
  const RunList judged = runs_where(
      runs, [](const Run& run) { return run.final_metric(run.schema.headline_metric()).has_value(); });
  const auto evaluates = [](const Run& run) {
    return std::ranges::count(run.epochs, Mode::test, &Epoch::mode) > 0;
  };
  if (judged.empty() && !runs_where(runs, evaluates).empty())
    return "These runs' evaluations have no score, so the table has only their times.";
  if (judged.empty()) return "These runs made no evaluation, so the table has only their training.";
  const MetricInfo& metric = judged.front()->schema.metrics[*judged.front()->schema.headline_metric()];
  const auto value_of = [&](const Run& run) { return run.final_metric(place_of(metric, run.schema)); };
  const RunList alike = runs_where(judged, [&](const Run& run) { return value_of(run).has_value(); });
  const Run& best = *std::ranges::max(alike, {}, [&](const Run* run) {
    return (metric.better == Better::higher ? 1 : -1) * *value_of(*run);
  });
  return fmt::format("{} ended with {}{}{}.", best.is<PublishedEntry>() ? job_name(best) : labels.text(best),
                     describe_metric(metric, *value_of(best)),
                     best.total_s ? " after " + duration_text(*best.total_s) + " of training" : "",
                     alike.size() > 1 ? fmt::format(", the best of {} runs", alike.size()) : "");
}

}  // namespace

Table epoch_table(const EpochListing& listing) {
  const auto figure = [](auto member) {
    return [member](const ListedEpoch& row) { return row.epoch->*member; };
  };
  const auto metric_with = [](MetricRole role) {
    return [role](const ListedEpoch& row) { return row.epoch->metric(row.run->schema.metric_with(role)); };
  };
  const Labels labels(listing.runs);
  std::vector<Field> leading = labels.fields();
  leading.insert(
      leading.begin(),
      {"run", Unit::plain, false, labels.run_fields().front().detail ? Priority::optional : Priority::label});
  Columns<ListedEpoch> columns;
  columns.add_labels(leading, labels, &ListedEpoch::run)
      .add(row_label("mode"), [](const ListedEpoch& row) { return name_of(row.epoch->mode); })
      .add(row_label("epoch"), figure(&Epoch::epoch))
      .add({"step", Unit::count, !evaluates_within_epochs(listing)}, figure(&Epoch::step))
      .add({"samples", Unit::count}, figure(&Epoch::samples))
      .add(essential("accuracy", Unit::share), metric_with(MetricRole::accuracy))
      .add(detail("top5", Unit::share),
           [](const ListedEpoch& row) { return row.epoch->metric(top5_metric(row.run->schema)); })
      .add(essential("loss", Unit::number), metric_with(MetricRole::loss))
      .add({"duration_s", Unit::number}, figure(&Epoch::duration_s))
      .add({"throughput", Unit::number}, &ListedEpoch::throughput)
      .add({"batch_throughput", Unit::number}, &ListedEpoch::batch_throughput)
      .add({"elapsed_s", Unit::number}, figure(&Epoch::elapsed_s))
      .add(detail("train_s"), figure(&Epoch::train_s))
      .add(detail("progress"), figure(&Epoch::progress));
  for (const MetricInfo& metric : further_metrics(listing.runs)) {
    columns.add(
        {columns.head().unused_name(metric.name, "metric_"), unit_of(metric)},
        [metric](const ListedEpoch& row) { return row.epoch->metric(place_of(metric, row.run->schema)); });
  }
  Table table = columns.table_of(listing.rows);
  if (!listing.runs.empty()) table.answer(best_result_sentence(listing.runs, labels));
  add_validity_warnings(table, listing.runs);
  table.lead_restates_rows = true;
  return table;
}

}  // namespace lockstep
