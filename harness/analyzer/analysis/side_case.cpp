#include "analyzer/analysis/matching.hpp"

#include "core/files.hpp"
#include "core/text.hpp"
#include "record/collective_test.hpp"

namespace lockstep {
namespace {

Settings compared_setup(const Run& run) {
  Settings settings = without_roles(settings_of(run), {Role::software, Role::label, Role::folder});
  // These two kinds have too few settings to tell their cases apart.
  if (run.is<GivenStatistics>()) settings["file"] = fs::path(run.path).filename();
  if (run.is<LaunchNote>()) settings["case"] = run.attempt.case_name;
  return settings;
}

/// The folder that a sweep gave the run's case: above `repeat-2`, and above the number of a second attempt.
fs::path case_folder(const Run& run) {
  fs::path folder = fs::absolute(run.path).lexically_normal().parent_path();
  if (parse_integer(folder.filename().string())) folder = folder.parent_path();
  return folder.filename().string().starts_with("repeat-") ? folder.parent_path() : folder;
}

}  // namespace

std::string setup_key(const Run& run) { return key_of(compared_setup(run)); }

std::string config_key(const Run& run) {
  Settings settings = without_roles(compared_setup(run), {Role::machine});
  // The checksum of a setting's file has that setting's key with "_id" after it; see differences().
  std::erase_if(settings, [](const auto& setting) { return setting.first.ends_with("_id"); });
  return key_of(settings);
}

std::string outline_key(const Run& run) {
  return dump_json(
      {run.model, run.backend, run.workers, variant_of(run), run.setup.sharding, tested_op(run)});
}

bool reruns_in_place_of(const SideCase& later, const SideCase& earlier) {
  const Run& ours = *later.representative;
  const Run& theirs = *earlier.representative;
  return later.suite_key.empty() && earlier.suite_key.empty() && ours.attempt.swept &&
         ours.started_unix_s > theirs.started_unix_s &&
         std::tie(ours.model, ours.backend, ours.workers) ==
             std::tie(theirs.model, theirs.backend, theirs.workers) &&
         case_folder(ours) == case_folder(theirs);
}

std::pair<std::array<std::size_t, 3>, std::size_t> case_distance(const SideCase& one, const SideCase& other) {
  return {distance_between(*one.representative, *other.representative),
          compared_differences(*one.representative, *other.representative).size()};
}

}  // namespace lockstep
