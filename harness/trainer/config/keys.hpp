#pragma once

#include <string>
#include <variant>
#include <vector>

#include "core/names.hpp"
#include "trainer/config/config.hpp"
#include "trainer/config/yaml.hpp"

namespace lockstep {

/// What a key accepts: a closed range of numbers, or a list of words.
struct Rule {
  double lowest = 0;
  double highest = 1e12;
  Names choices = {};
  bool is_path = false;  ///< A leading ~ means the home folder.
  /// Left out of flatten() while it has its default, so that the records of a release without the key still
  /// match.
  bool recorded_only_if_set = false;
};

/// One config key, bound to its field in a Config.
struct Key {
  std::string name;
  std::variant<std::string*, bool*, std::int64_t*, double*, std::optional<std::int64_t>*,
               std::optional<double>*, std::vector<double>*, std::vector<std::string>*>
      field;
  std::string_view meaning;  ///< For `harness --list keys` and the manual.
  Rule rule = {};

  /// Throws an InputError that gives the problem alone; the caller knows the place.
  void assign(const YamlValue& value) const;
  Json value() const;
};

std::vector<Key> keys_of(Config& config);

/// The keys with their values, by dotted name, as a run records them.
Json flatten(Config config);

/// Recorded values with the defaults that flatten() leaves out put back, for comparing key by key.
Json with_all_defaults(Json recorded);

/// Every key as YAML that reads back to the same config, here and in PyYAML.
std::string to_yaml(Config config);

}  // namespace lockstep
