// The charts of collective sweeps and of links.

#include <algorithm>

#include "analyzer/analysis/collectives.hpp"
#include "analyzer/report/acceptance/certificate.hpp"
#include "analyzer/report/charts.hpp"
#include "analyzer/report/tables.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

std::vector<Json> collective_points(const CollectiveTimes& times) {
  std::vector<Json> points;
  for (const CollectiveCurve& curve : times.curves) {
    for (const CollectivePoint& point : curve.points) {
      points.push_back({{"op", curve.kind.op},
                        {"kind", curve.kind.dtype + " on " + curve.kind.device},
                        {"bytes", point.bytes},
                        {"time_us", or_null(1e6 * point.median_s)},
                        {"gbps", or_null(divide(point.busbw, 0.125))}});
    }
  }
  return points;
}

}  // namespace

void add_network_charts(const Study& study, Gallery& gallery) {
  add_collective_test_charts(study.acceptance, gallery);
  const RunList runs = runs_where(
      gallery.runs, [](const Run& run) { return run.is<CollectiveTrials>() && !is_collective_test(run); });
  const auto names = run_names(runs);
  for (const Case& each : cases_of(runs)) {
    const std::string& name = names.at(&each.typical());
    const auto add = [&](const std::string& kind, const std::string& title, const RunList& drawn,
                         const std::vector<Json>& rows) {
      gallery.charts.push_back({fmt::format("{}_{}", kind, slug(name)), "network",
                                chart_spec(kind, fmt::format("{}: {}", title, name), drawn, rows), name});
    };
    const CollectiveTimes times = collective_times(each.repeats);
    const std::vector<Json> points = collective_points(times);
    add("latency", "Time of a collective", each.repeats, points);
    add("bus_bandwidth", "Bus bandwidth", each.repeats, points);
    for (const ClusterCheck& check : check_clusters({each.repeats.back()}, study.acceptance).clusters)
      gallery.charts.push_back(link_chart(check, name));
    if (const std::string sentence = describe_peak_bandwidth(times, name); !sentence.empty())
      gallery.findings.push_back(sentence);
  }
}

}  // namespace lockstep
