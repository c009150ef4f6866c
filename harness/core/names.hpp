#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/error.hpp"

namespace lockstep {

using Names = std::vector<std::string>;

/// The valid name that `name` is a misspelling or a usual synonym of. Empty when none is near.
std::string nearest_name(std::string_view name, const Names& names);

/// "unknown model 'resnet2'; did you mean 'resnet20'?", with the valid names when they are few.
std::string unknown_name(std::string_view kind, std::string_view name, const Names& names);

/// The names in a registry: a range of entries that each have a `name`.
template <class Registry>
Names names_of(const Registry& registry) {
  Names names;
  for (const auto& entry : registry) names.emplace_back(entry.name);
  return names;
}

template <class Registry>
const auto& find_named(const Registry& registry, std::string_view name, std::string_view kind) {
  for (const auto& entry : registry) {
    if (entry.name == name) return entry;
  }
  throw InputError("{}", unknown_name(kind, name, names_of(registry)));
}

}  // namespace lockstep
