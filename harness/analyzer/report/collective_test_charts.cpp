#include "analyzer/report/charts.hpp"

#include <algorithm>
#include <set>

#include "analyzer/analysis/acceptance/clusters.hpp"
#include "analyzer/analysis/collectives.hpp"
#include "analyzer/report/acceptance/certificate.hpp"
#include "analyzer/report/wording.hpp"
#include "core/stats.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

/// Tests that are drawn in one chart, and what gives each line its colour.
struct TestPanel {
  std::string title;
  std::string choice;  ///< Its name in the report's chooser.
  RunList tests;
  std::function<std::string(const Run&)> series;
  Json colors = Json::object();  ///< A Vega-Lite scale.
};

std::string gpu_count_text(const Run& test) {
  const std::size_t groups = test.ranks.size() / std::max(test.workers, 1);
  return fmt::format("{}{}{}", groups > 1 ? fmt::format("{} × ", groups) : "", count_of(test.workers, "GPU"),
                     test.setup.hosts ? " on " + count_of(*test.setup.hosts, "host") : "");
}

/// By the number of GPUs, which is the order of a legend.
std::map<std::string, RunList> tests_by_op(RunList tests) {
  std::ranges::stable_sort(tests, {}, &Run::workers);
  std::map<std::string, RunList> by_op;
  for (const Run* test : tests) {
    if (!test->trials().empty()) by_op[tested_op(*test)].push_back(test);
  }
  return by_op;
}

void add_test_panel(const TestPanel& panel, Gallery& gallery) {
  std::vector<Json> rows;
  std::set<std::string> dtypes;
  std::size_t line = 0;
  Names legend;
  for (const Run* test : panel.tests) {
    const std::string series = panel.series(*test);
    if (std::ranges::count(legend, series) == 0) legend.push_back(series);
    for (const CollectiveCurve& curve : collective_times({test}).curves) {
      ++line;
      dtypes.insert(curve.kind.dtype);
      for (const CollectivePoint& point : curve.points) {
        rows.push_back({{"line", line},
                        {"tests", series},
                        {"log", test->path},
                        {"dtype", curve.kind.dtype},
                        {"bytes", point.bytes},
                        {"time_us", or_null(1e6 * point.median_s)},
                        {"gbps", or_null(divide(point.busbw, 0.125))}});
      }
    }
  }
  Json patch = {{"encoding", {{"color", {{"sort", legend}, {"scale", panel.colors}}}}}};
  const auto add = [&](const std::string& name, const std::string& title) {
    Json spec =
        chart_spec("collective_tests", fmt::format("{}: {}", title, panel.title), panel.tests, rows, patch);
    annotate(spec, fmt::format("A line for each test, in {}.", join({dtypes.begin(), dtypes.end()})));
    gallery.charts.push_back(
        {fmt::format("{}_{}", name, slug(panel.title)), "network", std::move(spec), panel.choice});
  };
  add("bus_bandwidth", "Bus bandwidth");
  patch["encoding"]["y"] = {{"field", "time_us"},
                            {"title", "Time (µs)"},
                            {"scale", {{"type", "log"}}},
                            {"axis", {{"tickCount", 5}}}};
  add("latency", "Time of a collective");
}

/// One sentence for each operation and number of GPUs.
void describe_test_peaks(const RunList& tests, const std::string& prefix, Gallery& gallery) {
  for (const auto& [op, own] : tests_by_op(tests)) {
    std::map<std::pair<int, std::string>, std::vector<double>> peaks;
    for (const CollectiveCurve& curve : collective_times(runs_where(own, &Run::complete)).curves)
      peaks[{curve.run->workers, gpu_count_text(*curve.run)}].push_back(curve.peak().busbw.value_or(0));
    for (const auto& [size, values] : peaks) {
      gallery.findings.push_back(
          fmt::format("{}{} with {} reaches a bus bandwidth of {}{}.", prefix, op, size.second,
                      bus_bandwidth_text(median(values)),
                      values.size() == 1
                          ? ""
                          : fmt::format(", as the median of {} tests from {} to {} Gbit/s", values.size(),
                                        amount_text(8 * least(values)), amount_text(8 * greatest(values)))));
    }
  }
}

void add_cluster_charts(const ClusterCheck& check, const RunList& pair_tests, const std::string& name,
                        Gallery& gallery) {
  gallery.charts.push_back(link_chart(check, name));
  describe_test_peaks(pair_tests, name + ": ", gallery);
  std::set<Names> slow;
  for (const MeasuredLink* link : check.links.with(Outcome::slow)) slow.insert(hosts_of(*link->run));
  const auto series = [&](const Run& test) {
    return slow.contains(hosts_of(test)) ? "slow pairs" : "other pairs";
  };
  const Json colors = {{"domain", Json::array({"other pairs", "slow pairs"})},
                       {"range", Json::array({"#56B4E9", "#D55E00"})}};
  std::map<std::string, RunList> panels;
  for (const Run* test : pair_tests) {
    if (!test->trials().empty())
      panels[fmt::format("{} with {}", tested_op(*test), gpu_count_text(*test))].push_back(test);
  }
  for (const auto& [title, tests] : panels)
    add_test_panel({fmt::format("{}, {}", title, name), name, tests, series, colors}, gallery);
}

/// Tests with one number of GPUs are drawn by operation. Otherwise each operation has a chart of its own.
void add_scaling_test_charts(const RunList& tests, Gallery& gallery) {
  describe_test_peaks(tests, "", gallery);
  RunList timed = runs_where(tests, [](const Run& test) { return !test.trials().empty(); });
  if (timed.empty()) return;
  const std::string first = gpu_count_text(*timed.front());
  if (std::ranges::all_of(timed, [&](const Run* test) { return gpu_count_text(*test) == first; }))
    return add_test_panel({first, first, timed, tested_op}, gallery);
  for (const auto& [op, own] : tests_by_op(timed)) add_test_panel({op, op, own, gpu_count_text}, gallery);
}

}  // namespace

bool is_survey_of_cluster(const ClusterCheck& check) {
  // Fewer pairs than this are more likely the two-host point of a scaling series.
  constexpr std::size_t fewest_pairs = 3;
  return check.limits.any() || check.links.pairs.size() >= fewest_pairs ||
         !check.links.with(Outcome::slow).empty() || !check.hosts_to_drain().empty();
}

void add_collective_test_charts(const AcceptanceLimits& limits, Gallery& gallery) {
  const RunList tests = runs_where(gallery.runs, is_collective_test);
  std::set<const Run*> drawn;
  std::map<std::string, int> uses;
  for (const ClusterCheck& check : check_clusters(tests, limits).clusters) {
    const RunList pair_tests = runs_where(check.runs, is_pair_test);
    if (pair_tests.empty() || !is_survey_of_cluster(check)) continue;
    std::string name = cluster_name(check);
    if (const int use = ++uses[name]; use > 1) name += fmt::format(" #{}", use);
    add_cluster_charts(check, pair_tests, name, gallery);
    drawn.insert(pair_tests.begin(), pair_tests.end());
  }
  add_scaling_test_charts(runs_where(tests, [&](const Run& test) { return !drawn.contains(&test); }),
                          gallery);
}

}  // namespace lockstep
