#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace lockstep {

/// What is amiss with a run, where an answer depends on it. docs/timing.md explains each.
enum class Flaw : std::uint8_t {
#define FLAW(name) name,
#include "record/flaws.def"
#undef FLAW
  other,  ///< It is only shown.
};

std::string_view name_of(Flaw flaw);

/// A reason to doubt a run's figures. Logic asks for the `flaw`; the name and the text are for people and
/// files.
struct Warning {
  Warning(Flaw known, std::string words) : flaw(known), name(name_of(known)), text(std::move(words)) {}

  /// Files hold only the name, so this is the one place that reads it.
  Warning(std::string stored_name, std::string words);

  Flaw flaw;
  std::string name;
  std::string text;
};

}  // namespace lockstep
