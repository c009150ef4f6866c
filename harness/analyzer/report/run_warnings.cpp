#include "analyzer/report/run_warnings.hpp"

#include <algorithm>
#include <set>

#include "analyzer/report/labels.hpp"
#include "analyzer/report/wording.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

constexpr std::size_t most_named = 3;

/// Where the warnings of one name were met.
struct Sightings {
  const Warning* first = nullptr;
  std::map<std::string, Names> paths_by_text = {};
};

struct WarningLine {
  std::string_view action;
  Names paths;
  std::string text;
};

/// Warnings of the same runs that call for the same action share a line.
void add_lines_of(const Sightings& kind, std::vector<WarningLine>& lines) {
  const std::string_view action = kind.first->action();
  const auto add = [&](const std::string& text, const Names& paths) {
    const std::string named = kind.first->name + ": " + text;
    const auto alike = std::ranges::find_if(
        lines, [&](const WarningLine& line) { return line.action == action && line.paths == paths; });
    if (alike == lines.end() || action.empty()) return lines.push_back({action, paths, named});
    alike->text += ". Also " + named;
  };
  std::vector<std::pair<std::string, Names>> texts(kind.paths_by_text.begin(), kind.paths_by_text.end());
  std::ranges::stable_sort(texts, std::greater(), [](const auto& each) { return each.second.size(); });
  Names others;
  for (std::size_t at = 0; at < texts.size(); ++at) {
    const auto& [text, paths] = texts[at];
    if (at < most_named) {
      add(text, paths);
    } else {
      others.insert(others.end(), paths.begin(), paths.end());
    }
  }
  if (!others.empty()) add("more runs have this warning, with other details", others);
}

}  // namespace

void name_runs_left_out(Table& table, const RunList& runs) {
  const RunList unfinished =
      runs_where(runs, [](const Run& run) { return !run.complete() && !is_superseded(run); });
  if (!table.lead.empty() && !unfinished.empty()) {
    const Run& largest = *std::ranges::max(unfinished, {}, &Run::workers);
    const RunList named = runs_where(runs, [](const Run& run) { return !never_started(run); });
    table.answer(fmt::format("{} did not finish and {} left out{} {}.",
                             count_of(std::ssize(unfinished), "run"), unfinished.size() == 1 ? "is" : "are",
                             unfinished.size() == 1 ? ":" : ", among them", Labels(named).text(largest)));
  }
  for (const Run* run : runs) {
    if (is_superseded(*run) && run->disturbed) {
      table.warn(fmt::format("{} is left out: other processes disturbed it", run->path));
    } else if (is_superseded(*run)) {
      table.warn(fmt::format("{} is left out: the case was run again, as {}", run->path,
                             run->attempt.superseded_by));
    } else if (run->is<TrainingLog>()) {
      table.warn(run->path + " is left out: a log does not time the phases");
    } else if (!run->complete()) {
      table.warn(fmt::format("{} is left out: its status is {}", run->path, name_of(run->status)));
    }
  }
}

std::string name_some(const Names& names) {
  return names.size() > most_named ? fmt::format("{}, and {} more", names.front(), names.size() - 1)
                                   : join(names);
}

void add_validity_warnings(Table& table, const RunList& runs, const RunList& warned_of) {
  std::map<std::string, Sightings> kinds;
  for (const Run* run : runs) {
    for (const Warning& warning : run->warnings) {
      Sightings& kind = kinds.try_emplace(warning.name, Sightings{&warning}).first->second;
      kind.paths_by_text[warning.text].push_back(run->path);
    }
  }
  for (const Run* run : warned_of) {
    for (const Warning& warning : run->warnings) kinds.erase(warning.name);
  }
  Names distortions;
  for (const Flaw flaw : {Flaw::debug, Flaw::injected, Flaw::launch_bound, Flaw::oversubscribed,
                          Flaw::rehearsal, Flaw::wrong_values}) {
    if (const auto kind = kinds.find(std::string(name_of(flaw))); kind != kinds.end())
      distortions.push_back(kind->second.first->words());
  }
  if (!table.lead.empty() && !distortions.empty())
    table.answer(fmt::format("Take care: {} had {}; see the warnings.",
                             runs.size() == 1 ? "the run" : "runs here", listed(distortions, "and")));
  std::vector<WarningLine> lines;
  for (const auto& [name, kind] : kinds) add_lines_of(kind, lines);
  for (const WarningLine& line : lines)
    table.warn(line.text + (line.paths.size() == runs.size() ? "" : " [" + name_some(line.paths) + "]"));
}

std::string warning_names(const RunList& runs) {
  std::set<std::string> names;
  for (const Run* run : runs) {
    for (const Warning& warning : run->warnings) names.insert(warning.name);
  }
  return join({names.begin(), names.end()}, " ");
}

std::string warnings_in_words(const RunList& runs) {
  std::map<std::string, const Warning*> by_name;
  for (const Run* run : runs) {
    for (const Warning& warning : run->warnings) by_name.emplace(warning.name, &warning);
  }
  Names words;
  for (const auto& [name, warning] : by_name) words.push_back(warning->words());
  return join(words);
}

}  // namespace lockstep
