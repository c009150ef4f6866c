#include "analyzer/report/run_warnings.hpp"

#include <algorithm>
#include <set>

#include "analyzer/report/labels.hpp"
#include "analyzer/report/wording.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

constexpr std::size_t most_named = 3;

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
  std::map<std::string, std::map<std::string, Names>> kinds;
  for (const Run* run : runs) {
    for (const Warning& warning : run->warnings) kinds[warning.name][warning.text].push_back(run->path);
  }
  for (const Run* run : warned_of) {
    for (const Warning& warning : run->warnings) kinds.erase(warning.name);
  }
  Names distortions;
  for (const Flaw flaw : {Flaw::debug, Flaw::injected, Flaw::launch_bound, Flaw::oversubscribed,
                          Flaw::rehearsal, Flaw::wrong_values}) {
    if (const std::string name(name_of(flaw)); kinds.contains(name))
      distortions.push_back(warning_words(name));
  }
  if (!table.lead.empty() && !distortions.empty())
    table.answer(fmt::format("Take care: {} had {}; see the warnings.",
                             runs.size() == 1 ? "the run" : "runs here", listed(distortions, "and")));
  const auto warn = [&](const std::string& name, const std::string& text, const Names& paths) {
    table.warn(fmt::format("{}: {}{}", name, text,
                           paths.size() == runs.size() ? "" : " [" + name_some(paths) + "]"));
  };
  for (const auto& [name, by_text] : kinds) {
    std::vector<std::pair<std::string, Names>> texts(by_text.begin(), by_text.end());
    std::ranges::stable_sort(texts, std::greater(), [](const auto& each) { return each.second.size(); });
    Names others;
    for (std::size_t at = 0; at < texts.size(); ++at) {
      const auto& [text, paths] = texts[at];
      if (at < most_named) {
        warn(name, text, paths);
      } else {
        others.insert(others.end(), paths.begin(), paths.end());
      }
    }
    if (!others.empty()) warn(name, "more runs have this warning, with other details", others);
  }
}

std::string warning_names(const RunList& runs) {
  std::set<std::string> names;
  for (const Run* run : runs) {
    for (const Warning& warning : run->warnings) names.insert(warning.name);
  }
  return join({names.begin(), names.end()}, " ");
}

std::string warnings_in_words(const RunList& runs) {
  Names words = split(warning_names(runs), ' ');
  std::ranges::transform(words, words.begin(), warning_words);
  return join(words);
}

}  // namespace lockstep
