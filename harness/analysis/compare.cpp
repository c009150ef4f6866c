#include "analysis/compare.hpp"

#include <algorithm>
#include <set>

#include "analysis/verdict.hpp"
#include "archive/measurements.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

constexpr std::size_t brief_rows = 10;

bool measured_by_fairchem(const Run* run) {
  return run->source == "fairchem" && !run->facts.contains("measured_by");
}

Json side_measurements(const std::vector<Match>& matches, RunList Match::* side) {
  Json all = Json::object();
  for (const Match& match : matches) {
    const Json own = measurements_of(finished_case(match.*side).repeats);
    for (const auto& [name, metrics] : own.items())
      all[matches.size() > 1 ? match.name + "/" + name : name] = metrics;
  }
  return all;
}

void check_wanted(const Json& target, const Json& baseline, const ChangeFilter& filter) {
  std::array<std::set<std::string>, 3> known;
  for (const Json* side : {&target, &baseline}) {
    for (const auto& [measurement, metrics] : side->items()) {
      known[0].insert({measurement, measurement.substr(measurement.rfind('/') + 1)});
      for (const auto& [metric, stats] : metrics.items()) {
        known[1].insert(metric);
        for (const auto& [stat, value] : stats.items()) known[2].insert(stat);
      }
    }
  }
  const auto check = [](const char* kind, const Names& wanted, const std::set<std::string>& names) {
    for (const std::string& name : wanted) {
      if (!names.empty() && !names.contains(name))
        throw InputError("--{}: {}", kind, unknown_name(kind, name, {names.begin(), names.end()}));
    }
  };
  check("measurement", filter.measurements, known[0]);
  check("metric", filter.metrics, known[1]);
  check("stat", filter.stats, known[2]);
}

Json case_figures(const Match& match) {
  const Case target = finished_case(match.target);
  const Case baseline = finished_case(match.baseline);
  Json row = {{"case", match.name},
              {"launches", target.repeats.size()},
              {"baseline_launches", baseline.repeats.size()}};
  const auto add = [&](const std::string& name, const std::function<Maybe(const Run&)>& figure) {
    row[name] = or_null(target.median(figure));
    row["baseline_" + name] = or_null(baseline.median(figure));
  };
  add("step_s", &Run::step_s);
  add("samples_per_s", &Run::samples_per_s);
  add("accuracy", &Run::final_accuracy);
  add("memory_mb", [](const Run& run) { return over(number_at(run.facts, "peak_memory_bytes"), 1e6); });
  add("gpu_memory_mb", [](const Run& run) { return over(number_at(run.facts, "peak_gpu_bytes"), 1e6); });
  const Maybe ratio = over(number_at(row, "samples_per_s"), number_at(row, "baseline_samples_per_s"));
  row["throughput_change"] = ratio && workload_difference(match).empty() ? Json(*ratio - 1) : Json();
  return row;
}

/// Each difference once, though many cases may share it.
Json merged_attribute_changes(const std::vector<Match>& matches, Json Run::* part) {
  Json merged = attribute_changes(Json::object(), Json::object());
  for (const Match& match : matches) {
    if (match.target.empty() || match.baseline.empty()) continue;
    const Json own = attribute_changes(match.target.front()->*part, match.baseline.front()->*part);
    for (const auto& [kind, rows] : own.items()) {
      for (const Json& row : rows) {
        if (std::ranges::count(merged[kind], row) == 0) merged[kind].push_back(row);
      }
    }
  }
  return merged;
}

Table change_rows(const std::string& title, const Json& changes, std::vector<Field> fields,
                  const std::function<bool(const std::string&, const Json&)>& shown) {
  fields.insert(fields.begin(), {"change"});
  Table table{fields, {}, title};
  for (const auto& [kind, rows] : changes.items()) {
    for (const Json& row : rows) {
      if (shown(kind, row)) table.add({{"change", kind}}, row);
    }
  }
  return table;
}

Table measurement_view(const Json& changes, const CompareOptions& options, bool on_gpu) {
  const std::vector<Field> fields = {{"measurement"},
                                     {"metric"},
                                     {"stat"},
                                     {"value", Unit::number},
                                     {"baseline_value", Unit::number},
                                     {"relative_change", Unit::change}};
  if (options.all)
    return change_rows("Measurements", changes, fields, [](const auto&, const auto&) { return true; });
  Table table = change_rows("The largest changes; --all shows every row", changes, fields,
                            [&](const std::string& kind, const Json& row) {
                              const bool mean = !options.filter.stats.empty() || row["stat"] == "mean" ||
                                                row["measurement"] == "sum of 'mean' values";
                              return kind != "unchanged" && mean &&
                                     (!options.filter.metrics.empty() ||
                                      row["metric"] == (on_gpu ? "cuda_time_sec" : "wall_time_sec"));
                            });
  // By seconds, since a large part of a tiny phase is no news.
  std::ranges::stable_sort(table.rows, std::greater(), [](const Json& row) {
    return std::abs(number_at(row, "value").value_or(0) - number_at(row, "baseline_value").value_or(0));
  });
  table.rows.resize(std::min(table.rows.size(), brief_rows));
  return table;
}

