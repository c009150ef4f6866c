// The dumps of PyTorch's flight recorder: one file for each rank, pickled or as JSON, named after the rank.

#include <simdjson.h>

#include <algorithm>
#include <map>
#include <set>

#include "analyzer/formats/readers.hpp"
#include "core/limits.hpp"
#include "core/text.hpp"
#include "core/unpickler.hpp"

namespace lockstep {
namespace {

constexpr std::size_t dump_bytes = 256 * limits::mebibyte;
constexpr PickleKind dump_pickle{"a whole dump of the flight recorder", {}, 10'000'000};

/// One rank's file.
struct RankDump {
  std::string path;
  std::string job = {};  ///< The file's name, less the rank.
  int rank = 0;
  RankPosition position = {};
  std::map<std::string, std::string> members = {};  ///< By group, as in "[0, 1]". Gloo gives none.
  std::vector<std::int64_t> turns =
      {};  ///< By group, which of the rank's own groups it is, in order of making.
  std::string backend = {};
  std::optional<double> first_unix_s = {};
};

Pickled& from_json(simdjson::dom::element element, PickledValues& storage) {
  if (storage.values.size() == dump_pickle.most_values) throw InputError("it has more values than the limit");
  Pickled& value = storage.values.emplace_back();
  if (element.is_object()) {
    value.kind = Pickled::Kind::dict;
    for (const auto [key, each] : simdjson::dom::object(element)) {
      value.items.push_back(&storage.values.emplace_back(Pickled::Kind::text, 0, key));
      value.items.push_back(&from_json(each, storage));
    }
  } else if (element.is_array()) {
    value.kind = Pickled::Kind::sequence;
    for (const simdjson::dom::element each : simdjson::dom::array(element))
      value.items.push_back(&from_json(each, storage));
  } else if (element.get(value.text) == simdjson::SUCCESS) {
    value.kind = Pickled::Kind::text;
  } else if (element.get(value.number) == simdjson::SUCCESS || element.is_bool()) {
    value.kind = Pickled::Kind::number;
    if (element.is_bool()) value.number = bool(element) ? 1 : 0;
  }
  return value;
}

/// The JSON has some of its numbers as text.
std::int64_t count_in(const Pickled& value) {
  constexpr std::int64_t greatest = 1'000'000'000'000'000;
  const std::int64_t count =
      value.kind == Pickled::Kind::text ? parse_integer(value.text).value_or(0) : value.number;
  return std::clamp<std::int64_t>(count, 0, greatest);
}

std::string short_text(const Pickled& value) { return std::string(value.text.substr(0, 128)); }

/// "1048576 BFloat16 values". Only some collectives take the same input on every rank.
std::string agreed_arguments(std::string_view op, const Pickled& entry) {
  static const std::set<std::string_view> alike = {"all_reduce", "broadcast", "_all_gather_base",
                                                   "_reduce_scatter_base"};
  const Pickled& sizes = entry.at_key("input_sizes");
  if (!alike.contains(op) || sizes.items.size() != 1 || sizes[0].items.size() > limits::nesting) return "";
  double values = 1;
  for (const Pickled* size : sizes[0].items) values *= static_cast<double>(size->number);
  return fmt::format("{:.0f} {} values", values, short_text(entry.at_key("input_dtypes")[0]));
}

/// "send 0->3" and "recv 0<-3" give the places of both ends in their group. Joining makes ranks of them.
void take_peer(IssuedKind& kind) {
  const std::size_t arrow = std::min(kind.op.find("->"), kind.op.find("<-"));
  if (arrow == std::string::npos) return;
  if (const auto peer = parse_integer(kind.op.substr(arrow + 2)); peer >= 0 && peer < limits::workers)
    (kind.op[arrow] == '-' ? kind.peers.to : kind.peers.from) = static_cast<int>(peer.value_or(0));
  kind.op = kind.op.substr(0, kind.op.find(' '));
}

class EntryReader {
 public:
  EntryReader(const Pickled& root, RankDump& dump) : status_(root.at_key("pg_status")), dump_(dump) {}

