#include "analyzer/analysis/verdict.hpp"

#include <algorithm>
#include <cmath>

#include "analyzer/analysis/acceptance/measured_links.hpp"
#include "analyzer/analysis/collectives.hpp"
#include "analyzer/analysis/inference.hpp"
#include "core/stats.hpp"

namespace lockstep {
namespace {

/// The sizes at which the second and the third band begin.
constexpr std::array<double, 2> band_starts = {64 << 10, 16 << 20};

/// The logarithms of one launch's times in one band, by size.
struct BandLaunch {
  Names hosts;
  std::map<double, double> log_times = {};
};
using BandSide = std::vector<BandLaunch>;
using Bands = std::map<std::pair<CurveKind, std::ptrdiff_t>, BandSide>;

Bands bands_of(const RunList& runs) {
  Bands bands;
  for (const Run* run : runs) {
    for (const auto& [kind, curve] : collective_curves({run})) {
      std::map<std::ptrdiff_t, std::map<double, double>> own;
      for (const auto& [bytes, seconds] : curve)
        own[std::ranges::upper_bound(band_starts, bytes) - band_starts.begin()][bytes] =
            std::log(bytes < band_starts.back() ? median(seconds) : mean(seconds));
      for (auto& [band, log_times] : own)
        bands[{kind, band}].push_back({hosts_of(*run), std::move(log_times)});
    }
    if (is_collective_test(*run)) continue;
    // Each link's message grew until its rate was level, so its time for one byte stands for any large size.
    for (const MeasuredLink& link : measured_links(*run)) {
      if (link.rate && !link.is_within_host())
        bands[{}].push_back({{link.cards[0].host, link.cards[1].host}, {{1, -std::log(link.gbps() + 1e-9)}}});
    }
  }
  return bands;
}

std::map<double, double> mean_log_times(const BandSide& side) {
  std::map<double, std::vector<double>> by_size;
  for (const BandLaunch& launch : side) {
    for (const auto& [bytes, log_time] : launch.log_times) by_size[bytes].push_back(log_time);
  }
  std::map<double, double> means;
  for (const auto& [bytes, log_times] : by_size) means[bytes] = mean(log_times);
  return means;
}

/// How far each launch is above `reference`, as the mean over the sizes that both have.
struct LaunchLevels {
  std::vector<double> all;
  std::map<Names, std::vector<double>> by_hosts;

