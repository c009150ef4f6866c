#include "analyzer/report/acceptance/certificate.hpp"

#include <algorithm>

#include "analyzer/report/acceptance/remarks.hpp"
#include "analyzer/report/columns.hpp"
#include "analyzer/report/run_warnings.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

bool has_several_cards(const ClusterCheck& check) { return check.links.cards.size() > check.hosts.size(); }

Table host_pair_table(const Acceptance& acceptance, const Labels& labels) {
  std::vector<HostPair> pairs;
  for (const ClusterCheck& check : acceptance.clusters)
    std::ranges::copy(check.links.pairs, std::back_inserter(pairs));
  const auto any = [&](const auto& holds) { return std::ranges::any_of(acceptance.clusters, holds); };
  const bool shows_cards = any(has_several_cards);
  const auto if_rated = [](const HostPair& pair, const auto& value) {
    const MeasuredLink& link = pair.worst;
    return link.rate && (link.rate->is_level || link.outcome != Outcome::unproven) ? cell(value) : Json();
  };
  Columns<HostPair> columns;
  columns.add_labels(labels.run_fields(), labels, [](const HostPair& row) { return row.worst.run; })
      .add(row_label("host_a"), [](const HostPair& row) { return Json(row.worst.cards[0].host); })
      .add(row_label("host_b"), [](const HostPair& row) { return Json(row.worst.cards[1].host); })
      .add({"latency_us", Unit::number},
           [](const HostPair& row) { return divide(row.worst.round_trip_s, 2e-6); })
      .add(essential("gbps", Unit::number),
           [&](const HostPair& row) { return if_rated(row, row.worst.gbps()); })
      .add(essential("slow"),
           [](const HostPair& row) {
             return row.worst.outcome == Outcome::unproven ? Json() : Json(row.worst.is_slow());
           })
      .add(detail("gbps_a_to_b"), [](const HostPair& row) { return row.least_gbps_from[0]; })
      .add(detail("gbps_b_to_a"), [](const HostPair& row) { return row.least_gbps_from[1]; })
      .add({"card_a", Unit::plain, !shows_cards}, [](const HostPair& row) { return row.worst.cards[0].name; })
      .add({"card_b", Unit::plain, !shows_cards}, [](const HostPair& row) { return row.worst.cards[1].name; })
      .add(detail("rank_a", Unit::plain), [](const HostPair& row) { return row.worst.ranks[0]; })
      .add(detail("rank_b", Unit::plain), [](const HostPair& row) { return row.worst.ranks[1]; })
      .add(detail("links", Unit::count), &HostPair::measurements)
      .add(detail("required_gbps"),
           [&](const HostPair& row) { return if_rated(row, row.worst.expectation.required); })
      .add(detail("expected_gbps"), [](const HostPair& row) { return row.worst.expectation.expected(); })
      .add({"share", Unit::share}, [&](const HostPair& row) {
        return if_rated(row, divide(row.worst.gbps(), row.worst.expectation.expected()));
      });
  if (any([](const ClusterCheck& check) { return check.limits.max_latency_us.has_value(); })) {
    columns
        .add({"greatest_latency_us", Unit::number},
             [](const HostPair& row) { return divide(row.greatest_latency_s, 1e-6); })
        .add(essential("late"),
             [](const HostPair& row) { return row.greatest_latency_s ? Json(row.late) : Json(); });
  }
  if (any(&ClusterCheck::is_of_logs)) {
    const auto is_unfinished = [](const HostPair& pair) { return pair.status != Status::complete; };
    columns.add({"op"}, [](const HostPair& row) { return tested_op(*row.worst.run); })
        .add(detail("measure", Unit::plain), [](const HostPair& row) { return link_measure(row.worst); })
        .add({"status", Unit::plain, std::ranges::none_of(pairs, is_unfinished)},
             [](const HostPair& row) { return name_of(row.status); })
        .add({"wrong_values", Unit::plain, std::ranges::none_of(pairs, &HostPair::wrong_values)},
             &HostPair::wrong_values);
  }
  return columns.table_of(pairs);
}

Table network_card_table(const ClusterCheck& check) {
  Table table = Columns<CardSummary>()
                    .add({"host"}, [](const CardSummary& row) { return Json(row.card.host); })
                    .add({"card"}, [](const CardSummary& row) { return row.card.name; })
                    .add({"best_gbps", Unit::number}, &CardSummary::best_gbps)
                    .add({"links", Unit::count}, &CardSummary::links)
                    .add({"slow_links", Unit::count}, &CardSummary::slow_links)
                    .table_of(has_several_cards(check) ? check.links.cards : std::vector<CardSummary>());
  table.title = "Each network card";
  return table;
}

