// The charts of where the time of a step goes.

#include <algorithm>
#include <set>

#include "analyzer/analysis/shares.hpp"
#include "analyzer/report/charts.hpp"
#include "analyzer/report/labels.hpp"
#include "core/text.hpp"
#include "record/phases.hpp"

namespace lockstep {
namespace {

struct PhaseColour {
  const char* fill;
  const char* ink = "#111111";  ///< For text on the fill.
};

constexpr const char* white_ink = "#ffffff";

/// Paul Tol's "muted" colours, which colour-blind readers tell apart, for the phases of the usual step. Grey
/// and his "light" colours follow, for runs that have more phases.
constexpr auto phase_palette = std::to_array<PhaseColour>({{"#DDCC77"},
                                                           {"#999933"},
                                                           {"#88CCEE"},
                                                           {"#332288", white_ink},
                                                           {"#44AA99"},
                                                           {"#CC6677"},
                                                           {"#117733", white_ink},
                                                           {"#AA4499", white_ink},
                                                           {"#882255", white_ink},
                                                           {"#BBBBBB"},
                                                           {"#EE8866"},
                                                           {"#77AADD"},
                                                           {"#BBCC33"},
                                                           {"#FFAABB"}});

/// The place and the colour that each phase has in all the charts of some runs.
class PhaseStyles {
 public:
  explicit PhaseStyles(const RunList& runs) : order_(runs) {
    std::set<std::string> present;
    for (const Run* run : runs) {
      for (const PhaseInfo& phase : run->schema.phases) present.insert(phase.name);
    }
    const Names usual = names_of(training_phases());
    std::vector<PhaseColour> spare(phase_palette.begin() + std::ssize(usual), phase_palette.end());
    for (std::size_t at = 0; at < usual.size(); ++at) {
      colours_.emplace(usual[at], phase_palette.at(at));
      if (!present.contains(usual[at])) spare.push_back(phase_palette.at(at));
    }
    std::size_t taken = 0;
    for (const std::string& phase : order_.names()) {
      if (colours_.contains(phase)) continue;
      colours_.emplace(phase, spare[taken % spare.size()]);
      ++taken;
    }
  }

  std::size_t place_of(const std::string& phase) const { return order_.place_of(phase); }
  std::size_t place_after_all() const { return order_.names().size(); }
  const PhaseColour& colour_of(const std::string& phase) const { return colours_.at(phase); }

 private:
  PhaseOrder order_;
  std::map<std::string, PhaseColour> colours_;
};

/// One phase of a case's typical run, and where it lies in that run's stacked bar.
struct StackedPhase {
  std::string series;
  std::string case_name;
  PhaseShare phase;
  double from_s = 0;
  double from_share = 0;

  double to_s() const { return from_s + phase.seconds.value_or(0); }
  double to_share() const { return from_share + phase.share.value_or(0); }
};

std::vector<StackedPhase> stacked_phases(const Study& study, const Series& line) {
  std::vector<StackedPhase> stacks;
  for (const Case& each : cases_of(line.runs)) {
    const std::string name = fmt::format("{}, {}", line.name, count_of(each.first().workers, "worker"));
    const RunShares shares = shares_of(study, each.typical());
    double seconds = 0;
    double share = 0;
    for (const PhaseShare& phase : shares.phases) {
      if (!phase.share) continue;
      stacks.push_back({line.name, name, phase, seconds, share});
      seconds = stacks.back().to_s();
      share = stacks.back().to_share();
    }
  }
  return stacks;
}

Json stacked_bars(const std::string& kind, const std::string& title, const RunList& runs,
                  const std::vector<StackedPhase>& stacks, const PhaseStyles& styles) {
  std::vector<Json> rows;
  std::map<std::pair<std::size_t, std::string>, const char*> legend;
  for (const StackedPhase& each : stacks) {
    const std::string& name = each.phase.phase->name;
    legend[{styles.place_of(name), each.phase.label}] = styles.colour_of(name).fill;
    rows.push_back({{"case", each.case_name},
                    {"from_s", each.from_s},
                    {"from", each.from_share},
                    {"ink", styles.colour_of(name).ink},
                    {"workers", each.phase.run->workers},
                    {"phase", name},
                    {"label", each.phase.label},
                    {"seconds", or_null(each.phase.seconds)},
                    {"share", or_null(each.phase.share)},
                    {"to_s", each.to_s()},
                    {"to", each.to_share()}});
  }
  Json scale;
  for (const auto& [place_and_label, colour] : legend) {
    scale["domain"].push_back(place_and_label.second);
    scale["range"].push_back(colour);
  }
  return chart_spec(kind, title, runs, rows, {{"encoding", {{"fill", {{"scale", scale}}}}}});
}

/// A panel for each phase, and one for their total.
std::vector<Json> time_panels(const std::vector<StackedPhase>& stacks, const PhaseStyles& styles) {
  const auto point = [](const StackedPhase& each, const std::string& panel, std::size_t order,
                        double seconds) {
    return Json{{"series", each.series},
                {"workers", each.phase.run->workers},
                {"panel", panel},
                {"order", order},
                {"seconds", seconds}};
  };
  const bool name_is_taken =
      std::ranges::any_of(stacks, [](const StackedPhase& each) { return each.phase.label == "total"; });
  std::vector<Json> rows;
  std::map<std::string, Json> totals;
  for (const StackedPhase& each : stacks) {
    rows.push_back(point(each, each.phase.label, styles.place_of(each.phase.phase->name),
                         each.phase.seconds.value_or(0)));
    totals[each.case_name] =
        point(each, name_is_taken ? "all phases" : "total", styles.place_after_all() + 1, each.to_s());
  }
  for (const auto& [name, total] : totals) rows.push_back(total);
  return rows;
}

}  // namespace

void add_phase_charts(const Study& study, const std::vector<Series>& lines, Gallery& gallery) {
  const PhaseStyles styles(study.runs);
  std::vector<StackedPhase> all;
  for (const Series& line : lines) {
    const std::vector<StackedPhase> stacks = stacked_phases(study, line);
    all.insert(all.end(), stacks.begin(), stacks.end());
    gallery.charts.push_back(
        {"step_shares_" + upper(slug(line.name)), "",
         stacked_bars("step_shares", "Time by phase: " + line.name, line.runs, stacks, styles), "", true});
  }
  Json shares = stacked_bars("phase_shares", "Share of each phase", study.runs, all, styles);
  explain_phases(shares, study.runs);
  gallery.charts.push_back({"phase_shares", "scaling", shares});
  // With one case, each panel would hold one point.
  gallery.charts.push_back(
      {"step_times", cases_of(study.runs).size() > 1 ? "scaling" : "",
       chart_spec("step_times", "Time in each phase", study.runs, time_panels(all, styles)), "", true});
  explain_phases(gallery.charts.back().spec, study.runs);
}

}  // namespace lockstep
