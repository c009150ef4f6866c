#include "recorder/script_log.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace lockstep {
namespace {

/// Each epoch has its totals in the archive's JSON, whose size is limited.
constexpr double most_epochs = 10'000;

/// A loader that is further ahead than this gives several batches to each pass.
constexpr std::size_t most_batches_ahead = 2;

/// Frequent evaluations must leave steady steps between them.
constexpr double fewest_steady_steps_in_a_row = 4;

/// What the script has had time to show, before something counts as never seen.
constexpr double steps_to_judge_by = 20;

/// The mean of each metric's values among the marks, or NaN.
std::vector<double> logged_means(std::span<const Mark> marks, MarkKind kind, std::size_t metrics) {
  std::vector<double> means(metrics);
  std::vector<double> counts(metrics);
  for (const Mark& mark : marks) {
    if (mark.kind != kind) continue;
    means.at(static_cast<std::size_t>(mark.subject)) += mark.amount;
    ++counts.at(static_cast<std::size_t>(mark.subject));
  }
  std::ranges::transform(means, counts, means.begin(),
                         [](double sum, double count) { return count > 0 ? sum / count : NAN; });
  return means;
}

/// The first dimension of what the model was given, at its first call in each pass before the first update. A
/// pipeline's stage begins several passes before it ends one, and may hold several parts of the model.
double samples_given_to_model(std::span<const Mark> marks, bool is_first_step) {
  const bool is_stage = std::ranges::count(marks, MarkKind::message_call, &Mark::kind) > 0;
  double samples = 0;
  std::optional<double> counted_model;
  for (const Mark& mark : marks) {
    if (mark.calls_model() && (!counted_model || (is_stage && mark.subject == counted_model))) {
      samples += mark.amount;
      counted_model = mark.subject;
    }
    if (mark.kind == MarkKind::backward && !is_stage) counted_model.reset();
    if (mark.leaves(MarkKind::update)) break;
  }
  // A stage's first step has a further call, which only finds the shapes of its messages.
  const auto passes = static_cast<double>(std::ranges::count_if(marks, &Mark::begins_backward_pass));
  const auto calls = static_cast<double>(std::ranges::count_if(marks, &Mark::calls_model));
  return is_stage && is_first_step && passes > 0 && calls > passes ? std::round(samples * passes / calls)
                                                                   : samples;
}

}  // namespace

ScriptLog::ScriptLog(Journal& journal, Schema schema, Settings settings)
    : journal_(journal),
      schema_(std::move(schema)),
      settings_(std::move(settings)),
      log_(journal, schema_, settings_.origin_s, settings_.asynchronous,
           {"input_values", "gc_s", "checkpoint_s"}),
      replay_(schema_.phases) {
  schema_.assign_columns();
}

void ScriptLog::add_route(Op op, CollectivePurpose purpose, const ProcessGroup& group, int group_size,
                          MessagePeers peers) {
  const auto place = static_cast<int>(std::ranges::find(schema_.groups, group) - schema_.groups.begin());
  if (place == std::ssize(schema_.groups)) {
    schema_.groups.push_back(group);
    journal_.declare_schema(schema_to_json(schema_));
  }
  const double others = static_cast<double>(group_size - 1) / group_size;
  const double sent_share =
      op == Op::exchange ? peers.to != MessagePeers::none : others * (op == Op::all_reduce ? 2 : 1);
  routes_.push_back({op, purpose, place, sent_share, peers});
}

void ScriptLog::warn(const Warning& warning) {
  if (warned_.insert(warning.name).second)
    journal_.event("warning", {{"name", warning.name}, {"text", warning.text}});
}

/// A teacher is called equally often in every pass, and an evaluation is not.
void ScriptLog::check_for_unseen_evaluation(std::span<const Mark> marks) {
  constexpr double least_evaluated = 3;
  const auto count = [&](MarkKind kind) {
    return static_cast<double>(std::ranges::count(marks, kind, &Mark::kind));
  };
  const double passes = std::max(1.0, count(MarkKind::backward));
  const double calls = count(MarkKind::inference);
  least_inferences_ = std::min(least_inferences_.value_or(calls / passes), calls / passes);
  if (calls >= passes * least_inferences_.value_or(0) + least_evaluated) {
    warn({Flaw::evaluation_unseen,
          "some steps call a model in eval mode or without gradients far more often than others, and that "
          "time is in "
          "fwd_pass; if it is an evaluation, put it in record.evaluation(), or use both eval() and "
          "no_grad()"});
  }
}

void ScriptLog::warn_of_what_was_never_seen() {
  if (steps_ == 0) return;
  const bool names_loading = schema_.phases_with(PhaseRole::data).size() > 1;
  if (!seen_.contains(MarkKind::load) && !names_loading) {
    warn(
        {Flaw::loader_unseen,
         "no DataLoader fed the steps, so batch_load is not measured, and loading is in the phase around it; "
         "name it with record.phase(\"load\", role=\"data\")"});
  }
  if (!seen_.contains(MarkKind::forward) && !seen_.contains(MarkKind::inference)) {
    warn({Flaw::forward_unseen,
          "no call of a model was seen, as when the whole step is compiled, so fwd_pass is not measured and "
          "its "
          "time is in other"});
  }
  if (!seen_.contains(MarkKind::backward))
    warn({Flaw::backward_unseen,
          "no call of backward() was seen, so backprop is not measured and its time is in fwd_pass"});
}

void ScriptLog::write_checkpoints_until(double host_s, bool in_evaluation) {
  for (; !pauses_.empty() && pauses_.front().host_s < host_s; pauses_.pop_front()) {
    const Pause& pause = pauses_.front();
    if (pause.is_checkpoint)
      journal_.event("checkpoint", {{"step", steps_},
                                    {"at_s", pause.host_s - settings_.origin_s},
                                    {"seconds", pause.seconds},
                                    {"in_evaluation", in_evaluation}});
  }
}

