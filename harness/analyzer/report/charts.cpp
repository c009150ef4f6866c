#include "analyzer/report/charts.hpp"

#include <algorithm>
#include <set>

#include "analyzer/analysis/shares.hpp"
#include "analyzer/report/assets.hpp"
#include "analyzer/report/labels.hpp"
#include "analyzer/report/run_warnings.hpp"
#include "analyzer/report/wording.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

constexpr std::size_t most_series = 10;

/// A legend with longer names than this goes under the chart, lest it take the chart's width.
constexpr std::size_t longest_name_beside = 24;

std::vector<Series> every_series(const RunList& runs) {
  const Labels labels(runs);
  const std::vector<Case> cases = cases_of(runs);
  // A line has one point for each worker count, so one count on several numbers of hosts makes several lines.
  std::set<std::pair<std::string, int>> points;
  std::set<std::string> by_hosts;
  for (const Case& each : cases) {
    if (!points.emplace(labels.series(each.first()), each.first().workers).second)
      by_hosts.insert(labels.series(each.first()));
  }
  std::vector<Series> lines;
  std::map<std::string, std::size_t> places;
  for (const Case& each : cases) {
    std::string name = labels.series(each.first());
    if (by_hosts.contains(name)) name += " on " + count_of(each.first().setup.hosts.value_or(1), "host");
    const auto [place, is_new] = places.try_emplace(name, lines.size());
    if (is_new) lines.emplace_back(name, RunList());
    RunList& own = lines[place->second].runs;
    own.insert(own.end(), each.repeats.begin(), each.repeats.end());
  }
  return lines;
}

void add_charts(const Study& study, Gallery& gallery) {
  add_scaling_charts(study, gallery);
  add_training_charts(gallery);
  add_worker_charts(gallery);
  add_incident_charts(gallery);
  add_network_charts(study, gallery);
  std::erase_if(gallery.charts, [](const Chart& chart) { return chart.spec["data"]["values"].empty(); });
  const std::size_t count = every_series(gallery.runs).size();
  for (Chart& chart : gallery.charts) {
    if (count > most_series && chart.run.empty() && !chart.view.empty()) {
      annotate(chart.spec, fmt::format("Of {} series, the last {} at most are drawn; --where chooses others.",
                                       count, most_series));
    }
  }
}

bool times_collectives(const Run& run) { return run.is<CollectiveTrials>(); }

/// Whether the run shares a gallery with runs of other workloads.
bool stands_beside_others(const Run& run) { return times_collectives(run) || run.is<PublishedEntry>(); }

}  // namespace

std::string workload_name(const Run& run, const Labels& labels) {
  if (times_collectives(run)) return "Collectives";
  if (run.is<PublishedEntry>()) return "DAWNBench entries";
  Names parts;
  const bool has_script = !text_at(run.recorded.config, "script.name").empty();
  if (has_script) parts.push_back(job_name(run));
  for (const char* key : {"model", "data", "folder"}) {
    if (!has_script && run.identity.workload.contains(key))
      parts.push_back(key == std::string_view("folder")
                          ? fs::weakly_canonical(text_at(run.identity.workload, key)).filename().string()
                          : text_at(run.identity.workload, key));
  }
  std::erase(parts, "");
  if (parts.empty())
    parts.push_back(run.setup.name.empty() ? fs::path(run.path).filename().string() : run.setup.name);
  const Json label = labels.of(run);
  for (const auto& [key, value] : run.identity.settings.items()) {
    // A script's other settings are digests of its layers, which would tell its owner nothing.
    if (run.is_users_script() && !key.starts_with("train.")) continue;
    if (label.contains(key) && has_role(key, {Role::workload, Role::kernels}) && !value.is_null() &&
        key != "model" && key != "data" && key != "goal")
      parts.push_back(setting_text(key, value));
  }
  return join(parts);
}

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
  if (const std::string warnings = warnings_in_words(runs); !warnings.empty())
    annotate(spec, "Warnings: " + warnings);
  if (std::ranges::any_of(
          rows, [](const Json& row) { return text_at(row, "series").size() > longest_name_beside; }))
    spec["config"]["legend"] = {{"orient", "bottom"}, {"direction", "vertical"}, {"labelLimit", 460}};
  spec["data"]["values"] = rows;
  return spec;
}

