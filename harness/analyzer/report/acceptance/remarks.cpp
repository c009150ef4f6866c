#include "analyzer/report/acceptance/remarks.hpp"

#include "core/hostlist.hpp"
#include "core/text.hpp"

namespace lockstep {

std::string first_few(Names items, std::size_t most) {
  if (const std::size_t count = items.size(); count > most) {
    items.resize(most);
    items.push_back(fmt::format("and {} more", count - most));
  }
  return join(items, "; ");
}

std::string hosts_text(const Names& hosts) {
  constexpr std::size_t longest_list = 120;
  const std::string list = hosts.size() > 3 ? compress_hostlist(hosts) : join(hosts);
  return list.size() <= longest_list || hosts.size() == 1
             ? list
             : fmt::format("{} and {} more", hosts.front(), hosts.size() - 1);
}

std::string test_name(const Figure& figure) {
  constexpr std::array names = {" product",         "memory bandwidth", "copy to the GPU",
                                "copy to the host", " within a host",   " across hosts"};
  return figure.variant + names.at(static_cast<std::size_t>(figure.test));
}

std::string unit_of(Figure::Test test) {
  if (test == Figure::Test::product) return "GFLOP/s";
  return test == Figure::Test::cluster_collective ? "Gbit/s" : "GB/s";
}

std::string link_measure(const MeasuredLink& link) {
  constexpr std::array spans = {"one card", "one rail", "all cards of a host", "each GPU's bus bandwidth"};
  const std::string op = tested_op(*link.run);
  return op.empty() ? "" : fmt::format("{}, {}", op, spans.at(static_cast<std::size_t>(link.span)));
}

std::string expected_by(const Expectation& expectation, std::string_view rating) {
  if (expectation.rated) return std::string(rating);
  if (expectation.limit) return "limit";
  return expectation.of_peers ? "peers" : "";
}

std::string rating_of(Figure::Test test) {
  constexpr std::array ratings = {"data sheet", "data sheet", "PCIe", "PCIe", "NVLink", "links"};
  return ratings.at(static_cast<std::size_t>(test));
}

PropertyNames names_of(Property property) {
  constexpr auto names = std::to_array<PropertyNames>({{"gpu", "GPU model"},
                                                       {"gpus", "GPU count"},
                                                       {"driver", "driver"},
                                                       {"cuda", "CUDA"},
                                                       {"nccl", "NCCL"},
                                                       {"power_limit_w", "power limit (W)"},
                                                       {"nvlinks", "NVLinks up"},
                                                       {"cards", "network cards up"},
                                                       {"card_gbps", "card rate (Gbit/s)"},
                                                       {"mtu", "MTU"},
                                                       {"cpu", "processor"}});
  return names.at(static_cast<std::size_t>(property));
}

}  // namespace lockstep
