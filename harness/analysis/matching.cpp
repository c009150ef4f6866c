#include "analysis/matching.hpp"

#include <set>

#include "core/files.hpp"

namespace lockstep {
namespace {

using KeyOf = std::string (*)(const Run&);

std::string by_suite_name(const Run& run) {
  return text_at(run.facts, "suite").empty() ? "" : text_at(run.facts, "case");
}

/// Less what an upgrade or a move changes, which is what a comparison is about.
std::string by_settings(const Run& run) {
  Json settings = run.settings;
  for (const char* key : {"machine", "commit", "libtorch", "driver", "folder"}) settings.erase(key);
  const std::string file = run.task == "measurements" ? fs::path(run.path).filename().string() : "";
  return dump_json({run.source, run.model, run.backend, run.workers, settings, file,
                    run.source == "sweep" ? member(run.facts, "case") : Json()});
}

std::string by_outline(const Run& run) {
  return dump_json({run.model, run.backend, run.workers, method_name(run)});
}
std::string by_nothing(const Run& /*run*/) { return "any"; }

std::map<std::string, RunList> grouped(const RunList& runs, KeyOf key_of) {
  std::map<std::string, RunList> groups;
  for (const Run* run : runs) groups[key_of(*run)].push_back(run);
  return groups;
}

/// A sweep's record of a launch that left nothing has no settings, and so does not count.
bool is_one_case(const RunList& runs) {
  return grouped(runs_where(
                     runs,
                     [](const Run& run) { return run.source != "sweep" && (run.complete() || run.total_s); }),
                 by_settings)
             .size() <= 1;
}

}  // namespace

std::vector<Match> match_cases(const RunList& target, const RunList& baseline) {
  RunList ours = in_table_order(target);
  RunList theirs = in_table_order(baseline);
  std::vector<Match> matches;
  const auto pair_up = [&](KeyOf key_of) {
    auto others = grouped(theirs, key_of);
    for (const auto& [key, runs] : grouped(ours, key_of)) {
      if (key.empty() || !others.contains(key) ||
          (key_of != by_suite_name && (!is_one_case(runs) || !is_one_case(others[key]))))
        continue;
      matches.push_back({"", runs, others[key]});
      for (RunList* side : {&ours, &theirs})
        std::erase_if(*side, [&](const Run* run) { return key_of(*run) == key; });
    }
  };
  for (const KeyOf key_of : {by_suite_name, by_settings, by_outline}) pair_up(key_of);
  if (matches.empty()) pair_up(by_nothing);
  for (const auto& [key, runs] : grouped(ours, by_settings)) matches.push_back({"", runs, {}});
  for (const auto& [key, runs] : grouped(theirs, by_settings)) matches.push_back({"", {}, runs});

  const auto face = [](const Match& match) {
    return (match.baseline.empty() ? match.target : match.baseline).front();
  };
  std::ranges::stable_sort(matches, {}, [&](const Match& match) {
    return std::tuple(face(match)->model, face(match)->backend, face(match)->workers);
  });
  RunList faces;
  for (const Match& match : matches) faces.push_back(face(match));
  const Labels labels(faces);
  std::set<std::string> names;
  for (Match& match : matches) {
    const Run& run = *face(match);
    std::string name = run.task == "measurements" ? fs::path(run.path).stem().string() : labels.text(run);
    if (!by_suite_name(run).empty()) name = by_suite_name(run);
    match.name = name;
    for (int number = 2; !names.insert(match.name).second; ++number)
      match.name = fmt::format("{} #{}", name, number);
  }
  return matches;
}

}  // namespace lockstep
