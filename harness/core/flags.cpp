#include "core/flags.hpp"

#define CXXOPTS_NO_REGEX
#include <cxxopts.hpp>

#include <cstdio>
#include <ranges>
#include <sstream>

#include "core/files.hpp"
#include "core/home.hpp"
#include "core/names.hpp"
#include "core/terminal.hpp"
#include "core/text.hpp"
#include "core/version.hpp"

namespace lockstep {
namespace {

std::vector<Flag> with_standard_flags(std::vector<Flag> flags) {
  flags.push_back({"help", "", "show this text"});
  flags.push_back({"version", "", "show the version"});
  return flags;
}

cxxopts::ParseResult parse_flags(const std::vector<Flag>& flags, const std::vector<std::string>& arguments) {
  cxxopts::Options options("");
  for (const Flag& flag : flags) {
    const std::string names = flag.name == "help" ? "h,help" : flag.name;
    if (flag.value.empty()) {
      options.add_options()(names, flag.help);
    } else {
      options.add_options()(names, flag.help, cxxopts::value<std::string>());
    }
  }
  options.allow_unrecognised_options();
  std::vector<const char*> pointers = {""};
  for (const std::string& argument : arguments) pointers.push_back(argument.c_str());
  try {
    return options.parse(static_cast<int>(pointers.size()), pointers.data());
  } catch (const std::exception& error) {
    throw InputError("{}; see --help", error.what());
  }
}

/// What help calls a flag's value says whether it is a path, so a new flag needs nothing more.
std::string flag_text(const Flag& flag, const std::string& given) {
  if (flag.value == "COMMAND") return expand_home_in_command(given);
  for (const char* kind : {"FILE", "DIR", "PATH", "CONFIG"}) {
    if (flag.value.starts_with(kind)) return expand_home(given);
  }
  return given;
}

double flag_number(const std::string& name, const std::string& text, double lowest, double highest) {
  const auto value = parse_number(text);
  if (!value || *value < lowest || *value > highest) {
    throw InputError("--{} takes a number from {} to {}, not '{}'", name, lowest, highest, text);
  }
  return *value;
}

int flag_count(const std::string& name, const std::string& text, int highest) {
  const auto value = parse_integer(text);
  if (!value || *value < 1 || *value > highest) {
    throw InputError("--{} takes a whole number from 1 to {}, not '{}'", name, highest, text);
  }
  return static_cast<int>(*value);
}

/// Fills in the "..." of 2,4,...,1024 or 10,20,30,...,90: by ratio where that ends at `last`, else by
/// difference.
void continue_series(const std::string& name, std::vector<int>& values, int last) {
  const std::int64_t from = values[values.size() - 2];
  const std::int64_t to = values.back();
  const bool even_steps = values.size() > 2 && to - from == from - values[values.size() - 3];
  for (const bool by_ratio : {true, false}) {
    if (to <= from || (by_ratio && (even_steps || to % from != 0))) continue;
    std::vector<int> longer = values;
    std::int64_t next = to;
    while ((next = by_ratio ? next * (to / from) : next + to - from) < last)
      longer.push_back(static_cast<int>(next));
    if (next != last) continue;
    values = longer;
    return;
  }
  throw InputError("--{}: {},{},... never comes to {}", name, from, to, last);
}

/// Lines of prose flow together. An indented line is an entry of a list, whose text goes on under its second
/// word.
std::string fitted_paragraphs(const std::string& text, std::size_t columns) {
  if (columns == 0) return text + "\n";
  const auto is_prose = [](const std::string& line) { return !line.empty() && line.front() != ' '; };
  Names paragraphs = {};
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    if (paragraphs.empty() || !is_prose(paragraphs.back()) || !is_prose(line)) {
      paragraphs.push_back(line);
    } else {
      paragraphs.back() += " " + line;
    }
  }
  std::string fitted;
  for (const std::string& line : paragraphs) {
    const std::size_t second_word = line.find_first_not_of(' ', line.find(' ', line.find_first_not_of(' ')));
    const std::size_t indent = is_prose(line) || second_word == std::string::npos ? 0 : second_word;
    fitted += wrapped(line.substr(0, indent), line.substr(indent), columns, indent);
  }
  return fitted;
}

}  // namespace

