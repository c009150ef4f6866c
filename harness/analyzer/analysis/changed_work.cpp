// What the ranks' work would be with a straggler mended, with even stages, or with equal work.

#include <algorithm>
#include <cmath>

#include "analyzer/analysis/measured_steps.hpp"
#include "core/stats.hpp"

namespace lockstep {
namespace {

using Subjects = std::vector<std::size_t>;

double sum_over(const std::vector<double>& work_s, const Subjects& subjects) {
  double total_s = 0;
  for (const std::size_t subject : subjects) total_s += work_s[subject];
  return total_s;
}

void scale_to(std::vector<double>& work_s, const Subjects& subjects, double wanted_s) {
  const double total_s = sum_over(work_s, subjects);
  for (const std::size_t subject : subjects)
    work_s[subject] *= total_s > 0 ? std::max(0.0, wanted_s) / total_s : 0;
}

/// A rank loses its usual excess, and its stalls, but keeps its scatter.
std::vector<double> excess_to_remove(std::vector<double> excess_s) {
  constexpr double stall_distances = 4.5;  // Three standard deviations.
  const double middle_s = median(excess_s);
  std::vector<double> distances_s;
  for (const double seconds : excess_s) distances_s.push_back(std::abs(seconds - middle_s));
  const double stall_s = stall_distances * median(distances_s);
  for (double& seconds : excess_s) seconds = std::max(middle_s, seconds - stall_s);
  return excess_s;
}

/// Takes it from the pieces that are longer than `usual_s`, since a delay in one micro-batch is not one in
/// all.
void remove_excess(std::vector<double>& work_s, const Subjects& subjects, const std::vector<double>& usual_s,
                   double excess_s) {
  const double wanted_s = sum_over(work_s, subjects) - excess_s;
  double above_s = 0;
  for (std::size_t at = 0; at < subjects.size(); ++at)
    above_s += std::max(0.0, work_s[subjects[at]] - usual_s[at]);
  const double share = above_s > 0 ? std::clamp(excess_s / above_s, 0.0, 1.0) : 0;
  for (std::size_t at = 0; at < subjects.size(); ++at)
    work_s[subjects[at]] -= share * std::max(0.0, work_s[subjects[at]] - usual_s[at]);
  scale_to(work_s, subjects, wanted_s);
}

}  // namespace

std::vector<Subjects> MeasuredSteps::subjects_in(std::size_t step) const {
  std::vector<Subjects> by_phase(run_->schema.phases.size());
  for (const auto& [piece, number] : pieces_) by_phase[piece.first].push_back(number * steps_ + step);
  return by_phase;
}

std::vector<std::vector<std::size_t>> MeasuredSteps::stages() const {
  std::vector<std::vector<std::size_t>> all(run_->mesh()[Axis::pipeline]);
  for (std::size_t at = 0; at < run_->ranks.size(); ++at)
    all.at(run_->ranks[at].place[Axis::pipeline]).push_back(at);
  return all;
}

void MeasuredSteps::mend(const std::vector<std::size_t>& peers, const std::vector<std::size_t>& slow,
                         Work& work_s) const {
  std::vector<std::size_t> mended;
  std::vector<std::size_t> others;
  for (const std::size_t peer : peers)
    (std::ranges::binary_search(slow, peer) ? mended : others).push_back(peer);
  if (mended.empty()) return;
  if (others.empty()) others = peers;
  const auto usual = [&](const auto& figure) {
    std::vector<double> seconds;
    for (const std::size_t other : others) seconds.push_back(figure(work_s_[other]));
    return median(seconds);
  };
  // Other stages send and receive in another order, so their longest piece stands for a micro-batch.
  const bool are_stages =
      run_->ranks[peers.front()].place[Axis::pipeline] != run_->ranks[peers.back()].place[Axis::pipeline];
  std::vector<std::vector<Subjects>> subjects;
  for (std::size_t step = 0; step < steps_; ++step) subjects.push_back(subjects_in(step));
  for (std::size_t phase = 0; phase < run_->schema.phases.size(); ++phase) {
    std::vector<double> totals_s;
    std::vector<std::vector<double>> pieces_s(steps_);
    for (std::size_t step = 0; step < steps_; ++step) {
      const Subjects& own = subjects[step][phase];
      totals_s.push_back(usual([&](const std::vector<double>& each) { return sum_over(each, own); }));
      if (are_stages && !own.empty()) {
        pieces_s[step].assign(
            own.size(), usual([&](const std::vector<double>& each) {
              return each[std::ranges::max(own, {}, [&](std::size_t subject) { return each[subject]; })];
            }));
        continue;
      }
      for (const std::size_t subject : own)
        pieces_s[step].push_back(usual([&](const std::vector<double>& each) { return each[subject]; }));
    }
    for (const std::size_t rank : mended) {
      std::vector<double> excess_s;
      for (std::size_t step = 0; step < steps_; ++step)
        excess_s.push_back(sum_over(work_s_[rank], subjects[step][phase]) - totals_s[step]);
      excess_s = excess_to_remove(std::move(excess_s));
      for (std::size_t step = 0; step < steps_; ++step)
        remove_excess(work_s[rank], subjects[step][phase], pieces_s[step], excess_s[step]);
    }
  }
}

// Moving layers moves the passes and the optimizer's work, but no data loading.
void MeasuredSteps::level_stages(Work& work_s) const {
  const std::vector<std::vector<std::size_t>> all = stages();
  for (const std::size_t phase : run_->schema.phases_with(PhaseRole::compute)) {
    Subjects subjects;
    for (const auto& [piece, number] : pieces_) {
      for (std::size_t step = 0; piece.first == phase && step < steps_; ++step)
        subjects.push_back(number * steps_ + step);
    }
    std::vector<double> stages_s(all.size());
    for (std::size_t stage = 0; stage < all.size(); ++stage) {
      for (const std::size_t rank : all[stage]) stages_s[stage] += sum_over(work_s[rank], subjects);
    }
    for (std::size_t stage = 0; least(stages_s) > 0 && stage < all.size(); ++stage) {
      for (const std::size_t rank : all[stage])
        scale_to(work_s[rank], subjects, sum_over(work_s[rank], subjects) * mean(stages_s) / stages_s[stage]);
    }
  }
}

void MeasuredSteps::level_work(Work& work_s) const {
  for (const std::vector<std::size_t>& stage : stages()) {
    std::vector<double> means_s(pieces_.size());
    for (const std::size_t rank : stage) {
      for (std::size_t subject = 0; subject < work_s[rank].size(); ++subject)
        means_s[subject / steps_] += work_s[rank][subject] / static_cast<double>(stage.size() * steps_);
    }
    for (std::size_t step = 0; step < steps_; ++step) {
      for (const Subjects& subjects : subjects_in(step)) {
        double whole_s = 0;
        for (const std::size_t subject : subjects) whole_s += means_s[subject / steps_];
        for (const std::size_t rank : stage) {
          // A rank with a collective of its own lacks some pieces, and does their work in the others.
          for (const std::size_t subject : subjects)
            work_s[rank][subject] = work_s_[rank][subject] > 0 ? means_s[subject / steps_] : 0;
          scale_to(work_s[rank], subjects, whole_s);
        }
      }
    }
  }
}

}  // namespace lockstep
