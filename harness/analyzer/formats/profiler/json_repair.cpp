#include "analyzer/formats/profiler/event_stream.hpp"

#include <simdjson.h>

#include <algorithm>
#include <cctype>

#include "core/text.hpp"

namespace lockstep::profiler {
namespace {

bool begins_with_escape(std::string_view text) {
  if (text.size() < 2) return false;
  if (text[1] != 'u') return std::string_view("\"\\/bfnrt").find(text[1]) != std::string_view::npos;
  return text.size() >= 6 &&
         std::ranges::all_of(text.substr(2, 4), [](unsigned char c) { return std::isxdigit(c) != 0; });
}

/// Appends the string that `text` begins with, and returns how much of `text` that was.
std::size_t append_string(std::string_view text, bool is_utf8, std::string& mended) {
  mended += '"';
  for (std::size_t at = 1; at < text.size(); ++at) {
    const auto byte = static_cast<unsigned char>(text[at]);
    if (byte == '\\') {
      mended += '\\';
      mended += begins_with_escape(text.substr(at)) ? text[++at] : '\\';
    } else {
      mended += byte < 0x20 || (byte >= 0x80 && !is_utf8) ? '?' : text[at];
      if (byte == '"') return at + 1;
    }
  }
  return text.size();
}

}  // namespace

std::string repaired_json(std::string_view text) {
  const bool is_utf8 = simdjson::validate_utf8(text.data(), text.size());
  std::string mended;
  while (!text.empty()) {
    const char next = text.front();
    std::size_t used = 1;
    if (next == '"') {
      used = append_string(text, is_utf8, mended);
    } else if (next == ',' || next == '}' || next == ']') {
      if (mended.ends_with(':')) mended += "null";
      if (mended.ends_with(',')) mended.pop_back();
      mended += next;
    } else if (next == '{' || next == '[' || next == ':') {
      mended += next;
    } else if (std::isspace(static_cast<unsigned char>(next)) == 0) {
      used = std::min(text.find_first_of(",:{}[]\""), text.size());
      const std::string_view word = trim(text.substr(0, used));
      const std::string bare = lower(word.substr(word.starts_with('-') ? 1 : 0));
      mended += bare == "nan" || bare == "inf" || bare == "infinity" ? "null" : word;
    }
    text.remove_prefix(used);
  }
  return mended;
}

}  // namespace lockstep::profiler
