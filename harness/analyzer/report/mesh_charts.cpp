// The charts of a job that splits its model: a step's schedule, and a map of the mesh.

#include <algorithm>

#include "analyzer/analysis/workers.hpp"
#include "analyzer/report/charts.hpp"
#include "core/stats.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

constexpr std::size_t most_drawn_visits = 4000;
constexpr std::size_t most_mapped_ranks = 4096;

/// One rank of each stage. The costliest straggler's pipeline shows the most.
std::vector<const Worker*> drawn_pipeline(const RunRanks& ranks) {
  const auto slowest = std::ranges::max_element(ranks.stragglers, {}, &Straggler::cost_s);
  MeshPlace place = (slowest == ranks.stragglers.end() ? ranks.run->ranks.front() : *slowest->worker).place;
  std::vector<const Worker*> stages;
  for (place[Axis::pipeline] = 0; place[Axis::pipeline] < ranks.run->mesh()[Axis::pipeline];
       ++place[Axis::pipeline]) {
    const auto found = std::ranges::find(ranks.run->ranks, place, &Worker::place);
    if (found != ranks.run->ranks.end()) stages.push_back(&*found);
  }
  return stages;
}

/// The steady step of the median length.
std::int64_t typical_step(const RunRanks& ranks, const Worker& worker) {
  const Steps steps = ranks.run->timeline().steps(worker.rank, {.phases = true});
  std::vector<std::pair<double, std::int64_t>> lengths;
  for (const std::int64_t number : ranks.steps) {
    double& seconds = lengths.emplace_back(0, number).first;
    for (const std::vector<double>& phase : steps.phase_s) seconds += phase[steps.row_of(number).value()];
  }
  std::ranges::sort(lengths);
  return lengths[lengths.size() / 2].second;
}

const char* kind_of_work(const PhaseInfo& phase) {
  if (phase.pass != ModelPass::none) return phase.pass == ModelPass::forward ? "forward" : "backward";
  return phase.role == PhaseRole::communication ? "idle or communicating" : "other work";
}

}  // namespace

Json schedule_chart(const RunRanks& ranks, const std::string& name) {
  const Run& run = *ranks.run;
  const std::vector<const Worker*> stages = drawn_pipeline(ranks);
  const StepNumbers step = {typical_step(ranks, *stages.front())};
  std::vector<std::vector<Interval>> visits;
  double origin_s = INFINITY;
  std::size_t count = 0;
  for (const Worker* worker : stages) {
    count += visits.emplace_back(run.timeline().intervals(worker->rank, among(step))).size();
    if (!visits.back().empty()) origin_s = std::min(origin_s, visits.back().front().start_s);
  }
  // Where there are too many, a short visit is drawn as part of the one before it.
  const double shortest_s =
      run.step_s.value_or(0) *
      (count > most_drawn_visits ? static_cast<double>(stages.size()) / most_drawn_visits : 0);
  std::vector<Json> rows;
  for (std::size_t stage = 0; stage < stages.size(); ++stage) {
    for (const Interval& visit : visits[stage]) {
      if (&visit == &visits[stage].front() || visit.end_s - visit.start_s >= shortest_s)
        rows.push_back({{"stage", fmt::format("stage {} (rank {})", stages[stage]->place[Axis::pipeline],
                                              stages[stage]->rank)},
                        {"kind", kind_of_work(run.schema.phases[visit.phase])},
                        {"from", 1000 * (visit.start_s - origin_s)}});
      rows.back()["to"] = 1000 * (visit.end_s - origin_s);
    }
  }
  return chart_spec("schedule", fmt::format("The pipeline in step {}: {}", step.front(), name), {&run}, rows);
}

Json mesh_chart(const RunRanks& ranks, const std::string& name) {
  const Run& run = *ranks.run;
  const Mesh mesh = run.mesh();
  const auto coordinates = [&](const MeshPlace& place, std::initializer_list<std::string_view> names) {
    Names parts;
    for (const LayoutAxis& each : layout_axes) {
      if (mesh.size_of(each) > 1 && std::ranges::count(names, each.name) > 0)
        parts.push_back(fmt::format(
            "{} {}", each.name, each.axis == Axis::replicate ? mesh.replica_of(place) : place[each.axis]));
    }
    return join(parts);
  };
  const std::size_t stride = ranks.ranks.size() / (most_mapped_ranks + 1) + 1;
  std::vector<Json> rows;
  for (const RankFigures& rank : ranks.ranks) {
    const Worker& worker = *rank.worker;
    if (mesh.replica_of(worker.place) % stride != 0 && !rank.is_straggler()) continue;
    const Totals& steady = worker.steady;
    const double own_s = steady.seconds - steady.communication.value_or(CommunicationTotals()).exposed_s;
    rows.push_back({{"row", coordinates(worker.place, {"pp", "cp", "tp"})},
                    {"column", coordinates(worker.place, {"dp", "ep"})},
                    {"rank", worker.rank},
                    {"host", worker.host},
                    {"slow", rank.is_straggler()},
                    {"ms", or_null(divide(1000 * own_s, steady.steps))}});
  }
  Json spec = chart_spec("mesh", "The mesh: " + name, {&run}, rows);
  annotate(spec, rows.size() < ranks.ranks.size() ? "Some of the replicas, with every straggler framed."
                                                  : "Each cell is a rank. A straggler has a frame.");
  return spec;
}

}  // namespace lockstep
