#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lockstep {

std::string_view trim(std::string_view text);
std::string lower(std::string_view text);
std::string upper(std::string_view text);

/// A name in lower case, with its letters and digits only.
std::string bare_name(std::string_view name);

/// The trimmed pieces between separators. Empty text has none.
std::vector<std::string> split(std::string_view text, char separator);
std::string join(const std::vector<std::string>& parts, std::string_view separator = ", ");

/// "a", "a or b", "a, b or c".
std::string listed(std::vector<std::string> items, std::string_view last_word);

/// KEY=VALUE, as given to `flag`.
std::pair<std::string, std::string> split_assignment(std::string_view text, std::string_view flag);

/// The whole text as a finite decimal number, in any locale.
std::optional<double> parse_number(std::string_view text);

/// The whole text as a decimal whole number: `0010` is ten, and `1e3` a thousand.
std::optional<std::int64_t> parse_integer(std::string_view text);

/// UTF-8 with LF line ends, from UTF-8 or from the encoding that a byte-order mark declares. Throws an
/// InputError that names the `place` and the line of the first byte that is not text.
std::string decode_text(std::string_view bytes, std::string_view place);

/// The same for bytes that may be cut anywhere: the start of a file of unknown kind, or a log that several
/// processes wrote at once. A bad byte becomes U+FFFD.
std::string decode_fragment(std::string_view bytes);

/// A log's line without a terminal's colours, and with plain spaces for a web page's no-break ones.
std::string plain_log_line(std::string_view line);

/// Text that cannot steer a terminal: control characters become spaces.
std::string printable(std::string_view text);

/// For a sentence: three digits that matter, or the whole number, and never an exponent.
std::string rough(double value);

/// A number that the user gave, as they would have written it: "0.00001", "72.5".
std::string exact(double value);

/// "1 worker", "2 workers".
std::string count_of(std::int64_t count, std::string_view noun);

}  // namespace lockstep
