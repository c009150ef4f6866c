#include "recorder/recording.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/error.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

template <class Enum, std::size_t count>
Enum enum_named(const std::array<std::string_view, count>& names, const Json& name) {
  const auto found = std::ranges::find(names, as_text(name));
  if (found == names.end()) throw RunError("the Python layer sent the unknown word {}", dump_json(name));
  return static_cast<Enum>(found - names.begin());
}

/// The standard phases, and what the script has declared.
Schema script_schema(const Json& declared) {
  Schema schema{.phases = script_phases()};
  for (const Json& phase : declared.at("phases")) {
    PhaseInfo info{.name = phase.at("name")};
    for (const PhaseRole role : {PhaseRole::data, PhaseRole::compute}) {
      if (text_at(phase, "role") == name_of(role)) info.role = role;
    }
    info.per_sample = info.role == PhaseRole::data;
    if (!schema.phase_index(info.name)) schema.phases.push_back(std::move(info));
  }
  for (const Json& metric : declared.at("metrics")) {
    const std::string name = metric.at("name");
    const Better better = metric.at("better") == "higher" ? Better::higher : Better::lower;
    const bool is_accuracy =
        name == "accuracy" && better == Better::higher && metric.at("unit") == "fraction";
    schema.metrics.push_back({.name = name,
                              .label = name,
                              .unit = metric.at("unit"),
                              .better = better,
                              .role = name == "loss" ? MetricRole::loss
                                      : is_accuracy  ? MetricRole::accuracy
                                                     : MetricRole::other});
  }
  if (const Json& work = member(declared, "work"); !work.is_null())
    schema.work = {work.at("name"), work.at("per_sample")};
  return schema;
}

}  // namespace

Recording::Recording(const Json& opening, Watch& watch)
    : file_(opening, watch),
      log_(file_.journal(), script_schema(opening.at("declared")),
           {opening.at("origin_s"), opening.at("launched_s"), opening.at("config").at("train.warmup_steps"),
            opening.at("config").at("device") == "cuda", opening.at("setup")}),
      finder_(log_),
      workers_(opening.at("workers")),
      watch_(watch) {}

void Recording::add_name(const Json& message) {
  const std::string name = message.at("name");
  const std::string kind = message.at("of");
  const Schema& schema = log_.schema();
  if (places_.emplace_back(kind == "phase" ? schema.phase_index(name) : schema.metric_index(name))) return;
  log_.warn(
      {kind == "phase" ? Flaw::undeclared_phase : Flaw::undeclared_metric,
       fmt::format("the {0} '{1}' is not recorded, since rank 0 had not used it by its second step; call "
                   "record.declare_{0}(\"{1}\") before training",
                   kind, printable(name))});
}

void Recording::take_message(const Json& message) {
  const std::string kind = text_at(message, "message");
  if (kind == "name") add_name(message);
  if (kind == "warning") log_.warn(Warning::stored(message.at("name"), message.at("text")));
  if (kind == "pause")
    log_.add_pause({message.at("of") == "checkpoint", message.at("host_s"), message.at("seconds")});
  if (kind == "untimed") file_.journal().event("untimed", {{"what", message.at("what")}});
  if (kind == "route") {
    const ProcessGroup group{message.at("group"), message.at("ranks")};
    log_.add_route(enum_named<Op>(op_names, message.at("op")),
                   enum_named<CollectivePurpose>(purpose_names, message.at("purpose")), group,
                   group.ranks.empty() ? workers_ : static_cast<int>(group.ranks.size()),
                   {message.at("to"), message.at("from")});
  }
}

void Recording::take_marks(std::span<const double> numbers) {
  for (; numbers.size() >= mark_width; numbers = numbers.subspan(mark_width)) {
    Mark mark{static_cast<MarkKind>(numbers[0]),
              {numbers[1], numbers[2], std::isnan(numbers[3]) ? numbers[1] : numbers[3]},
              numbers[4],
              numbers[5],
              numbers[6]};
    const bool is_metric = mark.kind == MarkKind::metric || mark.kind == MarkKind::test_metric;
    if (is_metric || mark.kind == MarkKind::named) {
      const std::optional<std::size_t> place = places_.at(static_cast<std::size_t>(mark.subject));
      if (!place) continue;
      mark.subject = static_cast<double>(*place);
    }
    if (mark.leaves(MarkKind::named) && !places_.at(static_cast<std::size_t>(mark.amount))) continue;
    finder_.add(mark);
  }
  file_.check();
  ++frames_;
  look_for_stall();
}

void Recording::look_for_stall() {
  file_.note(watch_.look(frames_, log_.steps()), log_.step_after(watch_.updates()));
}

std::string Recording::close(const Json& finish) {
  finder_.finish();
  log_.warn_of_what_was_never_seen();
  log_.write_checkpoints_until(INFINITY, /*in_evaluation=*/false);
  return file_.close(finish, log_.step_after(watch_.updates()));
}

}  // namespace lockstep
