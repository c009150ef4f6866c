#include "analyzer/analysis/queues.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/stats.hpp"

namespace lockstep {
namespace {

// The GPU has caught up if the host leads by less than both of these. The second is well below the work in a
// full launch queue of about a thousand kernels, which can be a tiny share of a long step.
constexpr double caught_up_step_share = 0.05;
constexpr double caught_up_s = 1e-3;

// The shares of a step, and of its compute, that count as a good part. A GPU that runs dry once in each step
// and is soon behind again, as after a call of .item(), stays below them.
constexpr double paced_step_share = 0.15;
constexpr double starved_compute_share = 0.25;

/// How far the GPU's clock and the host's may run apart: twice the tolerance of a usual crystal.
constexpr double clock_drift = 1e-4;

constexpr std::size_t fewest_free_steps = 3;
constexpr std::size_t fewest_busy_visits = 5;

double row_sum(const PhaseSeries& seconds, std::size_t row) {
  double total = 0;
  for (const std::vector<double>& phase : seconds) total += phase[row];
  return total;
}

/// By phase and row: what must be added to the sum of the GPU's gains up to that phase, because the step's
/// communication did not all lie at its place in the schema. A gather that blocks the forward pass lets the
/// host get ahead there, and one after the optimizer does so only then. Empty if all lay in its place.
PhaseSeries gains_out_of_order(const Run& run, const Worker& worker, const Steps& steps) {
  const std::vector<std::size_t> communicating = run.schema.phases_with(PhaseRole::communication);
  if (run.training().detail != Detail::timeline || communicating.empty()) return {};
  const std::size_t place = communicating.front();
  const std::vector<Interval> visits = run.timeline().intervals(worker.rank);
  PhaseSeries gains_s;
  for (std::size_t at = 1; at + 1 < visits.size(); ++at) {
    const std::size_t before = visits[at - 1].phase;
    if (visits[at].phase != place || visits[at - 1].step != visits[at].step ||
        (before < place && visits[at + 1].phase != before))
      continue;
    const std::size_t row = steps.row_of(visits[at].step).value();
    const double whole_s = steps.phase_s[place][row];
    if (!(whole_s > 0)) continue;
    const double gained_s =
        (visits[at].end_s - visits[at].start_s) * (1 - steps.host_s[place][row] / whole_s);
    if (gains_s.empty()) gains_s.assign(steps.phase_s.size(), std::vector<double>(steps.size()));
    for (std::size_t phase = std::min(before, place); phase < std::max(before, place); ++phase)
      gains_s[phase][row] += before < place ? gained_s : -gained_s;
  }
  return gains_s;
}

/// The host's lead: the time from its passing the end of a phase until the GPU does. It is zero where a
/// stretch of steps begins, and from there on it is the GPU's time less the host's.
class LeadTracker {
 public:
  LeadTracker(const Steps& steps, PhaseSeries out_of_order_s)
      : steps_(steps), out_of_order_s_(std::move(out_of_order_s)), leads_s_(steps.phase_s.size() + 1) {}

  /// The lead at the start of the next step, and then at the end of each of its phases.
  const std::vector<double>& advance(std::size_t row, double tolerance_s) {
    leads_s_.front() = leads_s_.back();
    if (begins_stretch(row)) {
      leads_s_.front() = doubt_s_ = 0;
    } else if (steps_.epoch[row] != steps_.epoch[row - 1]) {
      doubt_s_ += std::abs(leads_s_.front());  // The host may have waited here, in no time that was recorded.
    }
    double apart_s = 0;
    for (std::size_t phase = 0; phase < steps_.phase_s.size(); ++phase) {
      const double gained_s = steps_.phase_s[phase][row] - steps_.host_s[phase][row];
      leads_s_[phase + 1] = leads_s_[phase] + gained_s;
      apart_s += std::abs(gained_s);
    }
    for (std::size_t phase = 0; phase < out_of_order_s_.size(); ++phase)
      leads_s_[phase + 1] += out_of_order_s_[phase][row];
    const double step_s = row_sum(steps_.phase_s, row);
    doubt_s_ += clock_drift * step_s;
    // An empty queue shows what the drift has added up to. While the sum leaves that in doubt, the queue
    // counts as empty only if the GPU's phases are as long as the host's.
    const double least_s = least(leads_s_);
    const bool surely_empty = least_s + doubt_s_ <= tolerance_s && doubt_s_ <= tolerance_s;
    const bool keeps_pace = apart_s <= 0.1 * step_s && least_s - doubt_s_ <= tolerance_s;
    const double shift_s = surely_empty || keeps_pace ? std::min(least_s, doubt_s_) : 0;
    for (double& lead_s : leads_s_) lead_s -= shift_s;
    if (surely_empty || keeps_pace) doubt_s_ = 0;
    return leads_s_;
  }

  /// Whether a lead of the last step is small enough to say that the GPU had caught up.
  bool caught_up(double lead_s, double tolerance_s) const { return doubt_s_ == 0 && lead_s <= tolerance_s; }

  /// How far the drift of the clocks may have put the leads off.
  double doubt_s() const { return doubt_s_; }

 private:
  /// Steps within a stretch tile the time. Before a stretch, the host waits for the GPU.
  bool begins_stretch(std::size_t row) const {
    if (row == 0) return true;
    const double last_s = row_sum(steps_.phase_s, row - 1);
    return std::abs(steps_.start_s[row] - steps_.start_s[row - 1] - last_s) > 1e-6 + 1e-4 * last_s;
  }

