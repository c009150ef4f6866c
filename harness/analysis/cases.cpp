#include "analysis/cases.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "core/stats.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

int settings_distance(const Run& one, const Run& other) {
  int distance = 0;
  for (const auto& [key, value] : one.settings.items())
    distance += member(other.settings, key) == value ? 0 : 1;
  return distance;
}

const Json& setting_of(const Run& run, const std::string& key) { return member(run.settings, key); }

}  // namespace

Maybe over(Maybe top, Maybe bottom) {
  return top && bottom && std::isfinite(*top / *bottom) ? Maybe(*top / *bottom) : std::nullopt;
}

const Run& Case::typical() const {
  RunList finished = runs_where(repeats, &Run::complete);
  std::ranges::stable_sort(finished, {}, &Run::total_s);
  return finished.empty() ? *repeats.back() : *finished[(finished.size() - 1) / 2];
}

std::vector<double> Case::values(const std::function<Maybe(const Run&)>& figure) const {
  std::vector<double> all;
  for (const Run* run : repeats) {
    if (const Maybe value = figure(*run); value && std::isfinite(*value)) all.push_back(*value);
  }
  return all;
}

Maybe Case::median(const std::function<Maybe(const Run&)>& figure) const {
  const std::vector<double> all = values(figure);
  return all.empty() ? std::nullopt : Maybe(lockstep::median(all));
}

std::vector<Case> cases_of(const RunList& runs) {
  std::map<std::tuple<std::string, std::string, std::string, std::string, int, std::string>, Case> sorted;
  for (const Run* run : runs) {
    Json settings = run->settings;
    const std::string hosts = text_at(settings, "hosts");
    settings.erase("hosts");
    sorted[{run->source, dump_json(run->workload), run->backend, dump_json(settings), run->workers, hosts}]
        .repeats.push_back(run);
  }
  std::vector<Case> cases;
  cases.reserve(sorted.size());
  for (auto& [key, each] : sorted) {
    std::ranges::stable_sort(each.repeats, {}, &Run::started_unix_s);
    cases.push_back(std::move(each));
  }
  return cases;
}

RunList in_table_order(const RunList& runs) {
  RunList ordered;
  for (const Case& each : cases_of(runs))
    ordered.insert(ordered.end(), each.repeats.begin(), each.repeats.end());
  return ordered;
}

RunList runs_where(const RunList& runs, const std::function<bool(const Run&)>& wanted) {
  RunList kept = runs;
  std::erase_if(kept, [&](const Run* run) { return !wanted(*run); });
  return kept;
}

bool is_training(const Run& run) { return !run.phase_s.empty() || (run.source == "mlbench" && run.total_s); }
bool is_finished_training(const Run& run) { return is_training(run) && run.complete(); }

std::string method_name(const Run& run) {
  std::string method = text_at(run.config, "aggregation.method");
  if (method.empty()) return "allreduce";
  if (member(run.config, "aggregation.overlap") != true || method == "overlap") return method;
  return method == "allreduce" ? "overlap" : method + "+overlap";
}

const Case* baseline_for(const Run& run, const std::vector<Case>& cases, int workers) {
  const Case* best = nullptr;
  const auto remoteness = [&](const Case& each) {
    // A delay that was injected into one rank of many has no match in a lone worker.
    const bool stray_delay = each.first().warns("injected") && setting_of(each.first(), "inject.delay_ms") !=
                                                                   setting_of(run, "inject.delay_ms");
    return std::pair(stray_delay, settings_distance(run, each.first()));
  };
  for (const Case& each : cases) {
    const Run& other = each.first();
    if (other.workers != workers || other.backend != run.backend || other.source != run.source ||
        other.workload != run.workload || method_name(other) != "allreduce")
      continue;
    if (best == nullptr || remoteness(each) < remoteness(*best)) best = &each;
  }
  return best;
}