std::int64_t ScriptLog::step_after(double updates) const {
  const double in_a_step = updates_ > 0 ? std::max(1.0, std::round(updates_ / steps_)) : 1;
  return static_cast<std::int64_t>(steps_ + std::max(0.0, updates - updates_) / in_a_step);
}

void ScriptLog::optimizer_unseen() {
  warn({Flaw::optimizer_unseen,
        "no torch.optim optimizer made the updates, so each backward pass counts as a step, opt_step is not "
        "measured, and its time is in other"});
}

double ScriptLog::samples_in(std::span<const Mark> marks) {
  std::optional<double> declared;
  std::size_t passes = 0;
  for (const Mark& mark : marks) {
    if (mark.kind == MarkKind::samples) declared = declared.value_or(0) + mark.amount;
    if (mark.kind == MarkKind::load && !mark.exhausts_loader()) read_ahead_.push_back(mark.amount);
    if (mark.kind == MarkKind::backward) ++passes;
  }
  double loaded = 0;
  for (std::size_t taken = 0; !read_ahead_.empty() && (taken < std::max<std::size_t>(passes, 1) ||
                                                       read_ahead_.size() > most_batches_ahead);
       ++taken) {
    loaded += read_ahead_.front();
    read_ahead_.pop_front();
  }
  return declared.value_or(loaded > 0 ? loaded : samples_given_to_model(marks, steps_ == 1));
}

/// An epoch begins when the training loader is opened again or, without one, after each evaluation.
void ScriptLog::follow_epochs(std::span<const Mark> marks) {
  bool begins = std::exchange(evaluated_, false) && !training_loader_;
  for (const Mark& mark : marks) {
    if (mark.kind != MarkKind::open_loader) continue;
    begins = begins || mark.subject == training_loader_;
    if (!training_loader_) training_loader_ = mark.subject;
  }
  if (begins && steps_ > 0) epoch_ = std::min(epoch_ + 1, most_epochs);
}

void ScriptLog::step(std::span<const Mark> marks, const Instant& end, bool lost_collectives) {
  if (steps_ == 0) {
    settings_.setup["seconds"] = marks.front().at.host_s - settings_.launched_s;
    journal_.event("setup", settings_.setup);
  }
  follow_epochs(marks);
  const bool warmup = steps_ < settings_.warmup_steps ||
                      (lost_collectives && steps_since_warmup_ >= fewest_steady_steps_in_a_row);
  steps_since_warmup_ = warmup ? 0 : steps_since_warmup_ + 1;
  StepFacts facts{.step = steps_++,
                  .epoch = epoch_,
                  .samples = samples_in(marks),
                  .warmup = warmup,
                  .learning_rate = NAN,
                  .metric_sums = logged_means(marks, MarkKind::metric, schema_.metrics.size()),
                  .counted = {0, 0, 0}};
  double& input_values = facts.counted[0];
  for (const Pause& pause : pauses_) {
    if (pause.host_s >= marks.front().at.host_s && pause.host_s < end.host_s)
      facts.counted[pause.is_checkpoint ? 2 : 1] += pause.seconds;
  }
  write_checkpoints_until(end.host_s, /*in_evaluation=*/false);
  for (double& metric : facts.metric_sums) metric *= facts.samples;
  for (const Mark& mark : marks) {
    if (mark.leaves(MarkKind::update) && std::isnan(facts.learning_rate)) facts.learning_rate = mark.detail;
    if (mark.kind == MarkKind::forward) input_values += mark.detail;
    if (mark.leaves(MarkKind::update)) ++updates_;
    if (steps_ <= steps_to_judge_by) seen_.insert(mark.kind);
  }
  check_for_unseen_evaluation(marks);
  log_.append(facts, replay_.times_of(marks, end, routes_));
  if (facts.samples == 0) {
    warn({Flaw::samples_unseen,
          "a step's batch held no tensor whose first dimension counts its samples, so throughput is unknown "
          "or too "
          "low; give the count with record.samples()"});
  }
  if (steps_ == steps_to_judge_by) warn_of_what_was_never_seen();
}

void ScriptLog::evaluation(std::span<const Mark> marks, const Instant& end) {
  if (steps_ > 0) replay_.skip(marks, routes_);
  double loaded = 0;
  double given = 0;
  for (const Mark& mark : marks) {
    if (mark.kind == MarkKind::load && !mark.exhausts_loader()) loaded += mark.amount;
    if (mark.calls_model()) given += mark.amount;
  }
  const double began_s = marks.empty() ? end.device_s : marks.front().at.device_s;
  evaluation_ = {{"at_s", began_s - settings_.origin_s},
                 {"seconds", end.device_s - began_s},
                 {"own_samples", loaded > 0 ? loaded : given}};
  evaluated_ = true;
  write_checkpoints_until(steps_ > 0 ? end.host_s : 0, /*in_evaluation=*/true);
}

/// The event has no `samples`, since one rank cannot know whether the others evaluated the same data.
void ScriptLog::test_results(std::span<const Mark> marks) {
  if (evaluation_.is_null() && marks.empty()) return;
  Json event = std::exchange(evaluation_, {});
  event["epoch"] = epoch_;
  event["step"] = steps_;
  const std::vector<double> means = logged_means(marks, MarkKind::test_metric, schema_.metrics.size());
  for (const Mark& mark : marks) {
    const auto metric = static_cast<std::size_t>(mark.subject);
    event[schema_.metrics[metric].column] = or_null(means[metric]);
  }
  journal_.event("evaluation", std::move(event));
}

}  // namespace lockstep
