#include "analyzer/analysis/planning/planner.hpp"

#include <bit>
#include <cmath>
#include <ranges>
#include <set>

#include "analyzer/analysis/runs.hpp"
#include "catalog/model_shapes.hpp"
#include "core/limits.hpp"
#include "core/parallel.hpp"
#include "core/stats.hpp"

namespace lockstep {
namespace {

/// Frameworks differ in what they keep, so jobs that fitted or did not may correct the estimates. This is the
/// factor nearest to 1 that contradicts the fewest of them.
double memory_factor(const std::vector<MeasuredJob>& jobs, bool unfused_attention) {
  constexpr double least = 0.85;
  constexpr double most = 1.4;
  std::vector<double> needs;  // As shares of a GPU's memory.
  std::vector<double> factors = {1};
  for (const MeasuredJob& each : jobs) {
    needs.push_back(memory_need(each.job, unfused_attention).bytes() / 0x1p30 / each.cluster.gpu->memory_gib);
    const double just_right = (each.out_of_memory() ? 1.001 : 0.999) / needs.back();
    if (just_right >= least && just_right <= most) factors.push_back(just_right);
  }
  return std::ranges::min(factors, {}, [&](double factor) {
    int contradicted = 0;
    for (std::size_t at = 0; at < jobs.size(); ++at)
      contradicted += (factor * needs[at] > 1) != jobs[at].out_of_memory() ? 1 : 0;
    return std::pair(contradicted, std::abs(factor - 1));
  });
}

class Planner {
 public:
  explicit Planner(const LayoutEvidence& evidence, LayoutTest wanted = {})
      : evidence_(evidence),
        wanted_(std::move(wanted)),
        calibration_(evidence.calibration()),
        memory_factor_(memory_factor(evidence.jobs(), traits().unfused_attention)) {}

  const Traits& traits() const { return calibration_.traits(); }

  /// Without its step.
  LayoutForecast sized(const PlacedJob& placed) const {
    LayoutForecast forecast{placed};
    forecast.memory = memory_need(placed.job, traits().unfused_attention);
    forecast.memory.state_bytes *= memory_factor_;
    forecast.memory.working_bytes *= memory_factor_;
    forecast.fits =
        evidence_.fitted(placed).value_or(forecast.memory_gib() <= placed.cluster.gpu->memory_gib);
    return forecast;
  }

  void add_steps(std::vector<LayoutForecast>& forecasts) const {
    for_each_in_parallel(forecasts.size(),
                         [&](std::size_t at) { forecasts[at].step = calibration_.estimate(forecasts[at]); });
  }

  /// Appends those that fit, and gives the one that needs the least memory.
  std::optional<LayoutForecast> search(PlacedJob placed, int workers,
                                       std::vector<LayoutForecast>& fitting) const {
    std::optional<LayoutForecast> leanest;
    const std::int64_t global_batch = placed.job.global_batch();
    placed.job.workers = workers;
    for_each_layout(placed.job, global_batch, [&](const ParallelJob& job) {
      if (wanted_ && !wanted_(job)) return;
      const LayoutForecast forecast = sized({job, placed.cluster});
      if (!leanest || forecast.memory.bytes() < leanest->memory.bytes()) leanest = forecast;
      if (forecast.fits) fitting.push_back(forecast);
      if (fitting.size() > limits::planned_layouts)
        throw InputError("more than {} layouts fit; give fewer counts in --workers", limits::planned_layouts);
    });
    return leanest;
  }

  /// Tries whole hosts, in steps of up to a sixteenth.
  std::optional<int> enough_workers(const PlacedJob& asked, int workers) const {
    const int per_host = asked.cluster.per_host;
    std::vector<LayoutForecast> fitting;
    while (fitting.empty()) {
      const int step =
          per_host * static_cast<int>(std::bit_floor(std::max<unsigned>(1, workers / per_host / 16)));
      workers += step - workers % step;
      if (workers > limits::workers) return std::nullopt;
      search(asked, workers, fitting);
    }
    return workers;
  }

