#include "analyzer/report/comparison.hpp"

#include <cmath>

#include "analyzer/report/wording.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

/// Words each kind of grounds.
struct GroundsWording {
  const CaseVerdict& verdict;
  double gate;

  std::string operator()(grounds::MissingInTarget /*unused*/) const { return "it is missing in the target"; }
  std::string operator()(grounds::NewCase /*unused*/) const {
    return "it is new: the baseline has no run of it, so it is not judged";
  }
  std::string operator()(grounds::BaselineUnfinished /*unused*/) const {
    return "the baseline has no finished run of it that was not disturbed";
  }
  std::string operator()(grounds::BatchUnknown /*unused*/) const {
    return "its traces do not show their batch size, so profile both sides with record_shapes=True";
  }
  std::string operator()(grounds::GoalMissed /*unused*/) const {
    return "it misses the goal that the baseline meets";
  }
  std::string operator()(grounds::Accepted /*unused*/) const {
    return fmt::format("it is marked {}, and is the baseline from now on", accepted_mark);
  }
  std::string operator()(grounds::Disturbed /*unused*/) const {
    return "other processes disturbed its launches, so run it again on a quiet machine";
  }
  std::string operator()(grounds::StayedSlow why) const {
    return fmt::format(
        "on {} dates in a row, a step takes {}{}", why.dates, time_change_text(why.change),
        verdict.slower_phase.empty() ? "" : ", most of it in " + phase_text(verdict.slower_phase));
  }
  std::string operator()(const grounds::SlowerThanLastDate& why) const {
    return fmt::format("it is within the gate of its baseline, but a step takes {} than on {}",
                       time_change_text(why.change), why.date);
  }
  std::string operator()(grounds::TargetUnfinished why) const { return "it is " + problem_of(*why.run); }
  std::string operator()(grounds::LaunchCutOff why) const {
    return "one of its launches is " + problem_of(*why.run);
  }
  std::string operator()(const grounds::OtherWorkload& why) const {
    return "the two sides are different workloads: they differ in " + join(why.keys);
  }

  std::string operator()(const grounds::OnlyAsAnotherCase& why) const {
    return fmt::format(
        "the baseline has its workload and worker count only as another case{}; compare the two by their own "
        "paths, or choose the cases to gate with --where",
        why.differences.empty() ? "" : " (" + describe(why.differences) + ")");
  }

  std::string operator()(grounds::MetricWorsened why) const {
    const MetricInfo& metric = *why.metric;
    const std::string amount = metric.is_fraction()
                                   ? fmt::format("{:.1f} points", 100 * why.amount)
                                   : rough(why.amount) + (metric.unit.empty() ? "" : " " + metric.unit);
    return fmt::format("{} {} by {}, beyond the spread between seeds", gated_metric_name(metric),
                       metric.better == Better::higher ? "fell" : "rose", amount);
  }

  std::string operator()(grounds::StepTime /*unused*/) const {
    const Judgement judgement = verdict.step_time.value_or(Judgement());
    if (!judgement.change) return "there is no steady step time to judge";
    if (judgement.verdict == Verdict::pass) return "";
    if (judgement.latest_change)
      return fmt::format(
          "it is within the gate over all dates, but a step takes {:.1f}% longer on the target's "
          "latest date than in the baseline",
          100 * *judgement.latest_change);
    if (judgement.verdict == Verdict::regression)
      return fmt::format(
          "a step takes {}{}", time_change_text(*judgement.change),
          verdict.slower_phase.empty() ? "" : ", most of it in " + phase_text(verdict.slower_phase));
    if (judgement.more_launches == 0)
      return fmt::format("the change is too near the gate of {:g}% for more launches to settle it",
                         100 * gate);
    const bool needs_dates = judgement.design == LaunchDesign::drift && judgement.low;
    return fmt::format("it needs {} {} more launch{}{}", judgement.low ? "about" : "at least",
                       judgement.more_launches, judgement.more_launches == 1 ? "" : "es",
                       needs_dates ? ", best on further dates" : " on each side");
  }

  std::string operator()(grounds::NoCommonSize /*unused*/) const {
    return "the two sides have no operation, data type and size in common";
  }
  std::string operator()(grounds::WrongValues why) const {
    return "it gave wrong values in " + why.run->path;
  }

