#include "analyzer/commands/command.hpp"

#include <algorithm>

#include "analyzer/formats/nccl_output.hpp"
#include "analyzer/report/render.hpp"
#include "analyzer/report/run_warnings.hpp"
#include "core/home.hpp"
#include "core/limits.hpp"
#include "core/terminal.hpp"
#include "core/text.hpp"
#include "record/find_mesh.hpp"

namespace lockstep {
namespace {

std::map<std::string, std::string> labelled_phases(const Flags& flags, const std::string& flag) {
  if (!flags.has(flag)) return {};
  const Json object = parse_json(flags.text(flag), "--" + flag);
  if (!object.is_object())
    throw InputError(R"(--{} takes a JSON object of phase to label, such as '{{"comp_metrics": "Metrics"}}')",
                     flag);
  std::map<std::string, std::string> labels;
  for (const auto& [phase, label] : object.items()) labels[phase] = as_text(label);
  return labels;
}

bool times_phase(const Run& run, const std::string& name) {
  const std::optional<std::size_t> phase = run.schema.phase_index(name);
  return phase && *phase < run.training().phase_s.size() && run.training().phase_s[*phase].has_value();
}

/// Where to turn with files that hold less than a command needs, as a clause to append.
std::string commands_for(const RunList& runs) {
  if (runs.empty()) return "";
  if (std::ranges::all_of(runs, &Run::is<TrainingLog>))
    return ". A log has only whole steps: `analyzer diagnose` finds its slow spells, and `analyzer plan LOG "
           "--gpu NAME` says whether its speed is normal";
  if (std::ranges::all_of(runs, &Run::is<FlightDumps>)) return ". These dumps are for `analyzer diagnose`";
  if (std::ranges::all_of(runs, &Run::is<CollectiveTrials>))
    return ". These tests of the network are for `analyzer links` and `analyzer collectives`";
  if (std::ranges::none_of(runs, &Run::complete))
    return ", and none of these runs has finished. `analyzer diagnose` says why a job hung or ended, and "
           "`analyzer workers` reads its steps so far";
  return "";
}

}  // namespace

void print_warning(const std::string& sentence) {
  fmt::print(stderr, "{}",
             wrapped("", "analyzer: warning: " + printable(sentence), terminal_columns(stderr), 2));
}

RunList Call::load(const Names& paths) {
  if (paths.empty()) throw InputError("name a result file, or a folder to search; see analyzer --help");
  std::optional<Mesh> layout;
  if (flags.has("layout")) layout = layout_from_text(flags.text("layout"));
  Loaded loaded = load_runs({paths.begin(), paths.end()},
                            {checked_nccl_op(flags.text("op")), reads_step_tables, reads_dead_logs, layout});
  if (!loaded.skipped.empty() && (flags.has("strict") || (loaded.runs.empty() && loaded.skipped.size() == 1)))
    throw InputError("{}", printable(loaded.skipped.front()));
  for (const std::string& problem : loaded.skipped) print_warning("skipped " + problem);
  skipped_.insert(skipped_.end(), loaded.skipped.begin(), loaded.skipped.end());
  if (loaded.runs.empty()) throw InputError("found no results in {}", printable(join(paths)));
  RunList list;
  for (Run& run : runs_.emplace_back(std::move(loaded.runs))) {
    for (const std::string& other : run.attempt.in_place_of)
      print_warning(
          fmt::format("{} is left out: {} is a fuller or newer record of that launch", other, run.path));
    if (only_steps && run.has_steps()) keep_steps(run, *only_steps);
    if ((run.is_users_script() || run.is<TrainingLog>()) && !run.setup.likely_per_host)
      run.setup.likely_per_host = flags.count("workers-per-host", limits::workers);
    // A run without an accuracy keeps its own goal, which is on another metric.
    const std::optional<double> target = flags.number("target", 0, 100);
    if (target && run.final_accuracy())
      run.aim_at({run.schema.metrics[*run.schema.metric_with(MetricRole::accuracy)].name, *target / 100});
    if (target && run.has_goal() && !run.final_accuracy())
      run.warnings.push_back(
          {Flaw::own_goal, "it has no accuracy for --target, so its time is to its own goal"});
    list.push_back(&run);
  }
  check_for_launch_bound(runs_.back());
  return list;
}

Study Call::unfiltered() {
  const RunList all = needs_runs || !flags.positional().empty() ? load(flags.positional()) : RunList();
  Study study{all,
              all,
              flags.count("baseline-workers", limits::workers).value_or(1),
              flags.list("phases"),
              labelled_phases(flags, "custom-compute"),
              labelled_phases(flags, "custom-comm"),
              {},
              divide(flags.number("gate", 0, 1000), 100).value_or(usual_nightly_gate)};
  study.acceptance = acceptance_limits(flags);
  study.skipped = skipped_;
  for (const auto* custom : {&study.custom_compute, &study.custom_comm}) {
    for (const auto& [phase, label] : *custom) {
      if (std::ranges::none_of(all, [&](const Run* run) { return times_phase(*run, phase); }))
        print_warning(fmt::format("no run has a phase named '{}'", phase));
    }
  }
  return study;
}

Study Call::study() {
  Study study = unfiltered();
  study.runs = filter_.select(study.all);
  return study;
}

int Call::print(const std::function<Table(const Study&)>& make, const std::string& lacking) {
  const Format format = format_named(flags.text("format", "table"));
  Study study = unfiltered();
  Table table = filter_.apply(study.all, [&](const RunList& runs) {
    study.runs = runs;
    return make(study);
  });
  if (const std::string sort = flags.text("sort"); !sort.empty()) {
    table.sort_by(sort.starts_with('-') ? sort.substr(1) : sort, sort.starts_with('-'));
    table.parts.clear();
  }
  if (table.rows.empty() && table.lead.empty() && !table.said.contains(no_row_matches))
    table.warn("there is nothing to show: this command needs " + lacking + commands_for(study.all));
  print_table(table, format, flags.has("wide"));
  return table.status;
}

StatedCluster Call::stated_cluster() {
  StatedCluster stated{.per_host = flags.count("workers-per-host", limits::workers),
                       .links = {.within_gbps = flags.number("local-gbps", 1e-6, 1e6)},
                       .sequence_length = flags.count("sequence-length", 1 << 24)};
  if (const std::optional<double> latency_us = flags.number("latency-us", 0, 1e9))
    stated.links.latency_s = 1e-6 * *latency_us;
  const std::vector<double> rates = flags.numbers("bandwidth-gbps", 1e-6, 1e6);
  if (rates.size() > 1) throw InputError("with layouts, --bandwidth-gbps takes one value");
  if (!rates.empty()) stated.links.between_gbps = rates.front();
  stated.gpu = stated_gpu();
  if (flags.has("model")) stated.model = shape_named(expand_home(flags.text("model")));
  return stated;
}

const GpuSpec* Call::stated_gpu() {
  if (!flags.has("gpu")) return nullptr;
  const GpuSpec* known = gpu_called(flags.text("gpu"));
  return known != nullptr ? known : &described_gpu_.emplace(read_gpu(expand_home(flags.text("gpu"))));
}

void Call::refuse_to_overwrite(const fs::path& file) const {
  std::error_code ignored;
  for (const std::vector<Run>& runs : runs_) {
    for (const Run& run : runs) {
      // A result without phase times may be a folder of plain files, any of which may be part of it.
      const bool inside = run.is<Training>() && run.training().detail == Detail::none && fs::exists(file) &&
                          fs::equivalent(file.parent_path(), run.path, ignored);
      const auto is_file = [&](const std::string& path) { return fs::equivalent(file, path, ignored); };
      if (inside || is_file(run.path) || std::ranges::any_of(run.files, is_file))
        throw InputError("{} is one of the results being read; choose another --output", file.string());
    }
  }
}

fs::path Call::output(const std::string& fallback) const {
  fs::path file = flags.text("output", fallback);
  if (file.empty() || fs::is_directory(file))
    throw InputError("--output must name a file, such as {}", fallback);
  refuse_to_overwrite(file);
  return file;
}

}  // namespace lockstep
