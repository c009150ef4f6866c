#include "analyzer/report/run_warnings.hpp"

#include "core/text.hpp"

namespace lockstep {

std::string_view name_of(Basis basis) {
  if (basis == Basis::goal_missed) return "goal_missed";
  return basis == Basis::throughput ? "throughput" : "time_to_target";
}

std::string describe_wanted_baseline(const NoBaseline& missing) {
  return fmt::format("finished allreduce run of its workload with {}{}",
                     count_of(missing.baseline_workers, "worker"),
                     missing.near_miss.empty() ? "" : " (one differs in " + join(missing.near_miss) + ")");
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
