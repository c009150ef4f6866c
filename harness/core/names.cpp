#include "core/names.hpp"

#include <algorithm>
#include <numeric>

#include "core/text.hpp"

namespace lockstep {
namespace {

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      const std::size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

std::string_view last_part(std::string_view name) { return name.substr(name.rfind('.') + 1); }

}  // namespace

std::string nearest_name(std::string_view name, const Names& names) {
  const std::string wanted = lower(name.substr(0, 100));
  // A key in the wrong section is as near as one with a wrong letter.
  return *std::ranges::min_element(names, {}, [&](const std::string& valid) {
    return std::min(edit_distance(wanted, valid), 1 + edit_distance(last_part(wanted), last_part(valid)));
  });
}

std::string unknown_name(std::string_view kind, std::string_view name, const Names& names) {
  std::string message = fmt::format("unknown {} '{}'", kind, printable(name.substr(0, 200)));
  if (names.empty()) return message;
  message += fmt::format("; did you mean '{}'?", nearest_name(name, names));
  if (names.size() > 1 && names.size() <= 14) message += fmt::format(" (valid: {})", join(names));
  return message;
}

}  // namespace lockstep