Table case_view(const Json& cases) {
  Table table{{{"case"},
               {"verdict"},
               {"change", Unit::change},
               {"low", Unit::change},
               {"high", Unit::change},
               {"phase"},
               {"launches"},
               {"samples_per_s", Unit::number},
               {"baseline_samples_per_s", Unit::number},
               {"throughput_change", Unit::change},
               {"accuracy", Unit::share},
               {"baseline_accuracy", Unit::share}}};
  for (const std::string name : {"memory_mb", "gpu_memory_mb"})
    table.add_fields({{name, Unit::number}, {"baseline_" + name, Unit::number}});
  table.rows = {cases.begin(), cases.end()};
  return table;
}

/// They do the same work, so they may be compared, but never unnoticed.
void warn_of_other_kernels(Table& table, const Match& match) {
  if (match.target.empty() || match.baseline.empty()) return;
  const std::string ours = text_at(match.target.front()->workload, "kernels");
  const std::string theirs = text_at(match.baseline.front()->workload, "kernels");
  if (!ours.empty() && !theirs.empty() && ours != theirs)
    table.warn(fmt::format("{}: the target ran the {} kernels, and the baseline the {} ones", match.name,
                           ours, theirs));
}

void conclude(Comparison& comparison, double gate) {
  Table& table = comparison.table;
  std::string verdict;
  const Json* deciding = nullptr;
  const auto gravity = [](const std::string& name) {
    return std::string_view("pass inconclusive regression").find(name) + (name.empty() ? 0 : 1);
  };
  for (const Json& row : comparison.json["cases"]) {
    if (gravity(text_at(row, "verdict")) > gravity(verdict)) {
      verdict = text_at(row, "verdict");
      deciding = &row;
    }
    if (!text_at(row, "reason").empty())
      table.find(fmt::format("{}: {}.", text_at(row, "case"), text_at(row, "reason")));
    if (member(row, "design") == "sequential") {
      table.warn(
          "the launches were not interleaved and the baseline has one date, so the interval leaves drift "
          "out; use scripts/ab, or give baselines of several dates");
    }
    if (member(row, "accuracy_judged") == false)
      table.warn("the baseline has one seed, so accuracy is not judged");
  }
  Json summary = {{"percent", 100 * gate}};
  for (const char* key : {"case", "change", "low", "high", "phase", "more_launches", "reason"})
    summary[key] = deciding == nullptr ? Json() : member(*deciding, key);
  if (verdict.empty()) verdict = "inconclusive";
  comparison.json["verdict"] = verdict;
  comparison.json["gate"] = summary;
  table.title = fmt::format("Verdict: {} (gate: {:g}% on steady step time)", verdict, 100 * gate);
  table.status = verdict_status(verdict);
}

}  // namespace

Comparison compare_runs(const RunList& target, const RunList& baseline, const CompareOptions& options) {
  const std::vector<Match> matches = match_cases(target, baseline);
  RunList both = target;
  both.insert(both.end(), baseline.begin(), baseline.end());
  const Json ours = side_measurements(matches, &Match::target);
  const Json theirs = side_measurements(matches, &Match::baseline);
  check_wanted(ours, theirs, options.filter);
  ChangeFilter filter = options.filter;
  const bool across_tools =
      std::ranges::any_of(both, measured_by_fairchem) && !std::ranges::all_of(both, measured_by_fairchem);
  if (across_tools) filter.metrics = {"wall_time_sec"};

  Comparison comparison;
  Json& json = comparison.json;
  json = {{"measurements", measurement_changes(ours, theirs, filter)},
          {"environment", merged_attribute_changes(matches, &Run::environment)}};
  const bool on_gpu = !across_tools && text_at(target.front()->config, "device") == "cuda";
  CompareOptions everything = options;
  everything.all = true;
  Table& table = comparison.table = measurement_view(json["measurements"], everything, on_gpu);
  table.title.clear();
  if (options.gate || std::ranges::any_of(both, [](const Run* run) { return run->source != "fairchem"; })) {
    json["config"] = merged_attribute_changes(matches, &Run::config);
    for (const Match& match : matches) {
      json["cases"].push_back(case_figures(match));
      if (options.gate) json["cases"].back().update(case_verdict(match, *options.gate, options.alpha));
      if (const std::string keys = workload_difference(match); !keys.empty())
        table.warn(fmt::format("{}: the two sides differ in {}, so their times are not of the same work",
                               match.name, keys));
      warn_of_other_kernels(table, match);
    }
    table.parts.push_back(case_view(json["cases"]));
  }
  table.parts.push_back(measurement_view(json["measurements"], options, on_gpu));
  const auto differs = [&](const std::string& kind, const Json& row) {
    return options.all || (kind != "unchanged" && row["attribute"] != "load");
  };
  for (const std::string part : {"environment", "config"}) {
    if (json.contains(part))
      table.parts.push_back(change_rows(upper(part.substr(0, 1)) + part.substr(1), json[part],
                                        {{"attribute"}, {"value"}, {"baseline_value"}}, differs));
  }
  if (options.gate) conclude(comparison, *options.gate);
  if (across_tools)
    table.warn(
        "fairchem's CPU and CUDA times are sums of profiler self-times and ours are not, so only "
        "wall_time_sec is compared");
  add_validity_warnings(table, both);
  return comparison;
}

}  // namespace lockstep
