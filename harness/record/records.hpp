#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/json.hpp"

namespace lockstep {

/// The version of the journal, archive and checkpoint formats; see docs/archive-format.md.
constexpr int format_version = 3;

/// Refuses a file that a later release wrote.
void check_format_version(double found, std::string_view place);

struct Column {
  enum class Type : std::uint8_t { f32, f64 };

  std::string name;
  Type type = Type::f32;

  std::size_t width() const { return type == Type::f32 ? 4 : 8; }
  std::string extension() const { return type == Type::f32 ? "f32" : "f64"; }
  bool operator==(const Column&) const = default;

  /// Little-endian IEEE values, end to end.
  void encode(double value, std::string& bytes) const;
  void decode(std::string_view bytes, std::vector<double>& values) const;
};

Json columns_to_json(const std::vector<Column>& columns);
std::vector<Column> columns_from_json(const Json& list, std::string_view place);

/// Some columns of one rank's table.
struct Records {
  std::size_t rows = 0;
  std::map<std::string, std::vector<double>, std::less<>> columns;

  /// Throws for a column that was not recorded.
  const std::vector<double>& operator[](std::string_view name) const;
  bool has(std::string_view name) const { return columns.contains(name); }
};

}  // namespace lockstep
