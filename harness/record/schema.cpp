#include "record/schema.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>
#include <set>

#include "core/limits.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

constexpr std::array<std::string_view, 4> phase_role_names = {"data", "compute", "communication", "other"};
constexpr std::array<std::string_view, 3> model_pass_names = {"none", "forward", "backward"};
constexpr std::array<std::string_view, 3> metric_role_names = {"loss", "accuracy", "other"};
constexpr std::array<std::string_view, 2> reduction_names = {"mean", "sum"};
constexpr std::array<std::string_view, 2> better_names = {"lower", "higher"};

/// The format's own columns of the steps table, and its own fields of totals and evaluations.
constexpr auto reserved_columns = std::to_array<std::string_view>(
    {"step", "epoch", "samples", "start_s", "warmup", "learning_rate", "encode", "collective", "decode",
     "hidden", "sent_bytes", "intervals", "ring_wait", "steps", "seconds", "first_step_s", "event", "at_s",
     "batch_s"});

/// A column's name becomes part of a file's name in the archive, and other columns add a prefix to it.
bool can_be_column(std::string_view name) {
  const auto is_plain = [](unsigned char c) {
    return std::islower(c) != 0 || std::isdigit(c) != 0 || c == '_';
  };
  return !name.empty() && name.size() <= 64 && std::ranges::all_of(name, is_plain) &&
         std::ranges::count(reserved_columns, name) == 0 && !name.starts_with("cpu_") &&
         !name.starts_with("host_") && !name.starts_with("own_");
}

template <class Item, class Member, class Value>
std::optional<std::size_t> place_of(const std::vector<Item>& items, Member field, const Value& value) {
  const auto found = std::ranges::find(items, value, field);
  return found == items.end() ? std::nullopt : std::optional<std::size_t>(found - items.begin());
}

template <class Enum, std::size_t count>
std::string_view word_for(Enum value, const std::array<std::string_view, count>& words) {
  return words.at(static_cast<std::size_t>(value));
}

/// Reads one declaration, and names the place in each of its errors.
class SchemaReader {
 public:
  explicit SchemaReader(std::string_view place) : place_(place) {}

  Schema read(const Json& declared) {
    Schema schema{.groups = {}};
    for (const Json& phase : list(declared, "phases")) schema.phases.push_back(read_phase(phase));
    for (const Json& metric : list(declared, "metrics")) schema.metrics.push_back(read_metric(metric));
    for (const Json& group : list(declared, "groups")) schema.groups.push_back(read_group(group));
    if (schema.phases.empty()) refuse("has no phases");
    if (schema.groups.empty()) schema.groups = {{"world"}};
    if (const Json& work = member(declared, "work"); !work.is_null()) {
      schema.work = {text_at(work, "name"), number_at(work, "per_sample").value_or(1)};
      if (schema.work.name.empty() || !(schema.work.per_sample > 0))
        refuse("needs a name and a positive per_sample for its unit of work");
    }
    if (const Json& goal = member(declared, "goal"); !goal.is_null()) {
      schema.goal = {text_at(goal, "metric"), number_at(goal, "value")};
      if (!schema.metric_index(schema.goal->metric) || !schema.goal->value)
        refuse("has a goal that is not a value of one of its metrics");
    }
    if (const Json& workload = member(declared, "workload"); !workload.is_null()) {
      if (!workload.is_object()) refuse("has a workload that is not an object");
      schema.workload = workload;
    }
    if (declared.contains("mesh")) read_mesh(declared, schema);
    return schema;
  }

 private:
  [[noreturn]] void refuse(const std::string& problem) const {
    throw InputError("{}: the run's schema {}", place_, problem);
  }

  const Json& list(const Json& declared, std::string_view key) const {
    const Json& items = member(declared, key);
    if (!items.is_null() && (!items.is_array() || items.size() > limits::schema_items))
      refuse(fmt::format("must give its {} as a list of at most {}", key, limits::schema_items));
    return items;
  }

