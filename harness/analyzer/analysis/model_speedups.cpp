#include "analyzer/analysis/model_speedups.hpp"

#include "analyzer/analysis/shares.hpp"
#include "core/stats.hpp"

namespace lockstep {
namespace {

/// What must be equal for two runs to differ in their platform alone. A machine may bring its own device,
/// kernels, threads, network and back end.
std::string work_of(const Run& run, PlatformKind kind) {
  Settings work = without_roles(settings_of(run), {Role::software, Role::recipe, Role::length, Role::label});
  work.erase("backend");
  if (kind == PlatformKind::machine) {
    for (const char* key : {"machine", "device", "kernels", "threads", "hosts", "interface", "link_gbps"})
      work.erase(key);
    work["case"] = run.attempt.case_name;
  }
  return key_of(work);
}

std::optional<double> compute_step_s(const Run& run) {
  return divide(seconds_in_group({}, run, PhaseGroup::compute), run.ranks.front().steady.steps);
}

}  // namespace

const std::string& platform_of(const Run& run, PlatformKind kind) {
  return kind == PlatformKind::backend ? run.backend : run.setup.machine;
}

std::vector<ModelSpeedup> model_speedups(const RunList& runs, PlatformKind kind,
                                         const std::string& baseline) {
  std::map<std::string, std::map<std::string, Case>> works;
  for (const Run* run : runs) {
    if (is_result(*run) && run->step_s)
      works[work_of(*run, kind)][platform_of(*run, kind)].repeats.push_back(run);
  }
  std::map<std::tuple<std::string, std::string, std::optional<std::string>, SpeedupScope>,
           std::vector<double>>
      ratios;
  for (const auto& [work, platforms] : works) {
    if (!platforms.contains(baseline)) continue;
    const Case& base = platforms.at(baseline);
    for (const auto& [platform, each] : platforms) {
      if (platform == baseline) continue;
      std::optional<std::string> kernels;
      if (each.first().setup.kernels != base.first().setup.kernels) kernels = each.first().setup.kernels;
      const auto add = [&](SpeedupScope scope,
                           const std::function<std::optional<double>(const Run&)>& seconds) {
        if (const std::optional<double> ratio = divide(base.median(seconds), each.median(seconds)))
          ratios[{each.first().model, platform, kernels, scope}].push_back(*ratio);
      };
      add(SpeedupScope::compute_only, compute_step_s);
      add(SpeedupScope::end_to_end, &Run::step_s);
    }
  }
  std::vector<ModelSpeedup> speedups;
  for (const auto& [key, values] : ratios) {
    const auto& [model, platform, kernels, scope] = key;
    speedups.push_back(
        {model, platform, kernels, scope, values.size(), mean(values), least(values), greatest(values)});
  }
  return speedups;
}

}  // namespace lockstep
