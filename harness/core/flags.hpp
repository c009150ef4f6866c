#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace lockstep {

struct Flag {
  std::string name;
  std::string
      value;  ///< What help calls its value; empty for a switch. In FILE, DIR and PATH, ~ is expanded.
  std::string help;
  bool repeatable = false;
};

/// What a program or a command accepts. Every one also takes --help and --version.
struct Usage {
  std::string synopsis;
  std::string summary;
  std::vector<Flag> flags;
  std::vector<std::string> examples;
  std::vector<std::string> table_columns = {};  ///< Each with its meaning.

  std::string help() const;
};

/// A parsed command line. An unknown flag is an InputError that names the nearest one.
class Flags {
 public:
  Flags(const Usage& usage, const std::vector<std::string>& arguments);

  bool has(const std::string& name) const { return values_.contains(name); }
  std::string text(const std::string& name, const std::string& fallback = "") const;
  std::string required(const std::string& name) const;

  /// One entry for each time the flag was given.
  std::vector<std::string> all(const std::string& name) const;

  /// The comma-separated items of every occurrence.
  std::vector<std::string> list(const std::string& name) const;

  std::optional<double> number(const std::string& name, double lowest, double highest) const;
  std::optional<int> count(const std::string& name, int highest) const;
  std::vector<double> numbers(const std::string& name, double lowest, double highest) const;
  std::vector<int> counts(const std::string& name, int highest) const;

  const std::vector<std::string>& positional() const { return positional_; }
  void refuse_positional() const;

  /// What to print in place of running, for --help and --version.
  const std::optional<std::string>& answer() const { return answer_; }

  /// Prints that, and returns whether there was any.
  bool print_answer() const;

 private:
  std::map<std::string, std::vector<std::string>> values_;
  std::vector<std::string> positional_;
  std::optional<std::string> answer_;
};

/// Runs a program's body, and turns what it throws into a message and an exit status.
int run_program(const char* name, int argc, char** argv, int (*body)(const std::vector<std::string>&));

}  // namespace lockstep
