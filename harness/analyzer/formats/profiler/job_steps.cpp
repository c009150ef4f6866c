#include "analyzer/formats/profiler/trace_run.hpp"

#include <algorithm>
#include <cmath>

#include "core/stats.hpp"

namespace lockstep::profiler {
namespace {

/// When the collectives ended that no rank of the whole job can leave before all have come.
std::map<std::pair<std::int64_t, int>, double> meeting_times(const RankTrace& trace) {
  std::map<std::pair<std::int64_t, int>, double> times;
  for (const TracedStep& step : trace.steps) {
    int count = 0;
    for (const Collective& call : step.collectives) {
      if (call.group == 0 && call.op != Op::broadcast && call.op != Op::exchange)
        times[{step.number, count++}] = call.end_s;
    }
  }
  return times;
}

/// When a trace began, by the clock of the `reference` rank's host. All ranks leave an all-reduce at about
/// the same moment, which shows a difference between two clocks if it is more than that "about".
double start_by_reference(const RankTrace& trace, const RankTrace& reference) {
  constexpr double least_skew_s = 1e-3;
  if (&trace == &reference || (!trace.host.empty() && trace.host == reference.host))
    return trace.start_unix_s;
  const auto theirs = meeting_times(reference);
  std::vector<double> skews_s;
  for (const auto& [key, end_s] : meeting_times(trace)) {
    if (theirs.contains(key))
      skews_s.push_back((trace.start_unix_s - reference.start_unix_s) + end_s - theirs.at(key));
  }
  const double skew_s = skews_s.empty() ? 0 : median(skews_s);
  return trace.start_unix_s - (std::abs(skew_s) > least_skew_s ? skew_s : 0);
}

void append_steps(RankTrace& trace, std::int64_t first_number, double shift_s, RankSteps& rank) {
  std::vector<std::size_t> places;
  for (const ProcessGroup& group : trace.groups) {
    places.push_back(std::ranges::find(rank.groups, group) - rank.groups.begin());
    if (places.back() == rank.groups.size()) rank.groups.push_back(group);
  }
  for (TracedStep& step : trace.steps) {
    step.number += first_number;
    step.start_s += shift_s;
    for (Collective& call : step.collectives) {
      call.group = places.at(call.group);
      for (double* time_s : {&call.enqueue_s, &call.start_s, &call.end_s}) *time_s += shift_s;
    }
    rank.steps.push_back(std::move(step));
  }
}

void keep_shared_steps(JobSteps& job) {
  std::map<std::int64_t, std::size_t> holders;
  for (const auto& [rank, own] : job.ranks) {
    for (const TracedStep& step : own.steps) ++holders[step.number];
  }
  for (auto& [rank, own] : job.ranks) {
    std::erase_if(own.steps, [&](const TracedStep& step) { return holders[step.number] < job.ranks.size(); });
    std::vector<std::int64_t> counts(own.groups.size());
    for (TracedStep& step : own.steps) {
      for (Collective& call : step.collectives)
        call.sequence = call.peers == MessagePeers() ? counts[call.group]++ : 0;
      if (step.evaluates) job.evaluating.insert(step.number);
      if (step.lost_kernels > 0) job.damaged.insert(step.number);
    }
  }
  job.whole_steps = std::ranges::count_if(job.ranks.begin()->second.steps, [&](const TracedStep& step) {
    return !job.evaluating.contains(step.number) && !job.damaged.contains(step.number);
  });
  job.unshared = holders.size() - job.step_count();
}

void find_most_starved_rank(JobSteps& job) {
  for (const auto& [rank, own] : job.ranks) {
    double starved_s = 0;
    double whole_s = 0;
    for (const TracedStep& step : own.steps) {
      if (job.is_warmup(step)) continue;
      starved_s += step.starved_s;
      whole_s += sum(step.phase_s);
    }
    if (whole_s <= 0 || starved_s / whole_s <= job.starved_share) continue;
    job.most_starved_rank = rank;
    job.starved_share = starved_s / whole_s;
  }
}

class TraceTables : public TableStore {
 public:
  TraceTables(JobSteps job, const Schema& schema) : job_(std::move(job)), phases_(schema.phases) {}

