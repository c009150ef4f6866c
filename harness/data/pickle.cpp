#include "data/pickle.hpp"

#include <algorithm>
#include <deque>
#include <map>

#include "core/error.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

constexpr std::size_t most_pickled_values = 2'000'000;

/// A call is kept as a note of what would be called: its items are the name, the arguments, the state.
struct Pickled {
  enum class Kind : std::uint8_t { other, number, text, name, sequence, dict, call };

  Kind kind = Kind::other;
  std::int64_t number = 0;
  std::string_view text = {};
  std::vector<Pickled*> items = {};
};

/// The binary instructions that protocols 2 to 4 use for CIFAR's files.
class Unpickler {
 public:
  Unpickler(std::string_view bytes, const std::string& place) : rest_(bytes), place_(place) {}

  const Pickled& run() {
    for (char code = 0; (code = take(1)[0]) != '.';) {
      if (++instructions_ > 2 * most_pickled_values) refuse("more instructions than the limit");
      if (!push_value(code) && !push_container(code) && !keep_books(code)) {
        refuse(fmt::format("the instruction 0x{:02x}", static_cast<unsigned char>(code)));
      }
    }
    return *pop();
  }

  [[noreturn]] void refuse(const std::string& found) const {
    throw InputError(
        "{}: not a CIFAR pickle: it has {}; use the binary version, which scripts/fetch-data downloads",
        place_, found);
  }

 private:
  using Kind = Pickled::Kind;

  bool push_value(char code) {
    switch (code) {
      case 'K':
        return push({Kind::number, whole(1)});
      case 'M':
        return push({Kind::number, whole(2)});
      case 'J':
        return push({Kind::number, static_cast<std::int32_t>(whole(4))});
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

  bool push_container(char code) {
    switch (code) {
      case '}':
        return push({Kind::dict});
      case ']':
      case ')':
        return push({Kind::sequence});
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
      case '\x94':
        memo_.emplace(std::ssize(memo_), top());
        break;
      case 'h':
      case 'j': {
        const auto found = memo_.find(whole(code == 'h' ? 1 : 4));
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
    const bool rebuilds =
        name == "_reconstruct" && (module == "numpy.core.multiarray" || module == "numpy._core.multiarray");
    if (!rebuilds && (module != "numpy" || (name != "ndarray" && name != "dtype"))) {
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

  std::int64_t whole(std::size_t bytes) {
    std::int64_t value = 0;
    for (std::int64_t unit = 1; const char byte : take(bytes))
      value += static_cast<unsigned char>(byte) * std::exchange(unit, unit * 256);
    return value;
  }

  bool push(Pickled value) {
    if (values_.size() == most_pickled_values) refuse("more values than the limit");
    stack_.push_back(&values_.emplace_back(std::move(value)));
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
  std::size_t instructions_ = 0;
  std::deque<Pickled> values_;
  std::vector<Pickled*> stack_;
  std::vector<std::size_t> marks_;
  std::map<std::int64_t, Pickled*> memo_;
};

const Pickled& pickled_item(const Pickled& value, std::size_t index) {
  static const Pickled nothing;
  return index < value.items.size() ? *value.items[index] : nothing;
}

}  // namespace

PickledBatch parse_pickled_batch(std::string_view bytes, std::string_view labels_key,
                                 const std::string& place) {
  Unpickler unpickler(bytes, place);
  const Pickled& batch = unpickler.run();
  const auto entry = [&](std::string_view key) -> const Pickled& {
    for (std::size_t at = 0; batch.kind == Pickled::Kind::dict && at + 1 < batch.items.size(); at += 2) {
      if (batch.items[at]->text == key) return *batch.items[at + 1];
    }
    unpickler.refuse(fmt::format("no '{}'", key));
  };

  // An array's state is (version, shape, dtype, is column-major, bytes).
  const Pickled& state = pickled_item(entry("data"), 2);
  const Pickled& shape = pickled_item(state, 1);
  const std::string_view dtype = pickled_item(pickled_item(pickled_item(state, 2), 1), 0).text;
  if (dtype != "u1" || shape.items.size() != 2 || shape.items[1]->number != 3072 ||
      pickled_item(state, 3).number != 0) {
    unpickler.refuse("data that is not rows of 3072 bytes");
  }
  PickledBatch result{pickled_item(state, 4).text, {}};
  for (const Pickled* label : entry(labels_key).items) {
    if (label->kind != Pickled::Kind::number) unpickler.refuse("labels that are not a list of whole numbers");
    result.labels.push_back(label->number);
  }
  return result;
}

}  // namespace lockstep
