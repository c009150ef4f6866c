#pragma once

#include <cstdint>
#include <set>
#include <vector>

#include "core/json.hpp"
#include "core/names.hpp"

namespace lockstep {

/// How a column reads to people. CSV and JSON hold the plain values.
enum class Unit : std::uint8_t { plain, count, number, share, change, ratio };

/// What becomes of a column when a terminal is too narrow for all.
enum class Priority : std::uint8_t {
  optional,   ///< It may be left out.
  essential,  ///< It may move to a further block of rows.
  label,      ///< It says what a row is about, and so stands in every block.
};

struct Field {
  std::string name;
  Unit unit = Unit::plain;
  bool detail = false;  ///< Left out of tables for people.
  Priority priority = Priority::optional;
};

inline Field essential(std::string name, Unit unit = Unit::plain) {
  return {std::move(name), unit, false, Priority::essential};
}
inline Field row_label(std::string name, Unit unit = Unit::plain) {
  return {std::move(name), unit, false, Priority::label};
}

inline Field detail(std::string name, Unit unit = Unit::number) { return {std::move(name), unit, true}; }

/// Gives a capital to a leading "the". A name that begins a sentence stays as its owner spells it.
std::string as_sentence(std::string text);

/// An analysis's result as rows of plain values, with its sentences. render.hpp formats it.
struct Table {
  std::vector<Field> fields = {};
  std::vector<Json> rows = {};  ///< A missing member is null.
  std::string title = {};
  std::vector<Table> parts = {};  ///< What people see in place of the rows, if anything.
  Names findings = {};
  Names warnings = {};
  int status = exit_status::done;
  std::set<std::string> said = {};  ///< What add_finding() and warn() have added, so that each is added once.
  Names lead =
      {};  ///< The answer, which goes before the rows: what was found, the evidence, and what to do next.
  bool lead_restates_rows = false;  ///< If so, a script that reads the rows is spared it.
  std::string closing = {};         ///< The last line. It is never wrapped, so that it can be pasted.
  Names listing = {};               ///< Lines of settings or commands, which come last and as they are.

  void add(Json row) { rows.push_back(std::move(row)); }
  void add(Json labels, const Json& values) {
    labels.update(values);
    rows.push_back(std::move(labels));
  }

  /// Appends those that the table does not have yet.
  void add_fields(const std::vector<Field>& more);
  bool has_field(std::string_view name) const;

  /// A name for a column that users named, such as a phase's: `name` itself or, if a column has that already,
  /// `name` after `prefix`.
  std::string unused_name(std::string name, std::string_view prefix) const;

  /// Adds a sentence to the lead. It is then not among the findings too.
  void answer(const std::string& text);
  void add_finding(const std::string& text);
  void warn(const std::string& sentence);

  /// Rows without a value come last either way.
  void sort_by(const std::string& field, bool descending);
};

}  // namespace lockstep