  template <class Enum, std::size_t count>
  Enum choice(const Json& item, std::string_view key, const std::array<std::string_view, count>& words,
              std::optional<Enum> if_absent = {}) const {
    if (member(item, key).is_null() && if_absent) return *if_absent;
    const auto found = std::ranges::find(words, text_at(item, key));
    if (found == words.end()) {
      refuse(fmt::format("must give '{}' a `{}` that is one of {}", printable(text_at(item, "name")), key,
                         join({words.begin(), words.end()})));
    }
    return static_cast<Enum>(found - words.begin());
  }

  std::string unique_name(const Json& item, const std::string& kind) {
    std::string name = text_at(item, "name");
    if (name.empty()) refuse(fmt::format("has a {} without a name", kind));
    if (!names_.emplace(kind, name).second)
      refuse(fmt::format("has the {} '{}' twice", kind, printable(name)));
    return name;
  }

  std::string unique_column(const Json& item) {
    std::string column = text_at(item, member(item, "column").is_null() ? "name" : "column");
    if (!can_be_column(column) || !names_.emplace("column", column).second) {
      refuse(
          fmt::format("cannot keep '{}' in a column '{}'; give it another `column` of lower-case letters, "
                      "digits and _",
                      printable(text_at(item, "name")), printable(column)));
    }
    return column;
  }

  PhaseInfo read_phase(const Json& item) {
    return {.name = unique_name(item, "phase"),
            .role = choice<PhaseRole>(item, "role", phase_role_names),
            .per_sample = member(item, "per_sample") == true,
            .pass = choice<ModelPass>(item, "pass", model_pass_names, ModelPass::none),
            .column = unique_column(item)};
  }

  MetricInfo read_metric(const Json& item) {
    if (member(item, "role") == "accuracy" &&
        (member(item, "unit") != "fraction" || member(item, "better") != "higher"))
      refuse("has an accuracy whose `unit` is not fraction, or whose `better` is not higher");
    return {.name = unique_name(item, "metric"),
            .label = text_at(item, text_at(item, "label").empty() ? "name" : "label"),
            .unit = text_at(item, "unit"),
            .reduction = choice<Reduction>(item, "reduction", reduction_names),
            .better = choice<Better>(item, "better", better_names),
            .role = choice<MetricRole>(item, "role", metric_role_names, MetricRole::other),
            .column = unique_column(item)};
  }

  ProcessGroup read_group(const Json& item) const {
    ProcessGroup group{text_at(item, "name")};
    std::set<int> seen;
    for (const Json& rank : member(item, "ranks")) {
      if (!rank.is_number_integer() || rank < 0 || rank >= limits::workers ||
          !seen.insert(rank.get<int>()).second)
        refuse(fmt::format("lists a rank of the group '{}' wrongly, or twice", printable(group.name)));
      group.ranks.push_back(rank);
    }
    return group;
  }

  void read_mesh(const Json& declared, Schema& schema) const {
    const auto read_axes = [&](const char* key, auto& numbers, int lowest, const auto& highest) {
      if (!member(declared, key).is_object()) refuse(fmt::format("must give its `{}` as an object", key));
      for (const auto& [name, number] : member(declared, key).items()) {
        const auto axis = std::ranges::find(axis_names, name) - axis_names.begin();
        if (axis == std::ssize(axis_names))
          refuse("has an " + unknown_name("axis", name, {axis_names.begin(), axis_names.end()}));
        if (!number.is_number_integer() || number < lowest || number > highest(axis))
          refuse(fmt::format("must give `{}.{}` as a whole number from {} to {}", key, name, lowest,
                             highest(axis)));
        numbers.at(axis) = number;
      }
    };
    auto& sizes = schema.mesh.emplace().sizes;
    read_axes("mesh", sizes, 1, [](auto /*axis*/) { return limits::workers; });
    read_axes("place", schema.place.coordinates, 0, [&](auto axis) { return sizes.at(axis) - 1; });
  }

  std::string_view place_;
  std::set<std::pair<std::string, std::string>> names_;
};

}  // namespace

Names Schema::phase_names() const { return names_of(phases); }