std::string Usage::help() const {
  constexpr std::size_t flag_columns = 26;
  const std::size_t columns = terminal_columns(stdout);
  std::string text = fitted_paragraphs(fmt::format("Usage: {}\n\n{}", synopsis, summary), columns);
  text += "\nOptions:\n";
  for (const Flag& flag : with_standard_flags(flags)) {
    const std::string head = fmt::format("  {:<{}} ", "--" + flag.name + " " + flag.value, flag_columns);
    text += wrapped(head, flag.help + (flag.repeatable ? " (repeatable)" : ""), columns, flag_columns + 3);
  }
  if (!table_columns.empty()) text += "\nColumns:\n";
  for (const std::string& line : table_columns) text += wrapped("  ", line, columns, 4);
  if (!examples.empty()) text += "\nExamples:\n";
  for (const std::string& example : examples)
    text += "  " + join(wrapped_lines(example, columns == 0 ? 0 : columns - 6), " \\\n    ") + "\n";
  return text;
}

Flags::Flags(const Usage& usage, const std::vector<std::string>& arguments) {
  const std::vector<Flag> flags = with_standard_flags(usage.flags);
  const cxxopts::ParseResult result = parse_flags(flags, arguments);
  for (const std::string& word : result.unmatched()) {
    if (word.size() > 1 && word[0] == '-') {
      Names names = names_of(flags);
      for (std::string& name : names) name.insert(0, "--");
      throw InputError("{}", unknown_name("flag", word.substr(0, word.find('=')), names));
    }
    positional_.push_back(expand_home(word));
  }
  for (const cxxopts::KeyValue& given : result.arguments()) {
    const Flag& flag = find_named(flags, given.key(), "flag");
    if (flag.value.empty() && !given.as<bool>()) continue;
    if (has(flag.name) && !flag.repeatable) throw InputError("--{} is given twice; keep one", flag.name);
    if (given.value().starts_with("--")) throw InputError("--{} needs its {}", flag.name, flag.value);
    values_[flag.name].push_back(flag_text(flag, given.value()));
  }
  if (has("version")) answer_ = fmt::format("Lockstep {} ({})\n", version(), commit());
  if (has("help")) answer_ = usage.help();
}

std::string Flags::text(const std::string& name, const std::string& fallback) const {
  return has(name) ? values_.at(name).front() : fallback;
}

std::string Flags::required(const std::string& name) const {
  if (text(name).empty()) throw InputError("--{} is required; see --help", name);
  return text(name);
}

std::vector<std::string> Flags::all(const std::string& name) const {
  return has(name) ? values_.at(name) : std::vector<std::string>();
}

std::vector<std::string> Flags::list(const std::string& name) const {
  std::vector<std::string> items = split(join(all(name), ","), ',');
  if (has(name) && items.empty()) throw InputError("--{} needs at least one value", name);
  return items;
}

std::optional<double> Flags::number(const std::string& name, double lowest, double highest) const {
  if (!has(name)) return std::nullopt;
  return flag_number(name, text(name), lowest, highest);
}

std::optional<int> Flags::count(const std::string& name, int highest) const {
  if (!has(name)) return std::nullopt;
  return flag_count(name, text(name), highest);
}

std::vector<double> Flags::numbers(const std::string& name, double lowest, double highest) const {
  std::vector<double> values;
  for (const std::string& item : list(name)) values.push_back(flag_number(name, item, lowest, highest));
  return values;
}

std::vector<int> Flags::counts(const std::string& name, int highest) const {
  const std::vector<std::string> items = list(name);
  for (const std::string& item : items | std::views::drop(1)) {
    if (item.size() == 3 && item.starts_with('0'))
      throw InputError("--{}: a comma separates two counts, so write thousands without one", name);
  }
  std::vector<int> values;
  bool continues = false;
  for (const std::string& item : list(name)) {
    if (item == "..." && values.size() > 1 && !std::exchange(continues, true)) continue;
    const int count = flag_count(name, item, highest);
    if (std::exchange(continues, false)) continue_series(name, values, count);
    if (std::ranges::count(values, count) == 0) values.push_back(count);
  }
  if (continues) throw InputError("--{}: give the last count after '...'", name);
  return values;
}

void Flags::refuse_positional() const {
  if (!positional_.empty()) throw InputError("unexpected argument '{}'; see --help", positional_.front());
}

bool Flags::print_answer() const {
  if (answer_) fmt::print("{}", *answer_);
  return answer_.has_value();
}

int run_program(const char* name, int argc, char** argv, int (*body)(const std::vector<std::string>&)) {
  try {
    const int status = body({argv + 1, argv + argc});
    if (std::fflush(stdout) != 0) throw RunError("cannot write to standard output: {}", system_message());
    return status;
  } catch (const std::exception& error) {
    const std::string message = fmt::format("{}: error: {}", name, error.what());
    // A message of several lines has been laid out already.
    const bool is_one_line = message.find('\n') == std::string::npos;
    fmt::print(stderr, "{}", wrapped("", message, is_one_line ? terminal_columns(stderr) : 0, 2));
    return status_of(error);
  }
}

}  // namespace lockstep
