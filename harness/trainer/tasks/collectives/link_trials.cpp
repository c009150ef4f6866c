#include "trainer/tasks/collectives/link_trials.hpp"

#include <unistd.h>

#include <set>

#include "catalog/backends.hpp"
#include "core/text.hpp"
#include "record/collective_test.hpp"
#include "trainer/comm/gloo.hpp"
#include "trainer/launch/cards.hpp"
#include "trainer/launch/link_rate.hpp"
#include "trainer/tasks/collectives/link_timing.hpp"

namespace lockstep {
namespace {

constexpr double connect_limit_s = 5;

/// Gloo uses the one interface that it is given, so we take each in turn. NCCL takes the card that is
/// nearest to a rank's GPU, and MPI whichever it likes, so with them we take each rank and see what it used.
class LinkTrials {
 public:
  LinkTrials(const TaskContext& task, TrialLog& log)
      : task_(task),
        log_(log),
        session_(task.session),
        rank_(task.session.rank()),
        across_hosts_(std::ranges::count(task.rank_hardware, task.rank_hardware[0].host_id,
                                         &RankHardware::host_id) < session_.size()),
        chooses_cards_(across_hosts_ && task.config.backend == "gloo") {
    if (across_hosts_) find_cards();
  }

  std::optional<Stop> run() {
    std::size_t most_cards = 1;
    for (const std::vector<Interface>& cards : choices_) most_cards = std::max(most_cards, cards.size());
    const auto rounds = link_rounds(task_.rank_hardware, most_cards, task_.config.collectives.all_pairs);
    if (!rounds.empty()) task_.say(fmt::format("the links, in {}", count_of(std::ssize(rounds), "round")));
    for (const std::vector<LinkTurn>& round : rounds) {
      if (auto stop = log_.stop()) return stop;
      session_.barrier();
      const Store store = session_.fresh_store();
      for (const LinkTurn& turn : round) {
        if (rank_ != turn.first && rank_ != turn.second) continue;
        take_turn(turn, LinkEnd(store, turn, rank_));
        task_.journal.event("pairing", {{"peer", nullptr}});
      }
      log_.advance(3 * session_.size());
    }
    if (across_hosts_) record_cards();
    session_.agree([&] {
      if (!wrong_message_.empty())
        throw RunError("{}; check the network and the hosts' memory", wrong_message_);
    });
    return std::nullopt;
  }

 private:
  void find_cards() {
    std::vector<Interface> own = usable_cards(session_.interface(), list_interfaces());
    // An address that another host has too, such as docker0's, is no card's.
    Json addresses = Json::array();
    for (const Interface& card : own) addresses.push_back(card.address);
    const std::vector<Json> everyones = session_.all_gather(addresses);
    for (std::size_t rank = 0; rank < everyones.size(); ++rank) {
      if (task_.rank_hardware[rank].host_id == task_.rank_hardware[rank_].host_id) continue;
      std::erase_if(own, [&](const Interface& card) {
        return card.name != session_.interface().name &&
               std::ranges::count(everyones[rank], Json(card.address)) > 0;
      });
    }
    counted_ = names_of(own);
    expected_ = task_.group.cards();
    if (chooses_cards_) {
      share_choices(own);
    } else {
      const Names ports = rdma_ports();
      if (expected_.empty()) expected_ = ports;
      counted_.insert(counted_.end(), ports.begin(), ports.end());
    }
    if (expected_.empty()) expected_ = counted_;
    if (const Names& named = task_.config.collectives.cards; !named.empty()) expected_ = named;
    record_cards();  // Now too, since unequal MTUs can make the test hang.
  }

  /// A user who has named interfaces gets those only.
  void share_choices(const std::vector<Interface>& own) {
    const std::string& key = task_.config.interface;
    Names named = task_.config.collectives.cards;
    session_.agree([&] {
      if (!named.empty() && std::ranges::count(named, session_.interface().name) == 0)
        throw task_.config.error(
            "collectives.cards",
            fmt::format("lacks {}, which Gloo's collectives use; set 'interface' to one of these cards",
                        session_.interface().name));
    });
    if (named.empty())
      named = split(key.empty() ? process_variable("GLOO_SOCKET_IFNAME").value_or("") : key, ',');
    Json offered = Json::array();
    for (const Interface& card : own) {
      if (named.empty() || std::ranges::count(named, card.name) > 0)
        offered.push_back({card.name, card.address, card.prefix_bits});
    }
    for (const Json& cards : session_.all_gather(offered)) {
      choices_.emplace_back();
      for (const Json& card : cards) choices_.back().push_back({card[0], card[1], card[2]});
    }
  }

