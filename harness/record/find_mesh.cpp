#include "record/find_mesh.hpp"

#include <algorithm>
#include <numeric>
#include <set>

#include "core/limits.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

/// A loss or a few counts, which any job may reduce in its forward pass.
constexpr double most_scalar_bytes = 64;

/// The ranks along each axis through one rank, in order. Those of an axis that nothing shows are empty.
struct RankAxes {
  std::array<std::vector<int>, axis_names.size()> ranks = {};
  bool has_data_group_of_all = false;
  int previous_stage = MessagePeers::none;
  std::set<int> partners = {};  ///< Of the messages that no named axis accounts for.

  std::vector<int>& along(Axis axis) { return ranks.at(static_cast<std::size_t>(axis)); }
};

struct UnknownLayout {
  std::string why;
};

std::vector<int> members_of(const Run& run, const ProcessGroup& group) {
  std::vector<int> ranks = group.ranks.empty() ? std::vector<int>(run.workers) : group.ranks;
  if (group.ranks.empty()) std::iota(ranks.begin(), ranks.end(), 0);
  std::ranges::sort(ranks);
  return ranks;
}

/// Experts and the context may share their ranks with the data. A tensor or a pipeline cannot.
void offer(RankAxes& axes, Axis axis, const std::vector<int>& ranks) {
  const bool excludes_others = axis == Axis::tensor || axis == Axis::pipeline;
  const bool is_taken = axes.has_data_group_of_all || std::ranges::count(axes.ranks, ranks) > 0;
  if (ranks.size() > 1 && axes.along(axis).empty() && !(excludes_others && is_taken))
    axes.along(axis) = ranks;
}

RankAxes named_axes(const Run& run, const Worker& worker, const std::vector<ProcessGroup>& named) {
  RankAxes axes;
  for (const ProcessGroup& group : named) {
    const std::optional<Axis> axis = axis_named(group.name);
    if (!axis) continue;
    if (group.ranks.empty() && (axis == Axis::replicate || axis == Axis::shard)) {
      axes.has_data_group_of_all = true;
    } else if (const std::vector<int> ranks = members_of(run, group);
               std::ranges::binary_search(ranks, worker.rank)) {
      offer(axes, *axis, ranks);
    }
  }
  return axes;
}

/// The bytes that one group moves in a step. They are NaN in a trace without shapes.
struct GroupTraffic {
  double reduced_in_forward = 0;
  double gathered_in_forward = 0;
  double reduced_later = 0;
  double returned_later =
      0;  ///< In calls of a size that the forward pass reduced, as activations' gradients are.
  double reduced_otherwise = 0;  ///< Later, and in other sizes.
  std::set<double> forward_sizes = {};
  int forward_reductions = 0;
  bool scatters_later = false;
  std::vector<double> routed_in_forward = {};  ///< In each all-to-all.

  void add(const Collective& call, bool in_forward) {
    const bool reduces = call.op == Op::all_reduce || call.op == Op::reduce_scatter;
    if (call.bytes <= most_scalar_bytes) return;
    if (reduces) (in_forward ? reduced_in_forward : reduced_later) += call.bytes;
    if (reduces && in_forward) ++forward_reductions;
    if (reduces && in_forward && !std::isnan(call.bytes)) forward_sizes.insert(call.bytes);
    if (!in_forward && !std::isnan(call.bytes) && forward_sizes.contains(call.bytes)) {
      returned_later += call.bytes;
    } else if (reduces && !in_forward) {
      reduced_otherwise += call.bytes;
    }
    if (call.op == Op::all_gather && in_forward) gathered_in_forward += call.bytes;
    scatters_later = scatters_later || (call.op == Op::reduce_scatter && !in_forward);
    if (call.op == Op::all_to_all && in_forward) routed_in_forward.push_back(call.bytes);
  }

  /// Whether its ranks average all that they train, and so hold the same layers.
  bool averages(const Worker& worker) const {
    constexpr double nearly_all = 0.9;
    return worker.gradient_bytes > 0 && reduced_otherwise >= nearly_all * worker.gradient_bytes;
  }

