// The charts of the ranks within one run.

#include <algorithm>
#include <set>

#include "analyzer/report/cause_wording.hpp"
#include "analyzer/report/charts.hpp"
#include "analyzer/report/tables.hpp"

namespace lockstep {
namespace {

constexpr std::size_t most_drawn_ranks = 64;

/// With many ranks: the stragglers, and others at even steps.
std::vector<RankFigures> drawn_ranks(std::vector<RankFigures> ranks) {
  const std::size_t stride = (ranks.size() + most_drawn_ranks - 1) / most_drawn_ranks;
  std::erase_if(ranks, [&](const RankFigures& rank) {
    return static_cast<std::size_t>(rank.worker->rank) % stride != 0 && !rank.is_straggler();
  });
  return ranks;
}

std::string rank_label(const RankFigures& rank) {
  const std::string& host = rank.worker->host;
  return fmt::format("{}{}{}", rank.worker->rank, host.empty() ? "" : " on " + host,
                     rank.is_straggler() ? " (slow)" : "");
}

std::vector<Json> phase_cells(const Run& run, const std::vector<RankFigures>& ranks) {
  std::vector<Json> cells;
  for (std::size_t phase = 0; phase < run.training().phase_s.size(); ++phase) {
    if (!run.training().phase_s[phase]) continue;
    const double usual_s = run.steady_phase_s(phase);
    for (const RankFigures& rank : ranks) {
      const Totals& steady = rank.worker->steady;
      const double seconds = steady.phases.at(phase).seconds;
      cells.push_back({{"rank", rank_label(rank)},
                       {"phase", run.schema.phases[phase].name},
                       {"time", or_null(divide(seconds * (run.has_steps() ? 1000 : 1), steady.steps))},
                       {"excess", or_null(divide(seconds - usual_s, steady.seconds))}});
    }
  }
  return cells;
}

std::vector<Json> waiting_bars(const std::vector<RankFigures>& ranks) {
  std::vector<Json> bars;
  for (const RankFigures& rank : ranks) {
    for (const auto& [kind, seconds] :
         {std::pair("transfer", rank.transfer_s), std::pair("waiting", rank.wait_s)}) {
      if (seconds) bars.push_back({{"rank", rank_label(rank)}, {"kind", kind}, {"ms", 1000 * *seconds}});
    }
  }
  return bars;
}

void add_rank_charts(const Run& run, const std::string& name, bool plotted, Gallery& gallery) {
  const RunRanks& compared = compare_ranks(run);
  const std::vector<RankFigures> ranks = drawn_ranks(compared.ranks);
  const auto add = [&](const std::string& kind, const std::string& title, const std::vector<Json>& rows) {
    Json spec = chart_spec(kind, fmt::format("{}: {}", title, name), {&run}, rows);
    if (ranks.size() < compared.ranks.size())
      annotate(spec,
               fmt::format("{} of {} ranks, with every straggler.", ranks.size(), compared.ranks.size()));
    gallery.charts.push_back({fmt::format("{}_{}", kind, slug(name)), "workers", spec, name, false, plotted});
  };
  if (run.mesh()[Axis::pipeline] > 1 && run.training().detail == Detail::timeline &&
      run.times_communication() && !compared.steps.empty())
    gallery.charts.push_back(
        {"schedule_" + slug(name), "workers", schedule_chart(compared, name), name, false, plotted});
  if (run.mesh().splits_model() && run.times_communication())
    gallery.charts.push_back(
        {"mesh_" + slug(name), "workers", mesh_chart(compared, name), name, false, plotted});
  add("ranks", run.has_steps() ? "Milliseconds a step" : "Seconds an epoch", phase_cells(run, ranks));
  explain_phases(gallery.charts.back().spec, {&run});
  if (!compared.waiting)
    annotate(gallery.charts.back().spec, "These records cannot tell waiting from transfer.");
  add("waiting", "Waiting against transfer", waiting_bars(ranks));
  if (!plotted) return;
  std::ranges::move(straggler_findings(compared, name), std::back_inserter(gallery.findings));
  std::ranges::move(idle_findings(compared, name), std::back_inserter(gallery.findings));
}

}  // namespace

void add_worker_charts(Gallery& gallery) {
  const RunList runs = runs_where(gallery.runs, [](const Run& run) {
    return is_training(run) && run.ranks.size() > 1 && (run.step_s || run.epoch_s);
  });
  const auto names = run_names(gallery.runs);
  std::set<const Run*> largest;
  for (const Series& line : series_in(runs)) largest.insert(&line.largest());
  for (const Run* run : runs) add_rank_charts(*run, names.at(run), largest.contains(run), gallery);
}

}  // namespace lockstep
