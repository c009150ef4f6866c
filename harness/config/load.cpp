#include "config/load.hpp"

#include <algorithm>

#include "config/keys.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

fs::path shipped_folder(const std::string& kind) {
  return program_folder().parent_path() / "share/lockstep" / kind;
}

void collect_settings(const YamlValue& map, const std::string& prefix, std::vector<YamlValue>& settings) {
  for (YamlValue entry : map.children) {
    if (entry.key.starts_with("x-")) continue;
    entry.key.insert(0, prefix);
    if (entry.kind == YamlValue::Kind::map) {
      collect_settings(entry, entry.key + ".", settings);
    } else {
      settings.push_back(std::move(entry));
    }
  }
}

void apply_setting(Config& config, const std::vector<Key>& keys, const YamlValue& setting) {
  const auto key = std::ranges::find(keys, setting.key, &Key::name);
  if (key == keys.end()) {
    const auto inner =
        std::ranges::find_if(keys, [&](const Key& k) { return k.name.starts_with(setting.key + "."); });
    if (inner == keys.end())
      throw InputError("{}: {}", setting.place, unknown_name("key", setting.key, names_of(keys)));
    if (setting.kind == YamlValue::Kind::null) return;  // A section whose keys are all commented out.
    throw InputError("{}: '{}' is a section; give one of its keys, such as '{}'", setting.place, setting.key,
                     inner->name);
  }
  config.origins[key->name] = setting.place;
  try {
    key->assign(setting);
  } catch (const InputError& problem) {
    throw config.error(key->name, problem.what());
  }
}

}  // namespace

Names shipped_names(const std::string& kind) {
  Names names;
  if (!fs::is_directory(shipped_folder(kind))) return names;
  for (const fs::path& file : list_folder(shipped_folder(kind))) {
    if (file.extension() == ".yaml") names.push_back(file.filename());
  }
  return names;
}

fs::path find_shipped(const std::string& path_or_name, const std::string& kind) {
  if (fs::exists(path_or_name) && !fs::is_directory(path_or_name)) return path_or_name;
  const Names names = shipped_names(kind);
  for (const std::string& name : names) {
    if (name == path_or_name || name == path_or_name + ".yaml") return shipped_folder(kind) / name;
  }
  if (names.empty()) throw InputError("{}: no such file", path_or_name);
  throw InputError("{}: no such file; did you mean the shipped '{}'? (shipped: {})", path_or_name,
                   nearest_name(path_or_name, names), join(names));
}

std::vector<YamlValue> dotted_settings(const YamlValue& map) {
  if (map.kind != YamlValue::Kind::map && map.kind != YamlValue::Kind::null) {
    throw InputError("{}: expected lines of 'key: value'", map.place);
  }
  std::vector<YamlValue> settings;
  collect_settings(map, "", settings);
  std::map<std::string, std::string> places;
  for (const YamlValue& setting : settings) {
    if (const auto [first, fresh] = places.emplace(setting.key, setting.place); !fresh) {
      throw InputError("{}: duplicate key '{}', first given at {}; keep one", setting.place, setting.key,
                       first->second);
    }
  }
  return settings;
}

std::vector<YamlValue> flag_settings(const std::vector<std::string>& assignments) {
  std::vector<YamlValue> settings;
  for (const std::string& assignment : assignments) {
    const auto [key, text] = split_assignment(assignment, "--set");
    settings.push_back(flag_value(key, text, "--set"));
  }
  return settings;
}

Config load_config(const std::string& path_or_name, const std::vector<YamlValue>& overrides) {
  const fs::path file = find_shipped(path_or_name, "configs");
  const std::vector<YamlValue> settings = dotted_settings(read_yaml(file));
  if (settings.empty()) throw InputError("{}: holds no keys; start from a shipped config", file.string());

  Config config;
  const std::vector<Key> keys = keys_of(config);
  for (const YamlValue& setting : settings) apply_setting(config, keys, setting);
  for (const YamlValue& setting : overrides) apply_setting(config, keys, setting);

  if (config.name.empty()) config.name = file.stem();
  config.aggregation.method = lower(config.aggregation.method);
  TrainConfig& train = config.train;
  if (!train.epochs && !train.max_steps && !train.max_samples && !train.target_accuracy) train.epochs = 1;
  check_config(config);
  return config;
}

}  // namespace lockstep