  /// Around each attention, a split sequence is exchanged there and back, in the queries' size and the keys'.
  bool may_split_sequences() const {
    std::set<double> sizes;
    for (const double bytes : routed_in_forward) sizes.insert(std::isnan(bytes) ? 0 : bytes);
    return routed_in_forward.size() % 2 == 0 && sizes.size() <= 2 && sizes.size() < routed_in_forward.size();
  }

  /// Split layers reduce their activations, then those activations' gradients, and hardly anything else.
  bool splits_layers() const {
    return reduced_in_forward > 0 && 4 * returned_later >= reduced_in_forward &&
           10 * reduced_otherwise <= reduced_in_forward;
  }
  bool may_split_layers(const Worker& worker) const {
    if (std::isnan(reduced_in_forward)) return forward_reductions > 1;
    if (reduced_in_forward > 0 && !(reduced_later > 10 * reduced_in_forward)) return !averages(worker);
    return !scatters_later && reduced_later > 0 && reduced_later <= 2 * gathered_in_forward;
  }
};

/// Every stage but the first has received before it first sends.
void add_messages(const Worker& worker, const std::vector<Collective>& calls, RankAxes& axes) {
  const Collective* first_receive = nullptr;
  double first_send_s = INFINITY;
  for (const Collective& call : calls) {
    const int peer = std::max(call.peers.to, call.peers.from);
    if (call.op != Op::exchange || std::ranges::binary_search(axes.along(Axis::context), peer)) continue;
    axes.partners.insert(peer == worker.rank ? MessagePeers::none : peer);
    if (call.peers.to != MessagePeers::none) {
      first_send_s = std::min(first_send_s, call.start_s);
    } else if (first_receive == nullptr || call.end_s < first_receive->end_s) {
      first_receive = &call;
    }
  }
  if (first_receive != nullptr && first_receive->end_s <= first_send_s)
    axes.previous_stage = first_receive->peers.from;
}

/// False if the rank's step is that of plain data parallelism.
bool add_traffic(const Run& run, const Worker& worker, std::int64_t step, RankAxes& axes) {
  const std::vector<Collective> calls =
      run.timeline().collectives(worker.rank, [step](std::int64_t each) { return each == step; });
  std::map<std::size_t, GroupTraffic> groups;
  for (const Collective& call : calls)
    groups[call.group].add(call,
                           call.issued_in && run.schema.phases[*call.issued_in].pass == ModelPass::forward);
  add_messages(worker, calls, axes);
  bool is_telling = !axes.partners.empty();
  for (const auto& [group, traffic] : groups) {
    if (!traffic.may_split_layers(worker) && traffic.routed_in_forward.empty() && !traffic.scatters_later)
      continue;
    is_telling = true;
    const std::vector<int> ranks = members_of(run, worker.groups.at(group));
    const bool is_named = std::ranges::count(axes.ranks, ranks) > 0;
    const bool knows_group = !run.has(Flaw::unknown_groups);
    if (traffic.may_split_layers(worker) && !is_named && !axes.has_data_group_of_all &&
        axes.along(Axis::tensor).empty()) {
      if (!traffic.splits_layers() || !knows_group)
        throw UnknownLayout{"its forward pass has collectives that may be those of tensor parallelism"};
      offer(axes, Axis::tensor, ranks);
    } else if (knows_group && ranks != axes.along(Axis::tensor) && ranks != axes.along(Axis::context)) {
      // Ranks that hold different experts cannot average all their gradients. Those that split a sequence do.
      const auto averages_among_them = [&](const auto& other) {
        return other.second.averages(worker) &&
               std::ranges::includes(members_of(run, worker.groups.at(other.first)), ranks);
      };
      if (!traffic.routed_in_forward.empty() && axes.along(Axis::expert).empty()) {
        if (traffic.may_split_sequences() &&
            (worker.gradient_bytes == 0 || std::ranges::any_of(groups, averages_among_them)))
          throw UnknownLayout{
              "its forward pass has all-to-alls that may split sequences (cp) or route tokens (ep)"};
        offer(axes, Axis::expert, ranks);
      }
      if (traffic.scatters_later && std::ssize(ranks) < run.workers) offer(axes, Axis::shard, ranks);
    }
  }
  return is_telling;
}

