// Slow spells and pauses: first when the job was slow, from a few ranks' steps, and then who was.

#include <algorithm>
#include <cmath>
#include <mutex>
#include <ranges>

#include "analyzer/analysis/incidents/incidents.hpp"
#include "analyzer/analysis/own_work.hpp"
#include "core/parallel.hpp"
#include "core/stats.hpp"

namespace lockstep {
namespace {

constexpr std::size_t fewest_timings = 5;
constexpr double least_spell_share = 0.1;
constexpr double least_spell_s = 0.5;
constexpr double least_pause_share = 0.25;
constexpr double least_pause_s = 0.2;

/// All ranks meet in every step, so a few of them show when the job was slow.
std::vector<TimedSteps> steps_of_timeline(const Run& run) {
  constexpr std::size_t sampled_ranks = 4;
  const std::size_t stride = (run.ranks.size() + sampled_ranks - 1) / sampled_ranks;
  std::vector<TimedSteps> all;
  std::vector<double> counts;
  for (std::size_t at = 0; at < run.ranks.size(); at += stride) {
    const Steps steps = run.timeline().steps(run.ranks[at].rank, {.progress = true, .phases = true});
    for (std::size_t row = 0; at == 0 && row < steps.size(); ++row)
      all.push_back({steps.number[row], steps.number[row], 0, true, steps.start_s[row]});
    counts.resize(all.size());
    for (std::size_t place = 0; place < all.size(); ++place) {
      const std::optional<std::size_t> row = steps.row_of(all[place].first);
      if (!row) continue;
      for (const std::vector<double>& phase : steps.phase_s) all[place].step_s += phase[*row];
      all[place].is_steady = all[place].is_steady && !steps.warmup[*row];
      ++counts[place];
    }
  }
  for (std::size_t place = 0; place < all.size(); ++place) all[place].step_s /= counts[place];
  std::erase_if(all, [](const TimedSteps& each) { return !std::isfinite(each.step_s); });
  return all;
}

std::vector<TimedSteps> steps_of_log(const Run& run) {
  std::vector<TimedSteps> all;
  double start_s = run.overheads.setup_s.value_or(0);
  for (const TrainingLog::Line& line : run.as<TrainingLog>().lines) {
    all.push_back({line.first_step, line.last_step, line.wall_s / line.steps(),
                   line.extra == TrainingLog::Extra::nothing, start_s});
    start_s += line.wall_s;
  }
  return all;
}

/// Places among the steady timings, up to but not including `end`.
struct SlowStretch {
  std::size_t begin = 0;
  std::size_t end = 0;
  bool is_spell = false;
};

class StretchFinder {
 public:
  /// The lower quartile is the usual level even if most of the run is slow.
  explicit StretchFinder(const std::vector<TimedSteps>& steady) : steady_(steady) {
    std::vector<double> changes_s;
    for (const TimedSteps& each : steady) {
      if (!seconds_.empty()) changes_s.push_back(std::abs(each.step_s - seconds_.back()));
      seconds_.push_back(each.step_s);
    }
    constexpr double median_change_in_deviations = 0.954;
    constexpr double quartile_in_deviations = 0.674;
    deviation_s_ = median(changes_s) / median_change_in_deviations;
    level_s_ = quantile(seconds_, 0.25) + quartile_in_deviations * deviation_s_;
    raised_s_ = level_s_ + std::max(least_spell_share * level_s_, 3 * deviation_s_);
  }

  std::vector<SlowStretch> all() const {
    std::vector<SlowStretch> found;
    std::size_t done = 0;
    for (const SlowStretch& spell : spells()) {
      add_pauses(std::exchange(done, spell.end), spell.begin, found);
      found.push_back(spell);
    }
    add_pauses(done, seconds_.size(), found);
    return found;
  }

  double excess_s(const SlowStretch& stretch, double usual_s) const {
    double total_s = 0;
    for (std::size_t at = stretch.begin; at < stretch.end; ++at)
      total_s += (seconds_[at] - usual_s) * steady_[at].count();
    return total_s;
  }

 private:
  double median_of(std::size_t begin, std::size_t end) const {
    const std::span part = std::span(seconds_).subspan(begin, std::min(end, seconds_.size()) - begin);
    return median({part.begin(), part.end()});
  }

