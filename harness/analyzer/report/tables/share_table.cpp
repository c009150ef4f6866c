#include "analyzer/report/tables.hpp"

#include <algorithm>

#include "analyzer/analysis/queues.hpp"
#include "analyzer/report/columns.hpp"
#include "analyzer/report/labels.hpp"
#include "analyzer/report/run_warnings.hpp"
#include "analyzer/report/wording.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

constexpr const char* not_timed_apart = "unseparated";

std::string_view phase_group_name(PhaseGroup group) {
  if (group == PhaseGroup::compute) return "compute";
  return group == PhaseGroup::communication ? "communication" : "other";
}

Columns<PhaseShare> share_columns(const Labels& labels, bool brief) {
  const auto part = [](double CommunicationTotals::* member) {
    return [member](const PhaseShare& row) { return row.parts ? cell(*row.parts.*member) : Json(); };
  };
  Columns<PhaseShare> columns;
  if (!brief) columns.add_labels(labels.run_fields(), labels, &PhaseShare::run);
  columns.add(row_label("phase"), [](const PhaseShare& row) { return row.phase->name; })
      .add(detail("label", Unit::plain), [](const PhaseShare& row) { return Json(row.label); })
      .add({"group", Unit::plain, brief}, [](const PhaseShare& row) { return phase_group_name(row.group); })
      .add({"seconds", Unit::number}, &PhaseShare::seconds)
      .add(essential("share", Unit::share), &PhaseShare::share)
      .add({"step_ms", Unit::number}, &PhaseShare::step_ms)
      .add(detail("warmup_s"), &PhaseShare::warmup_s)
      .add(detail("cpu_s"), &PhaseShare::cpu_s)
      .add({"host_s", Unit::number}, &PhaseShare::host_s)
      .add(detail("encode_s"), part(&CommunicationTotals::encode_s))
      .add(detail("collective_s"), part(&CommunicationTotals::exposed_s))
      .add(detail("decode_s"), part(&CommunicationTotals::decode_s))
      .add(detail("hidden_s"), part(&CommunicationTotals::hidden_s))
      .add({"note"}, [](const PhaseShare& row) { return row.seconds ? Json() : Json(not_timed_apart); })
      .add(detail("warnings", Unit::plain),
           [](const PhaseShare& row) { return Json(warning_names({row.run})); });
  return columns;
}

/// What people see of several runs: a row for each, and a column for each phase.
Table shares_side_by_side(const std::vector<RunShares>& shares, const RunList& runs, const Labels& labels) {
  std::map<std::string, std::string> phase_labels;
  for (const RunShares& each : shares) {
    for (const PhaseShare& share : each.phases) phase_labels[share.phase->name] = share.label;
  }
  Columns<RunShares> columns;
  columns.add_labels(labels.run_fields(), labels, &RunShares::run)
      .add({"seconds", Unit::number}, &RunShares::whole_s);
  const PhaseOrder order(runs);
  for (const std::string& phase : order.names()) {
    if (!phase_labels.contains(phase)) continue;
    columns.add(essential(columns.head().unused_name(phase_labels[phase], "phase_"), Unit::share),
                [phase](const RunShares& row) {
                  const auto share = std::ranges::find_if(
                      row.phases, [&](const PhaseShare& each) { return each.phase->name == phase; });
                  if (share == row.phases.end()) return Json();
                  return share->seconds ? cell(share->share) : Json(not_timed_apart);
                });
  }
  return columns.table_of(shares);
}

void add_share_findings(Table& table, const RunShares& shares, const Labels& labels) {
  if (const std::optional<CommunicationTotals>& parts = shares.joint_parts) {
    table.add_finding(fmt::format(
        "{}: its communication phases together hold {} s of collectives and {} s of encoding and decoding; "
        "{} s more of collectives ran beside other work.",
        labels.text(*shares.run), rough(parts->exposed_s), rough(parts->encode_s + parts->decode_s),
        rough(parts->hidden_s)));
  }
  if (shares.run->training().launch_bound && gpu_busy_seconds(*shares.run).empty()) {
    table.add_finding(
        fmt::format("{}: the GPU never had a backlog, so its idle time cannot be told from its work, and "
                    "each phase is as long as the host took to issue it.",
                    labels.text(*shares.run)));
  }
}

/// Of the run with the most workers, and of several such the one that communicates most.
void answer_with_largest_phase(Table& table, const std::vector<RunShares>& shares, const Labels& labels) {
  constexpr double notable_share = 0.2;
  const auto share_in = [](const RunShares& run, PhaseGroup group) {
    double share = 0;
    for (const PhaseShare& phase : run.phases) share += phase.group == group ? phase.share.value_or(0) : 0;
    return share;
  };
  const auto shown = std::ranges::max_element(shares, {}, [&](const RunShares& each) {
    return std::tuple(!each.phases.empty(), each.run->workers, share_in(each, PhaseGroup::communication));
  });
  if (shown == shares.end() || shown->phases.empty()) return;
  const PhaseShare& longest = *std::ranges::max_element(shown->phases, {}, &PhaseShare::share);
  if (!longest.share) return;
  table.answer(fmt::format("{} spends the most time in {}: {:.0f}%.", labels.text(*shown->run),
                           phase_text(longest.phase->name), 100 * *longest.share));
  const double communication = share_in(*shown, PhaseGroup::communication);
  if (!shown->run->times_communication()) return;
  const bool is_notable = communication > notable_share && shown->run->workers > 1;
  table.answer(fmt::format(
      "Of the phases shown, compute takes {:.0f}%, communication {:.0f}% and the rest {:.0f}%.{}",
      100 * share_in(*shown, PhaseGroup::compute), 100 * communication,
      100 * share_in(*shown, PhaseGroup::other),
      is_notable ? " `analyzer workers` says whether that communication is waiting or transfer." : ""));
}

Table table_of_shares(const std::vector<RunShares>& shares, bool brief) {
  RunList runs;
  std::vector<PhaseShare> rows;
  for (const RunShares& each : shares) {
    runs.push_back(each.run);
    rows.insert(rows.end(), each.phases.begin(), each.phases.end());
  }
  const Labels labels(runs);
  Table table = share_columns(labels, brief).table_of(rows);
  answer_with_largest_phase(table, shares, labels);
  table.lead_restates_rows = true;
  for (const RunShares& each : shares) add_share_findings(table, each, labels);
  if (runs.size() > 1) table.parts = {shares_side_by_side(shares, runs, labels)};
  open_with_doubts(table, largest_runs(runs), Claim::phases);
  add_validity_warnings(table, runs);
  return table;
}

}  // namespace

Table share_table(const std::vector<RunShares>& shares) { return table_of_shares(shares, false); }
Table brief_share_table(const std::vector<RunShares>& shares) { return table_of_shares(shares, true); }

}  // namespace lockstep
