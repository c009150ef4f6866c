// The charts of where a run's speedup was lost, and the findings that go with them.

#include <algorithm>

#include "analyzer/analysis/shares.hpp"
#include "analyzer/report/cause_wording.hpp"
#include "analyzer/report/charts.hpp"
#include "analyzer/report/run_warnings.hpp"
#include "analyzer/report/wording.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

std::vector<Json> waterfall_steps(const Gap& gap, const TimeUnit& unit) {
  const auto step = [&](std::string_view name, const char* kind, double from_s, double seconds) {
    return Json{{"step", name},
                {"kind", kind},
                {"from", from_s / unit.seconds},
                {"to", (from_s + seconds) / unit.seconds},
                {"time", seconds / unit.seconds},
                {"unit", unit.name}};
  };
  std::vector<Json> rows = {step("ideal", "total", 0, gap.ideal_s)};
  double reached_s = gap.ideal_s;
  for (const LostTime& lost : gap.causes) {
    rows.push_back(
        step(cause_words(lost.cause), lost.seconds < 0 ? "gained" : "lost", reached_s, lost.seconds));
    reached_s += lost.seconds;
  }
  rows.push_back(step("measured", "total", 0, reached_s));
  return rows;
}

/// For a run that has no explanation, such as a baseline.
std::string describe_rate(const Run& run, const std::string& name) {
  const std::string rate =
      fmt::format("{} trains at {} samples a second", name, amount_text(run.samples_per_s.value_or(0)));
  const std::vector<std::size_t> phases = timed_phases(run);
  if (phases.empty()) return rate + ".";
  const std::size_t longest =
      std::ranges::max(phases, {}, [&](std::size_t phase) { return run.training().phase_s[phase]; });
  return fmt::format("{}, and its longest phase is {}.", rate, phase_text(run.schema.phases[longest].name));
}

}  // namespace

void add_explanation_charts(const Study& study, const std::vector<Series>& lines, Gallery& gallery) {
  const Explanations explanations = explain_scaling(study);
  std::map<const Run*, const Explanation*> explained;
  for (const auto& outcome : explanations.outcomes) {
    if (const auto* explanation = std::get_if<Explanation>(&outcome))
      explained[explanation->run] = explanation;
  }
  const Labels labels(study.runs);
  const auto names = run_names(gallery.runs);
  for (const Series& line : lines) {
    const Run& largest = line.largest();
    if (explained.contains(&largest)) {
      gallery.findings.push_back(describe_explanation(*explained[&largest], labels));
    } else if (largest.samples_per_s) {
      gallery.findings.push_back(describe_rate(largest, labels.text(largest)));
    }
    for (const WonByEpochs& win : explanations.wins_by_epochs) {
      if (win.run == &largest) gallery.findings.push_back(describe_win(win, labels));
    }
    for (const Run* run : line.runs) {
      if (!explained.contains(run)) continue;
      const Explanation& own = *explained[run];
      const std::string& name = names.at(run);
      const char* title = own.baseline != nullptr ? "Where the speedup was lost: " : "Where time was lost: ";
      const TimeUnit unit = time_unit_for(own.total_s);
      Json spec = chart_spec("waterfall", title + name, {run}, waterfall_steps(own.gap, unit));
      for (Json& layer : spec["layer"])
        layer["encoding"]["x"]["title"] = fmt::format("Training time ({})", unit.name);
      if (!own.unlike.empty()) annotate(spec, std::string(trim(unlike_baseline_note(own.unlike))));
      gallery.charts.push_back(
          {"lost_speedup_" + slug(name), "scaling", std::move(spec), name, false, run == &largest});
    }
  }
}

}  // namespace lockstep
