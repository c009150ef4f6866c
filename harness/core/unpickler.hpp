#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

/// A value in a pickle. A call is only a note of what would be called: its items are the name, the
/// arguments, and then whatever the pickle would put into the result.
struct Pickled {
  enum class Kind : std::uint8_t { other, number, text, name, sequence, dict, call };

  Kind kind = Kind::other;
  std::int64_t number = 0;
  std::string_view text = {};
  std::vector<Pickled*> items = {};

  /// An empty value where there is no such item.
  const Pickled& operator[](std::size_t index) const;

  /// A dictionary's value, or an empty one.
  const Pickled& at_key(std::string_view key) const;

  bool is_call_of(std::string_view name) const { return kind == Kind::call && (*this)[0].text == name; }
};

/// Owns the values of one pickle. Their text may also point into the file's bytes.
struct PickledValues {
  std::deque<Pickled> values;
  std::deque<std::string> texts;
};

/// What a pickle was taken for, and how large one of that kind may be.
struct PickleKind {
  std::string_view name;  ///< As in "not a CIFAR pickle".
  std::string_view remedy = {};
  std::size_t most_values = 2'000'000;

  [[noreturn]] void refuse(const std::string& place, const std::string& found) const;
};

/// Reads protocols 0 to 5. Nothing is called or imported, and a name that NumPy's arrays do not need is
/// refused.
const Pickled& unpickle(std::string_view bytes, const std::string& place, const PickleKind& kind,
                        PickledValues& storage);

/// The lowest 64 bits of a whole number whose lowest byte comes first.
std::int64_t little_endian(std::string_view bytes, bool is_signed);

}  // namespace lockstep