Table rows_of_all(const Acceptance& acceptance, Table (*table_of)(const ClusterCheck&)) {
  Table all{{{"run", Unit::plain, acceptance.clusters.size() == 1, Priority::label}}};
  for (const ClusterCheck& check : acceptance.clusters) {
    const Table own = table_of(check);
    all.add_fields(own.fields);
    for (const Json& row : own.rows) all.add({{"run", cluster_name(check)}}, row);
  }
  return all;
}

/// For people, the summary goes before the pairs, which can be many.
void add_parts(const Acceptance& acceptance, Table& table) {
  const auto add_each = [&](Table (*table_of)(const ClusterCheck&)) {
    for (const ClusterCheck& check : acceptance.clusters) {
      Table& part = table.parts.emplace_back(table_of(check));
      if (acceptance.clusters.size() > 1) part.title += ": " + cluster_name(check);
    }
  };
  add_each(test_summary_table);
  add_each(inventory_table);
  table.parts.push_back({table.fields, table.rows, "Each pair of hosts that was tested"});
  add_each(network_card_table);
  add_each(worker_share_table);
}

std::string verdict_on_several(const Acceptance& acceptance) {
  const Verdict verdict = acceptance.verdict();
  const auto count = std::ranges::count(acceptance.clusters, verdict, &ClusterCheck::verdict);
  constexpr std::array words = {"PASS", "CANNOT TELL", "FAIL"};
  return fmt::format(
      "{}: that is the verdict on {} of these {} launches or folders. To judge one alone, as after a repair, "
      "give its path.",
      words.at(static_cast<std::size_t>(verdict)), count, acceptance.clusters.size());
}

void add_sentences(const Acceptance& acceptance, Table& table) {
  constexpr std::size_t most_in_lead = 6;
  const bool has_several = acceptance.clusters.size() > 1;
  if (has_several) table.answer(verdict_on_several(acceptance));
  Names drain;
  for (const ClusterCheck& check : acceptance.clusters) {
    const Certificate certificate = certificate_of(check);
    const std::string prefix = has_several ? cluster_name(check) + ": " : "";
    table.answer(prefix + certificate.verdict);
    for (const std::string& cause : certificate.causes) {
      if (table.lead.size() < most_in_lead) table.answer(prefix + cause);
      table.add_finding(prefix + cause);
    }
    for (const std::string& detail : certificate.details) table.add_finding(prefix + detail);
    table.add_finding(fmt::format("{}Tested{}: {} ({}).", prefix,
                                  certificate.date.empty() ? "" : " " + certificate.date, certificate.tested,
                                  hosts_text(check.hosts)));
    if (!certificate.not_tested.empty())
      table.add_finding(fmt::format("{}Not tested: {}.", prefix, first_few(certificate.not_tested, 20)));
    std::ranges::move(check.hosts_to_drain(), std::back_inserter(drain));
  }
  if (acceptance.verdict() == Verdict::regression)
    table.closing = drain.empty() ? "No host to drain: the fault cannot be pinned on a host."
                                  : "Hosts to drain: " + drain_list(drain);
}

}  // namespace

Table acceptance_table(const Acceptance& acceptance, AcceptanceRows rows) {
  RunList firsts;
  RunList runs;
  for (const ClusterCheck& check : acceptance.clusters) {
    firsts.push_back(check.runs.front());
    // The certificate has said which did not finish.
    std::ranges::copy(
        runs_where(check.runs, [&](const Run& run) { return run.complete() || !check.is_of_logs(); }),
        std::back_inserter(runs));
  }
  const Labels labels(firsts);
  Table table = rows == AcceptanceRows::pair
                    ? host_pair_table(acceptance, labels)
                    : rows_of_all(acceptance, rows == AcceptanceRows::host ? host_table : figure_table);
  if (acceptance.clusters.empty()) return table;
  if (rows == AcceptanceRows::pair) add_parts(acceptance, table);
  add_sentences(acceptance, table);
  if (acceptance.verdict() == Verdict::regression) table.status = exit_status::gate_failed;
  if (acceptance.verdict() == Verdict::inconclusive) table.status = exit_status::gate_undecided;
  add_validity_warnings(table, runs);
  return table;
}

}  // namespace lockstep
