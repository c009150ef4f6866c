#include "analyzer/report/run_warnings.hpp"

#include "core/text.hpp"

namespace lockstep {

std::string_view name_of(Basis basis) {
  if (basis == Basis::goal_missed) return "goal_missed";
  return basis == Basis::throughput ? "throughput" : "time_to_target";
}

BaselineAdvice::BaselineAdvice(const RunList& finished) {
  for (const Run* run : finished) counts_[{run->backend, workload_key(*run)}].insert(run->workers);
}

std::string BaselineAdvice::operator()(const NoBaseline& missing) const {
  const Run& run = *missing.run;
  const std::set<int>& counts = counts_.at({run.backend, workload_key(run)});
  const std::string baseline = count_of(missing.baseline_workers, "worker");
  if (!missing.near_miss.empty())
    return fmt::format("the run with {} differs in {}; run it with the same", baseline,
                       join(missing.near_miss));
  if (counts.contains(missing.baseline_workers))
    return fmt::format("no run with {} has the allreduce method; run one", baseline);
  if (counts.size() > 1)
    return fmt::format("it was not run with {}; --baseline-workers {} sets it against its smallest run",
                       baseline, *counts.begin());
  const bool may_need_several = is_sharded(run) || run.mesh().splits_model() || run.has(Flaw::unknown_layout);
  return fmt::format("there is no run of it with {}; {}", baseline,
                     may_need_several
                         ? "run it with two counts that it fits, and give the smaller as --baseline-workers"
                         : "run one");
}

void warn_of_unlike_baseline(Table& table, const std::string& run_name,
                             const std::vector<Difference>& unlike) {
  const auto shown = [](const std::string& value) { return value.empty() ? "unset" : value; };
  for (const auto& [key, value, baseline_value] : unlike) {
    table.warn(
        fmt::format("{} has {} {}, but its baseline has {}, so the speedup is not from the workers alone",
                    run_name, key, shown(value), shown(baseline_value)));
  }
}

void warn_of_sharded_baseline(Table& table, const Run& run) {
  table.warn(fmt::format(
      "the runs with sharding.mode {} are set against a baseline that is sharded too, which leaves some of "
      "the cost of sharding out; if the model fits, add a baseline with sharding.mode none",
      run.setup.sharding));
}

std::string unlike_baseline_note(const std::vector<Difference>& unlike) {
  if (unlike.empty()) return "";
  return fmt::format(" Its baseline differs in the setting{} {}, so this is not from the workers alone.",
                     unlike.size() == 1 ? "" : "s", join(keys_in(unlike)));
}

}  // namespace lockstep
