#include "record/step_log.hpp"

#include <algorithm>
#include <array>
#include <cmath>

namespace lockstep {
namespace {

constexpr Column::Type wide = Column::Type::f64;

std::vector<Column> step_columns(const Schema& schema, bool asynchronous, const Names& counted) {
  std::vector<Column> columns = {{"step", wide}, {"epoch"},         {"samples"},          {"start_s", wide},
                                 {"warmup"},     {"learning_rate"}, {"encode"},           {"collective"},
                                 {"decode"},     {"hidden"},        {"sent_bytes", wide}, {"intervals"}};
  for (const std::string& name : counted) {
    if (!schema.has_column(name)) columns.push_back({name});
  }
  for (const MetricInfo& metric : schema.metrics) columns.push_back({metric.column});
  for (const std::string prefix : {"", "cpu_", "host_"}) {
    if (prefix == "host_" && !asynchronous) continue;
    for (const PhaseInfo& phase : schema.phases) columns.push_back({prefix + phase.column});
  }
  if (asynchronous) columns.insert(columns.end(), {{"host_start_s", wide}, {"ring_wait"}});
  return columns;
}

/// A metric as the format holds it, from its sum over some samples.
double reduced(const MetricInfo& metric, double sum, double samples) {
  return metric.reduction == Reduction::mean ? sum / samples : sum;
}

std::vector<std::optional<double>> metric_means(const Json& event, const Schema& schema,
                                                const std::string& prefix, double samples) {
  std::vector<std::optional<double>> means;
  for (const MetricInfo& metric : schema.metrics) {
    std::optional<double> value = number_at(event, prefix + metric.column);
    if (value && metric.reduction == Reduction::sum)
      value = samples > 0 ? std::optional(*value / samples) : std::nullopt;
    means.push_back(value);
  }
  return means;
}

}  // namespace

StepLog::StepLog(Journal& journal, Schema schema, double origin_s, bool asynchronous, const Names& counted)
    : journal_(journal), schema_(std::move(schema)), origin_s_(origin_s), asynchronous_(asynchronous) {
  schema_.assign_columns();
  for (std::size_t each = 0; each < counted.size(); ++each) {
    if (!schema_.has_column(counted[each])) counted_.push_back(each);
  }
  journal.declare_schema(schema_to_json(schema_));
  std::vector<Column> interval_columns = {{"step", wide}, {"pass"}, {"phase"}, {"seconds"}};
  if (asynchronous) interval_columns.push_back({"host_seconds"});
  intervals_ = journal.declare("intervals", std::move(interval_columns));
  collectives_ = journal.declare("collectives", {{"step", wide},
                                                 {"sequence", wide},
                                                 {"op"},
                                                 {"bucket"},
                                                 {"bytes", wide},
                                                 {"enqueue_s", wide},
                                                 {"start_s", wide},
                                                 {"end_s", wide},
                                                 {"hidden"},
                                                 {"group"},
                                                 {"purpose"},
                                                 {"phase"},
                                                 {"to"},
                                                 {"from"}});
  // Tables are written in this order, so a journal that is cut off has the parts of every step that it has.
  steps_ = journal.declare("steps", step_columns(schema_, asynchronous, counted));
}

/// Most steps visit each phase once and in order. Their totals say everything, so they get no rows.
std::size_t StepLog::append_intervals(double step, const StepTimes& times) {
  bool plain = times.visits.empty() || times.visits.size() == schema_.phases.size();
  for (std::size_t at = 0; plain && at < times.visits.size(); ++at) plain = times.visits[at].phase == at;
  if (plain) return 0;
  for (const PhaseVisit& visit : times.visits) {
    row_ = {step, static_cast<double>(visit.pass), static_cast<double>(visit.phase), visit.device_s};
    if (asynchronous_) row_.push_back(visit.host_s);
    journal_.append(intervals_, row_);
  }
  return times.visits.size();
}

void StepLog::append(const StepFacts& facts, const StepTimes& times) {
  const std::size_t intervals = append_intervals(facts.step, times);
  std::array<double, 3> exposed{};
  double hidden_s = 0;
  double sent_bytes = 0;
  for (const Span& span : times.spans) {
    const double outside_s = span.hidden_s < 1e-9 ? 0 : span.hidden_s;
    exposed.at(static_cast<std::size_t>(span.kind)) += std::max(0.0, span.end_s - span.start_s - outside_s);
    if (span.kind != Span::Kind::collective) continue;
    if (span.peers == MessagePeers()) hidden_s += outside_s;  // A message mostly waits for its other end.
    sent_bytes += span.sent_bytes;
    row_ = {facts.step,
            span.sequence,
            static_cast<double>(span.op),
            static_cast<double>(span.bucket),
            span.bytes,
            span.enqueue_s - origin_s_,
            span.start_s - origin_s_,
            span.end_s - origin_s_,
            outside_s,
            static_cast<double>(span.group),
            static_cast<double>(span.purpose),
            static_cast<double>(span.phase),
            static_cast<double>(span.peers.to),
            static_cast<double>(span.peers.from)};
    journal_.append(collectives_, row_);
  }
  row_ = {facts.step,
          facts.epoch,
          facts.samples,
          times.start_s - origin_s_,
          facts.warmup ? 1.0 : 0.0,
          facts.learning_rate,
          exposed[0],
          exposed[1],
          exposed[2],
          hidden_s,
          sent_bytes,
          static_cast<double>(intervals)};
  for (const std::size_t each : counted_) row_.push_back(facts.counted.at(each));
  for (std::size_t metric = 0; metric < schema_.metrics.size(); ++metric)
    row_.push_back(reduced(schema_.metrics[metric], facts.metric_sums.at(metric), facts.samples));
  row_.insert(row_.end(), times.device.begin(), times.device.end());
  row_.insert(row_.end(), times.cpu.begin(), times.cpu.end());
  if (asynchronous_) {
    row_.insert(row_.end(), times.host.begin(), times.host.end());
    row_.insert(row_.end(), {times.host_start_s - origin_s_, times.host_wait_s});
  }
  journal_.append(steps_, row_);
}

void StepLog::append(const Evaluated& evaluation) {
  Json event = {{"epoch", evaluation.epoch},
                {"step", evaluation.step},
                {"at_s", evaluation.began_s - origin_s_},
                {"seconds", evaluation.seconds},
                {"batch_s", evaluation.batch_s},
                {"samples", evaluation.samples},
                {"own_samples", evaluation.own_samples}};
  for (std::size_t at = 0; at < schema_.metrics.size(); ++at) {
    const MetricInfo& metric = schema_.metrics[at];
    event[metric.column] = or_null(reduced(metric, evaluation.all.at(at), evaluation.samples));
    event["own_" + metric.column] = or_null(reduced(metric, evaluation.own.at(at), evaluation.own_samples));
  }
  journal_.event("evaluation", std::move(event));
}

EvaluationRecord evaluation_from_event(const Json& event, const Schema& schema) {
  EvaluationRecord record{
      .epoch = number_at(event, "epoch").value_or(0),
      .step = static_cast<std::int64_t>(std::clamp(number_at(event, "step").value_or(0), 0.0, 1e18)),
      .seconds = number_at(event, "seconds"),
      .batch_s = number_at(event, "batch_s"),
      .samples = number_at(event, "samples").value_or(0),
      .own_samples = number_at(event, "own_samples").value_or(0)};
  record.metrics = metric_means(event, schema, "", record.samples);
  record.own_metrics = metric_means(event, schema, "own_", record.own_samples);
  for (std::size_t metric = 0; metric < schema.metrics.size(); ++metric) {
    if (event.contains(schema.metrics[metric].column) && !record.metrics[metric]) record.not_finite = metric;
  }
  return record;
}

}  // namespace lockstep
