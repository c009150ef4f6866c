// What --help says of the analyzer, and of each command.

#include <algorithm>
#include <array>

#include "analyzer/commands/command.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

struct Question {
  std::string_view text;
  Names commands;  ///< The one to begin with comes first.
};

std::vector<Question> users_questions() {
  return {{"Which setting is fastest, and how does it scale?", {"choose", "speedup", "runs", "epochs"}},
          {"Is this cluster good?", {"links", "collectives"}},
          {"Did last night get slower?", {"history", "compare"}},
          {"Why is my job slow?", {"explain", "workers", "shares", "kernels"}},
          {"What went wrong?", {"diagnose"}},
          {"How should I run it, and what will it cost?", {"plan", "predict"}},
          {"To share an answer:", {"report", "plot", "trace", "export"}}};
}

struct ColumnNote {
  std::string_view commands;
  std::string_view names;
  std::string_view meaning;
};

constexpr std::array column_notes = {
#define COLUMN(commands, names, meaning) ColumnNote{commands, names, meaning},
#include "analyzer/commands/columns.def"
#undef COLUMN
};

Names columns_of_command(const std::string& command) {
  Names lines;
  for (const ColumnNote& note : column_notes) {
    if (std::ranges::count(split(note.commands, ' '), command) > 0)
      lines.push_back(fmt::format("{}: {}", join(split(note.names, ' ')), note.meaning));
  }
  return lines;
}

}  // namespace

Usage overall_usage(const std::vector<AnalyzerCommand>& commands) {
  std::string summary = "Reads " + readable_formats() +
                        ".\nA PATH is a file, or a folder to search. `analyzer COMMAND --help` gives a "
                        "command's options and columns.";
  for (const auto& [question, names] : users_questions()) {
    summary += fmt::format("\n\n{}", question);
    for (const std::string& name : names)
      summary += fmt::format("\n  {:<12} {}", name, find_named(commands, name, "command").summary);
  }
  return {"analyzer COMMAND PATH... [OPTION]...",
          summary,
          {},
          {"analyzer explain traces", "analyzer diagnose slurm-1234.out",
           "analyzer report results --output report.html"}};
}

Usage usage_of(const AnalyzerCommand& command) {
  return {fmt::format("analyzer {} PATH... [OPTION]...", command.name), command.summary,
          with_flags(command.flags, {"where", "op", "layout", "strict"}), command.examples,
          columns_of_command(command.name)};
}

}  // namespace lockstep
