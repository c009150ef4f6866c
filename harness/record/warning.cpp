#include "record/warning.hpp"

#include <algorithm>
#include <vector>

namespace lockstep {
namespace {

struct WarningKind {
  std::string_view name;
  std::string_view words;
  std::string_view action;
};

/// In the order of Flaw.
const std::vector<WarningKind>& warning_kinds() {
  static const std::vector<WarningKind> kinds = [] {
    std::vector<WarningKind> all;
    std::string_view action;
#define WHAT_TO_DO(text) action = (text);
#define WARNING(name, words) all.push_back({#name, (words), action});
#include "record/warnings.def"
#undef WARNING
#undef WHAT_TO_DO
    all.emplace_back();
    return all;
  }();
  return kinds;
}

const WarningKind& kind_of_warning(Flaw flaw) { return warning_kinds().at(static_cast<std::size_t>(flaw)); }

}  // namespace

std::string_view name_of(Flaw flaw) { return kind_of_warning(flaw).name; }

Warning Warning::stored(std::string name, std::string text) {
  const std::vector<WarningKind>& kinds = warning_kinds();
  const auto known = std::ranges::find(kinds.begin(), kinds.end() - 1, name, &WarningKind::name);
  Warning warning(static_cast<Flaw>(known - kinds.begin()), std::move(text));
  warning.name = std::move(name);
  return warning;
}

std::string Warning::words() const {
  return flaw == Flaw::other ? name : std::string(kind_of_warning(flaw).words);
}

std::string_view Warning::action() const { return kind_of_warning(flaw).action; }

}  // namespace lockstep
