#include "analyzer/report/incident_wording.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <set>

#include "analyzer/report/wording.hpp"
#include "core/hostlist.hpp"
#include "core/text.hpp"
#include "core/time.hpp"

namespace lockstep {
namespace {

constexpr std::size_t most_described = 4;

std::string ranks_and_hosts(const Run& run, const std::vector<int>& ranks) {
  const Names hosts = hosts_to_blame({.run = &run, .ranks = ranks});
  return ranks_text(ranks) + (hosts.empty() ? "" : " on " + compress_hostlist(hosts));
}

std::string operation_text(const IssuedKind& kind) {
  return kind.arguments.empty() ? kind.op : fmt::format("{} of {}", kind.op, kind.arguments);
}

/// "all_reduce of 4096 bytes (call 51 of mesh_tp, ranks 2 and 3)"
std::string call_text(const NamedCall& call) {
  const MessagePeers& peers = call.kind->peers;
  if (peers.to != MessagePeers::none)
    return fmt::format("the message that rank {} sends to rank {}", call.rank, peers.to);
  if (peers.from != MessagePeers::none)
    return fmt::format("the message that rank {} expects from rank {}", call.rank, peers.from);
  const CallGroup& group = *call.group;
  const bool is_described =
      !group.description.empty() && group.description != "undefined" && group.description != "default_pg";
  return fmt::format("{} (call {} {}{})", operation_text(*call.kind), call.number,
                     is_described ? "of " + group.description + ", " : "among ",
                     group.ranks.empty() ? "all ranks" : ranks_text(group.ranks));
}

std::string describe_deed(const Run& run, const Culprit& culprit) {
  using enum Culprit::Reason;
  const Worker* worker = worker_with_rank(run, culprit.rank);
  const RankPosition nothing;
  const RankPosition& own = worker != nullptr && worker->position ? *worker->position : nothing;
  const std::string call = culprit.awaited ? call_text(*culprit.awaited) : "";
  const std::string holds_up = call.empty() ? "" : ", and holds up " + call;
  switch (culprit.reason) {
    case failed:
      return "failed first: " + own.error;
    case killed:
      return own.signal == 0 ? "ended without a word, as when a process is killed or calls os._exit"
                             : fmt::format("was killed by signal {} ({})", own.signal, strsignal(own.signal));
    case silent:
      return (worker == nullptr ? "left no file"
              : run.is_alive()  ? "has not said where it stands"
                                : "fell silent") +
             holds_up;
    case frozen:
      return "was stopped by a signal or a debugger" + holds_up;
    case never_came:
      return (call.empty() ? "made no progress" : "never reached " + call) +
             (own.stack.empty() || own.fate == RankPosition::Fate::dumped
                  ? ""
                  : "; it was at " + own.stack.front());
    case left_early:
      return "ended its script before " + call;
    case gpu_stuck:
      return fmt::format("issued {}, but its GPU did not get through it as the others' did", call);
    case other_call:
    case deadlocked:
      break;
  }
  const NamedCall& made = culprit.own.value();
  if (culprit.awaited && made.group->name == culprit.awaited->group->name &&
      made.number == culprit.awaited->number)
    return fmt::format("called {} where rank {} called {}", operation_text(*made.kind), culprit.awaited->rank,
                       call);
  return fmt::format("{} {}{}", culprit.reason == other_call ? "went on to" : "waits in", call_text(made),
                     call.empty() ? "" : " without calling " + call);
}

std::string describe_culprits(const Incident& incident) {
  const Run& run = *incident.run;
  if (run.is<TrainingLog>() || (incident.culprits.empty() && incident.kind == Incident::Kind::crash))
    return run.error + (incident.ranks.empty() ? "" : ", on " + ranks_and_hosts(run, incident.ranks));
  if (incident.stuck_in && incident.culprits.empty())
    return fmt::format("every member entered {}, and none left it, so these records blame no rank",
                       call_text(*incident.stuck_in));
  if (incident.culprits.empty()) return "no rank is known to wait for another";
  std::vector<std::pair<std::string, std::vector<int>>> deeds;
  for (const Culprit& culprit : incident.culprits) {
    const std::string deed = deeds.size() > most_described ? deeds.back().first : describe_deed(run, culprit);
    const auto known = std::ranges::find_if(deeds, [&](const auto& each) { return each.first == deed; });
    (known == deeds.end() ? deeds.emplace_back(deed, std::vector<int>()) : *known)
        .second.push_back(culprit.rank);
  }
  if (deeds.size() > most_described) deeds.back().first = "are to blame too";
  Names clauses;
  for (const auto& [deed, ranks] : deeds) clauses.push_back(ranks_and_hosts(run, ranks) + " " + deed);
  return join(clauses, "; ");
}

std::string steps_text(const Incident& incident) {
  return incident.first_step == incident.last_step
             ? fmt::format("step {}", incident.first_step.value_or(0))
             : fmt::format("steps {} to {}", incident.first_step.value_or(0), incident.last_step.value_or(0));
}

/// A log's times are those of its own clock.
std::string time_text(const Incident& incident) {
  std::string time = format_timestamp(incident.began_unix_s.value_or(0)).substr(0, 19);
  std::ranges::replace(time, 'T', ' ');
  return time + (incident.run->is<TrainingLog>() ? "" : " UTC");
}

std::string describe_ending(const Incident& incident) {
  using enum Incident::Kind;
  const bool is_alive = incident.run->is_alive();
  const bool stood_still = incident.kind != crash && incident.lost_s.value_or(INFINITY) > 1;
  std::string text = incident.kind == crash      ? "The job crashed"
                     : incident.kind == mismatch ? "The ranks' collectives do not match"
                     : is_alive                  ? "The job has stalled"
                     : stood_still               ? "The job hung"
                                                 : "The job stopped";
  const char* place = incident.run->is<TrainingLog>() ? "in or after"
                      : incident.first_step == 0      ? "in its start-up or"
                                                      : "in";
  if (incident.first_step) text += fmt::format(" {} {}", place, steps_text(incident));
  if (incident.began_unix_s)
    text += fmt::format(", {} {}", stood_still ? "with no progress since" : "at", time_text(incident));
  if (incident.lost_s && stood_still)
    text += fmt::format(" ({}{})", format_duration(*incident.lost_s), is_alive ? " ago" : "");
  return fmt::format("{}: {}.", text, describe_culprits(incident));
}

/// "rank 1 on gpu07 in the garbage collector"
std::string describe_slow_part(const Incident& incident) {
  using enum Incident::Cause;
  const Run& run = *incident.run;
  const std::string who = incident.ranks.empty() ? "every rank" : ranks_and_hosts(run, incident.ranks);
  switch (incident.cause) {
    case garbage_collection:
      return who + " was in Python's garbage collector";
    case checkpoint:
      return who + " saved a checkpoint";
    case evaluation:
      return who + " evaluated while the others waited";
    case network:
      return "the collectives themselves were slow";
    case loading:
    case phase:
      return fmt::format("{} was slow in {}", who,
                         phase_text(run.schema.phases[incident.phase.value_or(0)].name));
    case unknown:
      break;
  }
  return "the steps were slow, for a reason that these records do not show";
}

}  // namespace

std::string_view name_of(Incident::Kind kind) {
  constexpr std::array<std::string_view, 6> names = {"hang",       "crash", "mismatch",
                                                     "slow_spell", "pause", "restart"};
  return names.at(static_cast<std::size_t>(kind));
}

std::string_view name_of(Incident::Cause cause) {
  constexpr std::array<std::string_view, 7> names = {
      "", "own_work", "loading", "garbage_collection", "checkpoint", "evaluation", "network"};
  return names.at(static_cast<std::size_t>(cause));
}

std::string ranks_text(const std::vector<int>& ranks) {
  constexpr std::size_t most_parts = 8;
  Names parts;
  for (std::size_t first = 0, end = 1; first < ranks.size(); first = end++) {
    while (end < ranks.size() && ranks[end] == ranks[end - 1] + 1) ++end;
    if (end - first < 3) end = first + 1;
    if (parts.size() == most_parts) end = ranks.size();
    parts.push_back(parts.size() == most_parts ? fmt::format("{} more", end - first)
                    : end - first == 1         ? std::to_string(ranks[first])
                                               : fmt::format("{} to {}", ranks[first], ranks[end - 1]));
  }
  return (ranks.size() == 1 ? "rank " : "ranks ") + listed(parts, "and");
}

Names hosts_to_blame(const Incident& incident) {
  std::set<std::string, NaturalOrder> hosts = {incident.run->as<TrainingLog>().failed_host};
  for (const int rank : incident.ranks) {
    if (const Worker* worker = worker_with_rank(*incident.run, rank)) hosts.insert(worker->host);
  }
  hosts.erase("");
  return {hosts.begin(), hosts.end()};
}

std::string describe_incident(const Incident& incident) {
  if (incident.ends_the_job()) return describe_ending(incident);
  const std::string cost = duration_text(incident.lost_s.value_or(0));
  if (incident.kind != Incident::Kind::restart)
    return fmt::format("In {}, {}, which cost {}.", steps_text(incident), describe_slow_part(incident), cost);
  if (!incident.repeated_steps)
    return fmt::format("Resuming at {} cost {}, in downtime and in the steps after the checkpoint.",
                       steps_text(incident), cost);
  const bool saw_none = incident.repeated_steps > 0 && incident.run->is_users_script() &&
                        !incident.run->course.value().saved_steps;
  return fmt::format("A restart cost {}: {} of downtime, {} done again{}, and starting anew.", cost,
                     duration_text(incident.downtime_s),
                     count_of(static_cast<std::int64_t>(*incident.repeated_steps), "step"),
                     saw_none ? " since no checkpoint was seen" : "");
}

std::string remedy_for(const Incident& incident) {
  using enum Culprit::Reason;
  if (incident.run->is<TrainingLog>())
    return incident.kind == Incident::Kind::hang
               ? "A log shows only who waited. The flight recorder's dumps show for whom."
               : "";
  if (incident.stuck_in && incident.culprits.empty() && incident.run->is<FlightDumps>() &&
      incident.run->backend == "gloo")
    return fmt::format("Gloo's dumps do not say how many ranks there are, so suspect any beyond rank {}.",
                       incident.run->workers - 1);
  if (incident.stuck_in && incident.culprits.empty())
    return "Suspect the network or a GPU among those ranks. Dumps made with TORCH_NCCL_ENABLE_TIMING=1 show "
           "whose GPU never began it.";
  if (incident.culprits.empty()) return "";
  switch (incident.culprits.front().reason) {
    case other_call:
    case deadlocked:
      if (incident.culprits.front().own.value().kind->op == "barrier")
        return "If that barrier follows the training loop, give every rank the same number of batches.";
      return "Look in the script for a branch or a shape that depends on the rank or on its data.";
    case left_early:
      return "Give every rank the same number of batches.";
    case silent:
      if (incident.run->is<FlightDumps>() && incident.run->backend == "gloo")
        return "Check that rank's output first: Gloo aborts a rank if a peer's tensor is larger than its "
               "own.";
      [[fallthrough]];
    case killed:
    case gpu_stuck:
      return "Check the system log of that rank's host, for the out-of-memory killer and for Xid errors.";
    case never_came:
      return incident.run->is<FlightDumps>()
                 ? "A dump does not show where that rank went instead. Read its output, or run the job under "
                   "the recorder, which notes its stack."
                 : "";
    default:
      return "";
  }
}

Names describe_slowdowns(const std::vector<Incident>& incidents) {
  std::map<std::string, std::vector<const Incident*>> alike;
  for (const Incident& each : incidents) alike[describe_slow_part(each)].push_back(&each);
  std::multimap<double, std::string, std::greater<>> sentences;
  for (const auto& [part, own] : alike) {
    double lost_s = 0;
    for (const Incident* each : own) lost_s += each->lost_s.value_or(0);
    const Incident& worst = *std::ranges::max(own, {}, &Incident::lost_s);
    sentences.emplace(lost_s, own.size() == 1
                                  ? describe_incident(worst)
                                  : fmt::format("On {} occasions {}, which cost {}; the worst was in {}.",
                                                own.size(), part, duration_text(lost_s), steps_text(worst)));
  }
  Names all;
  for (const auto& [lost_s, sentence] : sentences) all.push_back(sentence);
  return all;
}

std::string describe_worst_slowdown(const Run& run) {
  const Names sentences = describe_slowdowns(slowdowns_of(run)->incidents);
  return sentences.empty() ? "" : sentences.front() + " `analyzer diagnose` lists each.";
}

Names describe_stacks(const Run& run) {
  constexpr std::size_t shown_frames = 6;
  std::map<Names, std::vector<int>> stacks;
  for (const Worker& worker : run.ranks) {
    if (worker.position && !worker.position->stack.empty())
      stacks[worker.position->stack].push_back(worker.rank);
  }
  std::vector<std::pair<Names, std::vector<int>>> rarest_first(stacks.begin(), stacks.end());
  std::ranges::stable_sort(
      rarest_first, {}, [](const auto& each) { return std::pair(each.second.size(), each.second.front()); });
  Names sentences;
  for (auto& [stack, ranks] : rarest_first) {
    if (sentences.size() == 2 * most_described) break;
    // The outermost frame is the user's own loop.
    if (stack.size() > shown_frames) {
      stack.erase(stack.begin() + shown_frames - 2, stack.end() - 2);
      stack.insert(stack.end() - 2, "...");
    }
    sentences.push_back(fmt::format("{} of {}: {}",
                                    run.is<FlightDumps>() ? "Stack at the last call" : "Stack",
                                    ranks_text(ranks), join(stack, " < ")));
  }
  return sentences;
}

}  // namespace lockstep
