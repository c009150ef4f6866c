#include "analyzer/analysis/cases.hpp"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "core/stats.hpp"
#include "record/methods.hpp"

namespace lockstep {

std::optional<double> divide(std::optional<double> top, std::optional<double> bottom) {
  return top && bottom && std::isfinite(*top / *bottom) ? std::optional<double>(*top / *bottom)
                                                        : std::nullopt;
}

const Run& Case::typical() const {
  RunList finished = runs_where(repeats, &Run::can_be_judged);
  std::ranges::stable_sort(finished, {}, &Run::total_s);
  return finished.empty() ? *repeats.back() : *finished[(finished.size() - 1) / 2];
}

std::vector<double> Case::values(const std::function<std::optional<double>(const Run&)>& figure) const {
  std::vector<double> all;
  for (const Run* run : repeats) {
    if (const std::optional<double> value = figure(*run); value && std::isfinite(*value))
      all.push_back(*value);
  }
  return all;
}

std::optional<double> Case::median(const std::function<std::optional<double>(const Run&)>& figure) const {
  const std::vector<double> all = values(figure);
  return all.empty() ? std::nullopt : std::optional<double>(lockstep::median(all));
}

std::vector<Case> cases_of(const RunList& runs) {
  std::unordered_map<std::string, Case> by_key;
  for (const Run* run : runs) by_key[case_key(*run)].repeats.push_back(run);
  std::map<std::tuple<std::string, std::string, std::string, std::string, int, std::string, std::string>,
           Case>
      sorted;
  for (auto& [key, each] : by_key) {
    std::ranges::stable_sort(each.repeats, {}, &Run::started_unix_s);
    const Run& run = each.first();
    std::string settings = run.setup.sharding + "\n";
    for (const auto& [name, value] : run.identity.settings.items()) {
      if (name != "hosts" && name != "link_gbps") settings += dump_json(value) + ",";
    }
    sorted[{run.source, dump_json(run.identity.workload), run.backend, settings, run.workers,
            run.setup.hosts ? std::to_string(*run.setup.hosts) : "", key}] = std::move(each);
  }
  std::vector<Case> cases;
  cases.reserve(sorted.size());
  for (auto& [order, each] : sorted) cases.push_back(std::move(each));
  return cases;
}

RunList in_table_order(const RunList& runs) {
  RunList ordered;
  for (const Case& each : cases_of(runs))
    ordered.insert(ordered.end(), each.repeats.begin(), each.repeats.end());
  return ordered;
}

RunList runs_where(const RunList& runs, const std::function<bool(const Run&)>& wanted) {
  RunList kept = runs;
  std::erase_if(kept, [&](const Run* run) { return !wanted(*run); });
  return kept;
}

bool is_training(const Run& run) {
  return run.training().detail >= Detail::totals && run.total_s.has_value();
}
bool is_result(const Run& run) { return run.can_be_judged() && !is_superseded(run); }
bool is_finished_training(const Run& run) { return is_training(run) && is_result(run); }

std::string variant_of(const Run& run) {
  return variant_name(run.setup.aggregation.method, run.setup.aggregation.overlap);
}

bool is_sharded(const Run& run) { return !run.setup.sharding.empty(); }

bool overlaps_communication(const Run& run) {
  const MethodInfo* method = find_method(run.setup.aggregation.method);
  return run.setup.aggregation.overlap ||
         (method != nullptr && method->overlap == MethodInfo::Overlap::always);
}

bool is_plain_allreduce(const Run& run) { return !is_sharded(run) && variant_of(run) == "allreduce"; }

bool is_convergence_untested(const Run& run) {
  return run.setup.aggregation.lossy.value_or(false) && (!run.has_goal() || run.has(Flaw::synthetic));
}

std::optional<double> step_or_epoch_seconds(const Run& run) { return run.step_s ? run.step_s : run.epoch_s; }

}  // namespace lockstep
