#include "core/unpickler.hpp"

#include <algorithm>
#include <charconv>
#include <set>
#include <unordered_map>

#include "core/error.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

class Unpickler {
 public:
  Unpickler(std::string_view bytes, const std::string& place, const PickleKind& kind, PickledValues& storage)
      : rest_(bytes), place_(place), kind_(kind), storage_(storage) {}

  const Pickled& run() {
    for (char code = 0; (code = take(1)[0]) != '.';) {
      if (++instructions_ > 2 * kind_.most_values) refuse("more instructions than the limit");
      if (!push_value(code) && !push_line(code) && !push_container(code) && !keep_books(code)) {
        refuse(fmt::format("the instruction 0x{:02x}", static_cast<unsigned char>(code)));
      }
    }
    return *pop();
  }

 private:
  using Kind = Pickled::Kind;

  [[noreturn]] void refuse(const std::string& found) const { kind_.refuse(place_, found); }

  bool push_value(char code) {
    switch (code) {
      case 'K':
        return push({Kind::number, whole(1)});
      case 'M':
        return push({Kind::number, whole(2)});
      case 'J':
        return push({Kind::number, static_cast<std::int32_t>(whole(4))});
      case '\x8a':
        return push({Kind::number, little_endian(take(static_cast<std::size_t>(whole(1))), true)});
      case 'G':
        take(8);
        return push({});
      case 'N':
        return push({});
      case '\x88':
        return push({Kind::number, 1});
      case '\x89':
        return push({Kind::number, 0});
      case 'U':
      case 'C':
      case '\x8c':
        return push({Kind::text, 0, take(static_cast<std::size_t>(whole(1)))});
      case 'T':
      case 'B':
      case 'X':
        return push({Kind::text, 0, take(static_cast<std::size_t>(whole(4)))});
      case '\x8d':
      case '\x8e':
      case '\x96':
        return push({Kind::text, 0, take(static_cast<std::size_t>(whole(8)))});
      case 'c': {
        const std::string_view module = line();
        return push_name(module, line());
      }
      case '\x93': {
        const std::string_view name = pop()->text;
        return push_name(pop()->text, name);
      }
      default:
        return false;
    }
  }

  /// Protocol 0, which Python 2 wrote by default, has its values as lines of text.
  bool push_line(char code) {
    switch (code) {
      case 'I':
      case 'L':
        return push({Kind::number, digits(line(), 10)});
      case 'F':
        line();
        return push({});
      case 'S': {
        const std::string_view quoted = line();
        if (quoted.size() < 2) refuse("text without its quotes");
        return push({Kind::text, 0, unescaped(quoted.substr(1, quoted.size() - 2), false)});
      }
      case 'V':
        return push({Kind::text, 0, unescaped(line(), true)});
      default:
        return false;
    }
  }

  /// Python 2's bytes with their \x escapes, or Latin-1 with \u escapes, which becomes UTF-8 like other text.
  std::string_view unescaped(std::string_view text, bool unicode) {
    std::string& result = storage_.texts.emplace_back();
    for (std::size_t at = 0; at < text.size(); ++at) {
      auto value = static_cast<std::uint8_t>(text[at]);
      const char next = value == '\\' && at + 1 < text.size() ? text[at + 1] : '\0';
      if (next == (unicode ? 'u' : 'x')) {
        value = static_cast<std::uint8_t>(digits(text.substr(at + 2, unicode ? 4 : 2), 16));
        at += unicode ? 5 : 3;
      } else if (next != 0 && !unicode) {
        value = next == 'n' ? '\n' : next == 'r' ? '\r' : next == 't' ? '\t' : next;
        ++at;
      }
      if (unicode && value >= 0x80) {
        result += static_cast<char>(0xc0U | (value >> 6U));
        value &= 0xbfU;
      }
      result += static_cast<char>(value);
    }
    return result;
  }

  std::int64_t digits(std::string_view text, int base) const {
    std::int64_t value = 0;
    if (std::from_chars(text.data(), text.data() + text.size(), value, base).ec != std::errc())
      refuse("a number that is none");
    return value;
  }

  bool push_container(char code) {
    switch (code) {
      case '}':
        return push({Kind::dict});
      case ']':
      case ')':
        return push({Kind::sequence});
      case 'd':
        return push({Kind::dict, 0, {}, pop_items(since_mark())});
      case 'l':
      case 't':
        return push({Kind::sequence, 0, {}, pop_items(since_mark())});
      case '\x85':
      case '\x86':
      case '\x87':
        return push({Kind::sequence, 0, {}, pop_items(static_cast<std::size_t>(code - '\x84'))});
      case 'R':
        return push({Kind::call, 0, {}, pop_items(2)});
      case 'a':
      case 'b':
        return extend(pop_items(1));
      case 's':
        return extend(pop_items(2));
      case 'e':
      case 'u':
        return extend(pop_items(since_mark()));
      default:
        return false;
    }
  }