  /// With fewer replicas a job runs the same kernels and the same pipeline, and so tells most of what is
  /// unknown.
  std::vector<NextRun> next_runs(const LayoutForecast& best) const {
    const double now = std::exp(deviations_for_90 * std::sqrt(best.step.variance()));
    std::vector<NextRun> runs = {{best.job, now, best.step.reach_after(best.step)}};
    const double gain = std::log(now / runs.front().reach_after);
    if (gain < 0.02) return {};
    for (int dp = 1; dp < best.job.dp(); ++dp) {
      PlacedJob smaller{best.job, best.cluster};
      smaller.job.workers = best.job.workers / best.job.dp() * dp;
      if (best.job.dp() % dp != 0 || !smaller.job.problem().empty() || !sized(smaller).fits) continue;
      const double after = best.step.reach_after(calibration_.estimate(smaller));
      if (std::log(now / after) < 0.8 * gain) continue;
      runs.push_back({smaller.job, now, after});
      break;
    }
    return runs;
  }

 private:
  const LayoutEvidence& evidence_;
  LayoutTest wanted_;
  Calibration calibration_;
  double memory_factor_;
};

/// The measured and the rehearsed jobs, of the stated model if there is one.
std::vector<ParallelJob> jobs_at_hand(const LayoutEvidence& evidence,
                                      const std::vector<ExpectedStep>& rehearsals) {
  std::vector<ParallelJob> jobs;
  jobs.reserve(evidence.jobs().size());
  for (const MeasuredJob& each : evidence.jobs()) jobs.push_back(each.job);
  for (const ExpectedStep& each : rehearsals) jobs.push_back(each.placed.job);
  if (const std::optional<NamedShape>& model = evidence.stated().model)
    std::erase_if(jobs, [&](const ParallelJob& job) { return !is_same_model(job.shape, model->shape); });
  return jobs;
}

template <class Figure>
auto agreed(const std::vector<ParallelJob>& jobs, const Figure& figure) {
  std::set<std::decay_t<std::invoke_result_t<Figure, ParallelJob>>> values;
  for (const ParallelJob& job : jobs) values.insert(std::invoke(figure, job));
  return values.size() == 1 ? std::optional(*values.begin()) : std::nullopt;
}

template <class Value>
Value needed(const std::optional<Value>& stated, const std::optional<Value>& measured,
             std::string_view what) {
  if (!stated && !measured) throw InputError("give {}", what);
  return stated ? *stated : *measured;
}

/// On one worker, whose batch is then the global one.
PlacedJob asked_job(const LayoutEvidence& evidence, const PlanQuestion& question,
                    const std::vector<ParallelJob>& jobs) {
  const StatedCluster& stated = evidence.stated();
  std::optional<NamedShape> measured;
  if (agreed(jobs, [](const ParallelJob& job) { return job.shape.parameters(); }))
    measured = {jobs.front().model, jobs.front().shape};
  if (stated.gpu == nullptr) throw InputError("give --gpu, with a name such as H100 or a JSON file");
  const NamedShape model =
      needed(stated.model, measured, "--model, with a name such as llama3-70b or a config.json");
  ParallelJob job{model.name, model.shape};
  job.batch_size = needed(question.global_batch, agreed(jobs, &ParallelJob::global_batch),
                          "--global-batch, the sequences in a step of all workers together");
  job.sequence_length = stated.sequence_length.value_or(
      agreed(jobs, &ParallelJob::sequence_length).value_or(model.shape.positions));
  if (job.sequence_length == 0) throw InputError("give --sequence-length");
  const std::string usual = stated.gpu->peak_tflops("bf16") ? "bf16" : "fp16";
  job.precision = question.precision.value_or(agreed(jobs, &ParallelJob::precision).value_or(usual));
  const GpuCluster cluster = evidence.cluster(stated.gpu, {});
  cluster.peak(job.precision, false);
  return {job, cluster};
}

/// The last few jobs of this model that were logged or recorded, or else a table's fastest row of this very
/// job.
std::vector<const MeasuredJob*> jobs_to_judge(const LayoutEvidence& evidence, const ParallelJob& asked,
                                              const std::vector<int>& workers) {
  constexpr std::size_t most = 3;
  std::vector<const MeasuredJob*> runs;
  std::set<std::string> keys;
  const MeasuredJob* fastest_row = nullptr;
  for (const MeasuredJob& each : evidence.jobs() | std::views::reverse) {
    if (each.out_of_memory() || !is_same_model(each.job.shape, asked.shape)) continue;
    if (!each.run->is<StepTableRow>()) {
      if (runs.size() < most && keys.insert(job_key(each)).second) runs.push_back(&each);
    } else if (does_same_work(each.job, asked) && std::ranges::count(workers, each.job.workers) > 0 &&
               (fastest_row == nullptr || each.step_s < fastest_row->step_s)) {
      fastest_row = &each;
    }
  }
  if (runs.empty() && fastest_row != nullptr) runs.push_back(fastest_row);
  return runs;
}

}  // namespace

double mfu_of(const PlacedJob& placed, double step_s) {
  const ParallelJob& job = placed.job;
  return training_flops_per_forward * job.shape.forward_flops(job.sequence_length) *
         static_cast<double>(job.global_batch()) / step_s / job.workers /
         placed.cluster.peak(job.precision, false);
}

ListedLayouts forecast_layouts(const LayoutEvidence& evidence, const std::vector<Run>& rows) {
  const Planner planner(evidence);
  ListedLayouts listed{.unfused_attention = planner.traits().unfused_attention};
  for (const Run& row : rows)
    listed.cases.emplace_back(planner.sized(evidence.placed(row))).measured_s = row.step_s;
  planner.add_steps(listed.cases);
  const std::size_t stride = 1 + rows.size() / 200;
  double most = 0;
  for (std::size_t at = 0; at < rows.size(); at += stride) {
    const StepEstimate& measured = listed.cases[at].step;
    double told = 0;
    for (std::size_t other = 0; other < rows.size(); other += stride)
      told += std::pow(measured.covariance(listed.cases[other].step), 2) / measured.variance();
    if (!listed.cases[at].fits || told <= most) continue;
    most = told;
    listed.most_telling = at;
  }
  return listed;
}

TrainingPlan plan_layouts(const LayoutEvidence& evidence, const PlanQuestion& question) {
  const std::vector<ExpectedStep> rehearsals = evidence.expected_rehearsals();
  const std::vector<ParallelJob> jobs = jobs_at_hand(evidence, rehearsals);
  TrainingPlan plan{asked_job(evidence, question, jobs)};
  const NamedShape* known = shape_called(plan.asked.job.model);
  plan.length_is_models_limit =
      !evidence.stated().sequence_length && !agreed(jobs, &ParallelJob::sequence_length) &&
      (known == nullptr || known->shape.positions != plan.asked.job.sequence_length);
  std::vector<int> counts = question.workers;
  if (counts.empty())
    counts = {needed({}, agreed(jobs, &ParallelJob::workers), "--workers, one or more counts of GPUs")};

  const Planner planner(evidence, question.wanted);
  plan.is_narrowed = static_cast<bool>(question.wanted);
  plan.unfused_attention = planner.traits().unfused_attention;
  for (const int workers : std::set(counts.begin(), counts.end())) {
    const std::size_t before = plan.layouts.size();
    const std::optional<LayoutForecast> leanest = planner.search(plan.asked, workers, plan.layouts);
    if (plan.layouts.size() == before)
      plan.no_fits.push_back(
          {workers, leanest, leanest ? planner.enough_workers(plan.asked, workers) : std::nullopt});
  }
  planner.add_steps(plan.layouts);
  std::ranges::stable_sort(plan.layouts, {}, [](const LayoutForecast& each) { return each.step.seconds; });

  for (const MeasuredJob* each : jobs_to_judge(evidence, plan.asked.job, counts))
    plan.judged.push_back(evidence.expected(*each));
  plan.judged.insert(plan.judged.end(), rehearsals.begin(), rehearsals.end());
  if (plan.layouts.empty()) return plan;
  const LayoutForecast& best = plan.layouts.front();
  // Whole steps show how slow a job is, and seldom why. So the parts are those of the priors.
  plan.parts = StepCost(best.job, best.cluster).parts({.unfused_attention = plan.unfused_attention});
  const double usual_s = sum(plan.parts.seconds);
  for (double& seconds : plan.parts.seconds) seconds *= std::min(1.0, best.step.seconds / usual_s);
  plan.parts[StepPart::unexplained] = std::max(0.0, best.step.seconds - usual_s);
  plan.next_runs = planner.next_runs(best);
  plan.rivals = std::ranges::count_if(plan.layouts | std::views::drop(1), [&](const LayoutForecast& other) {
    return other.job.workers == best.job.workers && !other.step.differs_from(best.step);
  });
  return plan;
}

}  // namespace lockstep