  std::string operator()(const grounds::CollectiveTime& why) const {
    const BandJudgement& band = why.band;
    if (band.judgement.verdict == Verdict::pass) return "";
    const std::string sizes = band.least_bytes == band.most_bytes
                                  ? fmt::format("{:.0f}", band.least_bytes)
                                  : fmt::format("{:.0f} to {:.0f}", band.least_bytes, band.most_bytes);
    if (band.is_missing)
      return fmt::format(
          "the target has none of the baseline's sizes from {} bytes; run it with the same sizes", sizes);
    const double change = band.judgement.change.value_or(0);
    std::string text =
        fmt::format("{} takes {:.1f}% {}",
                    band.op.empty() ? "a message between two hosts"
                                    : fmt::format("{} in {} at {} bytes", band.op, band.dtype, sizes),
                    100 * std::abs(change), change < 0 ? "less" : "longer");
    if (!band.hosts.empty())
      return fmt::format("on {}, unlike on the other hosts, {}", join(band.hosts, " and "), text);
    if (band.judgement.verdict == Verdict::regression) return text;
    return text + ", but the times vary too much to tell; give three or more launches on each side";
  }

  static std::string problem_of(const Run& run) {
    return fmt::format("{} in the target{}", name_of(run.status), run.error.empty() ? "" : ": " + run.error);
  }
};

}  // namespace

std::string name_of(Verdict verdict) {
  constexpr std::array names = {"pass", "inconclusive", "regression"};
  return names.at(static_cast<std::size_t>(verdict));
}

std::string name_of(LaunchDesign design) {
  constexpr std::array names = {"paired", "interleaved", "drift", "sequential"};
  return names.at(static_cast<std::size_t>(design));
}

std::string name_of(Side side) { return side == Side::baseline ? "baseline" : "target"; }

std::string verdict_reason(const CaseVerdict& verdict, double gate) {
  return std::visit(GroundsWording{verdict, gate}, verdict.grounds);
}

std::string verdict_sentence(const std::string& name, const CaseVerdict& verdict, double gate) {
  const std::string reason = verdict_reason(verdict, gate);
  if (reason.empty()) return "";
  const Judgement judgement = verdict.step_time.value_or(Judgement());
  const bool lacks_figure = std::holds_alternative<grounds::StepTime>(verdict.grounds) && judgement.change &&
                            judgement.verdict == Verdict::inconclusive && !judgement.latest_change;
  if (!lacks_figure && !(verdict.is_accepted() && judgement.change))
    return fmt::format("{}: {}.", name, reason);
  return fmt::format("{}: a step took {}, but {}.", name, time_change_text(*judgement.change), reason);
}

std::string how_to_accept() {
  return fmt::format("To accept a slowdown, put a file named {} into the folder of its date, or of its case.",
                     accepted_mark);
}

std::string omission_reason(const OmissionReason& reason) {
  switch (reason.kind) {
    case Omission::targets_own:
      return "the target's own";
    case Omission::superseded:
      return "superseded by a later attempt";
    case Omission::other_suite:
      return "of another suite";
    case Omission::no_suite:
      return "of no suite";
    case Omission::not_pinned:
      return "not of a pinned date";
    case Omission::later_date:
      return "of a later date than the target";
    case Omission::unfinished:
      return "unfinished";
    case Omission::other_workload:
      return "of another workload than the target: " + describe(reason.differences);
    case Omission::other_settings:
      return "of other settings than the target: " + describe(reason.differences);
    case Omission::disturbed:
      return "disturbed by other processes";
    case Omission::before_accepted:
      return fmt::format("older than the date that is marked {}", accepted_mark);
    case Omission::not_accepted:
      return "of dates that the baseline has not moved to, since only a speed-up or an acceptance moves it";
    case Omission::outside_target_path:
      return "of a case that the target's date ran too, outside the target's path";
    case Omission::replaced:
      return "replaced when the sweep was run again with other settings";
    case Omission::retired:
      return "of a case that is retired: the baseline's latest date did not run it";
    case Omission::former_settings:
      break;
  }
  return "of settings that the case no longer has on its latest date";
}

std::string gated_metric_name(const MetricInfo& metric) {
  if (metric.role == MetricRole::accuracy) return "accuracy";
  return metric.label.empty() ? metric.name : metric.label;
}

}  // namespace lockstep
