#include <algorithm>
#include <set>

#include "analysis/tables.hpp"
#include "core/stats.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

// Against the upper quartile, since one bad host of four slows half of all links.
constexpr double slow_link_share = 0.5;
constexpr double slow_compute_share = 0.8;

struct Link {
  double round_trip_s = 0;
  std::map<bool, std::pair<double, double>>
      transfers;  ///< Bytes and seconds, by whether the lower rank sent.

  double gbps(bool from_lower) const {
    if (!transfers.contains(from_lower)) return 0;
    const auto [bytes, seconds] = transfers.at(from_lower);
    return 8e-9 * bytes / std::max(seconds - round_trip_s, seconds / 2);
  }
  double gbps() const {
    return transfers.size() == 2 ? std::min(gbps(true), gbps(false)) : std::max(gbps(true), gbps(false));
  }
};

std::string host_of(const Run& run, int rank) {
  const auto worker = std::ranges::find(run.ranks, rank, &Worker::rank);
  return worker == run.ranks.end() ? fmt::format("rank {}", rank) : worker->host;
}

std::map<std::pair<int, int>, Link> links_in(const std::vector<Trial>& trials) {
  std::map<std::pair<int, int>, Link> links;
  for (const Trial& trial : trials) {
    if (trial.kind != "link") continue;
    Link& link = links[std::minmax(trial.rank, trial.peer)];
    if (trial.bytes <= 1) {
      link.round_trip_s = median(trial.seconds);
    } else {
      link.transfers[trial.rank < trial.peer] = {trial.bytes, median(trial.seconds)};
    }
  }
  return links;
}

void add_links(Table& table, const Json& label, const Run& run, const std::vector<Trial>& trials,
               Maybe min_gbps) {
  const auto links = links_in(trials);
  std::vector<double> rates;
  for (const auto& [ranks, link] : links) rates.push_back(link.gbps());
  const double bar = min_gbps.value_or(slow_link_share * quantile(rates, 0.75));
  std::map<std::string, std::size_t> blamed;
  Names slow;
  for (const auto& [ranks, link] : links) {
    const std::string a = host_of(run, ranks.first);
    const std::string b = host_of(run, ranks.second);
    table.add(label, {{"host_a", a},
                      {"host_b", b},
                      {"latency_us", 1e6 * link.round_trip_s / 2},
                      {"gbps", or_null(link.gbps())},
                      {"slow", link.gbps() < bar},
                      {"gbps_a_to_b", or_null(link.gbps(true))},
                      {"gbps_b_to_a", or_null(link.gbps(false))}});
    if (link.gbps() >= bar) continue;
    slow.push_back(fmt::format("{} and {} ({} Gbit/s)", a, b, rough(link.gbps())));
    for (const std::string& host : std::set{a, b}) ++blamed[host];
  }
  if (slow.empty()) return;
  table.status = exit_status::gate_failed;
  const std::size_t count = slow.size();
  slow.resize(std::min<std::size_t>(count, 5));
  table.find(fmt::format("{} of {} below {} Gbit/s: between {}{}.", count,
                         count_of(std::ssize(links), "link"), rough(bar), join(slow, "; "),
                         count > slow.size() ? "; and more" : ""));
  for (const auto& [host, times] : blamed) {
    if (times == count && count > 1)
      table.find(fmt::format(
          "Every slow link has {} at one end; check its network card, cable and switch port.", host));
  }
}

void add_compute(Table& table, Table& compute, const Json& label, const Run& run,
                 const std::vector<Trial>& trials) {
  std::vector<int> ranks;
  std::vector<double> rates;
  for (const Trial& trial : trials) {
    if (trial.kind != "compute") continue;
    ranks.push_back(trial.rank);
    rates.push_back(trial.flops / 1e9 / median(trial.seconds));
  }
  const double usual = quantile(rates, 0.75);
  for (std::size_t at = 0; at < ranks.size(); ++at) {
    const bool slow = rates[at] < slow_compute_share * usual;
    compute.add(label, {{"rank", ranks[at]},
                        {"host", host_of(run, ranks[at])},
                        {"gflops", or_null(rates[at])},
                        {"slow", slow}});
    if (slow)
      table.find(fmt::format("Rank {} on {} computes at {:.0f} GFLOP/s, where others reach {:.0f}.",
                             ranks[at], host_of(run, ranks[at]), rates[at], usual));
  }
}

}  // namespace

Table link_table(const Study& study, Maybe min_gbps) {
  const RunList runs = in_table_order(
      runs_where(study.runs, [](const Run& run) { return run.trials && run.source == "lockstep"; }));
  const Labels labels(runs);
  Table table{labels.run_fields()};
  Table compute{table.fields, {}, "Each worker's compute alone (fp32 matrix product)"};
  table.add_fields({{"host_a"},
                    {"host_b"},
                    {"latency_us", Unit::number},
                    {"gbps", Unit::number},
                    {"slow"},
                    detail("gbps_a_to_b"),
                    detail("gbps_b_to_a")});
  compute.add_fields({{"rank"}, {"host"}, {"gflops", Unit::number}, {"slow"}});
  for (const Run* run : runs) {
    const std::vector<Trial> trials = run->trials();
    add_links(table, labels.of(*run), *run, trials, min_gbps);
    add_compute(table, compute, labels.of(*run), *run, trials);
  }
  if (table.status == exit_status::done && !table.rows.empty()) {
    table.find(
        min_gbps ? fmt::format("Every link reaches {} Gbit/s.", *min_gbps)
                 : "No link is much slower than the others. To hold all of them to a rate, give --min-gbps.");
    // Links that were never measured have not passed.
    if (!std::ranges::all_of(runs, &Run::complete)) table.status = exit_status::gate_undecided;
  }
  if (!compute.rows.empty()) table.parts = {Table{table.fields, table.rows}, compute};
  add_validity_warnings(table, runs);
  return table;
}

}  // namespace lockstep