  void add(const Pickled& entry) {
    using enum IssuedCall::State;
    RankPosition& position = dump_.position;
    const std::string name = short_text(entry.at_key("profiling_name"));
    dump_.backend = name.substr(0, std::min(name.find(':'), std::size_t{8}));
    IssuedKind kind{group_of(entry), name.substr(name.find(':') + 1)};
    if (kind.op == "all_reduce_barrier") kind.op = "barrier";
    take_peer(kind);
    kind.arguments = agreed_arguments(kind.op, entry);
    const bool is_message = kind.is_message() || entry.at_key("is_p2p").number != 0;
    const std::int64_t number =
        std::max(count_in(entry.at_key("collective_seq_id")), count_in(entry.at_key("seq_id")));
    const std::string_view said = entry.at_key("state").text;
    IssuedCall call{.number = is_message ? 0 : number, .state = said == "started" ? started : queued};
    // Gloo retires a call that failed too, and NCCL's kernel may end on the data of another call. Then only
    // the other ranks' counts tell whether it finished.
    const bool is_retired = entry.at_key("retired").number != 0;
    if (is_retired || said == "completed")
      call.state = is_retired && dump_.backend != "gloo" ? finished : issued;
    if (is_message && is_counted_as_done(entry)) call.state = finished;
    const std::tuple batch(kind.group, number, count_in(entry.at_key("p2p_seq_id")));
    // This entry follows the calls of a batch, and has their state.
    if (kind.op == "coalesced" && (batch == batch_ || is_message)) {
      for (std::size_t at = batch_start_; batch == batch_ && at < position.calls.size(); ++at)
        position.calls[at].state = call.state;
      return;
    }
    const auto [known, is_new] = kinds_.try_emplace(kind, position.kinds.size());
    if (is_new) position.kinds.push_back(kind);
    call.kind = known->second;
    position.calls.push_back(call);
    position.groups[kind.group].issued = std::max(position.groups[kind.group].issued, call.number);
    if (std::exchange(batch_, batch) != batch) batch_start_ = position.calls.size() - 1;
    note_time_and_place(entry);
  }

  Names stack() const {
    Names frames;
    for (const Pickled* frame : frames_) {
      if (!add_frame(frames, frame->at_key("filename").text, frame->at_key("line").number,
                     frame->at_key("name").text))
        break;
    }
    return frames;
  }

 private:
  std::size_t group_of(const Pickled& entry) {
    const Pickled& names = entry.at_key("process_group");
    std::vector<CallGroup>& groups = dump_.position.groups;
    const auto [known, is_new] = groups_.try_emplace(short_text(names[0]), groups.size());
    if (!is_new) return known->second;
    groups.push_back({known->first, short_text(names[1])});
    dump_.turns.push_back(entry.at_key("pg_id").number);
    if (groups.size() > limits::workers) throw InputError("it names more than {} groups", limits::workers);
    return known->second;
  }

  /// A message of a batch is never marked as done itself, and a dump may lack the finished batch.
  bool is_counted_as_done(const Pickled& entry) const {
    const Pickled& group = status_.at_key(std::to_string(entry.at_key("pg_id").number));
    const std::int64_t number = count_in(entry.at_key("p2p_seq_id"));
    const std::int64_t done = count_in(group.at_key("last_completed_collective"));
    const bool may_count_collectives = count_in(entry.at_key("collective_seq_id")) >= done;
    return number > 0 && number <= done && !may_count_collectives;
  }

  /// The stack is that of its oldest unfinished call or, without one, of its last.
  void note_time_and_place(const Pickled& entry) {
    RankPosition& position = dump_.position;
    if (const std::int64_t time_ns = entry.at_key("time_created_ns").number; time_ns > 0) {
      position.progress_unix_s = static_cast<double>(time_ns) / 1e9;
      if (!dump_.first_unix_s) dump_.first_unix_s = position.progress_unix_s;
    }
    if (shown_ && position.calls[*shown_].is_pending()) return;
    shown_ = position.calls.size() - 1;
    frames_ = entry.at_key("frames").items;
  }

