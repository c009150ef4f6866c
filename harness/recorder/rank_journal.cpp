#include "recorder/rank_journal.hpp"

#include <algorithm>
#include <csignal>

#include "core/error.hpp"
#include "core/text.hpp"
#include "record/secrets.hpp"
#include "trainer/launch/host.hpp"
#include "trainer/launch/launcher.hpp"
#include "trainer/launch/link_rate.hpp"
#include "trainer/launch/network.hpp"

namespace lockstep {
namespace {

SharedFolder folder_for(const Json& opening) {
  const int workers = opening.at("workers");
  return {
      {text_at(opening, "output"), fmt::format("{}-{}", text_at(opening.at("config"), "backend"), workers)},
      opening.at("run_id"),
      opening.at("rank"),
      workers};
}

/// Of the interface that the script was told to use, or else of the one that leads to rank 0.
std::optional<double> script_link_gbps(const std::string& backend) {
  const bool is_nccl = backend == "nccl";
  const Names named =
      split(process_variable(is_nccl ? "NCCL_SOCKET_IFNAME" : "GLOO_SOCKET_IFNAME").value_or(""), ',');
  if (!named.empty()) return link_gbps(named.front(), is_nccl);
  const std::optional<std::string> master =
      resolve_host(process_variable("MASTER_ADDR").value_or("127.0.0.1"));
  const std::optional<Interface> route = master ? route_to(*master) : std::nullopt;
  return route ? link_gbps(route->name, is_nccl) : std::nullopt;
}

RankPosition::Fate fate_at(const Json& finish) {
  using enum RankPosition::Fate;
  if (finish.is_null() || finish.at("status") == "incomplete") return killed;
  if (finish.at("status") == "complete") return finished;
  return finish.at("lost_a_peer") == true ? let_down : failed;
}

}  // namespace

RankJournal::RankJournal(const Json& opening, Watch& watch)
    : folder_(folder_for(opening)),
      claim_(folder_.journal()),
      journal_(folder_.journal()),
      rank_(opening.at("rank")),
      backend_(text_at(opening.at("config"), "backend")),
      watch_(watch) {
  Json environment = host_environment();
  environment.update(opening.at("environment"));
  environment["link_gbps"] = or_null(script_link_gbps(backend_));
  Json start = {{"run_id", opening.at("run_id")},
                {"rank", opening.at("rank")},
                {"workers", opening.at("workers")},
                {"hosts", opening.at("hosts")},
                {"host", host_name()},
                {"unix_s", opening.at("unix_s")},
                {"at_s", opening.at("launched_s").get<double>() - opening.at("origin_s").get<double>()},
                {"launcher_unix_s", or_null(watch.launcher_unix_s())},
                {"config", opening.at("config")},
                {"environment", environment}};
  remove_secrets(start);
  journal_->event("start", std::move(start));
  journal_->flush();
  check();
}

void RankJournal::check() const {
  if (const std::optional<std::string> failure = journal_->failure()) throw RunError("{}", *failure);
}

void RankJournal::write_position(RankPosition::Fate fate, std::optional<std::int64_t> step, int signal) {
  RankPosition position = watch_.position(fate, rank_);
  position.signal = std::max(position.signal, signal);
  position.step = step;
  journal_->event("position", position_event(position));
}

void RankJournal::note(StallClock::Change change, std::optional<std::int64_t> step) {
  if (change == StallClock::Change::stalled) write_position(RankPosition::Fate::stalled, step, 0);
  if (change == StallClock::Change::resumed) journal_->event("moving", Json::object());
}

std::string RankJournal::close(const Json& finish, std::optional<std::int64_t> step) {
  if (!watch_.has_lost_sight())
    write_position(fate_at(finish), step, text_at(finish, "status") == "incomplete" ? SIGINT : 0);
  if (!finish.is_null()) {
    Json event = finish;
    event.erase("message");
    event.erase("lost_a_peer");
    journal_->event("finish", std::move(event));
  }
  journal_->flush();
  check();
  journal_.reset();
  claim_.reset();
  return finish.is_null() ? "" : folder_.finish();
}

void RankJournal::discard(const Json& successor) {
  journal_.reset();
  claim_.value().undo();
  claim_.reset();
  // Another rank may be about to open its journal in a folder that will serve again.
  if (successor.is_null() || text_at(successor.at("config"), "backend") != backend_)
    folder_.remove_if_unused();
}

}  // namespace lockstep