  const Steps& steps_;
  PhaseSeries out_of_order_s_;
  std::vector<double> leads_s_;
  double doubt_s_ = 0;
};

/// A host that is far ahead is held back, by our ring of events or inside any launch by the driver, and its
/// times then only mirror the GPU's. So its work is measured in the `free` steps, where it was less far ahead
/// than usual.
PhaseSeries unhindered_work(PhaseSeries host_s, const std::vector<bool>& free) {
  std::array<std::vector<double>, 2> totals_s;
  for (std::size_t at = 0; at < free.size(); ++at)
    totals_s.at(free[at] ? 1 : 0).push_back(row_sum(host_s, at));
  if (totals_s[1].size() < std::min(fewest_free_steps, free.size())) return {};
  const double free_s = median(totals_s[1]);
  if (totals_s[0].empty() || quantile(totals_s[0], 0.9) <= 1.01 * quantile(totals_s[1], 0.9)) return host_s;
  for (std::vector<double>& phase : host_s) {
    std::vector<double> when_free;
    for (std::size_t at = 0; at < free.size(); ++at) {
      if (free[at]) when_free.push_back(phase[at]);
    }
    const double usual_s = median(when_free);
    for (std::size_t at = 0, other = 0; at < free.size(); ++at) {
      if (!free[at] && totals_s[0][other++] > free_s) phase[at] = usual_s;
    }
  }
  return host_s;
}

}  // namespace

std::optional<QueueHistory> queue_history(const Run& run, const Worker& worker) {
  const Steps steps =
      run.timeline().steps(worker.rank, {.progress = true, .phases = true, .host = true, .exposed = true});
  if (steps.host_s.empty() || !(worker.steady.steps > 0)) return std::nullopt;
  const std::vector<PhaseInfo>& phases = run.schema.phases;
  const std::vector<std::size_t> communicating = run.schema.phases_with(PhaseRole::communication);
  const double tolerance_s =
      std::min(caught_up_s, caught_up_step_share * worker.steady.seconds / worker.steady.steps);

  QueueHistory history{.busy_s = PhaseSeries(phases.size()),
                       .shortest_s = std::vector<double>(phases.size(), INFINITY)};
  PhaseSeries host_s(phases.size());
  PhaseSeries behind_s(phases.size());
  std::vector<double> greatest_leads_s;
  std::vector<double> doubts_s;
  std::vector<bool> free;
  LeadTracker tracker(steps, gains_out_of_order(run, worker, steps));
  for (std::size_t row = 0; row < steps.size(); ++row) {
    const std::vector<double>& leads_s = tracker.advance(row, tolerance_s);
    if (steps.warmup[row]) continue;
    const double ring_wait_s =
        row < steps.host_wait_s.size() && steps.host_wait_s[row] > 0 ? steps.host_wait_s[row] : 0;
    double communicating_s = 0;
    for (const std::size_t phase : communicating) communicating_s += steps.phase_s[phase][row];
    double compute_s = 0;
    double starved_s = 0;
    double paced_s = 0;
    for (std::size_t phase = 0; phase < phases.size(); ++phase) {
      double device_s = steps.phase_s[phase][row];
      const double issuing_s =
          host_s[phase].emplace_back(steps.host_s[phase][row] - (phase == 0 ? ring_wait_s : 0));
      // A script's loader runs on the host, so the GPU's time in it is idle, however late the GPU then
      // starts.
      const bool waits_for_loader =
          run.is_users_script() && phases[phase].role == PhaseRole::data && device_s <= issuing_s;
      const double level_s =
          waits_for_loader || tracker.caught_up(leads_s[phase + 1], tolerance_s) ? device_s : 0;
      if (phases[phase].role != PhaseRole::communication) paced_s += level_s;
      if (phases[phase].role == PhaseRole::compute) {
        compute_s += device_s;
        starved_s += level_s;
      }
      if (phases[phase].role == PhaseRole::communication && communicating_s > 0)
        device_s *= std::max(0.0, 1 - steps.exposed_s[row] / communicating_s);
      history.shortest_s[phase] = std::min(history.shortest_s[phase], device_s);
      if (leads_s[phase] >= issuing_s + tolerance_s) history.busy_s[phase].push_back(device_s);
      if (std::min(leads_s[phase], leads_s[phase + 1]) > tolerance_s + tracker.doubt_s())
        behind_s[phase].push_back(device_s);
    }
    history.numbers.push_back(steps.number[row]);
    history.starved.push_back(starved_s > starved_compute_share * compute_s);
    history.paced.push_back(history.starved.back() ||
                            paced_s > paced_step_share * row_sum(steps.phase_s, row));
    greatest_leads_s.push_back(greatest(leads_s));
    doubts_s.push_back(tracker.doubt_s());
    // A host that the ring holds back has not filled the driver's queue.
    free.push_back(history.paced.back() || ring_wait_s > 0);
  }
  if (history.numbers.empty()) return std::nullopt;
  const double usual_lead_s = median(greatest_leads_s);
  for (std::size_t at = 0; at < free.size(); ++at)
    free[at] = free[at] || greatest_leads_s[at] + doubts_s[at] < 0.7 * usual_lead_s;
  for (std::size_t phase = 0; phase < phases.size(); ++phase) {
    if (history.busy_s[phase].size() < fewest_busy_visits) history.busy_s[phase] = std::move(behind_s[phase]);
    if (history.busy_s[phase].size() < fewest_busy_visits) history.busy_s[phase].clear();
  }
  history.host_work_s = unhindered_work(std::move(host_s), free);
  return history;
}

}  // namespace lockstep
