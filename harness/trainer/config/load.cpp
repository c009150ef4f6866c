#include "trainer/config/load.hpp"

#include <algorithm>

#include "core/home.hpp"
#include "core/text.hpp"
#include "trainer/config/keys.hpp"

namespace lockstep {
namespace {

fs::path shipped_folder(const std::string& kind) {
  return program_folder().parent_path() / "share/lockstep" / kind;
}

/// `owner: vision` is the tag `owner=vision`, and `owner: [a, b]` is `owner=a+b`, as in a suite.
std::string named_tag(const std::string& name, const YamlValue& value) {
  Names parts;
  for (const YamlValue& item : value.as_list()) {
    if (item.kind != YamlValue::Kind::scalar)
      throw InputError("{}: the tag '{}' takes a value, or a list of values", value.place, printable(name));
    parts.push_back(item.text);
  }
  return name + "=" + join(parts, "+");
}

/// Makes a plain list of tags that are given as a map, or as a list with maps in it.
YamlValue as_tag_list(const YamlValue& tags) {
  YamlValue list{YamlValue::Kind::list, tags.key, tags.place};
  for (YamlValue item : tags.as_list()) {
    if (item.kind != YamlValue::Kind::map) {
      list.children.push_back(std::move(item));
      continue;
    }
    // The order of a map means nothing, so it must not make another case.
    std::ranges::sort(item.children, {}, &YamlValue::key);
    for (const YamlValue& tag : item.children)
      list.children.push_back({YamlValue::Kind::scalar, "", tag.place, named_tag(tag.key, tag)});
  }
  return list;
}

/// `tags.owner=vision` adds or replaces that one tag, and `tags.owner=null` removes it.
void set_named_tag(std::vector<std::string>& tags, const YamlValue& setting) {
  const std::string name = setting.key.substr(setting.key.find('.') + 1);
  const auto name_of = [](const std::string& tag) { return tag.substr(0, tag.find('=')); };
  std::erase_if(tags, [&](const std::string& tag) { return name_of(tag) == name; });
  if (setting.kind == YamlValue::Kind::null) return;
  tags.insert(std::ranges::find_if(tags, [&](const std::string& tag) { return name_of(tag) > name; }),
              named_tag(name, setting));
}

std::string unknown_key(const std::string& name, const Names& keys) {
  std::string message = unknown_name("key", name, keys);
  if (!nearest_name(name, keys).empty()) return message;
  const std::string section = name.substr(0, name.find('.') + 1);
  Names siblings;
  for (const std::string& key : keys) {
    if (!section.empty() && key.starts_with(section)) siblings.push_back(key.substr(section.size()));
  }
  if (siblings.empty()) return message + "; harness --list keys shows every key";
  return fmt::format("{}; this section has {}", message, join(siblings));
}

void collect_settings(const YamlValue& map, const std::string& prefix, std::vector<YamlValue>& settings) {
  for (YamlValue entry : map.children) {
    if (entry.key.starts_with("x-")) continue;
    entry.key.insert(0, prefix);
    if (entry.key == "tags") {
      settings.push_back(as_tag_list(entry));
    } else if (entry.kind == YamlValue::Kind::map) {
      collect_settings(entry, entry.key + ".", settings);
    } else {
      settings.push_back(std::move(entry));
    }
  }
}

void apply_setting(Config& config, const std::vector<Key>& keys, const YamlValue& setting) {
  if (setting.key.starts_with("tags.") && setting.key != "tags.") return set_named_tag(config.tags, setting);
  const auto key = std::ranges::find(keys, setting.key, &Key::name);
  if (key == keys.end()) {
    const auto inner =
        std::ranges::find_if(keys, [&](const Key& k) { return k.name.starts_with(setting.key + "."); });
    if (inner == keys.end())
      throw InputError("{}: {}", setting.place, unknown_key(setting.key, names_of(keys)));
    if (setting.kind == YamlValue::Kind::null) return;  // A section whose keys are all commented out.
    throw InputError("{}: '{}' is a section; give one of its keys, such as '{}'", setting.place, setting.key,
                     inner->name);
  }
  config.origins[key->name] = setting.place;
  try {
    key->assign(key->name == "tags" ? as_tag_list(setting) : setting);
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
  fs::path path = expand_home(path_or_name);
  if (fs::exists(path) && !fs::is_directory(path)) return path;
  const Names names = shipped_names(kind);
  for (const std::string& name : names) {
    if (name == path_or_name || name == path_or_name + ".yaml") return shipped_folder(kind) / name;
  }
  const std::string problem =
      path.string() + (fs::is_directory(path) ? ": is a folder, not a file" : ": no such file");
  if (names.empty()) throw InputError("{}", problem);
  Names stems;
  for (const std::string& name : names) stems.push_back(fs::path(name).stem());
  const std::string nearest = nearest_name(path.stem().string(), stems);
  throw InputError("{}{} (shipped: {})", problem,
                   nearest.empty() ? "" : fmt::format("; did you mean the shipped '{}.yaml'?", nearest),
                   join(names));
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
  const bool has_goal = train.target_accuracy || train.target_loss;
  if (!train.epochs && !train.max_steps && !train.max_samples && !has_goal) train.epochs = 1;
  check_config(config);
  return config;
}

}  // namespace lockstep