  bool keep_books(char code) {
    switch (code) {
      case '\x80':
        take(1);
        break;
      case '\x95':
        take(8);
        break;
      case '(':
        marks_.push_back(stack_.size());
        break;
      case 'q':
      case 'r':
        memo_[whole(code == 'q' ? 1 : 4)] = top();
        break;
      case 'p':
        memo_[digits(line(), 10)] = top();
        break;
      case '\x94':
        memo_.emplace(std::ssize(memo_), top());
        break;
      case 'g':
      case 'h':
      case 'j': {
        const auto found = memo_.find(code == 'g' ? digits(line(), 10) : whole(code == 'h' ? 1 : 4));
        if (found == memo_.end()) refuse("a reference to nothing");
        stack_.push_back(found->second);
        break;
      }
      default:
        return false;
    }
    return true;
  }

  bool push_name(std::string_view module, std::string_view name) {
    static const std::set<std::string> allowed = {"numpy.ndarray",
                                                  "numpy.dtype",
                                                  "numpy.core.multiarray._reconstruct",
                                                  "numpy._core.multiarray._reconstruct",
                                                  "numpy.core.multiarray.scalar",
                                                  "numpy._core.multiarray.scalar",
                                                  "numpy.core.numeric._frombuffer",
                                                  "numpy._core.numeric._frombuffer",
                                                  "_codecs.encode",
                                                  "__builtin__.bytes",
                                                  "builtins.bytes",
                                                  "collections.OrderedDict"};
    if (!allowed.contains(fmt::format("{}.{}", module.substr(0, 60), name.substr(0, 60)))) {
      refuse(fmt::format("a call of {}.{}", printable(module.substr(0, 60)), printable(name.substr(0, 60))));
    }
    return push({Kind::name, 0, name});
  }

  std::string_view take(std::size_t count) {
    if (count > rest_.size()) refuse("no end");
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  std::string_view line() {
    const std::string_view text = take(rest_.find('\n'));
    take(1);
    return text;
  }

  std::int64_t whole(std::size_t bytes) { return little_endian(take(bytes), false); }

  bool push(Pickled value) {
    if (storage_.values.size() == kind_.most_values) refuse("more values than the limit");
    stack_.push_back(&storage_.values.emplace_back(std::move(value)));
    return true;
  }

  Pickled* top() const {
    if (stack_.empty()) refuse("an instruction without its operand");
    return stack_.back();
  }

  Pickled* pop() { return pop_items(1)[0]; }

  std::vector<Pickled*> pop_items(std::size_t count) {
    if (count > stack_.size()) refuse("an instruction without its operand");
    std::vector<Pickled*> items(stack_.end() - static_cast<std::ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  std::size_t since_mark() {
    if (marks_.empty() || marks_.back() > stack_.size()) refuse("a list without its start");
    const std::size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return count;
  }

  bool extend(const std::vector<Pickled*>& items) const {
    top()->items.insert(top()->items.end(), items.begin(), items.end());
    return true;
  }

  std::string_view rest_;
  const std::string& place_;
  const PickleKind& kind_;
  PickledValues& storage_;
  std::size_t instructions_ = 0;
  std::vector<Pickled*> stack_;
  std::vector<std::size_t> marks_;
  std::unordered_map<std::int64_t, Pickled*> memo_;
};

}  // namespace

const Pickled& Pickled::operator[](std::size_t index) const {
  static const Pickled nothing;
  return index < items.size() ? *items[index] : nothing;
}

const Pickled& Pickled::at_key(std::string_view key) const {
  std::size_t at = 0;
  while (at < items.size() && (kind != Kind::dict || items[at]->text != key)) at += 2;
  return (*this)[at + 1];
}

std::int64_t little_endian(std::string_view bytes, bool is_signed) {
  std::uint64_t value =
      is_signed && !bytes.empty() && static_cast<std::uint8_t>(bytes.back()) >= 0x80 ? ~std::uint64_t{0} : 0;
  for (auto byte = bytes.rbegin(); byte != bytes.rend(); ++byte)
    value = (value << 8U) | static_cast<std::uint8_t>(*byte);
  return static_cast<std::int64_t>(value);
}

const Pickled& unpickle(std::string_view bytes, const std::string& place, const PickleKind& kind,
                        PickledValues& storage) {
  return Unpickler(bytes, place, kind, storage).run();
}

void PickleKind::refuse(const std::string& place, const std::string& found) const {
  throw InputError("{}: not {}: it has {}{}{}", place, name, found, remedy.empty() ? "" : "; ", remedy);
}

}  // namespace lockstep