/// The messages give the order of the stages, which need not be that of the ranks.
void chain_stages(std::map<int, RankAxes>& all) {
  std::map<int, int> next;
  for (const auto& [rank, axes] : all) next[axes.previous_stage] = rank;
  for (auto& [first, axes] : all) {
    if (axes.previous_stage != MessagePeers::none) continue;
    std::vector<int> chain = {first};
    while (next.contains(chain.back()) && chain.size() <= all.size()) chain.push_back(next[chain.back()]);
    if (chain.size() < std::max<std::size_t>(2, axes.along(Axis::pipeline).size())) continue;
    for (const int rank : chain) all[rank].along(Axis::pipeline) = chain;
  }
  for (auto& [rank, axes] : all) {
    const std::vector<int>& stages = axes.along(Axis::pipeline);
    for (const int peer : axes.partners) {
      if (peer == MessagePeers::none ? stages.empty() : std::ranges::count(stages, peer) == 0)
        throw UnknownLayout{peer == MessagePeers::none
                                ? "its records do not say whom each message is for"
                                : "its ranks send each other messages that form no pipeline"};
    }
  }
}

std::map<int, RankAxes> axes_of_ranks(const Run& run, const std::vector<std::vector<ProcessGroup>>& named) {
  const Steps steps = run.timeline().steps(run.ranks.front().rank);
  const auto steady = static_cast<std::size_t>(std::ranges::find(steps.warmup, false) - steps.warmup.begin());
  std::map<int, RankAxes> all;
  bool reads_traffic = steps.size() > 0;
  for (std::size_t at = 0; at < run.ranks.size(); ++at) {
    const Worker& worker = run.ranks[at];
    RankAxes& axes = all[worker.rank] = named_axes(run, worker, named.at(at));
    // Where the first rank shows nothing, the others are spared the reading.
    if (reads_traffic)
      reads_traffic =
          add_traffic(run, worker, steps.number[std::min(steady, steps.size() - 1)], axes) || at > 0;
    if (axes.has_data_group_of_all) axes.partners.clear();
  }
  if (!all.begin()->second.has_data_group_of_all) chain_stages(all);
  return all;
}

/// Ranks with one place on the model's axes are told apart along the data's, in their order.
void place_ranks(Run& run, std::map<int, RankAxes> all) {
  constexpr std::array model_axes = {Axis::tensor, Axis::context, Axis::pipeline};
  const auto size_of = [](RankAxes& axes, Axis axis) {
    return std::max(1, static_cast<int>(axes.along(axis).size()));
  };
  const auto unfit = [] { return UnknownLayout{"its ranks' process groups do not fit one mesh"}; };
  Mesh mesh;
  int replicas = run.workers;
  for (const Axis axis : model_axes) {
    mesh[axis] = size_of(all.begin()->second, axis);
    if (replicas % mesh[axis] != 0) throw unfit();
    replicas /= mesh[axis];
  }
  int experts = 1;  // Some stages may have none.
  for (auto& [rank, axes] : all) experts = std::max(experts, size_of(axes, Axis::expert));
  RankAxes& first = all.begin()->second;
  const int shards = first.along(Axis::shard).empty() && !run.setup.sharding.empty()
                         ? replicas
                         : size_of(first, Axis::shard);
  mesh[Axis::expert] = std::gcd(replicas, experts);
  mesh[Axis::shard] = std::gcd(replicas / mesh[Axis::expert], shards);
  mesh[Axis::replicate] = replicas / mesh[Axis::expert] / mesh[Axis::shard];

  std::map<MeshPlace, int> counts;
  std::vector<MeshPlace> places;
  for (auto& [rank, axes] : all) {
    MeshPlace& place = places.emplace_back();
    for (const Axis axis : model_axes) {
      if (size_of(axes, axis) != mesh[axis]) throw unfit();
      place[axis] = static_cast<int>(std::ranges::find(axes.along(axis), rank) - axes.along(axis).begin());
    }
    int replica = counts[place]++;
    if (replica >= replicas) throw unfit();
    for (const Axis axis : {Axis::expert, Axis::shard, Axis::replicate})
      place[axis] = std::exchange(replica, replica / mesh[axis]) % mesh[axis];
  }
  run.schema.mesh = mesh;
  for (std::size_t at = 0; at < places.size(); ++at) run.ranks[at].place = places[at];
}

