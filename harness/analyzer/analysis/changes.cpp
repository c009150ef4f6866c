#include "analyzer/analysis/compare.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

namespace lockstep {
namespace {

/// By measurement, metric and statistic.
using ChangesByName = std::map<std::array<std::string, 3>, MeasurementChange>;

ChangeKind kind_of_change(const MeasurementChange& change) {
  if (change.value.is_null()) return ChangeKind::removed;
  if (change.baseline.is_null()) return ChangeKind::added;
  if (change.relative() == 0) return ChangeKind::unchanged;
  return change.relative() > 0 ? ChangeKind::increased : ChangeKind::decreased;
}

/// A measurement of one case among several is "CASE/NAME", and its NAME picks it too.
bool passes(const Names& wanted, const std::string& name) {
  return wanted.empty() || std::ranges::any_of(wanted, [&](const std::string& each) {
           return name == each || name.ends_with("/" + each);
         });
}

void add_side(ChangesByName& changes, const Json& side, Json MeasurementChange::* slot,
              const ChangeFilter& filter) {
  for (const auto& [measurement, metrics] : side.items()) {
    for (const auto& [metric, stats] : metrics.items()) {
      for (const auto& [stat, value] : stats.items()) {
        if (!value.is_number() || !passes(filter.measurements, measurement) ||
            !passes(filter.metrics, metric) || !passes(filter.stats, stat))
          continue;
        const MeasurementChange empty{.measurement = measurement, .metric = metric, .stat = stat};
        changes.try_emplace({measurement, metric, stat}, empty).first->second.*slot = value;
      }
    }
  }
}

std::map<std::string, Json> flat_attributes(const Json& object) {
  std::map<std::string, Json> flat;
  for (const auto& [key, value] : object.items()) {
    if (!value.is_object()) {
      flat[key] = value;
      continue;
    }
    for (const auto& [inner, leaf] : value.items()) flat[fmt::format("{}.{}", key, inner)] = leaf;
  }
  std::erase_if(flat, [](const auto& entry) { return entry.second.is_null(); });
  return flat;
}

}  // namespace

std::optional<double> MeasurementChange::relative() const {
  if (value.is_null() || baseline.is_null()) return std::nullopt;
  const double difference = value.get<double>() - baseline.get<double>();
  if (difference == 0) return 0;
  return baseline == 0 ? std::copysign(std::numeric_limits<double>::infinity(), difference)
                       : difference / std::abs(baseline.get<double>());
}

std::vector<MeasurementChange> measurement_changes(const Json& target, const Json& baseline,
                                                   const ChangeFilter& filter,
                                                   const MeasurementParts& parts) {
  ChangesByName by_name;
  add_side(by_name, target, &MeasurementChange::value, filter);
  add_side(by_name, baseline, &MeasurementChange::baseline, filter);
  const auto is_counted_in_parts = [&](const MeasurementChange& whole) {
    const auto own = parts.find(whole.measurement);
    return own != parts.end() && std::ranges::any_of(own->second, [&](const std::string& part) {
             return by_name.contains({part, whole.metric, whole.stat});
           });
  };
  std::vector<MeasurementChange> changes;
  ChangesByName totals;
  for (auto& [name, change] : by_name) {
    change.kind = kind_of_change(change);
    changes.push_back(change);
    if (!change.relative() || is_counted_in_parts(change)) continue;
    const MeasurementChange zero{ChangeKind::total, "", change.metric, change.stat, 0.0, 0.0};
    MeasurementChange& total = totals.try_emplace({"", change.metric, change.stat}, zero).first->second;
    total.value = total.value.get<double>() + change.value.get<double>();
    total.baseline = total.baseline.get<double>() + change.baseline.get<double>();
  }
  for (const auto& [name, total] : totals) changes.push_back(total);
  std::ranges::stable_sort(changes, {}, [](const MeasurementChange& change) {
    return std::pair(change.kind, -std::abs(change.relative().value_or(0)));
  });
  return changes;
}

void check_filter(const ChangeFilter& filter, const Json& target, const Json& baseline) {
  std::array<std::set<std::string>, 3> known;
  for (const Json* side : {&target, &baseline}) {
    for (const auto& [measurement, metrics] : side->items()) {
      known[0].insert({measurement, measurement.substr(measurement.rfind('/') + 1)});
      for (const auto& [metric, stats] : metrics.items()) {
        known[1].insert(metric);
        for (const auto& [stat, value] : stats.items()) known[2].insert(stat);
      }
    }
  }
  const auto check = [](const char* kind, const Names& wanted, const std::set<std::string>& names) {
    for (const std::string& name : wanted) {
      if (!names.empty() && !names.contains(name))
        throw InputError("--{}: {}", kind, unknown_name(kind, name, {names.begin(), names.end()}));
    }
  };
  check("measurement", filter.measurements, known[0]);
  check("metric", filter.metrics, known[1]);
  check("stat", filter.stats, known[2]);
}

std::vector<AttributeChange> attribute_changes(const Json& target, const Json& baseline) {
  std::map<std::string, Json> ours = flat_attributes(target);
  std::map<std::string, Json> theirs = flat_attributes(baseline);
  for (const auto& [key, value] : theirs) ours.try_emplace(key);
  std::vector<AttributeChange> changes;
  for (const auto& [key, value] : ours) {
    ChangeKind kind = value == theirs[key] ? ChangeKind::unchanged : ChangeKind::changed;
    if (value.is_null()) kind = ChangeKind::removed;
    if (theirs[key].is_null()) kind = ChangeKind::added;
    changes.push_back({kind, key, value, theirs[key]});
  }
  return changes;
}

}  // namespace lockstep