  /// A spell lasts while most steps are raised. Its edges are where they are halfway there.
  std::vector<SlowStretch> spells() const {
    constexpr std::size_t reach = 2;
    std::vector<SlowStretch> raised;
    for (std::size_t at = 0; at < seconds_.size(); ++at) {
      if (median_of(at - std::min(at, reach), at + reach + 1) <= raised_s_) continue;
      const bool goes_on =
          !raised.empty() && at - raised.back().end <= reach + (raised.back().end - raised.back().begin) / 10;
      (goes_on ? raised.back() : raised.emplace_back(at, at, true)).end = at + 1;
    }
    std::vector<SlowStretch> found;
    for (SlowStretch spell : raised) {
      const double halfway_s = (level_s_ + median_of(spell.begin, spell.end)) / 2;
      const std::size_t free_from = found.empty() ? 0 : found.back().end;
      spell.begin = std::max(spell.begin, free_from);
      while (spell.begin < spell.end && seconds_[spell.begin] <= halfway_s) ++spell.begin;
      while (spell.begin < spell.end && seconds_[spell.end - 1] <= halfway_s) --spell.end;
      if (spell.begin >= spell.end) continue;
      while (spell.begin > free_from && seconds_[spell.begin - 1] > halfway_s) --spell.begin;
      while (spell.end < seconds_.size() && seconds_[spell.end] > halfway_s) ++spell.end;
      const auto steps =
          static_cast<std::size_t>(steady_[spell.end - 1].last - steady_[spell.begin].first + 1);
      if (steps >= fewest_timings && spell.end - spell.begin > 1 &&
          excess_s(spell, level_s_) >= std::max(least_spell_s, 2 * level_s_))
        found.push_back(spell);
    }
    return found;
  }

  /// One rank's pause at the end of a step lengthens the others' next one, so a pause may take two.
  void add_pauses(std::size_t begin, std::size_t end, std::vector<SlowStretch>& found) const {
    const double least_s = std::max({least_pause_s, least_pause_share * level_s_, 8 * deviation_s_});
    for (std::size_t at = begin; at < end; ++at) {
      if (seconds_[at] <= raised_s_ || excess_s({at, at + 1}, level_s_) < least_s / 4) continue;
      SlowStretch pause{at, at + 1};
      while (pause.end < end && seconds_[pause.end] > raised_s_ &&
             excess_s({pause.end, pause.end + 1}, level_s_) >= least_s / 4)
        ++pause.end;
      if (excess_s(pause, level_s_) >= least_s) found.push_back(pause);
      at = pause.end;
    }
  }

  const std::vector<TimedSteps>& steady_;
  std::vector<double> seconds_;
  double deviation_s_ = 0;
  double level_s_ = 0;
  double raised_s_ = 0;
};

/// What one rank did beyond its usual work during an incident.
struct RankExcess {
  int rank = 0;
  double own_s = 0;
  std::size_t phase = 0;
  double gc_s = 0;
  double checkpoint_s = 0;
  std::int64_t worst_step = 0;

