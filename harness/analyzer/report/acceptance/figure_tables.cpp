#include "analyzer/report/acceptance/certificate.hpp"

#include <algorithm>

#include "analyzer/report/acceptance/remarks.hpp"
#include "analyzer/report/columns.hpp"
#include "core/hostlist.hpp"
#include "core/stats.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

struct FigureRow {
  std::string test;
  std::string unit;
  std::string hosts;
  std::optional<int> rank;
  std::string cards;
  double measured;
  Expectation expectation;
  std::string rating;
  Outcome outcome;
  std::string fault;  ///< A word for how it is slow, if there is a better one.

  std::optional<double> share() const { return divide(measured, expectation.expected()); }
  std::string result() const {
    constexpr std::array words = {"good", "not judged", "not proven", "slow"};
    return fault.empty() ? words.at(static_cast<std::size_t>(outcome)) : fault;
  }
};

std::vector<FigureRow> figure_rows(const ClusterCheck& check) {
  std::vector<FigureRow> rows;
  for (const MeasuredLink& link : check.links.measurements) {
    const auto& [a, b] = link.cards;
    const std::string measure = link_measure(link);
    rows.push_back({measure.empty() ? "link" : "link: " + measure, "Gbit/s", a.host + "," + b.host,
                    std::nullopt, a.name.empty() && b.name.empty() ? "" : a.name + "," + b.name, link.gbps(),
                    link.expectation, "card rate", link.outcome, flaps(link) ? "flaps" : ""});
  }
  for (const Figure& figure : check.figures)
    rows.push_back({test_name(figure), unit_of(figure.test), hosts_text(figure.hosts), figure.rank, "",
                    figure.rate, figure.expectation, rating_of(figure.test),
                    figure.fails() ? Outcome::slow : figure.outcome, figure.faded_to ? "slows down" : ""});
  return rows;
}

template <class Row>
void add_expectation_columns(Columns<Row>& columns) {
  columns
      .add(essential("expected", Unit::number),
           [](const FigureRow& row) { return row.expectation.expected(); })
      .add({"against"}, [](const FigureRow& row) { return expected_by(row.expectation, row.rating); })
      .add(essential("share", Unit::share), &FigureRow::share)
      .add({"required", Unit::number},
           [](const FigureRow& row) {
             return row.outcome == Outcome::unjudged ? Json() : Json(row.expectation.required);
           })
      .add(essential("result"), &FigureRow::result);
}

/// The checks that have no rate.
void add_checks_to_summary(const ClusterCheck& check, Table& table) {
  const auto add = [&](const char* test, std::size_t count, const std::vector<const Worker*>& faulty,
                       const char* fault) {
    if (count == 0) return;
    table.add({{"test", test},
               {"count", count},
               {"result", faulty.empty() ? "good" : fault},
               {"worst_on", faulty.empty() ? Json()
                                           : Json(fmt::format("{} rank {}", faulty.front()->host,
                                                              faulty.front()->rank))}});
  };
  const Corruption& corruption = check.corruption;
  add("same bits in training", corruption.compared,
      corruption.wrong.empty() ? corruption.disputed : corruption.wrong, "wrong");
  add("throttling, ECC, remapping",
      std::ranges::count_if(check.runs.front()->ranks,
                            [](const Worker& worker) { return worker.checkup.health.has_value(); }),
      check.faulty_gpus, "fault");
}

std::string values_text(const HostValues& has) {
  Names values = has.values;
  values.erase(std::ranges::unique(values).begin(), values.end());
  return join(values);
}

}  // namespace

Table figure_table(const ClusterCheck& check) {
  Columns<FigureRow> columns;
  columns.add(row_label("test"), &FigureRow::test)
      .add(row_label("host"), &FigureRow::hosts)
      .add(row_label("rank"), &FigureRow::rank)
      .add({"card"}, &FigureRow::cards)
      .add(essential("unit"), &FigureRow::unit)
      .add(essential("measured", Unit::number), &FigureRow::measured);
  add_expectation_columns(columns);
  return columns.table_of(figure_rows(check));
}