Labels::Labels(const RunList& runs) {
  Names order;
  std::map<std::string, std::set<std::string>> values;
  std::map<std::string, std::set<std::string>> named;
  for (const Run* run : runs) {
    Json settings = {{"source", run->source}};
    settings.update(run->settings);
    for (const auto& [key, value] : settings.items()) {
      if (!values.contains(key)) order.push_back(key);
      values[key].insert(dump_json(value));
      if (key.ends_with("_id")) named[key].insert(text_at(settings, key.substr(0, key.size() - 3)));
    }
  }
  for (const std::string& key : order) {
    // A checksum is worth a column only where the name does not tell the things apart.
    const bool redundant = named.contains(key) && named[key].size() >= values[key].size();
    if (!redundant && (values[key].size() > 1 || (key == "model" && values["source"].size() > 1)))
      keys_.push_back(key);
  }
  std::set<std::string> seen;
  for (const Run* run : runs) ambiguous_ = !seen.insert(text(*run)).second || ambiguous_;
}

std::vector<Field> Labels::fields() const {
  std::vector<Field> all = {{"backend"}, {"workers"}};
  for (const std::string& key : keys_) all.push_back({key});
  return all;
}

std::vector<Field> Labels::run_fields() const {
  std::vector<Field> all = fields();
  all.insert(all.begin(), {"run", Unit::plain, !ambiguous_});
  return all;
}

Json Labels::of(const Run& run) const {
  Json row = {{"run", run.path},
              {"backend", or_null(run.backend)},
              {"workers", run.workers > 0 ? Json(run.workers) : Json()}};
  for (const std::string& key : keys_) row[key] = key == "source" ? Json(run.source) : setting_of(run, key);
  return row;
}

std::string Labels::settings_text(const Run& run, bool with_hosts) const {
  Names parts;
  for (const std::string& key : keys_) {
    const Json& value = setting_of(run, key);
    if (key == "source") parts.push_back(run.source);
    if (value.empty() || value == false || (key == "hosts" && !with_hosts)) continue;
    if (key.starts_with("collectives.")) {
      // Its lists of operations and sizes are too long for a name, so its config's stands for them.
      if (std::ranges::count(parts, text_at(run.config, "name")) == 0)
        parts.push_back(text_at(run.config, "name"));
      continue;
    }
    const bool speaks = key == "model" || key == "data" || key == "aggregation.method" ||
                        key == "precision" || key == "machine";
    parts.push_back(speaks ? as_text(value) : key + (value == true ? "" : " " + as_text(value)));
  }
  return parts.empty() ? "" : " (" + join(parts) + ")";
}

std::string Labels::text(const Run& run) const {
  const std::string count = run.workers > 0 ? count_of(run.workers, "worker") : "a run";
  return (run.backend.empty() ? count : run.backend + " with " + count) + settings_text(run, true);
}

std::string Labels::series(const Run& run) const {
  return (run.backend.empty() ? "unnamed" : run.backend) + settings_text(run, false);
}

void add_validity_warnings(Table& table, const RunList& runs) {
  constexpr std::size_t most_named = 3;
  std::map<std::string, std::map<std::string, Names>> kinds;
  for (const Run* run : runs) {
    for (const Warning& warning : run->warnings) kinds[warning.name][warning.text].push_back(run->path);
  }
  const auto warn = [&](const std::string& name, const std::string& text, Names paths) {
    const std::size_t count = paths.size();
    if (count > most_named) paths = {paths.front(), fmt::format("and {} more", count - 1)};
    table.warn(fmt::format("{}: {}{}", name, text, count == runs.size() ? "" : " [" + join(paths) + "]"));
  };
  for (const auto& [name, by_text] : kinds) {
    std::vector<std::pair<std::string, Names>> texts(by_text.begin(), by_text.end());
    std::ranges::stable_sort(texts, std::greater(), [](const auto& each) { return each.second.size(); });
    Names others;
    for (std::size_t at = 0; at < texts.size(); ++at) {
      const auto& [text, paths] = texts[at];
      if (at < most_named) {
        warn(name, text, paths);
      } else {
        others.insert(others.end(), paths.begin(), paths.end());
      }
    }
    if (!others.empty()) warn(name, "with other messages", others);
  }
}

std::string warning_names(const RunList& runs) {
  std::set<std::string> names;
  for (const Run* run : runs) {
    for (const Warning& warning : run->warnings) names.insert(warning.name);
  }
  return join({names.begin(), names.end()}, " ");
}

}  // namespace lockstep
