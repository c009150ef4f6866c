// The charts of training, of the workers within a run, and of the network.

#include <algorithm>
#include <set>

#include "analysis/tables.hpp"
#include "core/text.hpp"
#include "report/charts.hpp"

namespace lockstep {
namespace {

constexpr std::size_t most_drawn_ranks = 64;
constexpr std::size_t most_curve_points = 200;

std::vector<Json> test_points(const RunList& runs) {
  const auto all_series = series_in(runs);
  std::set<int> counts;
  for (const Run* run : runs) counts.insert(run->workers);
  std::vector<Json> rows;
  for (const auto& [series, own] : all_series) {
    for (const Case& each : cases_of(own)) {
      const Run& run = *each.repeats.back();
      const std::string workers = run.workers > 0 ? count_of(run.workers, "worker") : "";
      std::string name = run.workload.contains("entry") ? text_at(run.workload, "entry") : series;
      // Colour tells more things apart than dashes do.
      const bool by_workers = counts.size() > all_series.size();
      std::vector<Json> epochs = epoch_table({{&run}}).rows;
      std::erase_if(epochs, [](const Json& epoch) { return epoch["mode"] != "test"; });
      for (std::size_t at = 0; at < epochs.size(); ++at) {
        if ((epochs.size() - 1 - at) % (1 + epochs.size() / most_curve_points) != 0) continue;
        rows.push_back({{"colour", by_workers ? workers : name},
                        {"dash", by_workers ? name : workers},
                        {"goal", or_null(over(run.target, 100))},
                        {"few", epochs.size() < 8}});
        for (const char* key : {"epoch", "train_s", "accuracy", "loss"}) rows.back()[key] = epochs[at][key];
      }
    }
  }
  return rows;
}

/// With many ranks: the stragglers, and others at even steps.
std::vector<Json> drawn_ranks(std::vector<Json> ranks) {
  const std::size_t stride = (ranks.size() + most_drawn_ranks - 1) / most_drawn_ranks;
  std::erase_if(ranks, [&](const Json& rank) {
    return rank["rank"].get<std::size_t>() % stride != 0 && rank["straggler"] != true;
  });
  return ranks;
}

void add_rank_charts(const Run& run, const std::string& name, bool plotted, Gallery& gallery) {
  const Table workers = worker_table({{&run}});
  std::vector<Json> cells;
  std::vector<Json> bars;
  for (const Json& rank : drawn_ranks(workers.rows)) {
    const Worker& worker = *std::ranges::find(run.ranks, rank["rank"].get<int>(), &Worker::rank);
    const std::string who = fmt::format("{}{}{}", worker.rank, worker.host.empty() ? "" : " " + worker.host,
                                        rank["straggler"] == true ? " (slow)" : "");
    for (const std::string& phase : run.phases) {
      const double usual_s = run.steady_seconds(phase);
      cells.push_back(
          {{"rank", who},
           {"phase", phase},
           {"time", or_null(over(worker.steady[phase] * (run.records ? 1000 : 1), worker.steady.steps))},
           {"excess", or_null(over(worker.steady[phase] - usual_s, worker.steady.seconds))}});
    }
    for (const auto& [kind, column] : {std::pair("transfer", "transfer_s"), std::pair("waiting", "wait_s")}) {
      if (const Maybe seconds = number_at(rank, column))
        bars.push_back({{"rank", who}, {"kind", kind}, {"ms", 1000 * *seconds}});
    }
  }
  const std::string title =
      fmt::format("{} by rank and phase: {}", run.records ? "Milliseconds a step" : "Seconds an epoch", name);
  gallery.charts.push_back(
      {"ranks_" + slug(name), "workers", chart_spec("ranks", title, {&run}, cells), name, false, plotted});
  gallery.charts.push_back({"waiting_" + slug(name), "workers",
                            chart_spec("waiting", "Waiting against transfer: " + name, {&run}, bars), name,
                            false, plotted});
  if (plotted &&
      std::ranges::any_of(workers.rows, [](const Json& rank) { return rank["straggler"] == true; })) {
    gallery.findings.insert(gallery.findings.end(), workers.findings.begin(), workers.findings.end());
  }
}

}  // namespace

void add_training_charts(Gallery& gallery) {
  const RunList runs = runs_where(gallery.runs, [](const Run& run) { return !run.epochs.empty(); });
  const std::vector<Json> points = test_points(runs);
  for (const std::string figure : {"accuracy", "loss"}) {
    std::vector<Json> rows = points;
    std::erase_if(rows, [&](const Json& row) { return row[figure].is_null(); });
    for (const auto& [name, field, axis] :
         {std::tuple("epoch", "epoch", "Epoch"), std::tuple("time", "train_s", "Training time (s)")}) {
      Json patch = {{"encoding", {{"x", {{"field", field}, {"title", axis}}}}}};
      // Times that span orders of magnitude, as DAWNBench's entries do, need a log scale.
      if (!runs.empty() && std::string_view(name) == "time" &&
          over(std::ranges::max(runs, {}, &Run::total_s)->total_s,
               std::ranges::min(runs, {}, &Run::total_s)->total_s) > 50)
        patch["encoding"]["x"]["scale"] = {{"type", "log"}};
      gallery.charts.push_back(
          {fmt::format("{}_by_{}", figure, name), "training",
           chart_spec(figure, fmt::format("Test {} by {}", figure, name), runs, rows, patch)});
    }
  }
}

void add_worker_charts(Gallery& gallery) {
  const RunList runs = runs_where(gallery.runs, [](const Run& run) {
    return is_training(run) && run.ranks.size() > 1 && (run.step_s || run.epoch_s);
  });
  const auto names = run_names(gallery.runs);
  std::set<const Run*> largest;
  for (const auto& [series, own] : series_in(runs)) largest.insert(std::ranges::max(own, {}, &Run::workers));
  for (const Run* run : runs) add_rank_charts(*run, names.at(run), largest.contains(run), gallery);
}

void add_network_charts(Gallery& gallery) {
  const RunList runs = runs_where(gallery.runs, [](const Run& run) { return static_cast<bool>(run.trials); });
  const auto names = run_names(runs);
  for (const Case& each : cases_of(runs)) {
    const std::string& name = names.at(&each.first());
    std::vector<Json> sizes;
    for (const Json& row : collective_table({each.repeats}).rows) {
      sizes.push_back({{"op", row["op"]},
                       {"kind", text_at(row, "dtype") + " on " + text_at(row, "device")},
                       {"bytes", row["bytes"]},
                       {"time_us", row["time_us"]},
                       {"busbw", row["busbw"]}});
    }
    gallery.charts.push_back({"latency_" + slug(name), "network",
                              chart_spec("latency", "Time of a collective: " + name, each.repeats, sizes),
                              name});
    gallery.charts.push_back({"bus_bandwidth_" + slug(name), "network",
                              chart_spec("bus_bandwidth", "Bus bandwidth: " + name, each.repeats, sizes),
                              name});
    const Table links = link_table({{each.repeats.back()}}, std::nullopt);
    std::vector<Json> cells;
    for (const Json& row : links.rows) {
      cells.push_back({{"from", row["host_a"]},
                       {"to", row["host_b"]},
                       {"gbps", row["gbps_a_to_b"]},
                       {"slow", row["slow"]}});
      if (row["host_a"] != row["host_b"])
        cells.push_back({{"from", row["host_b"]},
                         {"to", row["host_a"]},
                         {"gbps", row["gbps_b_to_a"]},
                         {"slow", row["slow"]}});
    }
    gallery.charts.push_back(
        {"links_" + slug(name), "network",
         chart_spec("links", "Links between hosts: " + name, {each.repeats.back()}, cells), name});
    if (links.status == exit_status::gate_failed)
      gallery.findings.insert(gallery.findings.end(), links.findings.begin(), links.findings.end());
  }
}

}  // namespace lockstep