  Records read(int rank, const std::string& table, const Names& columns) const override {
    Records records;
    const auto add_row = [&](const Row& row) {
      ++records.rows;
      for (const auto& [name, value] : row) {
        if (std::ranges::count(columns, name) > 0) records.columns[name].push_back(value);
      }
    };
    for (const TracedStep& step : job_.ranks.at(rank).steps) {
      if (table == "steps") add_row(step_row(step));
      for (std::size_t at = 0; table == "intervals" && at < step.intervals.size(); ++at)
        add_row(interval_row(step, step.intervals[at]));
      for (std::size_t at = 0; table == "collectives" && at < step.collectives.size(); ++at)
        add_row(collective_row(step, step.collectives[at]));
    }
    return records;
  }

 private:
  using Row = std::vector<std::pair<std::string, double>>;

  Row step_row(const TracedStep& step) const {
    Row row = {{"step", step.number},
               {"warmup", job_.is_warmup(step)},
               {"epoch", 1},
               {"samples", step.samples.value_or(NAN)},
               {"start_s", step.start_s},
               {"intervals", step.intervals.size()},
               {"collective", step.phase_s[static_cast<std::size_t>(TracePhase::communication)]}};
    for (std::size_t phase = 0; phase < phases_.size(); ++phase) {
      row.emplace_back(phases_[phase].column, step.phase_s.at(phase));
      if (job_.on_gpu) row.emplace_back("host_" + phases_[phase].column, step.host_s.at(phase));
      if (job_.is_launch_bound())
        row.emplace_back("host_own_" + phases_[phase].column, step.issuing_s.at(phase));
    }
    return row;
  }

  static Row interval_row(const TracedStep& step, const Interval& interval) {
    return {{"step", step.number},
            {"pass", interval.pass},
            {"phase", interval.phase},
            {"seconds", interval.end_s - interval.start_s}};
  }

  static Row collective_row(const TracedStep& step, const Collective& call) {
    return {{"step", step.number},
            {"group", call.group},
            {"sequence", call.sequence},
            {"op", static_cast<int>(call.op)},
            {"purpose", static_cast<int>(call.purpose)},
            {"bucket", call.bucket},
            {"phase", call.issued_in.value()},
            {"bytes", call.bytes},
            {"enqueue_s", call.enqueue_s},
            {"start_s", call.start_s},
            {"end_s", call.end_s},
            {"hidden", call.hidden_s},
            {"to", call.peers.to},
            {"from", call.peers.from}};
  }

  JobSteps job_;
  std::vector<PhaseInfo> phases_;
};

}  // namespace

JobSteps join_steps(const Job& job) {
  JobSteps joined{.start_unix_s = INFINITY, .on_gpu = true};
  std::map<const RankTrace*, double> starts_s;
  for (const Cycle& cycle : job) {
    for (const auto& [rank, trace] : cycle) {
      starts_s[trace] = start_by_reference(*trace, *cycle.begin()->second);
      joined.start_unix_s = std::min(joined.start_unix_s, starts_s[trace]);
      joined.on_gpu = joined.on_gpu && trace->gpu;
    }
  }
  // Steps that the profiler did not number are counted on from one cycle to the next.
  std::int64_t counted = 0;
  for (const Cycle& cycle : job) {
    const std::int64_t first_number = counted;
    for (const auto& [rank, trace] : cycle) {
      if (trace->marks != StepMarks::profiler_step)
        counted = std::max(counted, first_number + std::ssize(trace->steps));
      append_steps(*trace, first_number, starts_s[trace] - joined.start_unix_s, joined.ranks[rank]);
    }
  }
  keep_shared_steps(joined);
  find_most_starved_rank(joined);
  return joined;
}

bool collectives_agree(const JobSteps& job) {
  using Calls = std::vector<std::pair<std::int64_t, Op>>;
  std::map<std::pair<std::string, std::vector<int>>, Calls> first_seen;
  for (const auto& [rank, own] : job.ranks) {
    std::vector<Calls> by_group(own.groups.size());
    for (const TracedStep& step : own.steps) {
      for (const Collective& call : step.collectives) {
        if (call.peers == MessagePeers()) by_group[call.group].emplace_back(step.number, call.op);
      }
    }
    for (std::size_t place = 0; place < by_group.size(); ++place) {
      const ProcessGroup& group = own.groups[place];
      if (first_seen.try_emplace({group.name, group.ranks}, by_group[place]).first->second != by_group[place])
        return false;
    }
  }
  return true;
}

std::shared_ptr<const TableStore> tables_of(JobSteps job, const Schema& schema) {
  return std::make_shared<TraceTables>(std::move(job), schema);
}

}  // namespace lockstep::profiler
