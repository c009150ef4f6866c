#include "analyzer/commands/command.hpp"

#include <algorithm>
#include <set>

#include "analyzer/report/columns.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

/// DAWNBench's name for a setting, and ours.
constexpr std::array<std::pair<const char*, const char*>, 6> synonyms = {
    {{"arch", "model"},
     {"batch_size", "train.batch_size"},
     {"epochs", "train.epochs"},
     {"learning_rate", "optimizer.learning_rate"},
     {"optimizer", "optimizer.name"},
     {"aggregation", "aggregation.method"}}};

/// What --where may ask of a run beside its settings.
Json searchable_facts(const Run& run) {
  const Attempt& attempt = run.attempt;
  const Overheads& overheads = run.overheads;
  Json facts = Json::object();
  // A fact that the run's source could have given is a key even without a value, so `--where family=` works.
  const auto add = [&](bool even_if_null, const Json& some) {
    for (const auto& [key, value] : some.items()) {
      if (even_if_null || !value.is_null()) facts[key] = value;
    }
  };
  const bool is_own = run.recorded.config_is_complete;
  const bool is_placeholder = run.is<LaunchNote>();
  add(is_own, {{"name", cell(run.setup.name)},
               {"seed", cell(run.setup.seed)},
               {"family", cell(run.model_facts.family)},
               {"parameters", cell(run.model_facts.parameters)},
               {"forward_flops", cell(run.model_facts.forward_flops)},
               {"steps_per_epoch", cell(run.setup.steps_per_epoch)},
               {"gradient_bytes", cell(run.setup.aggregation.gradient_bytes)},
               {"lossy", cell(run.setup.aggregation.lossy)},
               {"setup_s", cell(overheads.setup_s)},
               {"evaluation_s", cell(overheads.evaluation_s)},
               {"checkpoint_s", cell(overheads.checkpoint_s)},
               {"wall_s", cell(overheads.wall_s)},
               {"peak_memory_bytes", cell(overheads.peak_memory_bytes)},
               {"peak_gpu_bytes", cell(overheads.peak_gpu_bytes)}});
  if (is_own && !is_sharded(run)) facts["sharding.mode"] = "none";
  add(is_own || is_placeholder, {{"tags", cell(run.setup.tags)}, {"run_id", cell(attempt.run_id)}});
  add(attempt.swept || is_placeholder,
      {{"suite", cell(attempt.suite)}, {"date", cell(attempt.date)}, {"case", cell(attempt.case_name)}});
  if (is_superseded(run)) facts["superseded_by"] = attempt.superseded_by;
  if (!attempt.in_place_of.empty()) facts["in_place_of"] = attempt.in_place_of;
  if (run.as<GivenStatistics>().timed_by_lockstep) facts["measured_by"] = "lockstep";
  return facts;
}

Json attributes_of(const Run& run) {
  const Json facts = searchable_facts(run);
  Json all = Json::object();
  const Json own = {{"path", run.path},
                    {"run", run.path},
                    {"source", run.source},
                    {"model", run.model},
                    {"backend", run.backend},
                    {"workers", run.workers},
                    {"status", name_of(run.status)},
                    {"stage", name_of(run.stage)}};
  for (const Json* part :
       {&run.recorded.environment, &run.recorded.config, &facts, &run.identity.settings, &own}) {
    for (const auto& [key, value] : part->items()) all[lower(key)] = value;
  }
  for (const auto& [theirs, ours] : synonyms) {
    if (!all.contains(ours) && all.contains(theirs)) all[ours] = Json(all[theirs]);
    if (!all.contains(theirs) && all.contains(ours)) all[theirs] = Json(all[ours]);
  }
  return all;
}

bool value_matches(const Json& value, const Names& wanted) {
  if (value.is_array() &&
      std::ranges::any_of(value, [&](const Json& item) { return value_matches(item, wanted); }))
    return true;
  return std::ranges::any_of(wanted, [&](const std::string& text) {
    if (value.is_null()) return text.empty() || text == "null";
    return lower(as_text(value)) == lower(text) ||
           (parse_number(text) && as_number(value) == parse_number(text));
  });
}

}  // namespace

Filter::Filter(const Names& assignments) {
  for (const std::string& assignment : assignments) {
    const auto [key, text] = split_assignment(assignment, "--where");
    Names& values = conditions_[lower(key)];
    values.push_back(text);
    std::ranges::move(split(text, ','), std::back_inserter(values));
  }
}

/// A run that lacks a key is kept while the key may yet be a column.
RunList Filter::matching(const RunList& runs, const Table* table) const {
  if (conditions_.empty()) return runs;
  std::set<std::string> known;
  const RunList kept = runs_where(runs, [&](const Run& run) {
    const Json attributes = attributes_of(run);
    for (const auto& [key, value] : attributes.items()) known.insert(key);
    return std::ranges::all_of(conditions_, [&](const auto& condition) {
      const auto& [key, wanted] = condition;
      return attributes.contains(key) ? value_matches(attributes[key], wanted)
                                      : table == nullptr || table->has_field(key);
    });
  });
  if (table != nullptr) {
    for (const Field& field : table->fields) known.insert(field.name);
    for (const auto& [key, wanted] : conditions_) {
      if (!known.contains(key))
        throw InputError("--where: {}", unknown_name("key", key, {known.begin(), known.end()}));
    }
  }
  return kept;
}

RunList Filter::select(const RunList& runs) const {
  const Table no_columns;
  RunList kept = matching(runs, &no_columns);
  if (kept.empty()) throw InputError("--where matches none of the {}", count_of(std::ssize(runs), "run"));
  return kept;
}

std::function<bool(const Json&)> Filter::take(const Names& keys) {
  std::map<std::string, Names> taken;
  for (const std::string& key : keys) taken.insert(conditions_.extract(key));
  if (taken.empty()) return {};
  return [taken](const Json& row) {
    return std::ranges::all_of(
        taken, [&](const auto& each) { return value_matches(member(row, each.first), each.second); });
  };
}

Table Filter::apply(const RunList& runs, const std::function<Table(const RunList&)>& make) const {
  const RunList hopeful = matching(runs, nullptr);
  Table table = make(hopeful);
  const RunList kept = matching(runs, &table);
  if (kept != hopeful) table = make(kept);
  const bool had_rows = !table.rows.empty();
  for (const auto& [key, wanted] : conditions_) {
    const auto decides = [&](const Run* run) { return attributes_of(*run).contains(key); };
    if (!table.has_field(key) || (!kept.empty() && std::ranges::all_of(kept, decides))) continue;
    if (std::erase_if(table.rows, [&](const Json& row) { return !value_matches(member(row, key), wanted); }) >
        0)
      table.parts.clear();
  }
  if (!conditions_.empty() && table.rows.empty() && (had_rows || kept.empty())) table.warn(no_row_matches);
  return table;
}

}  // namespace lockstep