void annotate(Json& spec, const std::string& line) { spec["title"]["subtitle"].push_back(line); }

void explain_phases(Json& spec, const RunList& runs) {
  const PhaseOrder order(runs);
  for (const std::string& phase : order.names()) {
    const auto has_it = [&](const Run* run) {
      return run->schema.phase_index(phase) ||
             (run->training().launch_bound && phase == gpu_idle_phase().name);
    };
    if (const std::string_view meaning = phase_meaning(phase);
        !meaning.empty() && std::ranges::any_of(runs, has_it))
      spec["usermeta"]["terms"].push_back({{"name", phase}, {"value", meaning}});
  }
}

const Run& Series::largest() const {
  return std::ranges::max(
             cases_of(runs), {},
             [](const Case& each) { return std::pair(each.typical().complete(), each.first().workers); })
      .typical();
}

std::vector<Series> series_in(const RunList& runs) {
  std::vector<Series> lines = every_series(runs);
  if (lines.size() > most_series) lines.erase(lines.begin(), lines.end() - most_series);
  return lines;
}

std::map<const Run*, std::string> run_names(const RunList& runs) {
  const Labels labels(runs);
  std::map<const Run*, std::string> names;
  std::map<std::string, int> uses;
  for (const Case& each : cases_of(runs)) {
    std::string name = labels.text(each.first());
    if (const int use = ++uses[name]; use > 1) name += fmt::format(" #{}", use);
    const Run* typical = &each.typical();
    for (std::size_t at = 0; at < each.repeats.size(); ++at)
      names[each.repeats[at]] =
          name + (each.repeats[at] == typical ? "" : fmt::format(", repeat {}", at + 1));
  }
  return names;
}

std::vector<Gallery> galleries_of(const Study& study) {
  check_phase_names(study, study.runs);
  const RunList runs = runs_where(study.runs, [](const Run& run) {
    return !is_superseded(run) &&
           (is_training(run) || times_collectives(run) || !run.epochs.empty() || run.is<TrainingLog>());
  });
  const Labels labels(runs_where(runs, std::not_fn(times_collectives)));
  std::vector<Gallery> galleries;
  std::map<std::string, std::size_t> places;
  for (const Run* run : in_table_order(runs)) {
    const auto [place, is_new] = places.try_emplace(
        stands_beside_others(*run) ? workload_name(*run, labels) : workload_key(*run), galleries.size());
    if (is_new) galleries.push_back({workload_name(*run, labels), {}});
    galleries[place->second].runs.push_back(run);
  }
  std::ranges::stable_partition(
      galleries, [](const Gallery& gallery) { return !stands_beside_others(*gallery.runs.front()); });
  // A gallery's baselines are of its own workload, so it need not search the other runs.
  std::map<std::string, RunList> candidates;
  for (const Run* run : study.candidates()) candidates[workload_key(*run)].push_back(run);
  Study own = study;
  std::set<std::string> slugs;
  std::map<std::string, int> uses;
  for (Gallery& gallery : galleries) {
    const std::string name = gallery.name;
    while (!slugs.insert(slug(gallery.name)).second)
      gallery.name = fmt::format("{}: {}", ++uses[slug(name)] + 1, name);
    own.runs = gallery.runs;
    own.all = candidates[workload_key(*gallery.runs.front())];
    add_charts(own, gallery);
  }
  std::ranges::stable_sort(galleries, std::greater(),
                           [](const Gallery& gallery) { return gallery.speedups.rows.size(); });
  return galleries;
}

}  // namespace lockstep
