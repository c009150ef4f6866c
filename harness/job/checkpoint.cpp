#include "job/checkpoint.hpp"

#include <set>

#include "archive/archive.hpp"
#include "comm/transfer.hpp"
#include "config/keys.hpp"

namespace lockstep {
namespace {

constexpr const char* shared_member = "shared.safetensors";
constexpr std::size_t state_limit = std::size_t{1} << 38;

std::string rank_member(int rank, const char* extension) {
  return fmt::format("ranks/{}.{}", rank, extension);
}

Json newest_checkpoint(const Layout& layout) {
  Json newest;
  for (const Layout& repeat : layout.repeats()) {
    if (!fs::exists(repeat.checkpoint())) continue;
    const Members members(repeat.checkpoint());
    Json manifest =
        parse_json(members.read(checkpoint_manifest_name), members.place(checkpoint_manifest_name));
    check_format_version(number_at(manifest, "format_version").value_or(0), repeat.checkpoint().string());
    if (number_at(manifest, "unix_s") <= number_at(newest, "unix_s")) continue;
    newest = std::move(manifest);
    newest["repeat"] = repeat.repeat;
  }
  return newest;
}

/// A key that a later release added is absent from the checkpoint, and is let through.
void check_same_training(const Json& saved, const Config& config, const std::string& place) {
  static const std::set<std::string> free = {"name",
                                             "tags",
                                             "model",
                                             "timeout_s",
                                             "interface",
                                             "cost_per_hour",
                                             "save_weights",
                                             "data.path",
                                             "train.epochs",
                                             "train.max_steps",
                                             "train.max_samples",
                                             "train.target_accuracy",
                                             "checkpoint.every_epochs"};
  const Json given = flatten(config);
  for (const auto& [key, value] : given.items()) {
    const bool same_file =
        key != "model" || fs::path(as_text(value)).filename() == fs::path(text_at(saved, key)).filename();
    if (same_file && (free.contains(key) || !saved.contains(key) || saved[key] == value)) continue;
    throw config.error(key, fmt::format("is {}, but {} was written with {}; a resumed run keeps its settings",
                                        dump_json(value), place, dump_json(member(saved, key))));
  }
}

}  // namespace

void save_checkpoint(const Rig& rig, const Layout& layout, const std::string& run_id,
                     const Snapshot& snapshot) {
  rig.journal.flush();
  const std::string journal = read_file(layout.journal(rig.session.rank(), run_id), state_limit);
  const std::vector<Json> times = rig.session.share(rig.now_s());
  const std::string turn = rig.session.fresh_word();
  if (rig.session.rank() == 0) {
    ZipWriter zip(layout.checkpoint());
    zip.add_text(checkpoint_manifest_name, dump_json({{"format_version", format_version},
                                                      {"run_id", run_id},
                                                      {"unix_s", unix_seconds()},
                                                      {"times_s", times},
                                                      {"position", snapshot.position},
                                                      {"config", flatten(rig.config)}},
                                                     1));
    zip.add_binary(shared_member, snapshot.shared);
    for (int rank = 0; rank < rig.session.size(); ++rank) {
      rig.session.announce(turn + std::to_string(rank));
      zip.add_binary(rank_member(rank, "safetensors"),
                     rank == 0 ? snapshot.own : receive_bytes(rig.host, rank));
      zip.add_binary(rank_member(rank, "lsj"), rank == 0 ? journal : receive_bytes(rig.host, rank));
    }
    zip.commit();
  } else {
    rig.session.await(turn + std::to_string(rig.session.rank()));
    send_bytes(rig.host, 0, snapshot.own);
    send_bytes(rig.host, 0, journal);
  }
  rig.session.share({});
}

Resumption fetch_checkpoint(Session& session, Communicator& host, const Layout& layout,
                            const Config& config) {
  Json own;
  session.agree([&] { own = newest_checkpoint(layout); });
  const std::vector<Json> saved = session.share(member(own, "unix_s"));
  const auto holder = static_cast<int>(std::ranges::max_element(saved) - saved.begin());
  const Json manifest = session.share(session.rank() == holder ? own : Json())[holder];

  Resumption found;
  std::optional<Members> members;
  session.agree([&] {
    if (manifest.is_null()) {
      throw InputError(
          "nothing to resume: no host has {} under {}; give the stopped run's --output, backend and worker "
          "count",
          layout.checkpoint().filename().string(), layout.output.string());
    }
    found.repeat = manifest.at("repeat");
    found.place = Layout{layout.output, layout.label, found.repeat}.checkpoint();
    found.run_id = fs::path(text_at(manifest, "run_id")).filename();
    found.config = manifest.at("config");
    found.time_s = manifest.at("times_s").at(session.rank());
    found.snapshot.position = manifest.at("position");
    check_same_training(found.config, config, found.place);
    if (session.rank() != holder) return;
    // Read once now, so that damage is an error that all ranks share.
    for (const std::string& name : members.emplace(found.place).names()) members->read(name, state_limit);
    found.snapshot.shared = members->read(shared_member, state_limit);
    found.snapshot.own = members->read(rank_member(holder, "safetensors"), state_limit);
    found.journal = members->read(rank_member(holder, "lsj"), state_limit);
  });

  const std::string turn = session.fresh_word();
  if (members) {
    for (int rank = 0; rank < session.size(); ++rank) {
      if (rank == holder) continue;
      session.announce(turn + std::to_string(rank));
      send_bytes(host, rank, found.snapshot.shared);
      for (const char* extension : {"safetensors", "lsj"})
        send_bytes(host, rank, members->read(rank_member(rank, extension), state_limit));
    }
  } else {
    session.await(turn + std::to_string(session.rank()));
    for (std::string* part : {&found.snapshot.shared, &found.snapshot.own, &found.journal})
      *part = receive_bytes(host, holder);
  }
  return found;
}

}  // namespace lockstep
