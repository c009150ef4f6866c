#include "analyzer/report/forecast_wording.hpp"

#include "analyzer/analysis/prediction/predict.hpp"
#include "analyzer/report/run_warnings.hpp"
#include "core/text.hpp"

namespace lockstep {

std::string caveat_text(const ForecastCaveat& caveat, bool knows_bytes) {
  using enum ForecastCaveat::Kind;
  const auto or_state = [&](std::string_view flags) {
    return knows_bytes ? fmt::format(", or give {}", flags) : "";
  };
  switch (caveat.kind) {
    case network_unknown:
      return "no run says anything of the network; add one with several workers" +
             or_state("a collective sweep or --bandwidth-gbps");
    case method_needs_a_run:
      return caveat.subject +
             " cannot be predicted from these runs; run it with the harness, or record it on several "
             "workers" +
             or_state("--gradient-mb if the method does not depend on the tensors' shapes");
    case does_not_fit_cluster:
      return caveat.subject + ", so that case is left out";
    case link_within_host:
      return "the link was measured within one host, and a real network may be far slower; measure on "
             "several hosts" +
             or_state("--bandwidth-gbps and --latency-us");
    case local_link_unknown:
      return "no run measures the link within a host, so it counts as free; measure it" +
             or_state("--local-gbps");
    case sizes_unmeasured:
      return "the messages are far larger than any that was measured on their link, so the interval is wide; "
             "add a collective sweep or a rehearsal of that size";
    case hosts_unknown:
      return "these runs do not say how many hosts they had, so " +
             (caveat.figure > 1
                  ? fmt::format("each host is taken to have had up to {:.0f} workers", caveat.figure)
                  : "each worker is taken to have had its own");
    case no_lone_step:
      return "the table has no row with one worker and no sync_s, so there is no speedup or efficiency";
    case latency_unknown:
      return "nothing here shows the latency apart from the bandwidth; add a collective sweep, or give "
             "--latency-us";
    case encoding_unknown:
      return caveat.subject +
             " was not run, so its encoding counts as free; run it at any worker count to learn "
             "where it pays";
    case tensors_unknown:
      return fmt::format("the sizes of the model's tensors are unknown, so it counts as {} equal layers",
                         stand_in_layers);
    case fixed_sub_groups:
      return "some collectives ran in sub-groups, which are taken to keep their size with more workers, "
             "unless they join the replicas";
    case scaling_unknown:
      return "these runs do not show whether the batch grows with the workers, so it is taken to";
    case batch_ignored:
      return "the compute of these runs is not tied to a batch size, so the one that was asked for is taken "
             "to be theirs";
    case profiled:
      return "a profiler slowed these steps down, and the predictions keep that cost; each worker is taken "
             "to keep its batch";
    case contention:
    case short_of_processors:
      return fmt::format(
          "the workers of {} shared a host and {}. That is contention within a host, and no law of scale: it "
          "is left out where each worker has a host of its own, and the interval allows for both",
          caveat.subject,
          caveat.kind == contention
              ? fmt::format("computed {:.2f} times as slowly as alone", caveat.figure)
              : fmt::format("had a processor for only {:.0f}% of their passes", 100 / caveat.figure));
    case straggler:
      return fmt::format(
          "one rank of {} is steadily slower than the others, and the simulator cannot tell that from a cost "
          "that every worker has; find the rank with `analyzer workers`, and measure again without it",
          caveat.subject);
    case other_machine:
      return fmt::format(
          "a collective sweep from another machine ({}) supplies the link, so these predictions are "
          "for that machine's network",
          caveat.subject.empty() ? "unnamed" : caveat.subject);
    case sweep_disagrees:
      break;
  }
  return fmt::format(
      "on the sweep's link, the step of {} would differ by {:.0f}% from what it measured; these "
      "predictions are for the sweep's",
      caveat.subject, 100 * caveat.figure);
}

std::string misfit_text(const Misfit& misfit) {
  const double percent = 100 * misfit.error;
  std::string what = fmt::format(
      "it misses the step of {} by {:.0f}%, even with that run's own compute. {}", misfit.run->path, percent,
      misfit.run->is_users_script()
          ? "The job may do more than the simulator models, such as tensor parallelism or a rank with other "
            "work; `analyzer explain` shows what it waits for"
          : "Check that the runs had one network, and nothing else running");
  if (misfit.kind == Misfit::Kind::table_rows)
    what = fmt::format(
        "it misses a quarter of the rows of {} by {:.0f}% or more. Check that they are of one job on one "
        "cluster",
        misfit.run->path, percent);
  if (misfit.kind == Misfit::Kind::most_hosts)
    what = fmt::format(
        "from fewer hosts it misses {} on {} by {:.0f}%. Something changes there, which `analyzer "
        "explain` or `analyzer links` may show",
        misfit.run->path, count_of(cluster_of(*misfit.run).hosts, "host"), percent);
  return fmt::format("The simulator cannot reproduce its inputs, so it does not extrapolate from them: {}.",
                     what);
}

std::string unusable_text(const Run& run, Unusable reason) {
  switch (reason) {
    case Unusable::unfinished:
      return is_superseded(run) ? "it was run again" : fmt::format("its status is {}", name_of(run.status));
    case Unusable::distorted:
      return "it has " + warnings_in_words({&run});
    case Unusable::no_steady_time:
      return "it timed no steady steps or epochs";
    case Unusable::communication_not_timed:
      return "its communication was not timed apart from its compute";
    case Unusable::unknown_layout:
      return "its layout is unknown; give --layout";
    case Unusable::pipeline_not_replayed:
      return "its pipeline could not be replayed; `analyzer workers` says why";
    case Unusable::sweep_without_use:
      break;
  }
  return "no prediction here takes a link from a sweep of its back end, device and machine";
}

Names source_sentences(const Provenance& provenance) {
  constexpr std::array subjects = {"The compute is", "The collectives are", "The link within a host is",
                                   "The link between hosts is"};
  Names sentences;
  for (std::size_t part = 0; part < subjects.size(); ++part) {
    Names paths;
    bool stated = false;
    for (const ForecastSource& source : provenance.sources) {
      if (static_cast<std::size_t>(source.part) != part) continue;
      stated = stated || source.run == nullptr;
      if (source.run != nullptr) paths.push_back(source.run->path);
    }
    if (!stated && paths.empty()) continue;
    const std::string from = paths.empty() ? "" : "from " + name_some(paths);
    sentences.push_back(
        fmt::format("{} {}.", subjects.at(part),
                    stated ? (from.empty() ? "as stated" : "as stated, and otherwise " + from) : from));
  }
  return sentences;
}

std::string next_measurement(const Forecast& forecast) {
  std::vector<PredictedPoint> points;
  for (const MethodForecast& method : forecast.methods) {
    for (const PredictedLine& line : method.lines)
      points.insert(points.end(), line.points.begin(), line.points.end());
  }
  const PredictedPoint widest = std::ranges::max(
      points, {}, [](const PredictedPoint& point) { return point.time.high_s / point.time.low_s; });
  const std::string where = fmt::format("{} on {}", count_of(widest.cluster.workers, "worker"),
                                        count_of(widest.cluster.hosts, "host"));
  const bool takes_sweeps = widest.time.link.has_value();
  std::string advice = forecast.run->path == stated_job_path ? "measure the job, even at a small size"
                                                             : "repeat a run, since launches differ";
  if (widest.time.largest_doubt == Doubt::batch)
    advice = widest.batch ? fmt::format("run it with a batch of {} for each worker", rough(*widest.batch))
                          : "run with more workers, and so a smaller batch";
  if (widest.time.largest_doubt == Doubt::jitter)
    advice = "run more steps on more workers, to see their rare stalls";
  if (widest.time.largest_doubt == Doubt::network)
    advice = fmt::format("{} with {}, or as near to that as you can",
                         takes_sweeps ? "run a collective sweep" : "time the job", where);
  return fmt::format("The widest interval is that of {}. To narrow it most, {}.", where, advice);
}

}  // namespace lockstep
