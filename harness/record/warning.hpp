#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace lockstep {

/// What is amiss with a run.
enum class Flaw : std::uint8_t {
#define WHAT_TO_DO(text)
#define WARNING(name, words) name,
#include "record/warnings.def"
#undef WARNING
#undef WHAT_TO_DO
  other,  ///< A file has a warning that this version does not know. It is only shown.
};

std::string_view name_of(Flaw flaw);

/// A reason to doubt a run's figures. Logic asks for the `flaw`; the name and the text are for people and
/// files.
struct Warning {
  Warning(Flaw known, std::string detail) : flaw(known), name(name_of(known)), text(std::move(detail)) {}

  /// Files hold only the name, so this is the one place that reads it.
  static Warning stored(std::string name, std::string text);

  /// What the run had, in a few words: "more workers than processors" for `oversubscribed`.
  std::string words() const;

  /// What it calls for. Empty for a warning that this version does not know.
  std::string_view action() const;

  Flaw flaw;
  std::string name;
  std::string text;
};

}  // namespace lockstep
