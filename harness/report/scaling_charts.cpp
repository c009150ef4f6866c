#include <algorithm>
#include <set>

#include "analysis/evidence.hpp"
#include "analysis/predict.hpp"
#include "analysis/tables.hpp"
#include "core/phases.hpp"
#include "core/text.hpp"
#include "report/charts.hpp"

namespace lockstep {
namespace {

using Rows = std::vector<Json>;

/// The share table of each case's middle repeat, with each bar's place in its stack.
Rows stacked_phases(Study study, const std::string& series, const RunList& runs) {
  Rows rows;
  std::set<int> drawn;
  for (Case each : cases_of(runs)) {
    if (!drawn.insert(each.first().workers).second) continue;
    std::ranges::sort(each.repeats, {}, &Run::total_s);
    study.runs = {each.repeats[(each.repeats.size() - 1) / 2]};
    double seconds = 0;
    double share = 0;
    for (const Json& phase : share_table(study).rows) {
      if (!number_at(phase, "share")) continue;
      Json& row = rows.emplace_back(
          Json{{"series", series},
               {"case", fmt::format("{}, {}", series, count_of(each.first().workers, "worker"))},
               {"from_s", seconds},
               {"from", share},
               {"ink", ink_on(text_at(phase, "phase"))}});
      for (const char* key : {"workers", "phase", "label", "seconds", "share"}) row[key] = phase[key];
      row["to_s"] = seconds += phase["seconds"].get<double>();
      row["to"] = share += phase["share"].get<double>();
    }
  }
  return rows;
}

Rows time_panels(const Rows& phases) {
  Rows rows;
  std::map<std::string, Json> totals;
  for (const Json& phase : phases) {
    rows.push_back({{"series", phase["series"]},
                    {"workers", phase["workers"]},
                    {"panel", phase["label"]},
                    {"order", phase_index(text_at(phase, "phase"))},
                    {"seconds", phase["seconds"]}});
    totals[text_at(phase, "case")] = {{"series", phase["series"]},
                                      {"workers", phase["workers"]},
                                      {"panel", "total"},
                                      {"order", phase_count + 1},
                                      {"seconds", phase["to_s"]}};
  }
  for (const auto& [name, total] : totals) rows.push_back(total);
  return rows;
}

Rows loss_lines(const RunList& runs) {
  constexpr std::size_t most_points = 400;
  Rows rows;
  for (const Case& each : cases_of(runs)) {
    const Losses losses = each.first().loss_curves();
    const double epochs = each.first().epochs.empty() ? 1 : each.first().epochs.back().epoch;
    for (const auto& [panel, values] :
         {std::pair("train", &losses.train), std::pair("validation", &losses.test)}) {
      for (std::size_t at = 0; at < values->size(); at += 1 + values->size() / most_points) {
        rows.push_back({{"panel", panel},
                        {"workers", each.first().workers},
                        {"epoch", epochs * static_cast<double>(at + 1) / static_cast<double>(values->size())},
                        {"loss", or_null((*values)[at])},
                        {"few", values->size() < 30}});
      }
    }
  }
  return rows;
}

Rows waterfall_steps(const Rows& causes) {
  if (causes.empty()) return {};
  double seconds = causes.front()["ideal_s"];
  Rows rows = {
      {{"step", "ideal"}, {"kind", "total"}, {"from_s", 0}, {"to_s", seconds}, {"seconds", seconds}}};
  for (const Json& cause : causes) {
    const double lost_s = number_at(cause, "seconds").value_or(0);
    rows.push_back({{"step", cause["cause"]},
                    {"kind", lost_s < 0 ? "gained" : "lost"},
                    {"from_s", seconds},
                    {"to_s", seconds + lost_s},
                    {"seconds", lost_s}});
    seconds += lost_s;
  }
  rows.push_back(
      {{"step", "measured"}, {"kind", "total"}, {"from_s", 0}, {"to_s", seconds}, {"seconds", seconds}});
  return rows;
}

void add_waterfalls(const Study& study, Gallery& gallery, const std::set<const Run*>& largest) {
  const Table causes = explain_table(study);
  const auto names = run_names(study.runs);
  for (const Run* run : in_table_order(study.runs)) {
    Rows own;
    std::ranges::copy_if(causes.rows, std::back_inserter(own),
                         [&](const Json& row) { return row["run"] == run->path; });
    gallery.charts.push_back(
        {"lost_speedup_" + slug(names.at(run)), "scaling",
         chart_spec("waterfall", "Where the speedup was lost: " + names.at(run), {run}, waterfall_steps(own)),
         names.at(run), false, largest.contains(run)});
  }
  // Of the sentences, those on each line's most workers, and of repeats only the last one's.
  const Labels labels(study.runs);
  for (const Run* run : in_table_order({largest.begin(), largest.end()})) {
    std::string took;
    for (const std::string& finding : causes.findings) {
      if (finding.starts_with(labels.text(*run) + " took ")) took = finding;
      if (finding.starts_with(labels.text(*run) + " beats ")) gallery.findings.push_back(finding);
    }
    if (took.empty() && run->samples_per_s) {
      const auto& [phase, seconds] =
          *std::ranges::max_element(run->phase_s, {}, [](const auto& each) { return each.second; });
      took = fmt::format("{} trains at {:.0f} samples a second, and its longest phase is {}.",
                         labels.text(*run), *run->samples_per_s, phase);
    }
    if (!took.empty()) gallery.findings.push_back(took);
  }
}

/// Predicted lines for plain all-reduce, beside the measured points that they rest on.
Json prediction_chart(const Study& study, const Rows& measured) {
  int most = 1;
  for (const Run* run : study.runs) most = std::max(most, run->workers);
  Scenarios scenarios{.methods = {"allreduce"}};
  for (int workers = 2; workers <= std::max(64, 4 * most); workers *= 2) scenarios.workers.push_back(workers);
  Rows rows;
  std::set<std::pair<std::string, int>> drawn;
  const Table predictions = prediction_table(study, scenarios);
  for (const Json& row : predictions.rows) {
    if (!drawn.emplace(text_at(row, "backend"), row["workers"]).second) continue;
    rows.push_back({{"series", row["backend"]},
                    {"kind", "predicted"},
                    {"workers", row["workers"]},
                    {"speedup", row["speedup"]},
                    {"low", row["speedup_low"]},
                    {"high", row["speedup_high"]}});
  }
  for (const Json& row : measured) {
    if (row["plain"] == true && drawn.contains({text_at(row, "backend"), 2}))
      rows.push_back({{"series", row["backend"]},
                      {"kind", "measured"},
                      {"workers", row["workers"]},
                      {"speedup", member(row, "throughput_speedup")}});
  }
  Json spec =
      chart_spec("predictions", "Throughput speedup of allreduce: predicted and measured", study.runs, rows);
  if (std::ranges::none_of(study.runs, [](const Run* run) { return spans_hosts(*run); })) {
    spec["title"]["subtitle"] =
        trim("The link was measured within one host; a real network may be far slower. " +
             text_at(spec["title"], "subtitle"));
  }
  return spec;
}

void add_speedup_charts(const Study& study, const Rows& speedups, Gallery& gallery) {
  if (std::ranges::none_of(speedups, [](const Json& row) {
        return row["workers"] != 1 && number_at(row, "throughput_speedup");
      }))
    return;
  const RunList& runs = study.runs;
  Rows lines;
  std::set<int> counts;
  for (const auto& [name, column, kind] :
       {std::tuple("total_speedups", "speedup", "total"),
        std::tuple("compute_speedups", "compute_speedup", "compute only")}) {
    Rows bars;
    for (const Json& row : speedups) {
      counts.insert(row["workers"].get<int>());
      if (!number_at(row, column)) continue;
      bars.push_back({{"series", row["series"]},
                      {"workers", row["workers"]},
                      {"speedup", row[column]},
                      {"kind", kind},
                      {"ideal", row["workers"].get<double>() / study.baseline_workers}});
    }
    lines.insert(lines.end(), bars.begin(), bars.end());
    gallery.charts.push_back(
        {name, "", chart_spec("speedup_bars", fmt::format("Speedup, {}", kind), runs, bars), "", true});
  }
  const Json ticks = {{"encoding", {{"x", {{"axis", {{"values", counts}}}}}}}};
  gallery.charts.push_back(
      {"scaling", "scaling", chart_spec("scaling", "Speedup against the ideal", runs, lines, ticks)});
  gallery.charts.push_back(
      {"efficiency", "scaling", chart_spec("efficiency", "Scaling efficiency", runs, speedups, ticks)});
  if (study.baseline_workers == 1)
    gallery.charts.push_back({"predictions", "scaling", prediction_chart(study, speedups)});
}

}  // namespace

void add_scaling_charts(const Study& study, Gallery& gallery) {
  Study drawn = study;
  drawn.runs.clear();
  Rows phases;
  Rows speedups;
  std::set<const Run*> largest;
  std::set<std::string> suffixes;
  const auto all_series = series_in(runs_where(study.runs, is_finished_training));
  if (all_series.empty()) return;
  gallery.speedups = speedup_table(study);
  for (const auto& [series, runs] : all_series) {
    drawn.runs.insert(drawn.runs.end(), runs.begin(), runs.end());
    largest.insert(std::ranges::max(runs, {}, &Run::workers));
    Study own = study;
    own.all = study.all.empty() ? study.runs : study.all;
    own.runs = runs;
    for (const Json& row : speedup_table(own).rows) {
      speedups.push_back({{"series", series}, {"plain", method_name(*runs.front()) == "allreduce"}});
      for (const char* key :
           {"backend", "workers", "speedup", "compute_speedup", "throughput_speedup", "efficiency"})
        speedups.back()[key] = member(row, key);
    }
    if (const Json& last = speedups.back();
        last["workers"] != study.baseline_workers && number_at(last, "efficiency")) {
      gallery.findings.push_back(fmt::format(
          "{} reaches a speedup of {:.2f} with {} workers, which is {:.0f}% of ideal.", series,
          last["speedup"].get<double>(), as_text(last["workers"]), 100 * last["efficiency"].get<double>()));
    }
    const Rows stacks = stacked_phases(study, series, runs);
    phases.insert(phases.end(), stacks.begin(), stacks.end());
    std::string suffix = upper(slug(series));
    while (!suffixes.insert(suffix).second) suffix += "_";
    gallery.charts.push_back(
        {"step_shares_" + suffix, "",
         chart_spec("step_shares", "Time by phase: " + series, runs, stacks, phase_colours(stacks)), "",
         true});
    gallery.charts.push_back(
        {"losses_" + suffix, "", chart_spec("losses", "Loss: " + series, runs, loss_lines(runs)), "", true});
  }
  add_speedup_charts(drawn, speedups, gallery);
  gallery.charts.push_back(
      {"phase_shares", "scaling",
       chart_spec("phase_shares", "Share of each phase", drawn.runs, phases, phase_colours(phases))});
  gallery.charts.push_back({"step_times", "scaling",
                            chart_spec("step_times", "Time in each phase", drawn.runs, time_panels(phases)),
                            "", true});
  add_waterfalls(drawn, gallery, largest);
}

}  // namespace lockstep
