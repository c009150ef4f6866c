#include "analyzer/report/acceptance/certificate.hpp"

#include <algorithm>

namespace lockstep {
namespace {

/// The word under a cell's rate, which also gives the cell a frame. Empty for a link that is fine.
std::string_view link_fault(const HostPair& pair) {
  if (pair.wrong_values) return "wrong";
  if (pair.worst.is_slow()) return "slow";
  if (pair.late) return "late";
  if (!is_collective_test(*pair.worst.run) || pair.status == Status::complete)
    return pair.worst.outcome == Outcome::unproven ? "unproven" : "";
  return pair.status == Status::failed ? "failed" : "cut short";
}

std::vector<Json> link_cells(const ClusterLinks& result) {
  std::vector<Json> cells;
  for (const HostPair& pair : result.pairs) {
    const std::array<NetworkCard, 2>& cards = pair.worst.cards;
    // Where hosts have several links, a slow cell says which cards its slowest one went through.
    const bool names_cards = pair.worst.is_slow() && pair.measurements > 1 && !cards[0].name.empty();
    const auto add = [&](std::size_t end) {
      const NetworkCard& from = cards.at(end);
      const NetworkCard& to = cards.at(1 - end);
      const std::optional<double> one_way_gbps = pair.least_gbps_from.at(end);
      cells.push_back({{"from", from.host},
                       {"to", to.host},
                       {"gbps", or_null(one_way_gbps || !pair.worst.rate ? one_way_gbps : pair.worst.gbps())},
                       {"slow", pair.worst.is_slow()},
                       {"fault", link_fault(pair)},
                       {"cards", names_cards ? from.name + " → " + to.name : ""}});
    };
    add(0);
    if (cards[0].host != cards[1].host) add(1);
  }
  return cells;
}

}  // namespace

Chart link_chart(const ClusterCheck& check, const std::string& name) {
  constexpr std::size_t hosts_in_half_a_page = 7;
  constexpr std::size_t most_hosts_with_text = 24;
  constexpr int large_matrix_pixels = 1000;
  const Names& hosts = check.hosts;
  Json spec = chart_spec("links", "Links between hosts: " + name, check.runs, link_cells(check.links));
  spec["encoding"]["x"]["sort"] = spec["encoding"]["y"]["sort"] = hosts;
  if (check.is_of_logs())
    annotate(spec, "Each cell is the rate of the pair's worst test at its largest sizes, both ways at once.");
  // The page gives a wide chart a row of its own.
  if (hosts.size() > hosts_in_half_a_page) spec["usermeta"]["wide"] = true;
  if (hosts.size() > most_hosts_with_text) {
    spec["width"]["step"] = spec["height"]["step"] =
        std::max(12, large_matrix_pixels / static_cast<int>(hosts.size()));
    spec["encoding"]["x"]["axis"]["labelAngle"] = -90;
    Json& layers = spec["layer"];
    while (layers.back()["mark"]["type"] == "text") layers.erase(layers.size() - 1);
  } else if (hosts.size() > hosts_in_half_a_page && check.is_of_logs()) {
    spec["width"]["step"] = 54;
    spec["height"]["step"] = 30;
  }
  return {"links_" + slug(name), "network", std::move(spec), name};
}

}  // namespace lockstep
