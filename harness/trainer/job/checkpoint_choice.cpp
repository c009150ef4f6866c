#include "trainer/job/checkpoint_choice.hpp"

#include <algorithm>
#include <map>

#include "core/text.hpp"
#include "record/archive.hpp"
#include "record/key_roles.hpp"
#include "trainer/config/keys.hpp"
#include "trainer/workloads/language/language.hpp"
#include "trainer/workloads/language/sizes.hpp"

namespace lockstep {
namespace {

bool was_sharded(const Json& recorded) { return !text_at(recorded, "sharding.mode").empty(); }

/// One key that differs, for each kind that has one. A key that a later release added is absent from an older
/// checkpoint, and counts as its default. On other workers the batch may change, so that the global one can
/// stay.
std::map<OnResume, std::string> changed_keys(const Json& recorded, const Config& config,
                                             bool other_workers = false) {
  std::map<OnResume, std::string> changed;
  const Json saved = with_all_defaults(recorded);
  const Json given = with_all_defaults(flatten(config));
  for (const auto& [key, value] : given.items()) {
    if (!saved.contains(key) || saved[key] == value) continue;
    OnResume kind = roles_of(key).on_resume;
    // Unset, it is the model's own length, which the checkpoint's config may have spelt out.
    if (key == "train.sequence_length" && value.is_null() && is_language_model(config) &&
        saved[key] == language_sizes(config).sequence_length)
      continue;
    // A model's file may move to another folder, but must keep its name.
    if (key == "model" && fs::path(as_text(value)).filename() != fs::path(text_at(saved, key)).filename())
      kind = OnResume::fixed;
    if (key == "sharding.mode" && was_sharded(recorded) != config.sharding.shards()) kind = OnResume::fixed;
    if (other_workers && (key == "train.batch_size" || key == "train.accumulate")) kind = OnResume::moved;
    changed.emplace(kind, key);
  }
  return changed;
}

Json read_manifest(const Layout& layout) {
  const Members members(layout.checkpoint());
  Json manifest = parse_json(members.read(checkpoint_manifest_name), members.place(checkpoint_manifest_name));
  check_format_version(number_at(manifest, "format_version").value_or(0), layout.checkpoint().string());
  manifest.update({{"repeat", layout.repeat}, {"label", layout.label}, {"superseded", false}});
  return manifest;
}

/// The checkpoints in one repeat's folder that have its back end, on any number of workers.
std::vector<Layout> on_any_workers(const Layout& repeat) {
  const std::string backend = repeat.label.substr(0, repeat.label.rfind('-') + 1);
  std::vector<Layout> found;
  for (const fs::path& file : list_folder(repeat.folder())) {
    const std::string name = file.stem();
    const Layout other{repeat.output, backend + name.substr(name.rfind('-') + 1), repeat.repeat};
    if (other.checkpoint() == file) found.push_back(other);
  }
  return found;
}

}  // namespace

Json CheckpointChoice::best_here() const {
  std::vector<Json> manifests;
  for (const Layout& repeat : layout.repeats()) {
    if (!fs::is_directory(repeat.folder())) continue;
    for (const Layout& found : on_any_workers(repeat)) {
      if (found.label != layout.label && !config.sharding.shards()) continue;
      Json manifest = read_manifest(found);
      if (found.label == layout.label || was_sharded(member(manifest, "config")))
        manifests.push_back(std::move(manifest));
    }
  }
  Json best;
  for (Json& manifest : manifests) {
    // A run that was itself resumed after the other had branched off has not been left behind.
    manifest["superseded"] = std::ranges::any_of(manifests, [&](const Json& later) {
      const Json& ancestors = member(later, "ancestors");
      return std::find(ancestors.begin(), ancestors.end(), member(manifest, "run_id")) != ancestors.end() &&
             number_at(later, "unix_s") > number_at(manifest, "unix_s");
    });
    if (preference_for(best) < preference_for(manifest)) best = manifest;
  }
  return best;
}

Json CheckpointChoice::preference_for(const Json& manifest) const {
  if (manifest.is_null()) return {};
  const auto changed = changed_keys(member(manifest, "config"), config, workers_of(manifest) != workers);
  return {!changed.contains(OnResume::fixed),
          manifest.at("superseded") == false,
          !reshards(manifest),
          !changed.contains(OnResume::moved),
          !changed.contains(OnResume::new_end),
          !changed.contains(OnResume::new_output),
          number_at(manifest, "unix_s").value_or(0)};
}

bool CheckpointChoice::reshards(const Json& manifest) const {
  const Json& saved = member(manifest, "config");
  if (!was_sharded(saved)) return false;
  const std::optional<double> group_size = config.sharding.group_size;
  return workers_of(manifest) != workers || text_at(saved, "sharding.mode") != config.sharding.mode ||
         number_at(saved, "sharding.group_size") != group_size;
}

void CheckpointChoice::check_same_training(const Json& manifest, const std::string& place) const {
  const Json& saved = member(manifest, "config");
  const auto changed = changed_keys(saved, config, workers_of(manifest) != workers);
  if (!changed.contains(OnResume::fixed)) return;
  const std::string& key = changed.at(OnResume::fixed);
  throw config.error(key, fmt::format("is {}, but {} was written with {}; a resumed run keeps its settings",
                                      dump_json(with_all_defaults(flatten(config))[key]), place,
                                      dump_json(member(with_all_defaults(saved), key))));
}

bool is_same_request(const Json& done, const Config& config) {
  auto changed = changed_keys(done, config);
  changed.erase(OnResume::free);
  return changed.empty();
}

}  // namespace lockstep
