#include "analyzer/report/tables.hpp"

#include "analyzer/report/cause_wording.hpp"
#include "analyzer/report/columns.hpp"
#include "analyzer/report/incident_wording.hpp"
#include "analyzer/report/run_warnings.hpp"
#include "analyzer/report/wording.hpp"

namespace lockstep {
namespace {

constexpr std::size_t named_stragglers = 5;

/// A run that records only epochs has no excess for a step.
Json excess_in_ms(const RankFigures& row, double Pace::* seconds) {
  return row.pace && row.run->has_steps() ? cell(1000 * (*row.pace.*seconds)) : Json();
}

Columns<RankFigures> rank_columns(const Labels& labels) {
  Columns<RankFigures> columns;
  columns.add_labels(labels.run_fields(), labels, &RankFigures::run)
      .add(row_label("rank"), [](const RankFigures& row) { return row.worker->rank; })
      .add({"host"}, [](const RankFigures& row) { return row.worker->host; })
      .add({"step_s", Unit::number}, &RankFigures::step_s)
      .add({"epoch_s", Unit::number}, &RankFigures::epoch_s)
      .add(essential("wait_s", Unit::number), &RankFigures::wait_s)
      .add(essential("transfer_s", Unit::number), &RankFigures::transfer_s)
      .add({"hidden_s", Unit::number}, &RankFigures::hidden_s)
      .add(essential("straggler"), &RankFigures::is_straggler)
      .add(essential("slow_phase"),
           [](const RankFigures& row) {
             return row.is_straggler() ? Json(row.run->schema.phases[row.pace->slow_phase].name) : Json();
           })
      .add(essential("excess_ms", Unit::number),
           [](const RankFigures& row) {
             return row.is_straggler() ? excess_in_ms(row, &Pace::excess_s) : Json();
           })
      .add({"cost_s", Unit::number}, &RankFigures::cost_s)
      .add(detail("uniform", Unit::plain),
           [](const RankFigures& row) { return row.is_straggler() ? Json(row.pace->uniform) : Json(); })
      .add(detail("total_excess_ms"),
           [](const RankFigures& row) { return excess_in_ms(row, &Pace::total_excess_s); });
  return columns;
}

/// For the axes that some job has, if that splits its model.
void add_axis_columns(Columns<RankFigures>& columns, const RunList& runs) {
  if (std::ranges::any_of(runs, [](const Run* run) { return run->mesh()[Axis::pipeline] > 1; }))
    columns.add(essential("stage"), [](const RankFigures& row) { return row.worker->place[Axis::pipeline]; });
  for (const LayoutAxis& axis : layout_axes) {
    if (std::ranges::none_of(runs, [&](const Run* run) {
          return run->mesh().splits_model() && run->mesh().size_of(axis) > 1;
        }))
      continue;
    for (const auto& [name, part] : {std::pair("wait_s", &Waiting::Split::wait_s),
                                     std::pair("transfer_s", &Waiting::Split::transfer_s)}) {
      columns.add({fmt::format("{}_{}", axis.name, name), Unit::number},
                  [axis, part](const RankFigures& row) {
                    return row.by_axis.contains(axis.name) ? cell(row.by_axis.at(axis.name).*part) : Json();
                  });
    }
  }
}

/// A slow rank that the rest of the step hides is no answer to why a job is slow.
bool matters(const Straggler& straggler) {
  constexpr double least_share = 0.01;
  const std::vector<Straggler>& all = compare_ranks(*straggler.run).stragglers;
  const double least_s = least_share * straggler.run->step_s.value_or(0);
  // Ranks that are equally slow hide each other.
  return !straggler.cost_s || straggler.cost_s >= least_s ||
         (all.size() > 1 && compare_ranks(*straggler.run).replays->straggler_s >= least_s);
}

bool has_costly_slowdowns(const Run* run) {
  constexpr double least_share = 0.05;
  double lost_s = 0;
  const std::shared_ptr<const Slowdowns> slowdowns = slowdowns_of(*run);
  for (const Incident& each : slowdowns->incidents)
    lost_s += each.ranks.empty() ? 0 : each.lost_s.value_or(0);
  return run->workers > 1 && lost_s > least_share * run->total_s.value_or(0);
}

/// For runs on GPUs.
void add_queue_columns(Columns<RankFigures>& columns) {
  columns
      .add({"bound_by"},
           [](const RankFigures& row) {
             const std::optional<QueueBalance>& queues = row.worker->queues;
             return queues ? Json(queues->bound_by == Queue::host ? "host" : "gpu") : Json();
           })
      .add({"host_work_s", Unit::number},
           [](const RankFigures& row) {
             return row.worker->queues ? row.worker->queues->host_work_s : std::nullopt;
           })
      .add({"gpu_idle_s", Unit::number}, &RankFigures::gpu_idle_s);
}

/// On a GPU, whether the host or the GPU is the slow one.
std::string describe_slow_queue(const Straggler& straggler, const std::string& phase) {
  const Pace& pace = straggler.pace;
  const std::string where = pace.spread ? "over several phases, most of all " + phase : "in " + phase;
  if (straggler.worker->queues->bound_by == Queue::host)
    return (pace.uniform ? "across all its compute" : where) + ", and its host is the slow part, not its GPU";
  return (pace.uniform ? "across all its compute, as a throttled or shared card does" : where) +
         ", and its GPU is the slow part, not its host";
}

void warn_of_what_ranks_lack(Table& table, const RunRanks& ranks, const std::string& name) {
  const Run& run = *ranks.run;
  if (run.workers < 2) return;
  if (run.schema.phases_with(PhaseRole::communication).empty() ||
      run.training().untimed >= Untimed::communication) {
    table.warn(name +
               ": no phase holds its communication, so a slow rank cannot be told from one that waits");
    return;
  }
  const bool has_stages = run.mesh()[Axis::pipeline] > 1;
  if (!ranks.judged && run.mesh()[Axis::pipeline] == run.workers) {
    table.warn(name +
               ": each stage has one rank and no two are known to have the same layers, so a slow host would "
               "look like a heavy stage");
  } else if (!ranks.judged && !run.has(Flaw::unknown_layout)) {
    table.warn(name + ": too few ranks or steady steps are recorded to tell whether one is slow");
  }
  if (ranks.waiting && has_stages && !ranks.replays)
    table.warn(name +
               ": a replay of its steps does not give their measured time, so nothing is priced; ranks that "
               "share processors cause this");
  if (ranks.waiting) return;
  if (has_stages)
    return table.warn(name +
                      ": waiting and transfer cannot be told apart, which takes every rank's records, and a "
                      "receive in the same step for each send");
  table.warn(run.has_steps()
                 ? name +
                       ": waiting and transfer cannot be told apart, which takes steady steps of "
                       "collectives that all ranks join and record"
                 : source_name(run) + " records whole epochs, so waiting and transfer cannot be told apart");
}

/// For the run with the most workers whose records tell the two apart. Empty if there is none.
std::string describe_waiting(const std::vector<RunRanks>& compared, const Labels& labels) {
  const auto shown = std::ranges::max_element(compared, {}, [](const RunRanks& each) {
    return std::pair(each.waiting.has_value(), each.run->workers);
  });
  if (shown == compared.end() || !shown->waiting || shown->run->workers < 2 || !shown->run->step_s) return "";
  const auto mean_text = [&](std::optional<double> RankFigures::* seconds) {
    double total_s = 0;
    for (const RankFigures& rank : shown->ranks) total_s += (rank.*seconds).value_or(0);
    return step_text(total_s / static_cast<double>(shown->ranks.size()));
  };
  return fmt::format(
      "In {}, a step takes {}, of which the average rank waits {} for the others and transfers for {}.",
      labels.text(*shown->run), step_text(*shown->run->step_s), mean_text(&RankFigures::wait_s),
      mean_text(&RankFigures::transfer_s));
}

std::string straggler_finding(const Straggler& straggler, const std::string& run_name) {
  return fmt::format("{}: {}.", run_name, describe_straggler(straggler));
}

}  // namespace

std::string describe_straggler(const Straggler& straggler) {
  const auto& [run, worker, pace, cost_s] = straggler;
  const std::string phase = phase_text(run->schema.phases[pace.slow_phase].name);
  const std::string rank =
      fmt::format("rank {}{}", worker->rank, worker->host.empty() ? "" : " on " + worker->host);
  const char* peers = pace.against_stages               ? "the stages with the same layers"
                      : run->mesh()[Axis::pipeline] > 1 ? "the others of its stage"
                                                        : "the others";
  const std::string price =
      (pace.fitful ? ", as the mean of stalls that come now and then" : "") +
      (cost_s ? "; with it as fast as they are, " + step_without(compare_ranks(*run), *cost_s) : "");
  if (worker->queues) {
    return fmt::format("{} takes {:.2f} ms a step longer than {} {}{}", rank, 1000 * pace.excess_s, peers,
                       describe_slow_queue(straggler, phase), price);
  }
  return fmt::format("{} takes {:.1f} ms {} longer than {} {}{}", rank, 1000 * pace.excess_s,
                     run->has_steps() ? "a step" : "an epoch", peers,
                     pace.uniform ? "across all its compute, as a throttled or shared processor does"
                                  : (pace.spread ? "over several phases, most of all " : "in ") + phase,
                     price);
}

Names straggler_findings(const RunRanks& ranks, const std::string& run_name) {
  std::vector<Straggler> costliest_first = ranks.stragglers;
  std::ranges::stable_sort(costliest_first, std::greater(), &Straggler::cost_s);
  Names findings;
  for (const Straggler& straggler : costliest_first) {
    if (findings.size() < named_stragglers) findings.push_back(straggler_finding(straggler, run_name));
  }
  return findings;
}

Table worker_table(const std::vector<RunRanks>& compared) {
  RunList runs;
  std::vector<RankFigures> rows;
  for (const RunRanks& each : compared) {
    runs.push_back(each.run);
    rows.insert(rows.end(), each.ranks.begin(), each.ranks.end());
  }
  const Labels labels(runs);
  Columns<RankFigures> columns = rank_columns(labels);
  if (std::ranges::any_of(rows, [](const RankFigures& row) { return row.worker->queues.has_value(); }))
    add_queue_columns(columns);
  add_axis_columns(columns, runs);
  Table table = columns.table_of(rows);
  const Straggler* blamed = nullptr;
  for (const RunRanks& each : compared) {
    const std::string name = labels.text(*each.run);
    for (const std::string& finding : straggler_findings(each, name)) table.add_finding(finding);
    if (const auto first = std::ranges::max_element(each.stragglers, {}, &Straggler::cost_s);
        first != each.stragglers.end() && matters(*first) && blamed == nullptr)
      blamed = &*first;
    warn_of_what_ranks_lack(table, each, name);
  }
  const auto could_tell = [](const RunRanks& each) { return each.judged || each.run->workers == 1; };
  if (blamed != nullptr) {
    table.answer(straggler_finding(*blamed, labels.text(*blamed->run)));
    table.answer(remedy_for_straggler(*blamed) +
                 (table.findings.empty() ? "." : ". Other slow ranks are under the table."));
  } else if (!table.findings.empty()) {
    table.answer("No slow rank lengthens the step; those under the table cost almost nothing.");
  } else if (const auto slowed = std::ranges::find_if(runs, has_costly_slowdowns); slowed != runs.end()) {
    table.answer(fmt::format("{}: no rank is slow throughout. {}", labels.text(**slowed),
                             describe_worst_slowdown(**slowed)));
  } else if (std::ranges::any_of(compared, could_tell)) {
    const bool all_alike =
        std::ranges::none_of(runs, [](const Run* run) { return run->mesh().splits_model(); });
    table.answer(all_alike ? "No rank was found to be steadily slower than the others."
                           : "No rank was found to be steadily slower than those that do the same work.");
  } else if (!compared.empty()) {
    table.answer("These records cannot show whether a rank is slow; the warnings say why.");
  }
  table.answer(
      describe_waiting(blamed == nullptr ? compared : std::vector{compare_ranks(*blamed->run)}, labels));
  for (const RunRanks& each : compared) {
    for (const std::string& finding : idle_findings(each, labels.text(*each.run)))
      compared.size() == 1 ? table.answer(finding) : table.add_finding(finding);
    if (each.replays && each.replays->even_s)
      table.add_finding(fmt::format(
          "{}: a replay of its steps takes {} a step, and {} with every stage, rank, micro-batch and "
          "transfer at the mean speed.",
          labels.text(*each.run), step_text(each.replays->unchanged_s), step_text(*each.replays->even_s)));
  }
  open_with_doubts(table, runs_where(runs, [](const Run& run) { return run.workers != 1; }), Claim::phases);
  add_validity_warnings(table, runs);
  return table;
}

}  // namespace lockstep
