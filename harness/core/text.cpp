#include "core/text.hpp"

#include <iconv.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <cmath>
#include <functional>
#include <memory>

#include "core/error.hpp"

namespace lockstep {
namespace {

/// What iconv makes of the bytes. `on_bad_byte` is given the text so far, and may add to it or throw.
std::string to_utf8(std::string_view bytes, const char* encoding,
                    const std::function<void(std::string&, std::size_t)>& on_bad_byte) {
  iconv_t converter = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<std::intptr_t>(converter) == -1)
    throw RunError("this system's iconv cannot read {}", encoding);
  const std::unique_ptr<void, decltype(&iconv_close)> closer(converter, iconv_close);
  std::string text;
  std::array<char, 16'384> piece;                // NOLINT(*-member-init): filled before it is read
  char* next = const_cast<char*>(bytes.data());  // NOLINT(*-const-cast): iconv only reads them
  for (std::size_t left = bytes.size(); left > 0;) {
    char* end = piece.data();
    std::size_t room = piece.size();
    const bool stopped = iconv(converter, &next, &left, &end, &room) == static_cast<std::size_t>(-1);
    const bool is_bad = stopped && errno != E2BIG;
    text.append(piece.data(), end);
    if (!is_bad) continue;
    on_bad_byte(text, bytes.size() - left--);
    ++next;
  }
  return text;
}

void replace_bad_byte(std::string& text, std::size_t /*offset*/) { text += "\ufffd"; }

const char* declared_encoding(std::string_view bytes) {
  if (bytes.starts_with(std::string_view("\xff\xfe\0\0", 4))) return "UTF-32";
  return bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff") ? "UTF-16" : "UTF-8";
}

/// Without a byte-order mark, and with LF line ends.
std::string tidied(std::string text) {
  std::size_t kept = 0;
  for (std::size_t at = text.starts_with("\ufeff") ? 3 : 0; at < text.size(); ++at) {
    if (text[at] == '\r' && text[at + 1] == '\n') continue;
    text[kept++] = text[at] == '\r' ? '\n' : text[at];
  }
  text.resize(kept);
  return text;
}

/// The bytes of the character that begins the text, if a terminal would obey it and not show it.
std::size_t control_length(std::string_view text) {
  const auto is_within = [&](std::string_view first, std::string_view last) {
    return text.substr(0, first.size()) >= first && text.substr(0, last.size()) <= last;
  };
  if (static_cast<unsigned char>(text.front()) < 0x20 || text.front() == 0x7f) return 1;
  if (is_within("\xc2\x80", "\xc2\x9f")) return 2;
  // Line separators, and the marks that reorder the text after them. NOLINTNEXTLINE(*-bidirectional)
  return is_within("\xe2\x80\xa8", "\xe2\x80\xae") || is_within("\xe2\x81\xa6", "\xe2\x81\xa9") ? 3 : 0;
}

std::string shift_letters(std::string_view text, char from, char to) {
  std::string result(text);
  for (char& letter : result) {
    if (letter >= from && letter < from + 26) letter = static_cast<char>(letter - from + to);
  }
  return result;
}

}  // namespace

std::string_view trim(std::string_view text) {
  constexpr std::string_view blanks = " \t\r\n";
  const auto first = text.find_first_not_of(blanks);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(blanks) - first + 1);
}

std::string lower(std::string_view text) { return shift_letters(text, 'A', 'a'); }
std::string upper(std::string_view text) { return shift_letters(text, 'a', 'A'); }

std::string bare_name(std::string_view name) {
  std::string bare = lower(name);
  std::erase_if(bare, [](unsigned char c) { return std::isalnum(c) == 0; });
  return bare;
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts;
  if (trim(text).empty()) return parts;
  for (std::size_t from = 0; from <= text.size();) {
    const std::size_t to = std::min(text.find(separator, from), text.size());
    parts.emplace_back(trim(text.substr(from, to - from)));
    from = to + 1;
  }
  return parts;
}

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
  std::string text;
  for (const std::string& part : parts) {
    if (&part != parts.data()) text += separator;
    text += part;
  }
  return text;
}

