#include "analyzer/report/labels.hpp"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "analyzer/analysis/prediction/predict.hpp"
#include "analyzer/report/wording.hpp"
#include "core/files.hpp"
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

std::string with_workers(const std::string& name, const Run& run) {
  return run.workers > 0 ? name + " with " + count_of(run.workers, "worker") : name;
}

/// What runs of one job are called wherever they lie. Empty if they have no such name.
std::string lasting_name(const Run& run) {
  // The recorder drops a script's ending. A name with a dot is a module's.
  if (const std::string script = text_at(run.recorded.config, "script.name"); !script.empty())
    return script.find('.') == std::string::npos ? script + ".py" : script;
  const bool goes_by_name = run.is_users_script() || run.is<PublishedEntry>() || run.is<CollectiveTrials>();
  if (goes_by_name && !run.setup.name.empty()) return run.setup.name;
  return run.is<CollectiveTrials>() ? "" : run.model;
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
  std::set<std::string> backends;
  for (const Run* run : runs) {
    backends.insert(run->backend);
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
  backends_differ_ = backends.size() > 1;
  std::set<std::string> seen;
  ambiguous_ = std::ranges::any_of(runs, [&](const Run* run) {
    return !seen.insert(named(*run, with_workers("", *run), /*with_hosts=*/true, /*in_words=*/false)).second;
  });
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

std::string Labels::named(const Run& run, const std::string& head, bool with_hosts, bool in_words) const {
  Names parts;
  if (backends_differ_ && !run.backend.empty()) parts.push_back(run.backend);
  if (const Mesh mesh = run.mesh(); in_words && mesh.splits_model()) {
    for (const LayoutAxis& axis : layout_axes) {
      if (mesh.size_of(axis) > 1) parts.push_back(fmt::format("{} {}", axis.name, mesh.size_of(axis)));
    }
  }
  Names settings = settings_of_name(run, with_hosts, in_words);
  std::erase_if(settings, [&](const std::string& setting) {
    return std::ranges::count(parts, setting) > 0 || setting == lasting_name(run) ||
           (run.is_users_script() && setting == run.setup.name);
  });
  std::ranges::move(in_words ? shortened(settings) : settings, std::back_inserter(parts));
  return head + in_brackets(parts);
}

std::string Labels::text(const Run& run) const {
  const std::string hosts =
      shows("hosts") && run.setup.hosts ? " on " + count_of(*run.setup.hosts, "host") : "";
  return named(run, with_workers(job_name(run), run) + hosts, /*with_hosts=*/false, /*in_words=*/true);
}

std::string Labels::job(const Run& run) const {
  return named(run, job_name(run), /*with_hosts=*/false, /*in_words=*/true);
}

std::string Labels::identifier(const Run& run, bool may_use_path) const {
  std::string name = may_use_path ? job_name(run) : lasting_name(run);
  return named(run, with_workers(name.empty() ? "the job" : name, run), /*with_hosts=*/true,
               /*in_words=*/false);
}

std::string Labels::series(const Run& run) const {
  return (run.backend.empty() ? "unnamed" : run.backend) +
         in_brackets(settings_of_name(run, /*with_hosts=*/false, /*in_words=*/true));
}

std::string job_name(const Run& run) {
  if (std::string name = lasting_name(run); !name.empty()) return name;
  if (run.path == stated_job_path) return "the job";
  // MLBench's archives of one job share a folder, and a trace's path is its folder.
  const std::string folder = text_at(run.identity.workload, "folder");
  const std::string place = fs::weakly_canonical(fs::absolute(folder.empty() ? run.path : folder)).filename();
  return (run.is<CollectiveTrials>() ? "the test in " : "the job in ") + place;
}

std::string source_name(const Run& run) {
  for (const char* spelling : {"Lockstep", "MLBench"}) {
    if (lower(spelling) == run.source) return spelling;
  }
  return run.source;
}

}  // namespace lockstep