  double seconds() const { return std::max(own_s, gc_s + checkpoint_s); }
};

std::vector<RankExcess> excesses_of(const Run& run, const Worker& worker,
                                    const std::vector<Incident>& incidents) {
  const Steps steps = run.timeline().steps(worker.rank, {.pauses = true});
  StepNumbers steady;
  for (std::size_t row = 0; row < steps.size(); ++row) {
    if (!steps.warmup[row]) steady.push_back(steps.number[row]);
  }
  PhaseSeries work = own_work_in_steps(run, worker, steady);
  const auto places_of = [&](const Incident& each) {
    return std::views::iota(std::ranges::lower_bound(steady, each.first_step.value() - 1) - steady.begin(),
                            std::ranges::upper_bound(steady, each.last_step.value()) - steady.begin());
  };
  std::vector<bool> is_calm(steady.size(), true);
  for (const Incident& each : incidents) {
    for (const auto at : places_of(each)) is_calm[at] = false;
  }
  for (std::vector<double>& phase : work) {
    std::vector<double> calm;
    for (std::size_t at = 0; at < phase.size(); ++at) {
      if (is_calm[at]) calm.push_back(phase[at]);
    }
    const double usual_s = calm.empty() ? least(phase) : mean(calm);
    for (double& seconds : phase) seconds -= usual_s;
  }
  std::vector<RankExcess> all;
  for (const Incident& each : incidents) {
    RankExcess& excess = all.emplace_back(worker.rank);
    std::vector<double> by_phase(work.size());
    double worst_s = 0;
    for (const auto at : places_of(each)) {
      const double before_s = sum(by_phase);
      for (std::size_t phase = 0; phase < work.size(); ++phase) by_phase[phase] += work[phase][at];
      if (const double step_s = sum(by_phase) - before_s; step_s > worst_s)
        std::tie(worst_s, excess.worst_step) = std::pair(step_s, steady[at]);
      const std::size_t row = steps.row_of(steady[at]).value();
      if (!steps.gc_s.empty()) excess.gc_s += steps.gc_s[row];
      if (!steps.checkpoint_s.empty()) excess.checkpoint_s += steps.checkpoint_s[row];
    }
    // Without the time in collectives, a rank that waits looks like one that works.
    if (run.workers > 1 && !run.times_communication()) continue;
    excess.own_s = sum(by_phase);
    excess.phase = std::ranges::max_element(by_phase) - by_phase.begin();
  }
  return all;
}

/// Ranks that do not evaluate wait for those that do within their next step.
bool blame_evaluation(const Run& run, Incident& incident) {
  double longest_s = 0;
  for (const Worker& worker : run.ranks) {
    const auto found = std::ranges::find_if(worker.evaluations, [&](const EvaluationRecord& each) {
      return each.step >= incident.first_step && each.step <= incident.last_step.value() + 1 &&
             each.seconds > incident.lost_s.value() / 2;
    });
    if (found == worker.evaluations.end()) continue;
    incident.ranks.push_back(worker.rank);
    longest_s = std::max(longest_s, found->seconds.value_or(0));
  }
  // The steps of the ranks that evaluated do not hold that time, so the mean step has only a part of it.
  incident.lost_s = std::max(incident.lost_s.value(), longest_s);
  return !incident.ranks.empty();
}

/// `slow` has the ranks whose excess is a good part of the loss.
void lay_blame(const Run& run, std::vector<RankExcess> slow, Incident& incident) {
  using enum Incident::Cause;
  if (slow.empty()) {
    const bool sees_all = run.times_communication() && std::ssize(run.ranks) == run.workers;
    incident.cause = blame_evaluation(run, incident) ? evaluation : sees_all ? network : unknown;
    return;
  }
  const RankExcess worst = std::ranges::max(
      slow, {}, [](const RankExcess& each) { return std::pair(each.seconds(), -each.rank); });
  std::erase_if(slow, [&](const RankExcess& each) { return each.seconds() < worst.seconds() / 2; });
  for (const RankExcess& each : slow) incident.ranks.push_back(each.rank);
  std::ranges::sort(incident.ranks);
  if (std::ssize(slow) == run.workers && run.workers > 1) incident.ranks.clear();
  incident.cause = 2 * worst.checkpoint_s > worst.seconds()                 ? checkpoint
                   : 2 * worst.gc_s > worst.seconds()                       ? garbage_collection
                   : run.schema.phases[worst.phase].role == PhaseRole::data ? loading
                                                                            : phase;
  if (!(worst.own_s > 0)) return;
  incident.phase = worst.phase;
  if (incident.kind == Incident::Kind::pause && incident.last_step <= incident.first_step.value() + 1)
    incident.first_step = incident.last_step = worst.worst_step;
}

void find_slow_ranks(const Run& run, std::vector<Incident>& incidents) {
  constexpr double least_share_of_loss = 0.3;
  std::vector<std::vector<RankExcess>> slow(incidents.size());
  std::vector<double> own_s(incidents.size());
  std::mutex mutex;
  for_each_in_parallel(run.ranks.size(), [&](std::size_t place) {
    const std::vector<RankExcess> excesses = excesses_of(run, run.ranks[place], incidents);
    const std::scoped_lock lock(mutex);
    for (std::size_t at = 0; at < incidents.size(); ++at) {
      own_s[at] += excesses[at].own_s / static_cast<double>(run.ranks.size());
      if (excesses[at].seconds() > least_share_of_loss * incidents[at].lost_s.value())
        slow[at].push_back(excesses[at]);
    }
  });
  for (std::size_t at = 0; at < incidents.size(); ++at) {
    incidents[at].own_s = std::clamp(own_s[at], 0.0, incidents[at].lost_s.value());
    lay_blame(run, std::move(slow[at]), incidents[at]);
  }
}

Slowdowns find_slowdowns(const Run& run) {
  Slowdowns found{run.has_steps() && !run.ranks.empty() ? steps_of_timeline(run) : steps_of_log(run)};
  std::vector<TimedSteps> steady;
  std::ranges::copy_if(found.steps, std::back_inserter(steady), &TimedSteps::is_steady);
  if (steady.empty()) return found;
  const StretchFinder finder(steady);
  const std::vector<SlowStretch> stretches =
      steady.size() < fewest_timings ? std::vector<SlowStretch>() : finder.all();
  double calm_s = finder.excess_s({0, steady.size()}, 0);
  double calm_steps = 0;
  for (const TimedSteps& each : steady) calm_steps += each.count();
  for (const SlowStretch& stretch : stretches) {
    calm_s -= finder.excess_s(stretch, 0);
    for (std::size_t at = stretch.begin; at < stretch.end; ++at) calm_steps -= steady[at].count();
  }
  found.usual_step_s = divide(calm_s, calm_steps);
  for (const SlowStretch& stretch : stretches) {
    Incident incident{.run = &run,
                      .kind = stretch.is_spell ? Incident::Kind::slow_spell : Incident::Kind::pause,
                      .first_step = steady[stretch.begin].first,
                      .last_step = steady[stretch.end - 1].last,
                      .lost_s = finder.excess_s(stretch, found.usual_step_s.value_or(0))};
    if (run.course) incident.began_unix_s = run.course->began_unix_s + steady[stretch.begin].start_s;
    if (incident.lost_s > 0) found.incidents.push_back(std::move(incident));
  }
  if (run.has_steps() && !found.incidents.empty()) find_slow_ranks(run, found.incidents);
  return found;
}

}  // namespace

std::shared_ptr<const Slowdowns> slowdowns_of(const Run& run) {
  if (!run.is<Training>()) return std::make_shared<Slowdowns>(find_slowdowns(run));
  std::shared_ptr<const Slowdowns>& kept = run.training().slowdowns;
  if (!kept || (!kept->incidents.empty() && kept->incidents.front().run != &run))
    kept = std::make_shared<Slowdowns>(find_slowdowns(run));
  return kept;
}

}  // namespace lockstep