  void take_turn(const LinkTurn& turn, LinkEnd end) {
    if (backend_named(task_.config.backend).needs_gpus)
      return measure(end, task_.group, task_.device, end.peer, "");
    // Host tensors from here on, since staging a GPU's would hide the card's own rate.
    if (!chooses_cards_) return measure(end, task_.host, cpu_, end.peer, "");
    const std::vector<CardPair> pairs = pair_cards(choices_[turn.first], choices_[turn.second]);
    if (turn.ranks_met_before && turn.pass >= pairs.size()) return;
    const std::size_t chosen = turn.pass % pairs.size();
    if (chosen == 0) return measure(end, task_.host, cpu_, end.peer, session_.interface().name);

    auto [own, theirs] = pairs[chosen];
    if (end.place == 1) std::swap(own, theirs);
    if (!connects(end, own, theirs)) return;
    Communicator pair(make_gloo_pair(session_, end.store, end.place, own), cpu_, end.place, 2,
                      &session_.watchdog());
    measure(end, pair, cpu_, 1 - end.place, own.name);
  }

  /// Gloo would wait on a dead card until the whole job times out, so both ends first try a plain connection.
  bool connects(LinkEnd& end, const Interface& own, const Interface& theirs) {
    // The kernel routes by destination, and so may send through another card than the one we mean to test.
    const bool routed = route_to(theirs.address).value_or(Interface()).name == own.name;
    if (end.trade(routed ? "yes" : "no") != "yes" || !routed) return false;

    const Listener listener = listen_on(false, 0);
    const int port = std::stoi(end.trade(std::to_string(listener.port)));
    const std::string own_problem = try_connecting(theirs.address, port, connect_limit_s);
    const std::string their_problem = end.trade(own_problem);
    close(listener.descriptor);
    if (own_problem.empty() && their_problem.empty()) return true;
    if (!own.shares_subnet(theirs.address)) return false;
    tested_.insert(own.name);  // It was tested, and failed.
    if (end.place == 0) {
      task_.journal.event("dead_link", {{"rank", rank_},
                                        {"peer", end.peer},
                                        {"card", own.name},
                                        {"peer_card", theirs.name},
                                        {"error", own_problem.empty() ? their_problem : own_problem}});
    }
    return false;
  }

  /// `other` is the peer's rank in `group`, and `meant` the card that the group was given, if any.
  void measure(LinkEnd& end, Communicator& group, Device& device, int other, const std::string& meant) {
    // If the link stalls, this is what names it.
    task_.journal.event("pairing", {{"peer", end.peer},
                                    {"card", or_null(meant)},
                                    {"peer_card", or_null(end.trade(meant))},
                                    {"at_s", task_.now_s()}});
    const Traffic before = card_traffic(counted_);
    const LinkTimes times = time_link(end, group, device, other, task_.config.collectives);
    const Names busy = busy_cards(before, card_traffic(counted_), times.carried_bytes, meant);
    const std::string card = join(note_cards(group.cards_to(other), busy, meant), "+");
    const std::string peer_card = end.trade(card);

    const auto record = [&](int kind, const Transfers& transfers) {
      log_.record(3 * rank_ + kind,
                  {{"kind", "link"},
                   {"op", "exchange"},
                   {"bytes", transfers.bytes},
                   {"rank", rank_},
                   {"peer", end.peer},
                   {"card", or_null(card)},
                   {"peer_card", or_null(peer_card)},
                   {"wrong_values", transfers.wrong_values}},
                  transfers.seconds);
    };
    if (end.place == 0) record(0, {1, times.round_trips_s});
    record(1 + end.place, times.from.at(end.place));
    if (!times.from.at(end.place).wrong_values) return;
    wrong_message_ = fmt::format("a message to rank {} on {} arrived with wrong values", end.peer,
                                 task_.rank_hardware[end.peer].host);
    task_.warn(Flaw::wrong_values, wrong_message_);
  }

  /// The cards that a link used: by the back end's word, else by the cards' counters, else as was meant.
  Names note_cards(const Names& told, const Names& busy, const std::string& meant) {
    const auto is_ours = [&](const std::string& card) { return std::ranges::count(expected_, card) > 0; };
    Names used = !told.empty() && std::ranges::all_of(told, is_ours) ? told : busy;
    if (used.empty() && !meant.empty()) used = {meant};
    tested_.insert(used.begin(), used.end());
    knows_cards_used_ = knows_cards_used_ && !used.empty();
    return used.empty() ? told : used;
  }

  void record_cards() {
    // A card that flaps may have been rated during a drop.
    for (const std::string& card : expected_) {
      if (Json now = card_details(card); number_at(now, "gbps") >= number_at(details_[card], "gbps"))
        details_[card] = std::move(now);
    }
    task_.journal.event(
        "cards",
        {{"cards", expected_}, {"tested", tested_}, {"known", knows_cards_used_}, {"details", details_}});
  }

  const TaskContext& task_;
  TrialLog& log_;
  Session& session_;
  int rank_;
  bool across_hosts_;
  bool chooses_cards_;
  Device cpu_;
  Names counted_;                                ///< This host's cards whose counters are read.
  std::vector<std::vector<Interface>> choices_;  ///< The interfaces that Gloo may be given, by rank.
  Names expected_;                               ///< This host's cards that should be tested.
  Json details_ = Json::object();
  std::set<std::string> tested_;
  bool knows_cards_used_ = true;
  std::string wrong_message_;
};

}  // namespace

std::optional<Stop> run_link_trials(const TaskContext& task, TrialLog& log) {
  return LinkTrials(task, log).run();
}

}  // namespace lockstep