Table test_summary_table(const ClusterCheck& check) {
  struct Summary : FigureRow {
    std::vector<double> all = {};
  };
  std::vector<Summary> summaries;
  const auto badness = [](const FigureRow& row) {
    return std::pair(row.outcome, -row.share().value_or(row.measured));
  };
  for (const FigureRow& row : figure_rows(check)) {
    auto summary = std::ranges::find(summaries, row.test, &FigureRow::test);
    if (summary == summaries.end()) summary = summaries.insert(summary, {row});
    if (badness(row) > badness(*summary)) static_cast<FigureRow&>(*summary) = row;
    summary->all.push_back(row.measured);
  }
  Columns<Summary> columns;
  columns.add(row_label("test"), &FigureRow::test)
      .add(essential("unit"), &FigureRow::unit)
      .add({"count", Unit::count}, [](const Summary& row) { return row.all.size(); })
      .add({"median", Unit::number}, [](const Summary& row) { return median(row.all); })
      .add(essential("worst", Unit::number), &FigureRow::measured);
  add_expectation_columns(columns);
  columns.add({"worst_on"}, [](const FigureRow& row) {
    return row.rank ? fmt::format("{} rank {}", row.hosts, *row.rank) : row.hosts;
  });
  Table table = columns.table_of(summaries);
  add_checks_to_summary(check, table);
  table.title = "Each test's worst figure, against what was expected";
  return table;
}

Table worker_share_table(const ClusterCheck& check) {
  constexpr std::size_t most_listed = 64;
  constexpr std::array names = {"", "memory", "to_device", "to_host"};
  Table table{{row_label("rank"), row_label("host"), {"gflops", Unit::number}}};
  std::map<int, Json> by_rank;
  for (const Figure& figure : check.figures) {
    if (!figure.rank) continue;
    const std::string column = figure.variant + names.at(static_cast<std::size_t>(figure.test));
    Json& row =
        by_rank
            .try_emplace(*figure.rank,
                         Json{{"rank", *figure.rank}, {"host", figure.hosts.front()}, {"slow", false}})
            .first->second;
    table.add_fields({essential(column, Unit::share)});
    row[column] = cell(divide(figure.rate, figure.expectation.expected()));
    if (figure.variant == "fp32") row["gflops"] = figure.rate;
    if (figure.fails()) row["slow"] = true;
  }
  table.add_fields({essential("slow")});
  for (const auto& [rank, row] : by_rank) {
    if (by_rank.size() <= most_listed || row["slow"] == true) table.add(row);
  }
  const std::optional<double> soak_s =
      by_rank.empty() ? std::nullopt : check.runs.front()->ranks.front().checkup.soak_s;
  table.title = fmt::format("Each {}worker{}, as a share of what was expected",
                            by_rank.size() <= most_listed ? "" : "slow ",
                            soak_s ? fmt::format(" over a soak of {} s", rough(*soak_s)) : "");
  return table;
}

Table inventory_table(const ClusterCheck& check) {
  Table table{{row_label("property"), essential("value"), essential("hosts")}, {}, "Inventory"};
  for (const InventoryEntry& entry : check.inventory) {
    for (const HostGroup& group : entry.groups)
      table.add(
          {{"property", names_of(entry.property).words},
           {"value", values_text(group.has)},
           {"hosts", group.hosts.size() == check.hosts.size() ? "all" : compress_hostlist(group.hosts)}});
  }
  return table;
}

Table host_table(const ClusterCheck& check) {
  Table table{{row_label("host"), essential("drain")}};
  const Names drain = check.hosts_to_drain();
  std::map<std::string, Json, NaturalOrder> by_host;
  for (const std::string& host : check.hosts) by_host[host] = {{"host", host}, {"drain", false}};
  for (const std::string& host : drain) by_host[host] = {{"host", host}, {"drain", true}};
  for (std::size_t at = 0; at <= static_cast<std::size_t>(Property::cpu); ++at)
    table.add_fields({{names_of(static_cast<Property>(at)).column}});
  for (const InventoryEntry& entry : check.inventory) {
    for (const HostGroup& group : entry.groups) {
      for (const std::string& host : group.hosts)
        by_host[host][names_of(entry.property).column] = values_text(group.has);
    }
  }
  for (const auto& [host, row] : by_host) table.add(row);
  return table;
}

}  // namespace lockstep
