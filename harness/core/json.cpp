#include "core/json.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

#include "core/error.hpp"
#include "core/files.hpp"
#include "core/limits.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

/// Counts what the parser would have to hold, before it holds it.
class JsonBudget {
 public:
  explicit JsonBudget(std::string_view place) : place_(place) {}

  void see(char mark) {
    if (mark == '[' || mark == '{') keys_.push_back(0);
    if ((mark == ']' || mark == '}') && !keys_.empty()) keys_.pop_back();
    if (keys_.size() > limits::nesting) refuse(limits::nesting, "levels of nesting");
    if (mark == ',' && ++values_ > limits::json_values) refuse(limits::json_values, "values");
    if (mark == ':' && !keys_.empty() && ++keys_.back() > limits::json_keys) {
      refuse(limits::json_keys, "keys in one object");
    }
  }

 private:
  [[noreturn]] void refuse(std::size_t limit, std::string_view what) const {
    throw InputError("{}: more than {} {}, which is the limit", place_, limit, what);
  }

  std::string_view place_;
  std::vector<std::size_t> keys_;
  std::size_t values_ = 0;
};

std::size_t non_finite_length(std::string_view text) {
  for (const std::string_view word : {"Infinity", "-Infinity", "NaN"}) {
    if (text.starts_with(word)) return word.size();
  }
  return 0;
}

std::string standard_json(std::string_view text, std::string_view place) {
  std::string result;
  result.reserve(text.size());
  JsonBudget budget(place);
  for (std::size_t at = 0; at < text.size();) {
    std::size_t length = 1;
    if (text[at] == '"') {
      while (at + length < text.size() && text[at + length] != '"')
        length += text[at + length] == '\\' ? 2 : 1;
      result += text.substr(at, ++length);
    } else if (const std::size_t word = non_finite_length(text.substr(at)); word > 0) {
      result += "null";
      length = word;
    } else {
      budget.see(text[at]);
      result += text[at];
    }
    at += length;
  }
  return result;
}

}  // namespace

Json parse_json(std::string_view text, std::string_view place) {
  try {
    return Json::parse(standard_json(text, place));
  } catch (const Json::exception& error) {
    const std::string_view detail = error.what();
    throw InputError("{}: not valid JSON: {}", place, printable(detail.substr(detail.find("] ") + 2, 200)));
  }
}

Json read_json(const fs::path& path) {
  return parse_json(decode_text(read_file(path, limits::json_bytes), path.string()), path.string());
}

std::string dump_json(const Json& value, int indent) {
  const std::string text = value.dump(indent, ' ', false, Json::error_handler_t::replace);
  // JSON lets control characters beyond ASCII stand unescaped, but a terminal obeys them.
  std::string beyond_ascii;
  std::ranges::copy_if(text, std::back_inserter(beyond_ascii),
                       [](unsigned char byte) { return byte >= 0x7f; });
  const bool has_control = printable(beyond_ascii) != beyond_ascii;
  return has_control ? value.dump(indent, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) : text;
}

const Json& member(const Json& object, std::string_view key) {
  static const Json null;
  if (!object.is_object()) return null;
  for (const auto& [name, value] : object.get_ref<const Json::object_t&>()) {
    if (name == key) return value;
  }
  return null;
}

std::optional<double> as_number(const Json& value) {
  if (value.is_number()) return value.get<double>();
  return value.is_string() ? parse_number(value.get_ref<const std::string&>()) : std::nullopt;
}

std::optional<double> number_at(const Json& object, std::string_view key) {
  return as_number(member(object, key));
}

std::string as_text(const Json& value) {
  if (value.is_null()) return {};
  if (value.is_number_float()) return fmt::format("{}", value.get<double>());
  return value.is_string() ? value.get<std::string>() : dump_json(value);
}

std::string text_at(const Json& object, std::string_view key) { return as_text(member(object, key)); }

Json or_null(std::optional<double> value) { return value && std::isfinite(*value) ? Json(*value) : Json(); }
Json or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

}  // namespace lockstep
