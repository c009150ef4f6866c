#pragma once

#include <string>
#include <variant>
#include <vector>

#include "config/config.hpp"
#include "config/yaml.hpp"
#include "core/names.hpp"

namespace lockstep {

/// What a key accepts: a closed range of numbers, or a list of words.
struct Rule {
  double lowest = 0;
  double highest = 1e12;
  Names choices = {};
};

/// One config key, bound to its field in a Config.
struct Key {
  std::string name;
  std::variant<std::string*, bool*, std::int64_t*, double*, MaybeCount*, Maybe*, std::vector<double>*,
               std::vector<std::string>*>
      field;
  Rule rule = {};

  /// Throws an InputError that gives the problem alone; the caller knows the place.
  void assign(const YamlValue& value) const;
  Json value() const;
};

std::vector<Key> keys_of(Config& config);

/// Every key with its value, by dotted name.
Json flatten(Config config);

/// The same as YAML that reads back to the same config.
std::string to_yaml(const Config& config);

}  // namespace lockstep