  LaunchLevels(const BandSide& side, const std::map<double, double>& reference) {
    for (const BandLaunch& launch : side) {
      std::vector<double> above;
      for (const auto& [bytes, log_time] : launch.log_times) {
        if (reference.contains(bytes)) above.push_back(log_time - reference.at(bytes));
      }
      if (!above.empty()) by_hosts[launch.hosts].push_back(all.emplace_back(mean(above)));
    }
  }
};

Judgement judgement_of(const Estimate& change, double gate, double alpha) {
  Judgement judgement{.change = std::expm1(change.value)};
  const double margin = change.margin(alpha);
  if (!std::isfinite(margin)) return judgement;
  judgement.low = std::expm1(change.value - margin);
  judgement.high = std::expm1(change.value + margin);
  if (judgement.high < gate) judgement.verdict = Verdict::pass;
  if (judgement.low > gate) judgement.verdict = Verdict::regression;
  return judgement;
}

/// One pair of a hundred that became far slower hardly moves the mean.
void single_out_hosts(const std::map<Names, double>& changes, double gate, BandJudgement& band) {
  std::vector<double> speeds;
  for (const auto& [hosts, change] : changes) speeds.push_back(std::exp(-change));
  const auto& [hosts, change] =
      *std::ranges::max_element(changes, {}, [](const auto& each) { return each.second; });
  if (std::exp(-change) >= slow_threshold(speeds) || std::expm1(change) <= gate) return;
  band.hosts = hosts;
  band.judgement = {.verdict = Verdict::regression, .change = std::expm1(change)};
}

std::optional<BandJudgement> judge_band(const BandSide& target, const BandSide& baseline, double gate,
                                        double alpha) {
  const std::map<double, double> target_means = mean_log_times(target);
  std::map<double, double> reference = mean_log_times(baseline);
  std::erase_if(reference, [&](const auto& size) { return !target_means.contains(size.first); });
  if (reference.empty()) return std::nullopt;
  BandJudgement band{.least_bytes = reference.begin()->first, .most_bytes = reference.rbegin()->first};

  const LaunchLevels ours(target, reference);
  const LaunchLevels theirs(baseline, reference);
  std::map<Names, double> by_hosts;
  for (const auto& [hosts, levels] : ours.by_hosts) {
    if (theirs.by_hosts.contains(hosts)) by_hosts[hosts] = mean(levels) - mean(theirs.by_hosts.at(hosts));
  }
  std::vector<double> changes;
  if (by_hosts.size() > 1 && by_hosts.size() == ours.by_hosts.size()) {
    band.spread = SpreadOf::host_sets;
    for (const auto& [hosts, change] : by_hosts) changes.push_back(change);
    band.judgement = judgement_of(estimate_mean(changes), gate, alpha);
  } else if (ours.all.size() > 1 && theirs.all.size() > 1) {
    band.judgement =
        judgement_of(difference(estimate_mean(ours.all), estimate_mean(theirs.all)), gate, alpha);
  } else if (const std::vector<double>& more = ours.all.size() > 1 ? ours.all : theirs.all; more.size() > 2) {
    // The single launch is taken to vary as the other side's do.
    Estimate change = estimate_mean(more);
    change.value = mean(ours.all) - mean(theirs.all);
    change.error *= std::sqrt(1 + static_cast<double>(more.size()));
    band.judgement = judgement_of(change, gate, alpha);
  } else {
    band.spread = SpreadOf::sizes;
    for (const auto& [bytes, log_time] : reference) changes.push_back(target_means.at(bytes) - log_time);
    band.judgement = judgement_of(estimate_mean(changes), gate, alpha);
  }
  if (by_hosts.size() > 2 && band.judgement.verdict != Verdict::regression)
    single_out_hosts(by_hosts, gate, band);
  return band;
}

}  // namespace

std::optional<BandJudgement> judge_collective_tests(const RunList& target, const RunList& baseline,
                                                    double gate, double alpha) {
  Bands ours = bands_of(target);
  const Bands theirs = bands_of(baseline);
  std::erase_if(ours, [&](const auto& band) { return !theirs.contains(band.first); });
  const auto badness = [](const BandJudgement& band) {
    return std::pair(band.judgement.verdict, band.judgement.change.value_or(0));
  };
  std::optional<BandJudgement> worst;
  for (const auto& [key, side] : ours) {
    // Any one band can fail the gate, so they share its chance of a false verdict.
    std::optional<BandJudgement> band =
        judge_band(side, theirs.at(key), gate, alpha / static_cast<double>(ours.size()));
    if (!band || (worst && badness(*band) <= badness(*worst))) continue;
    // On a CPU, all sizes of a launch move together, and by more than any gate.
    if (band->spread == SpreadOf::sizes && target.front()->setup.device == "cpu")
      band->judgement.verdict = Verdict::inconclusive;
    band->op = key.first.op;
    band->dtype = key.first.dtype;
    worst = std::move(band);
  }
  if (!worst || worst->judgement.verdict != Verdict::pass) return worst;
  for (const auto& [key, side] : theirs) {
    if (ours.contains(key) ||
        std::ranges::none_of(ours, [&](const auto& own) { return own.first.first == key.first; }))
      continue;
    const std::map<double, double> sizes = mean_log_times(side);
    return BandJudgement{.op = key.first.op,
                         .dtype = key.first.dtype,
                         .least_bytes = sizes.begin()->first,
                         .most_bytes = sizes.rbegin()->first,
                         .judgement = {.verdict = Verdict::inconclusive},
                         .is_missing = true};
  }
  return worst;
}

}  // namespace lockstep
