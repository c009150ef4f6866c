#include "analyzer/report/labels.hpp"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "analyzer/report/wording.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

/// A run records no sharding.mode unless it shards, and an empty cell would look like one that is unknown.
const Json& setting_of(const Run& run, const std::string& key) {
  static const Json unsharded = "none";
  if (key == "sharding.mode" && run.recorded.config_is_complete && is_training(run) && !is_sharded(run))
    return unsharded;
  return member(run.identity.settings, key);
}

std::string in_brackets(const Names& parts) { return parts.empty() ? "" : " (" + join(parts) + ")"; }

std::string backend_and_workers(const Run& run) {
  const std::string count = run.workers > 0 ? count_of(run.workers, "worker") : "a run";
  return run.backend.empty() ? count : run.backend + " with " + count;
}

}  // namespace

Labels::Labels(const RunList& runs, Roles ignored) {
  struct Seen {
    std::set<std::string> values;
    std::set<std::string> names;  ///< For a checksum: those of the things that it is of.
    std::size_t in_configs = 0;   ///< How many of the complete configs have it.
  };
  Names order = {"source"};
  std::unordered_map<std::string, Seen> columns = {{"source", {}}};
  std::size_t complete_configs = 0;
  for (const Run* run : runs) {
    columns["source"].values.insert(run->source);
    const bool lists_all_keys = run->recorded.config_is_complete;
    complete_configs += lists_all_keys ? 1 : 0;
    for (const auto& [key, value] : run->identity.settings.items()) {
      const auto [column, is_new] = columns.try_emplace(key);
      if (is_new) order.push_back(key);
      column->second.values.insert(as_text(value));
      if (key.ends_with("_id"))
        column->second.names.insert(text_at(run->identity.settings, key.substr(0, key.size() - 3)));
      if (lists_all_keys && (run->recorded.config.contains(key) || key == "resharded"))
        ++column->second.in_configs;
    }
  }
  for (const std::string& key : order) {
    Seen& column = columns[key];
    // An archive from before a key was added has it unset.
    if (column.in_configs > 0 && column.in_configs < complete_configs) column.values.insert("");
    // A checksum is worth a column only where the name does not tell the things apart.
    const bool redundant = column.names.size() >= column.values.size() && key.ends_with("_id");
    if (!redundant && !has_role(key, ignored) &&
        (column.values.size() > 1 || (key == "model" && columns["source"].values.size() > 1)))
      keys_.push_back(key);
  }
  std::set<std::string> seen;
  ambiguous_ =
      std::ranges::any_of(runs, [&](const Run* run) { return !seen.insert(identifier(*run)).second; });
}

std::vector<Field> Labels::fields() const {
  std::vector<Field> all = {row_label("backend"), row_label("workers")};
  for (const std::string& key : keys_) all.push_back(row_label(key));
  return all;
}

std::vector<Field> Labels::run_fields() const {
  std::vector<Field> all = fields();
  all.insert(all.begin(), {"run", Unit::plain, !ambiguous_, Priority::label});
  return all;
}

Json Labels::of(const Run& run) const {
  Json row = {{"run", run.path},
              {"backend", or_null(run.backend)},
              {"workers", run.workers > 0 ? Json(run.workers) : Json()}};
  for (const std::string& key : keys_) row[key] = key == "source" ? Json(run.source) : setting_of(run, key);
  return row;
}

bool Labels::shows(const std::string& key) const { return std::ranges::count(keys_, key) > 0; }

Names Labels::settings_of_name(const Run& run, bool with_hosts, bool in_words) const {
  Names parts;
  for (const std::string& key : keys_) {
    const Json& value = setting_of(run, key);
    if (key == "source") parts.push_back(run.source);
    if (value.empty() || value == false || (key == "hosts" && !with_hosts)) continue;
    const InName form = roles_of(key).in_name;
    if (form == InName::config_name) {
      if (std::ranges::count(parts, run.setup.name) == 0) parts.push_back(run.setup.name);
      continue;
    }
    if (key == "sharding.mode") {
      if (is_sharded(run)) parts.push_back(run.setup.sharding + " sharding");
      continue;
    }
    if (in_words && key == "precision") {
      parts.push_back(as_text(value) + " precision");
    } else if (form == InName::value_alone) {
      parts.push_back(as_text(value));
    } else {
      parts.push_back(in_words ? setting_text(key, value)
                               : key + (value == true ? "" : " " + as_text(value)));
    }
  }
  return parts;
}

std::string Labels::text(const Run& run) const {
  const std::string hosts =
      shows("hosts") && run.setup.hosts ? " on " + count_of(*run.setup.hosts, "host") : "";
  if (const Mesh mesh = run.mesh(); mesh.splits_model()) {
    Names parts;
    for (const LayoutAxis& axis : layout_axes) {
      if (mesh.size_of(axis) > 1) parts.push_back(fmt::format("{} {}", axis.name, mesh.size_of(axis)));
    }
    for (const std::string& setting :
         shortened(settings_of_name(run, /*with_hosts=*/false, /*in_words=*/true))) {
      if (std::ranges::count(parts, setting) == 0 && setting != run.model) parts.push_back(setting);
    }
    return fmt::format("{} with {}{}{}", run.model.empty() ? "the job" : run.model,
                       count_of(run.workers, "worker"), hosts, in_brackets(parts));
  }
  return (run.backend.empty() && run.workers > 0 ? "the run with " : "") + backend_and_workers(run) + hosts +
         in_brackets(shortened(settings_of_name(run, /*with_hosts=*/false, /*in_words=*/true)));
}

std::string Labels::identifier(const Run& run) const {
  return backend_and_workers(run) +
         in_brackets(settings_of_name(run, /*with_hosts=*/true, /*in_words=*/false));
}

std::string Labels::series(const Run& run) const {
  return (run.backend.empty() ? "unnamed" : run.backend) +
         in_brackets(settings_of_name(run, /*with_hosts=*/false, /*in_words=*/true));
}

std::string source_name(const Run& run) {
  for (const char* spelling : {"Lockstep", "MLBench"}) {
    if (lower(spelling) == run.source) return spelling;
  }
  return run.source;
}

}  // namespace lockstep
