#include "report/charts.hpp"

#include <algorithm>
#include <set>

#include "core/phases.hpp"
#include "core/text.hpp"
#include "report/assets.hpp"

namespace lockstep {
namespace {

constexpr std::size_t most_series = 10;

/// Paul Tol's "muted" colours, which colour-blind readers tell apart, and grey for phases of the user's own.
constexpr std::array<const char*, phase_count + 1> phase_palette = {
    "#DDCC77", "#999933", "#88CCEE", "#332288", "#44AA99",
    "#CC6677", "#117733", "#AA4499", "#882255", "#BBBBBB"};

std::string gallery_name(const Run& run, const Labels& labels) {
  if (run.trials) return "Collectives";
  Names parts;
  for (const char* key : {"model", "data", "folder"}) {
    if (run.workload.contains(key))
      parts.push_back(key == std::string_view("folder")
                          ? fs::path(text_at(run.workload, key)).filename().string()
                          : text_at(run.workload, key));
  }
  const Json label = labels.of(run);
  for (const auto& [key, value] : run.workload.items()) {
    if (label.contains(key) && !value.is_null() && key != "model" && key != "data" && key != "folder" &&
        key != "goal" && key != "entry")
      parts.push_back(fmt::format("{} {}", key, as_text(value)));
  }
  return run.source == "dawnbench-entry" ? "DAWNBench entries" : join(parts);
}

}  // namespace

std::string slug(std::string_view text) {
  std::string plain;
  for (const char c : text.substr(0, 100)) {
    if (std::isalnum(static_cast<unsigned char>(c)) != 0) {
      plain += c;
    } else if (!plain.empty() && plain.back() != '_') {
      plain += '_';
    }
  }
  if (plain.ends_with('_')) plain.pop_back();
  return plain.empty() ? "unnamed" : plain;
}

Json chart_spec(const std::string& kind, const std::string& title, const RunList& runs,
                const std::vector<Json>& rows, const Json& patch) {
  Json spec = Json::parse(asset(kind + ".vl.json"));
  spec.merge_patch(patch);
  spec["title"]["text"] = title;
  if (const std::string warnings = warning_names(runs); !warnings.empty())
    spec["title"]["subtitle"] = "Warnings: " + join(split(warnings, ' '));
  spec["data"]["values"] = rows;
  return spec;
}

Json phase_colours(const std::vector<Json>& rows) {
  std::map<std::pair<std::size_t, std::string>, const char*> present;
  for (const Json& row : rows) {
    const std::size_t index = phase_index(text_at(row, "phase"));
    present[{index, text_at(row, "label")}] = phase_palette.at(index);
  }
  Json scale;
  for (const auto& [key, colour] : present) {
    scale["domain"].push_back(key.second);
    scale["range"].push_back(colour);
  }
  return {{"encoding", {{"fill", {{"scale", scale}}}}}};
}

std::string ink_on(const std::string& phase) {
  return phase == "comp_loss" || phase == "opt_step" || phase == "comp_metrics" || phase == "end" ? "#ffffff"
                                                                                                  : "#111111";
}

std::vector<std::pair<std::string, RunList>> series_in(const RunList& runs) {
  const Labels labels(runs);
  std::vector<std::pair<std::string, RunList>> series;
  for (const Run* run : in_table_order(runs)) {
    const std::string name = labels.series(*run);
    const auto known = std::ranges::find_if(series, [&](const auto& each) { return each.first == name; });
    (known == series.end() ? series.emplace_back(name, RunList()) : *known).second.push_back(run);
  }
  if (series.size() > most_series) series.erase(series.begin(), series.end() - most_series);
  return series;
}

std::map<const Run*, std::string> run_names(const RunList& runs) {
  const Labels labels(runs);
  std::map<const Run*, std::string> names;
  for (const Case& each : cases_of(runs)) {
    for (std::size_t at = 0; at < each.repeats.size(); ++at)
      names[each.repeats[at]] =
          labels.text(each.first()) + (at == 0 ? "" : fmt::format(", repeat {}", at + 1));
  }
  return names;
}

std::vector<Gallery> galleries_of(const Study& study) {
  const RunList runs = runs_where(
      study.runs, [](const Run& run) { return is_training(run) || run.trials || !run.epochs.empty(); });
  const Labels labels(runs_where(runs, [](const Run& run) { return !run.trials; }));
  std::map<std::string, Gallery> by_workload;
  for (const Run* run : in_table_order(runs)) {
    std::string key = run->source + dump_json(run->workload);
    if (run->trials || run->source == "dawnbench-entry") key = "~" + gallery_name(*run, labels);
    by_workload.try_emplace(key, Gallery{gallery_name(*run, labels), {}}).first->second.runs.push_back(run);
  }
  std::vector<Gallery> galleries;
  std::set<std::string> slugs;
  for (auto& [key, gallery] : by_workload) {
    const std::string name = gallery.name;
    for (int number = 2; !slugs.insert(slug(gallery.name)).second; ++number)
      gallery.name = fmt::format("{}: {}", number, name);
    Study own = study;
    own.runs = gallery.runs;
    add_scaling_charts(own, gallery);
    add_training_charts(gallery);
    add_worker_charts(gallery);
    add_network_charts(gallery);
    std::erase_if(gallery.charts, [](const Chart& chart) { return chart.spec["data"]["values"].empty(); });
    galleries.push_back(std::move(gallery));
  }
  std::ranges::stable_sort(galleries, std::greater(),
                           [](const Gallery& gallery) { return gallery.speedups.rows.size(); });
  return galleries;
}

}  // namespace lockstep