void place_in_usual_order(Run& run, Mesh mesh) {
  const std::int64_t fixed = std::int64_t{mesh.replica_size()} * mesh[Axis::expert];
  if (run.workers % fixed != 0 ||
      (mesh[Axis::replicate] > 0 && mesh[Axis::replicate] != run.workers / mesh.replica_size()))
    throw InputError(
        "{}: --layout does not fit its {} workers, which must be dp * tp * pp * cp, with ep dividing dp",
        run.path, run.workers);
  mesh[Axis::replicate] = static_cast<int>(run.workers / fixed);
  run.schema.mesh = mesh;
  for (Worker& worker : run.ranks) worker.place = mesh.place_of(worker.rank);
}

}  // namespace

std::optional<Axis> axis_named(std::string_view name) {
  using enum Axis;
  static const std::map<std::string, Axis> axes = {
      {"tp", tensor},           {"tensor", tensor},         {"cp", context},    {"sp", context},
      {"context", context},     {"sequence", context},      {"ep", expert},     {"expert", expert},
      {"pp", pipeline},         {"pipeline", pipeline},     {"fsdp", shard},    {"shard", shard},
      {"dp_shard", shard},      {"dp", replicate},          {"ddp", replicate}, {"data", replicate},
      {"replicate", replicate}, {"dp_replicate", replicate}};
  Names words = split(lower(name), '_');
  std::erase_if(words, [](const std::string& word) {
    return word == "mesh" || word == "model" || word == "parallel" || word == "group";
  });
  const auto found = axes.find(join(words, "_"));
  return found == axes.end() ? std::nullopt : std::optional(found->second);
}

Mesh layout_from_text(std::string_view text) {
  Mesh mesh;
  mesh[Axis::replicate] = 0;
  std::int64_t workers = 1;
  for (const std::string& part : split(text, ',')) {
    const auto [name, value] = split_assignment(part, "--layout");
    const auto* known = std::ranges::find(layout_axes, name, &LayoutAxis::name);
    if (known == layout_axes.end())
      throw InputError("--layout: {}", unknown_name("axis", name, names_of(layout_axes)));
    const std::int64_t size = parse_integer(value).value_or(0);
    if (size >= 1 && size <= limits::workers && known->axis != Axis::expert) workers *= size;
    if (size < 1 || std::max(size, workers) > limits::workers)
      throw InputError("--layout: each size must be a whole number from 1, and their product at most {}",
                       limits::workers);
    mesh[known->axis] = static_cast<int>(size);
  }
  return mesh;
}

void find_mesh(Run& run, const std::vector<std::vector<ProcessGroup>>& named,
               const std::optional<Mesh>& given) {
  if (run.workers < 2) return;
  try {
    if (given) return place_in_usual_order(run, *given);
    if (!run.schema.mesh) place_ranks(run, axes_of_ranks(run, named));
  } catch (const UnknownLayout& unknown) {
    run.warnings.emplace_back(Flaw::unknown_layout,
                              fmt::format("how the ranks divide the job is unknown, since {}; give it with "
                                          "--layout, as in --layout tp=2,pp=4 or --layout dp={}",
                                          unknown.why, run.workers));
  }
}

}  // namespace lockstep
