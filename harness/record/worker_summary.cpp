// Reads worker.json into a Worker. summary.cpp writes it.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/limits.hpp"
#include "record/secrets.hpp"
#include "record/step_log.hpp"
#include "record/summary.hpp"

namespace lockstep {
namespace {

/// The last one, unless the rank has gone on since. The harness says how it ended in its "finish".
std::optional<RankPosition> position_of(const WorkerSummary& summary, const Json& events) {
  const Json* last = nullptr;
  for (const Json& event : events) {
    const std::string kind = text_at(event, "event");
    if (kind == "position") last = &event;
    if (kind == "moving" || kind == "start") last = nullptr;
  }
  if (last == nullptr) return std::nullopt;
  const double workers = number_at(summary.last("start"), "workers").value_or(0);
  RankPosition position = position_from_event(*last, static_cast<int>(workers), summary.place());
  position.error = text_at(summary.last("finish"), "error");
  if (const auto lost = number_at(summary.last("finish"), "lost_rank"); lost >= 0 && lost < workers)
    position.accuses = static_cast<int>(lost.value_or(0));
  return position;
}

}  // namespace

Totals totals_from_json(const Json& sums, const Schema& schema, const std::string& place) {
  // JSON has no NaN, so a sum that was not finite is null.
  const auto sum_of = [&](const std::string& key) {
    return sums.contains(key) ? std::optional(number_at(sums, key).value_or(NAN)) : std::nullopt;
  };
  Totals totals{sum_of("steps").value_or(0), sum_of("samples").value_or(0), sum_of("seconds").value_or(0)};
  totals.phases.reserve(schema.phases.size());
  for (const PhaseInfo& phase : schema.phases) {
    const std::optional<double> seconds = sum_of(phase.column);
    if (!seconds && totals.steps > 0)
      throw InputError("{}: its totals lack the phase column '{}', so it is damaged", place, phase.column);
    totals.phases.push_back(
        {seconds.value_or(0), sum_of("cpu_" + phase.column), sum_of("host_" + phase.column)});
  }
  for (const MetricInfo& metric : schema.metrics) totals.metrics.push_back(number_at(sums, metric.column));
  if (const std::optional<double> exposed_s = sum_of("collective")) {
    totals.communication = {sum_of("encode").value_or(0), *exposed_s, sum_of("decode").value_or(0),
                            sum_of("hidden").value_or(0), sum_of("sent_bytes").value_or(0)};
  }
  if (!schema.has_column("checkpoint_s")) totals.checkpoint_s = number_at(sums, "checkpoint_s").value_or(0);
  totals.host_wait_s = number_at(sums, "ring_wait");
  return totals;
}

namespace {

/// A rank's own declaration, once it is known to fit the run's.
Schema own_schema(const WorkerSummary& summary, const Schema& of_run) {
  if (summary.declared_schema().is_null())
    return {.place = of_run.mesh.value_or(Mesh()).place_of(summary.rank())};
  Schema own = schema_from_json(summary.declared_schema(), summary.place());
  if (own.phases != of_run.phases || own.metrics != of_run.metrics)
    throw InputError("{}: declares other phases or metrics than the run's first rank", summary.place());
  const double workers = number_at(summary.last("start"), "workers").value_or(0);
  if (own.mesh != of_run.mesh || (own.mesh && std::reduce(own.mesh->sizes.begin(), own.mesh->sizes.end(), 1.0,
                                                          std::multiplies<double>()) != workers))
    throw InputError("{}: declares another mesh than the run's first rank, or one that is not of {} workers",
                     summary.place(), workers);
  for (const ProcessGroup& group : own.groups) {
    if (!group.ranks.empty() &&
        (std::ranges::max(group.ranks) >= workers || std::ranges::count(group.ranks, summary.rank()) == 0))
      throw InputError("{}: declares a group that lacks this rank, or has one beyond the run",
                       summary.place());
  }
  return own;
}

void add_training_before(const Json& totals, std::vector<EvaluationRecord>& evaluations) {
  if (!totals.is_array() || totals.size() != evaluations.size()) return;
  for (std::size_t at = 0; at < evaluations.size(); ++at) {
    evaluations[at].trained_s = number_at(totals[at], "seconds");
    evaluations[at].trained_samples = number_at(totals[at], "samples").value_or(0);
  }
}

}  // namespace

WorkerSummary::WorkerSummary(Json summary, std::string place)
    : summary_(std::move(summary)), place_(std::move(place)) {
  if (member(summary_, "events").is_array()) std::ranges::for_each(summary_["events"], remove_secrets);
  const Json& start = last("start");
  const double rank = number_at(start, "rank").value_or(-1);
  const double workers = number_at(start, "workers").value_or(0);
  if (rank < 0 || rank + 1 > workers || workers > limits::workers) {
    throw InputError("{}: ends before its first record, or that record is damaged", place_);
  }
  rank_ = static_cast<int>(rank);
}

bool WorkerSummary::records_order() const {
  return !declared_schema().is_null() &&
         number_at(member(summary_, "totals"), "steps_without_order").value_or(0) == 0;
}

std::vector<const Json*> WorkerSummary::events(std::string_view kind) const {
  std::vector<const Json*> found;
  for (const Json& event : member(summary_, "events")) {
    if (text_at(event, "event") == kind) found.push_back(&event);
  }
  return found;
}

const Json& WorkerSummary::last(std::string_view kind) const {
  static const Json none;
  const std::vector<const Json*> all = events(kind);
  return all.empty() ? none : *all.back();
}

double WorkerSummary::first_step_s() const {
  const Json& epochs = member(member(summary_, "totals"), "epochs");
  return epochs.empty() ? 0 : number_at(epochs.front(), "first_step_s").value_or(0);
}

Worker WorkerSummary::to_worker(const Schema& schema) const {
  const Json& totals = member(summary_, "totals");
  Schema own = own_schema(*this, schema);
  Worker worker{.rank = rank_,
                .host = text_at(last("start"), "host"),
                .gpu = text_at(member(last("start"), "environment"), "gpu"),
                .gpu_uuid = text_at(member(last("start"), "environment"), "gpu_uuid"),
                .groups = std::move(own.groups),
                .place = own.place,
                .warmup = totals_from_json(member(totals, "warmup"), schema, place_),
                .steady = totals_from_json(member(totals, "steady"), schema, place_)};
  // Attention grows with the square of a sequence's length.
  const std::optional<double> values =
      schema.has_column("input_values") ? std::nullopt : number_at(member(totals, "steady"), "input_values");
  const double length = values.value_or(0) / worker.steady.samples;
  if (worker.steady.samples > 0)
    worker.load = worker.steady.samples / worker.steady.steps * std::max(1.0, length * length);
  worker.gradient_bytes = number_at(last("setup"), "gradient_bytes").value_or(0);
  for (const Json& epoch : member(totals, "epochs"))
    worker.epochs.push_back({totals_from_json(epoch, schema, place_), number_at(epoch, "epoch").value_or(0)});

  int launch = 0;
  for (const Json& event : member(summary_, "events")) {
    const std::string kind = text_at(event, "event");
    if (kind == "start") ++launch;
    if (kind == "start" && !worker.evaluations.empty()) worker.evaluations.back().ends_earlier_launch = true;
    if (kind == "evaluation") worker.evaluations.push_back(evaluation_from_event(event, schema));
    if (kind == "clock")
      worker.clock.push_back(
          {number_at(event, "at_s").value_or(0), number_at(event, "offset_s").value_or(0), launch});
  }
  worker.position = position_of(*this, member(summary_, "events"));
  add_training_before(member(totals, "before_evaluations"), worker.evaluations);
  return worker;
}

}  // namespace lockstep
