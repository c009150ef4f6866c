#include "record/run.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>

namespace lockstep {
namespace {

constexpr std::array<std::string_view, 5> status_names = {"complete", "running", "stalled", "incomplete",
                                                          "failed"};

double mean_over_ranks(const std::vector<Worker>& ranks, Totals Worker::* part,
                       const std::function<double(const Totals&)>& figure) {
  double total = 0;
  for (const Worker& worker : ranks) total += figure(worker.*part);
  return ranks.empty() ? 0 : total / static_cast<double>(ranks.size());
}

/// Null if no evaluation meets the goal.
const Epoch* first_at_goal(const Run& run) {
  if (!run.schema.goal) return nullptr;
  const std::optional<std::size_t> metric = run.schema.metric_index(run.schema.goal->metric);
  for (const Epoch& epoch : run.epochs) {
    const std::optional<double> value = epoch.metric(metric);
    if (epoch.mode == Mode::test && value && run.schema.meets_goal(*value)) return &epoch;
  }
  return nullptr;
}

}  // namespace

std::string_view name_of(Status status) { return status_names.at(static_cast<std::size_t>(status)); }

Status status_named(std::string_view name) {
  for (const Status status : {Status::complete, Status::failed}) {
    if (name == name_of(status)) return status;
  }
  return Status::incomplete;
}

double Totals::seconds_in(const std::vector<std::size_t>& some_phases) const {
  double total = 0;
  for (const std::size_t phase : some_phases) total += phases.at(phase).seconds;
  return total;
}

bool Run::has(Flaw flaw) const { return std::ranges::count(warnings, flaw, &Warning::flaw) > 0; }

const Worker* worker_with_rank(const Run& run, int rank) {
  const auto found = std::ranges::lower_bound(run.ranks, rank, {}, &Worker::rank);
  return found != run.ranks.end() && found->rank == rank ? &*found : nullptr;
}

void Run::mark_unfinished(Status how, std::string why) {
  status = how;
  warnings.emplace_back(how == Status::failed ? Flaw::failed : Flaw::incomplete, std::move(why));
}

Mesh Run::mesh() const {
  const int all = std::max(1, workers);
  const auto group = static_cast<int>(std::clamp<double>(setup.shard_group_size.value_or(all), 1, all));
  return schema.mesh.value_or(Mesh::data_parallel(all, setup.sharding.empty() ? 1 : std::gcd(all, group)));
}

std::vector<std::vector<std::size_t>> Run::peers() const {
  std::vector<std::vector<std::size_t>> stages(mesh()[Axis::pipeline]);
  for (std::size_t at = 0; at < ranks.size(); ++at) stages.at(ranks[at].place[Axis::pipeline]).push_back(at);
  std::map<std::string, std::size_t> first_with;
  for (std::size_t at = 0; mesh()[Axis::pipeline] == workers && at < stages.size(); ++at) {
    if (stages[at].empty() || ranks[stages[at].front()].layers_id.empty()) continue;
    const auto [first, is_new] = first_with.try_emplace(ranks[stages[at].front()].layers_id, at);
    if (!is_new) stages[first->second].push_back(std::exchange(stages[at], {}).front());
  }
  std::erase_if(stages, [](const std::vector<std::size_t>& each) { return each.empty(); });
  for (std::vector<std::size_t>& each : stages) std::ranges::sort(each);
  return stages;
}

void Run::add_throughput() {
  double all = 0;
  double in_a_step = 0;
  for (const Worker& worker : ranks) {
    if (!counts(worker)) continue;
    all += worker.warmup.samples + worker.steady.samples;
    if (worker.steady.steps > 0) in_a_step += worker.steady.samples / worker.steady.steps;
  }
  if (std::ssize(ranks) != workers || all == 0 || has(Flaw::unknown_layout)) return;
  samples = all;
  if (step_s && std::isfinite(in_a_step)) samples_per_s = in_a_step / *step_s;
}

void Run::add_layout_to_identity() {
  for (const auto& [name, axis] : layout_axes) {
    if (axis != Axis::replicate && mesh()[axis] > 1) identity.settings[name] = mesh()[axis];
  }
}

bool Run::times_communication() const {
  return std::ranges::any_of(schema.phases_with(PhaseRole::communication), [this](std::size_t phase) {
    return phase < training().phase_s.size() && training().phase_s[phase].has_value();
  });
}

std::optional<double> Run::final_metric(std::optional<std::size_t> index) const {
  for (const Epoch& epoch : std::views::reverse(epochs)) {
    if (epoch.mode == Mode::test && epoch.metric(index)) return epoch.metric(index);
  }
  return std::nullopt;
}

Losses Run::loss_curves() const {
  if (training().sampled_losses) return training().sampled_losses();
  const std::optional<std::size_t> loss_metric = schema.metric_with(MetricRole::loss);
  Losses curves;
  for (const Epoch& epoch : epochs) {
    if (const std::optional<double> loss = epoch.metric(loss_metric))
      (epoch.mode == Mode::train ? curves.train : curves.test).push_back(*loss);
  }
  return curves;
}

bool Run::met_goal() const { return time_to_target_s || first_at_goal(*this) != nullptr; }

bool Run::evaluates_within_epochs() const { return std::ranges::any_of(epochs, &Epoch::within_epoch); }

void Run::aim_at(const Goal& goal) {
  schema.goal = Goal(goal);
  time_to_target_s = epochs_to_target = samples_to_target = std::nullopt;
  const Epoch* reached = first_at_goal(*this);
  if (reached == nullptr || has(Flaw::resharded)) return;
  time_to_target_s = reached->train_s;
  samples_to_target = reached->trained_samples;
  // The time counts from the first recorded step, so the epochs do too, whatever their numbers.
  epochs_to_target =
      reached->progress.value_or(reached->epoch) - (has_steps() ? epochs.front().epoch - 1 : 0);
}

double Run::steady_mean(const std::function<double(const Totals&)>& figure) const {
  return mean_over_ranks(ranks, &Worker::steady, figure);
}

double Run::warmup_mean(const std::function<double(const Totals&)>& figure) const {
  return mean_over_ranks(ranks, &Worker::warmup, figure);
}

double Run::steady_role_s(PhaseRole role) const {
  return steady_mean(
      [phases = schema.phases_with(role)](const Totals& steady) { return steady.seconds_in(phases); });
}

double Run::steady_share(PhaseRole role) const {
  const std::vector<std::size_t> phases = schema.phases_with(role);
  return steady_mean([&](const Totals& steady) { return steady.seconds_in(phases) / steady.seconds; });
}

double Run::steady_phase_s(std::size_t phase) const {
  return steady_mean([phase](const Totals& totals) { return totals.phases.at(phase).seconds; });
}

double Run::warmup_phase_s(std::size_t phase) const {
  return warmup_mean([phase](const Totals& totals) { return totals.phases.at(phase).seconds; });
}

std::optional<PlanInputs> recorded_plan(const Run& run) {
  if (run.recorded.plan.is_null()) return std::nullopt;
  return plan_inputs_from_json(run.recorded.plan, run.path);
}

}  // namespace lockstep