  const Pickled& status_;
  RankDump& dump_;
  std::map<std::string, std::size_t> groups_;
  std::map<IssuedKind, std::uint32_t> kinds_;
  /// The last call's group and numbers.
  std::tuple<std::size_t, std::int64_t, std::int64_t> batch_ = {0, -1, -1};
  std::size_t batch_start_ = 0;
  std::optional<std::size_t> shown_;
  std::span<Pickled* const> frames_;
};

void take_rank_from_name(RankDump& dump) {
  const std::string name = fs::path(dump.path).filename();
  const std::size_t end = name.find_last_of("0123456789") + 1;
  const std::size_t start = end == 0 ? 0 : name.find_last_not_of("0123456789", end - 1) + 1;
  const std::optional<std::int64_t> rank = parse_integer(name.substr(start, end - start));
  if (!rank || rank >= limits::workers)
    throw InputError("a dump does not say which rank wrote it, so its name must end with that, as in rank_3");
  dump.rank = static_cast<int>(*rank);
  dump.job = name.substr(0, start) + "*" + name.substr(end);
}

/// A pickle begins with its version or its groups, and the JSON with its entries or a library's version.
bool may_be_dump(const std::string& start) {
  const auto has = [&](const char* word) { return start.find(word) != std::string::npos; };
  return (start.starts_with('\x80') || trim(start).starts_with('{')) && !has("traceEvents") &&
         (has("profiling_name") || has("pg_status") || (start.starts_with('\x80') && has("pg_config")));
}

bool read_dump(Candidate& candidate, const ReaderOptions& /*options*/) {
  constexpr std::size_t sniffed_bytes = 1 << 16;
  const std::string start = read_start(candidate.path, sniffed_bytes);
  const bool is_pickle = start.starts_with('\x80');
  if (!may_be_dump(is_pickle ? start : decode_fragment(start))) return false;
  RankDump dump{candidate.path};
  take_rank_from_name(dump);
  std::string bytes = read_file(candidate.path, dump_bytes);
  PickledValues storage;
  simdjson::dom::parser parser;
  simdjson::dom::element json;
  if (!is_pickle) bytes = decode_text(bytes, dump.path);
  if (!is_pickle && parser.parse(bytes).get(json) != simdjson::SUCCESS)
    dump_pickle.refuse(dump.path, "no end, or is damaged");
  const Pickled& root =
      is_pickle ? unpickle(bytes, dump.path, dump_pickle, storage) : from_json(json, storage);
  if (root.at_key("version").text.empty()) dump_pickle.refuse(dump.path, "no version");
  const Pickled& config = root.at_key("pg_config");
  for (std::size_t at = 0; at + 1 < config.items.size(); at += 2) {
    const Pickled& ranks = config[at + 1].at_key("ranks");
    if (ranks.text.size() > 2 && ranks.text.size() < 8 * std::size_t{limits::workers} &&
        at < 2 * limits::schema_items)
      dump.members[short_text(config[at])] = ranks.text;
  }
  EntryReader entries(root, dump);
  for (const Pickled* entry : root.at_key("entries").items) entries.add(*entry);
  dump.position.stack = entries.stack();
  candidate.part = std::move(dump);
  return true;
}

using GroupMembers = std::map<std::string, std::vector<int>>;

GroupMembers listed_members(const std::vector<RankDump*>& dumps) {
  GroupMembers listed;
  for (const RankDump* dump : dumps) {
    for (const auto& [name, text] : dump->members) {
      if (listed.contains(name)) continue;
      for (const std::string& word : split(text.substr(1, text.size() - 2), ',')) {
        if (const auto rank = parse_integer(word); rank >= 0 && rank < limits::workers)
          listed[name].push_back(static_cast<int>(rank.value_or(0)));
      }
    }
  }
  return listed;
}

/// Gloo lists no members, so those of its groups are the ranks that have used them. A group with fewer users
/// than the ones made in the same turn also has the ranks that left no dump, which may come after the last
/// that did.
void add_users_as_members(const std::vector<RankDump*>& dumps, GroupMembers& members, int& workers) {
  GroupMembers users;
  std::map<std::string, std::int64_t> turns;
  std::set<int> missing;
  for (int rank = 0; rank < workers; ++rank) missing.insert(missing.end(), rank);
  for (const RankDump* dump : dumps) {
    missing.erase(dump->rank);
    for (std::size_t at = 0; at < dump->turns.size(); ++at) {
      const std::string& name = dump->position.groups[at].name;
      if (members.contains(name) || name == "0") continue;  // The default group has every rank.
      users[name].push_back(dump->rank);
      turns[name] = dump->turns[at];
    }
  }
  std::map<std::int64_t, std::size_t> sizes;
  for (const auto& [name, ranks] : users) sizes[turns[name]] = std::max(sizes[turns[name]], ranks.size());
  const auto is_short = [&](const auto& group) { return group.second.size() < sizes[turns[group.first]]; };
  const auto has_lone_user = [&](const auto& group) { return is_short(group) && group.second.size() == 1; };
  if (missing.empty() && std::ranges::any_of(users, has_lone_user)) missing.insert(workers++);
  for (auto& group : users) {
    if (!is_short(group) && group.second.size() < dumps.size()) continue;
    std::ranges::copy(missing, std::back_inserter(group.second));
    std::ranges::sort(group.second);
  }
  members.merge(users);
}

Run run_of_dumps(std::vector<RankDump*> dumps) {
  std::ranges::sort(dumps, {}, &RankDump::rank);
  fs::path folder = fs::path(dumps.front()->path).parent_path();
  if (folder != fs::path(dumps.back()->path).parent_path()) folder = folder.parent_path();
  Run run{.path = dumps.size() == 1 || folder.empty() ? dumps.front()->path : folder.string(),
          .source = "flight recorder",
          .kind = FlightDumps(),
          .status = Status::incomplete,
          .stage = Stage::connected,
          .workers = dumps.back()->rank + 1};
  GroupMembers members = listed_members(dumps);
  for (const auto& [name, ranks] : members) run.workers = std::max(run.workers, std::ranges::max(ranks) + 1);
  add_users_as_members(dumps, members, run.workers);
  for (RankDump* dump : dumps) {
    RankPosition& position = dump->position;
    for (CallGroup& group : position.groups) {
      const auto known = members.find(group.name);
      if (known != members.end() && std::ssize(known->second) < run.workers) group.ranks = known->second;
    }
    for (IssuedKind& kind : position.kinds) {
      const std::vector<int>& ranks = position.groups[kind.group].ranks;
      for (int* peer : {&kind.peers.to, &kind.peers.from}) {
        if (*peer >= (ranks.empty() ? run.workers : std::ssize(ranks))) *peer = MessagePeers::none;
        if (*peer != MessagePeers::none && !ranks.empty()) *peer = ranks[*peer];
      }
    }
    if (!dump->backend.empty()) run.backend = dump->backend;
    if (!run.started_unix_s) run.started_unix_s = dump->first_unix_s;
    run.files.push_back(dump->path);
    run.ranks.push_back({.rank = dump->rank, .position = std::move(position)});
  }
  run.attempt.run_id = fs::weakly_canonical(dumps.front()->path);
  return run;
}

/// Each host may have a folder of its own. Two folders with the same rank hold two jobs.
void join_dumps(std::vector<Candidate>& all, const ReaderOptions& /*options*/, Loaded& loaded) {
  std::map<std::tuple<std::string, fs::path, fs::path>, std::vector<RankDump*>> folders;
  for (Candidate& each : all) {
    const fs::path folder = each.path.parent_path();
    if (auto* dump = std::any_cast<RankDump>(&each.part))
      folders[{dump->job, folder.parent_path(), folder}].push_back(dump);
  }
  std::map<std::pair<std::string, fs::path>, std::vector<std::vector<RankDump*>>> siblings;
  for (auto& [key, dumps] : folders)
    siblings[{std::get<0>(key), std::get<1>(key)}].push_back(std::move(dumps));
  for (auto& [key, sets] : siblings) {
    std::vector<RankDump*> joined;
    std::set<int> ranks;
    for (const std::vector<RankDump*>& dumps : sets) {
      for (RankDump* dump : dumps) ranks.insert(joined.emplace_back(dump)->rank);
    }
    for (const std::vector<RankDump*>& dumps : ranks.size() == joined.size() ? decltype(sets){joined} : sets)
      loaded.runs.push_back(run_of_dumps(dumps));
  }
}

}  // namespace

Reader flight_recorder_reader() {
  return {.file = "a flight recorder's dump", .read = read_dump, .join = join_dumps};
}

}  // namespace lockstep