std::optional<std::size_t> Schema::phase_index(std::string_view name) const {
  return place_of(phases, &PhaseInfo::name, name);
}

std::vector<std::size_t> Schema::phases_with(PhaseRole role) const {
  std::vector<std::size_t> found;
  for (std::size_t phase = 0; phase < phases.size(); ++phase) {
    if (phases[phase].role == role) found.push_back(phase);
  }
  return found;
}

std::optional<std::size_t> Schema::metric_index(std::string_view name) const {
  return place_of(metrics, &MetricInfo::name, name);
}

std::optional<std::size_t> Schema::metric_with(MetricRole role) const {
  return place_of(metrics, &MetricInfo::role, role);
}

std::optional<std::size_t> Schema::headline_metric() const {
  if (const auto aimed_at = goal ? metric_index(goal->metric) : std::nullopt) return aimed_at;
  for (const MetricRole role : {MetricRole::accuracy, MetricRole::other, MetricRole::loss}) {
    if (const auto found = metric_with(role)) return found;
  }
  return std::nullopt;
}

bool Schema::meets_goal(double value_of_its_metric) const {
  const auto metric = goal && goal->value ? metric_index(goal->metric) : std::nullopt;
  if (!metric) return false;
  // The slack keeps 94.00 read from text from falling a rounding error short of 94.
  const double slack = 1e-11 * std::abs(*goal->value);
  return metrics[*metric].better == Better::higher ? value_of_its_metric >= *goal->value - slack
                                                   : value_of_its_metric <= *goal->value + slack;
}

bool Schema::has_column(std::string_view column) const {
  return place_of(metrics, &MetricInfo::column, column) || place_of(phases, &PhaseInfo::column, column);
}

void Schema::assign_columns() {
  std::set<std::string> taken;
  const auto column_for = [&](const std::string& name, std::string_view kind) {
    std::string column = name;
    for (int number = 0; !can_be_column(column) || !taken.insert(column).second; ++number)
      column = fmt::format("{}_{}", kind, number);
    return column;
  };
  for (MetricInfo& metric : metrics) metric.column = column_for(metric.name, "metric");
  for (PhaseInfo& phase : phases) phase.column = column_for(phase.name, "phase");
}

std::string_view name_of(PhaseRole role) { return word_for(role, phase_role_names); }

Json schema_to_json(const Schema& schema) {
  Json declared = {{"phases", Json::array()},
                   {"metrics", Json::array()},
                   {"work", {{"name", schema.work.name}, {"per_sample", schema.work.per_sample}}},
                   {"goal", nullptr},
                   {"groups", Json::array()},
                   {"workload", schema.workload}};
  for (const PhaseInfo& phase : schema.phases) {
    declared["phases"].push_back({{"name", phase.name},
                                  {"role", name_of(phase.role)},
                                  {"per_sample", phase.per_sample},
                                  {"pass", word_for(phase.pass, model_pass_names)},
                                  {"column", or_null(phase.column)}});
  }
  for (const MetricInfo& metric : schema.metrics) {
    declared["metrics"].push_back({{"name", metric.name},
                                   {"label", metric.label},
                                   {"unit", metric.unit},
                                   {"reduction", word_for(metric.reduction, reduction_names)},
                                   {"better", word_for(metric.better, better_names)},
                                   {"role", word_for(metric.role, metric_role_names)},
                                   {"column", or_null(metric.column)}});
  }
  if (schema.goal)
    declared["goal"] = {{"metric", schema.goal->metric}, {"value", or_null(schema.goal->value)}};
  for (const ProcessGroup& group : schema.groups)
    declared["groups"].push_back({{"name", group.name}, {"ranks", group.ranks}});
  for (std::size_t axis = 0; schema.mesh && axis < axis_names.size(); ++axis) {
    declared["mesh"][axis_names[axis]] = schema.mesh->sizes[axis];
    declared["place"][axis_names[axis]] = schema.place.coordinates[axis];
  }
  return declared;
}

Schema schema_from_json(const Json& declared, std::string_view place) {
  return SchemaReader(place).read(declared);
}

}  // namespace lockstep