std::string listed(std::vector<std::string> items, std::string_view last_word) {
  if (items.size() < 2) return join(items);
  const std::string last = items.back();
  items.pop_back();
  return fmt::format("{} {} {}", join(items), last_word, last);
}

std::pair<std::string, std::string> split_assignment(std::string_view text, std::string_view flag) {
  const auto equals = text.find('=');
  if (equals == std::string_view::npos || trim(text.substr(0, equals)).empty()) {
    throw InputError("{} takes KEY=VALUE, not '{}'", flag, text);
  }
  return {std::string(trim(text.substr(0, equals))), std::string(trim(text.substr(equals + 1)))};
}

std::optional<double> parse_number(std::string_view text) {
  text = trim(text);
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || !std::isfinite(value)) return std::nullopt;
  return value;
}

std::optional<std::int64_t> parse_integer(std::string_view text) {
  const auto value = parse_number(text);
  if (!value || *value != std::floor(*value) || std::abs(*value) >= 0x1p53) return std::nullopt;
  return static_cast<std::int64_t>(*value);
}

std::string decode_text(std::string_view bytes, std::string_view place) {
  const char* encoding = declared_encoding(bytes);
  const auto refuse = [&](std::string_view before, const std::string& problem) {
    throw InputError("{}:{}: {}. Save the file as UTF-8, which Excel calls \"CSV UTF-8\"", place,
                     std::ranges::count(before, '\n') + 1, problem);
  };
  std::string text = tidied(to_utf8(bytes, encoding, [&](std::string& before, std::size_t offset) {
    refuse(tidied(before), fmt::format("the byte 0x{:02x} at offset {} is not {}",
                                       static_cast<unsigned char>(bytes[offset]), offset, encoding));
  }));
  if (const std::size_t zero = text.find('\0'); zero != std::string::npos)
    refuse(std::string_view(text).substr(0, zero),
           "has a zero byte, as binary data and UTF-16 without a byte-order mark do");
  return text;
}

std::string decode_fragment(std::string_view bytes) {
  return tidied(to_utf8(bytes, declared_encoding(bytes), replace_bad_byte));
}

std::string plain_log_line(std::string_view line) {
  std::string plain;
  plain.reserve(line.size());
  while (!line.empty()) {
    std::size_t length = 1;
    if (line.starts_with("\x1b[")) {
      length = std::min(line.find_first_not_of("0123456789;", 2), line.size() - 1) + 1;
    } else if (line.starts_with("\u00a0")) {
      length = 2;
      plain += ' ';
    } else {
      while (length < line.size() && line[length] != '\x1b' && line[length] != '\xc2') ++length;
      plain += line.substr(0, length);
    }
    line.remove_prefix(length);
  }
  return plain;
}

std::string printable(std::string_view text) {
  const bool is_ascii = std::ranges::all_of(text, [](unsigned char byte) { return byte < 0x80; });
  const std::string valid = is_ascii ? std::string(text) : to_utf8(text, "UTF-8", replace_bad_byte);
  std::string result;
  for (std::string_view left = valid; !left.empty();) {
    const std::size_t control = control_length(left);
    result += control > 0 ? ' ' : left.front();
    left.remove_prefix(std::max<std::size_t>(control, 1));
  }
  return result;
}

std::string rough(double value) {
  if (!(std::abs(value) < 100)) return fmt::format("{:.0f}", value);
  return std::abs(value) < 1e-9 ? "0" : exact(std::stod(fmt::format("{:.3g}", value)));
}

std::string exact(double value) {
  constexpr int digits = 8;
  if (value == 0) return "0";
  if (std::abs(value) < 1e-15 || !(std::abs(value) < 1e21)) return fmt::format("{:g}", value);
  const int decimals = digits - 1 - static_cast<int>(std::floor(std::log10(std::abs(value))));
  std::string text = fmt::format("{:.{}f}", value, std::max(1, decimals));
  text.resize(text.find_last_not_of('0') + 1);
  if (text.ends_with('.')) text.pop_back();
  return text;
}

std::string count_of(std::int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

}  // namespace lockstep
