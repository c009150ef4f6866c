#include "record/checkup.hpp"

#include <algorithm>

#include "core/limits.hpp"
#include "record/summary.hpp"

namespace lockstep {
namespace {

Names texts_at(const Json& event, const char* key) {
  Names texts;
  for (const Json& each : member(event, key)) texts.push_back(as_text(each));
  return texts;
}

int rank_in(double number) { return static_cast<int>(std::clamp<double>(number, 0, limits::workers)); }

std::vector<CardFacts> cards_in(const Json& event) {
  const Names tested = texts_at(event, "tested");
  std::vector<CardFacts> cards;
  for (const std::string& name : texts_at(event, "cards")) {
    const Json& details = member(member(event, "details"), name);
    cards.push_back({name, number_at(details, "gbps"), number_at(details, "mtu"),
                     member(details, "rdma") == true, std::ranges::count(tested, name) > 0});
  }
  return cards;
}

GpuHealth health_in(const Json& readings) {
  Names slowed_by = texts_at(readings, "throttled_by");
  std::erase(slowed_by, "power cap");
  return {.slowed_by = std::move(slowed_by),
          .uncorrected_errors = number_at(readings, "uncorrected_errors"),
          .corrected_errors = number_at(readings, "corrected_errors"),
          .remapped_rows = number_at(readings, "remapped_rows"),
          .remap_pending = member(readings, "remap_pending") == true,
          .remap_failed = member(readings, "remap_failed") == true,
          .temperature_c = number_at(readings, "temperature_c"),
          .power_limit_w = number_at(readings, "power_limit_w"),
          .nvlinks = number_at(readings, "nvlinks"),
          .pcie_gb_per_s = number_at(readings, "pcie_gb_per_s")};
}

DeadLink dead_link_in(const Json& event, std::string error) {
  return {rank_in(number_at(event, "peer").value_or(0)), text_at(event, "card"), text_at(event, "peer_card"),
          std::move(error)};
}

/// Whether every rank was alive, and this one had spent the whole timeout on one link.
bool ended_in_stalled_link(const WorkerSummary& summary) {
  const std::optional<double> began_s = number_at(summary.last("pairing"), "at_s");
  const std::optional<double> ended_s = number_at(summary.last("finish"), "at_s");
  const std::optional<double> timeout_s = number_at(member(summary.last("start"), "config"), "timeout_s");
  return began_s && ended_s && timeout_s && *ended_s - *began_s >= *timeout_s &&
         member(summary.last("finish"), "lost_rank").is_null();
}

/// Libraries choose their kernels by all of these, and a sum's order decides its last bits.
std::string worker_kind(const Json& environment) {
  Json kind = Json::array();
  const Names keys = environment.contains("gpu") ? Names{"gpu", "cuda", "libtorch"}
                                                 : Names{"cpu", "cpu_capability", "threads", "libtorch"};
  for (const std::string& key : keys) kind.push_back(member(environment, key));
  return dump_json(kind);
}

}  // namespace

Checkup checkup_of(const WorkerSummary& summary) {
  const Json& environment = member(summary.last("start"), "environment");
  const Json& soak = summary.last("soak");
  const Json& finish = summary.last("finish");
  Checkup checkup{.cpu = text_at(environment, "cpu"),
                  .driver = text_at(environment, "driver"),
                  .cuda = text_at(environment, "cuda"),
                  .nccl = text_at(environment, "nccl"),
                  .host_gpus = number_at(summary.last("hosts"), "gpus"),
                  .soak_s = number_at(soak, "seconds"),
                  .checksums = texts_at(soak, "checksums"),
                  .kind = worker_kind(environment),
                  .hosts = texts_at(summary.last("hosts"), "names"),
                  .recorded_its_end = !finish.is_null()};
  if (const Json& cards = summary.last("cards"); !cards.is_null()) {
    checkup.cards = cards_in(cards);
    checkup.knows_cards_used = member(cards, "known") == true;
  }
  for (const Json* dead : summary.events("dead_link"))
    checkup.dead_links.push_back(dead_link_in(*dead, text_at(*dead, "error")));
  if (ended_in_stalled_link(summary))
    checkup.dead_links.push_back(dead_link_in(summary.last("pairing"), "a message never arrived"));
  if (member(soak, "health").is_object()) checkup.health = health_in(member(soak, "health"));
  if (const std::optional<double> lost = number_at(finish, "lost_rank")) checkup.lost_rank = rank_in(*lost);
  return checkup;
}

}  // namespace lockstep
