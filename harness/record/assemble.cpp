// Joins the summaries of a launch's ranks into one Run.

#include <algorithm>
#include <cmath>
#include <set>

#include "record/find_mesh.hpp"
#include "record/phases.hpp"
#include "record/summary.hpp"

namespace lockstep {
namespace {

/// In the order of their ranks.
using Summaries = std::vector<const WorkerSummary*>;

/// Format 1 declares nothing, since all its runs classified images.
Schema schema_of(const Summaries& ranks, const Json& config) {
  for (const WorkerSummary* rank : ranks) {
    if (!rank->declared_schema().is_null()) return schema_from_json(rank->declared_schema(), rank->place());
  }
  return image_classification_schema(number_at(config, "train.target_accuracy"));
}

/// In format 1, a step visited each phase once and in order unless it had several passes or mixed parameters.
Detail detail_of(const Summaries& ranks, const Run& run) {
  const std::string& method = run.setup.aggregation.method;
  const bool plain_steps = number_at(run.recorded.config, "train.accumulate").value_or(1) == 1 &&
                           method != "local_sgd" && method != "gossip";
  return plain_steps || std::ranges::all_of(ranks, &WorkerSummary::records_order) ? Detail::timeline
                                                                                  : Detail::steps;
}

std::optional<double> ratio(double top, double bottom) {
  return bottom > 0 && std::isfinite(top) ? std::optional(top / bottom) : std::nullopt;
}

/// The greatest over ranks of a field, added up over a kind of event.
std::optional<double> greatest_sum(const Summaries& ranks, const char* kind, const char* field) {
  std::optional<double> greatest;
  for (const WorkerSummary* rank : ranks) {
    std::optional<double> total;
    for (const Json* event : rank->events(kind)) {
      if (const std::optional<double> value = number_at(*event, field)) total = total.value_or(0) + *value;
    }
    greatest = std::max(greatest, total);
  }
  return greatest;
}

/// The greatest over ranks of a field of their last "setup" events.
std::optional<double> greatest_at_setup(const Summaries& ranks, const char* field) {
  std::optional<double> greatest;
  for (const WorkerSummary* rank : ranks)
    greatest = std::max(greatest, number_at(rank->last("setup"), field));
  return greatest;
}

Overheads overheads_of(const Summaries& ranks) {
  return {.setup_s = greatest_sum(ranks, "setup", "seconds"),
          .evaluation_s = greatest_sum(ranks, "evaluation", "seconds"),
          .checkpoint_s = greatest_sum(ranks, "checkpoint", "seconds"),
          .wall_s = greatest_sum(ranks, "train", "wall_s"),
          .peak_memory_bytes = greatest_sum(ranks, "finish", "peak_memory_bytes"),
          .peak_gpu_bytes = greatest_sum(ranks, "finish", "peak_gpu_bytes"),
          .idle_memory_bytes = greatest_at_setup(ranks, "idle_memory_bytes"),
          .memory_estimate_bytes = greatest_at_setup(ranks, "memory_estimate_bytes")};
}

/// The test scores of such a traced model are not those of the model that it was traced from.
bool evaluated_in_training_mode(const Run& run) {
  const auto traced = std::ranges::find(run.warnings, Flaw::traced_mode, &Warning::flaw);
  return traced != run.warnings.end() && traced->text.find("in training mode") != std::string::npos;
}

/// A run whose last evaluation is not finite has diverged, whatever its writer thought, or an earlier
/// evaluation would stand as its result.
void check_evaluations(Run& run) {
  const std::vector<EvaluationRecord>& evaluations = run.ranks.front().evaluations;
  if (evaluations.empty()) return;
  if (const std::optional<std::size_t> metric = evaluations.back().not_finite) {
    run.status = Status::failed;
    if (run.error.empty())
      run.error =
          fmt::format("its {} is not finite at the last evaluation", run.schema.metrics[*metric].label);
  } else if (const auto headline = run.schema.headline_metric();
             headline && !run.final_metric(headline) && !evaluated_in_training_mode(run)) {
    const MetricInfo& wanted = run.schema.metrics[*headline];
    run.warnings.push_back(
        {Flaw::not_evaluated,
         fmt::format("no evaluation has the field '{}', so its {} is unknown", wanted.column, wanted.label)});
  }
}

void add_status(Run& run, const Summaries& ranks) {
  add_ending(run, ranks);
  check_evaluations(run);
  if (std::ssize(run.ranks) < run.workers) {
    if (run.complete()) run.status = Status::incomplete;
    run.warnings.push_back(
        {Flaw::missing_ranks,
         fmt::format("only {} of {} ranks' records are here; gather the rest with harness --collect",
                     run.ranks.size(), run.workers)});
  }
  if (!run.complete())
    run.mark_unfinished(run.status, run.error.empty() ? "the run was cut off before its end" : run.error);
  if (run.complete() && run.is<Training>() && !run.step_s) {
    run.warnings.push_back(
        {Flaw::no_steady_steps,
         "every step was warm-up, so there are no steady figures; train for longer than train.warmup_steps"});
  }
  run.stage = ranks.front()->last("setup").is_null() ? Stage::connected : Stage::model_built;
  if (!run.ranks.front().epochs.empty()) run.stage = Stage::first_step;
  if (run.complete()) run.stage = run.met_goal() ? Stage::goal_met : Stage::finished;
}

void add_recorded_warnings(Run& run, const Summaries& ranks) {
  std::set<std::string> names;
  for (const WorkerSummary* rank : ranks) {
    for (const Json* event : rank->events("warning")) {
      if (names.insert(text_at(*event, "name")).second)
        run.warnings.push_back(Warning::stored(text_at(*event, "name"), text_at(*event, "text")));
    }
  }
}

/// A recorded script's launcher may not say how many hosts there are.
Json hosts_of(const Summaries& ranks) {
  const Json& start = ranks.front()->last("start");
  if (!member(start, "hosts").is_null() || number_at(start, "workers") != std::ssize(ranks))
    return member(start, "hosts");
  std::set<std::string> names;
  for (const WorkerSummary* rank : ranks) names.insert(text_at(rank->last("start"), "host"));
  return names.size();
}

std::optional<double> slowest_link_gbps(const Summaries& ranks) {
  std::optional<double> slowest;
  for (const WorkerSummary* rank : ranks) {
    const std::optional<double> gbps = number_at(member(rank->last("start"), "environment"), "link_gbps");
    if (gbps && (!slowest || gbps < slowest)) slowest = gbps;
  }
  return slowest;
}

/// Many scripts evaluate on rank 0 alone. The other ranks cannot tell their wait for it from a slow step.
void check_that_all_evaluate(Run& run) {
  const auto evaluates = [](const Worker& worker) { return !worker.evaluations.empty(); };
  if (run.complete() && std::ranges::any_of(run.ranks, evaluates) &&
      !std::ranges::all_of(run.ranks, evaluates)) {
    run.warnings.push_back(
        {Flaw::uneven_evaluation,
         "only some ranks evaluate, and the others' wait for them counts as step time; put "
         "the evaluation and a barrier after it in record.evaluation() on every rank"});
  }
}

/// The records hold numbers for what was not timed too, and no analysis may take those for measurements.
void drop_what_was_untimed(Run& run, Training& training, const Summaries& ranks) {
  static const std::map<std::string, Untimed> kinds = {
      {"ends", Untimed::ends}, {"communication", Untimed::communication}, {"phases", Untimed::phases}};
  for (const WorkerSummary* rank : ranks) {
    for (const Json* event : rank->events("untimed")) {
      const auto kind = kinds.find(text_at(*event, "what"));
      training.untimed = std::max(training.untimed, kind == kinds.end() ? Untimed::phases : kind->second);
    }
  }
  if (training.untimed == Untimed::nothing) return;
  for (Worker& worker : run.ranks) worker.steady.communication = worker.warmup.communication = std::nullopt;
  for (std::size_t phase = 0; phase < training.phase_s.size(); ++phase) {
    const bool communicates = run.schema.phases[phase].role == PhaseRole::communication;
    if (training.untimed >= (communicates ? Untimed::communication : Untimed::phases))
      training.phase_s[phase].reset();
  }
}

std::vector<std::vector<ProcessGroup>> named_groups(const Run& run, const Summaries& ranks) {
  std::vector<std::vector<ProcessGroup>> named;
  for (const WorkerSummary* rank : ranks) {
    std::vector<ProcessGroup>& own = named.emplace_back();
    for (const Json& group : member(rank->last("setup"), "named_groups")) {
      own.push_back({text_at(group, "name")});
      for (const Json& each : member(group, "ranks"))
        own.back().ranks.push_back(
            static_cast<int>(std::clamp<double>(as_number(each).value_or(0), 0, run.workers - 1)));
    }
  }
  return named;
}

/// A script's rank describes only its own part of the model.
void add_whole_model(Run& run, const Summaries& ranks) {
  const Mesh mesh = run.mesh();
  std::map<int, double> stage_parameters;
  double forward_flops = 0;
  double step_samples = 0;
  for (std::size_t at = 0; at < ranks.size(); ++at) {
    const Json& model = member(ranks[at]->last("setup"), "model");
    Worker& worker = run.ranks[at];
    const double own_flops = number_at(model, "step_forward_flops").value_or(NAN);
    stage_parameters[worker.place[Axis::pipeline]] = number_at(model, "rank_parameters").value_or(NAN);
    forward_flops += own_flops;
    if (run.counts(worker)) step_samples += worker.steady.samples / worker.steady.steps;
    worker.step_flops = number_at(model, "step_flops").value_or(0);
    if (own_flops > 0) worker.layers_id = fmt::format("{} {}", text_at(model, "rank_id"), own_flops);
  }
  const Json& first = member(ranks.front()->last("setup"), "model");
  double parameters = 0;
  for (const auto& [stage, count] : stage_parameters) parameters += count;
  if (mesh[Axis::pipeline] > 1)
    run.model_facts.parameters =
        std::ssize(stage_parameters) == mesh[Axis::pipeline] ? ratio(parameters, 1) : std::nullopt;
  // Only a DTensor knows the size of the whole.
  if ((mesh[Axis::tensor] > 1 && member(first, "has_dtensors") != true) || mesh[Axis::expert] > 1 ||
      run.has(Flaw::unknown_layout))
    run.model_facts.parameters.reset();
  if (run.samples_per_s && forward_flops > 0)
    run.model_facts.forward_flops = ratio(forward_flops, step_samples);
  if (run.setup.precision.empty()) run.setup.precision = text_at(first, "precision");
}

void add_training(Run& run, const Summaries& ranks, const std::shared_ptr<const TableStore>& tables,
                  const std::optional<Mesh>& layout) {
  std::map<int, std::size_t> group_counts;
  for (const Worker& worker : run.ranks) {
    if (worker.groups.size() != 1) group_counts[worker.rank] = worker.groups.size();
  }
  auto& training = std::get<Training>(run.kind);
  if (run.recorded.config.contains("script.name")) training.loop = Loop::recorded_script;
  training.detail = detail_of(ranks, run);
  training.timeline = std::make_shared<Timeline>(run.path, run.schema, tables, std::move(group_counts));
  if (run.is_users_script()) find_mesh(run, named_groups(run, ranks), layout);
  run.add_layout_to_identity();
  add_figures(run);
  if (run.is_users_script()) add_whole_model(run, ranks);
  drop_what_was_untimed(run, training, ranks);
  run.epochs = epochs_of(run, *ranks.front());
  for (Epoch& epoch : run.epochs) {
    if (epoch.mode == Mode::test && evaluated_in_training_mode(run)) epoch.metrics.clear();
    if (run.has(Flaw::unknown_layout)) epoch.samples = epoch.trained_samples = std::nullopt;
  }
  if (run.schema.goal) run.aim_at(*run.schema.goal);
}

}  // namespace

void add_figures(Run& run) {
  auto& training = std::get<Training>(run.kind);
  training.phase_s.clear();
  double total_s = 0;
  double step_s = 0;
  for (const Worker& worker : run.ranks) {
    total_s = std::max(total_s, worker.warmup.seconds + worker.steady.seconds);
    // Per step, since the journals of a killed run end at different steps.
    step_s = std::max(step_s, ratio(worker.steady.seconds, worker.steady.steps).value_or(0));
  }
  for (std::size_t phase = 0; total_s > 0 && phase < run.schema.phases.size(); ++phase)
    training.phase_s.emplace_back(step_s > 0 ? run.steady_phase_s(phase) : run.warmup_phase_s(phase));
  if (total_s > 0) run.total_s = total_s;
  if (step_s > 0) run.step_s = step_s;
  run.add_throughput();
}

Run assemble_run(const std::string& path, const std::vector<WorkerSummary>& summaries,
                 const std::shared_ptr<const TableStore>& tables, const std::optional<Mesh>& layout) {
  if (summaries.empty()) throw InputError("{}: holds no worker's records", path);
  Summaries ranks;
  for (const WorkerSummary& summary : summaries) ranks.push_back(&summary);
  std::ranges::sort(ranks, {}, &WorkerSummary::rank);
  Json start = ranks.front()->last("start");
  start["hosts"] = hosts_of(ranks);
  const Json& built = ranks.front()->last("setup");
  const Json& config = member(start, "config");
  if (!config.is_object() || !member(start, "environment").is_object())
    throw InputError("{}: its first record is damaged", path);

  const bool rehearses = text_at(config, "task") == "rehearse";
  const bool trains = rehearses || text_at(config, "task") == "train";
  const Json& model = member(built, "model");
  Run run{.path = path,
          .source = "lockstep",
          .started_unix_s = number_at(*ranks.front()->events("start").front(), "unix_s"),
          .model = trains ? fs::path(text_at(config, "model")).filename() : "",
          .backend = text_at(config, "backend"),
          .workers = static_cast<int>(number_at(start, "workers").value_or(0)),
          .schema = trains ? schema_of(ranks, config) : Schema()};
  // What may throw stays outside the braces: GCC destroys a nested struct twice if a later initializer
  // throws.
  if (!trains) run.kind = CollectiveTrials();
  run.model_facts = {text_at(model, "family"), number_at(model, "parameters"),
                     number_at(model, "forward_flops")};
  run.attempt = {ranks.front()->run_id(), number_at(start, "unix_s")};
  run.recorded = {config, member(start, "environment"), member(built, "plan"), /*config_is_complete=*/true};
  run.cost_per_hour = number_at(config, "cost_per_hour");
  run.overheads = overheads_of(ranks);
  if (rehearses) run.model = model.is_null() ? "rehearsal" : text_at(model, "name");
  add_recorded_warnings(run, ranks);
  run.setup = setup_of(run, start, built);
  if (run.setup.hosts > 1) run.setup.link_gbps = slowest_link_gbps(ranks);
  run.identity = identity_of(run, start, built);
  std::set<MeshPlace> places;
  for (const WorkerSummary* rank : ranks) {
    run.ranks.push_back(rank->to_worker(run.schema));
    if (run.schema.mesh && !places.insert(run.ranks.back().place).second)
      throw InputError("{}: declares the same place in the mesh as another rank", rank->place());
    if (!trains) run.ranks.back().checkup = checkup_of(*rank);
  }
  if (trains) add_training(run, ranks, tables, layout);
  if (rehearses) std::get<Training>(run.kind).latency_trials = recorded_trials(ranks, run.workers, *tables);
  if (!trains) run.kind = CollectiveTrials{recorded_trials(ranks, run.workers, *tables)};
  add_status(run, ranks);
  check_that_all_evaluate(run);
  if (trains) check_for_disturbance(run, ranks);
  return run;
}

}  // namespace lockstep
