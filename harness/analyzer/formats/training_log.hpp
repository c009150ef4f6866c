// What Megatron-LM and torchtitan print. A log can hold secrets, so only numbers and known words are taken.

#pragma once

#include <map>

#include "record/run.hpp"

namespace lockstep {

/// One launch in a log, as its framework's reader finds it.
struct LoggedLaunch {
  struct Line {
    std::int64_t step = 0;
    std::optional<double> step_s = {};
    std::optional<double> unix_s = {};
    std::optional<double> samples = {};  ///< In a step.
    TrainingLog::Extra extra = TrainingLog::Extra::nothing;
  };

  Run run = {};  ///< Its head: the source, the model, the layout and the settings.
  std::map<std::string, double> arguments = {};
  std::vector<Line> lines = {};
  TrainingLog::Extra next_extra = TrainingLog::Extra::start_up;
  std::optional<std::int64_t> first_step = {};
  std::optional<double> began_unix_s = {};
  std::optional<double> training_unix_s = {};  ///< When its first step began.
  std::optional<std::int64_t> saved_steps = {};
  bool finished = false;
  std::optional<double> finished_unix_s = {};

  /// Several ranks may print the same step.
  void add(Line line);
  void note_finish(std::string_view line);
  void note_memory(double bytes);
  void note_recompute(Recompute recompute) {
    run.setup.recompute = recompute;
    run.identity.settings["recompute"] = name_of(recompute);
  }
  void note_extra(TrainingLog::Extra extra) {
    if (next_extra == TrainingLog::Extra::nothing) next_extra = extra;
  }
  double argument(const std::string& name, double otherwise) const {
    return arguments.contains(name) ? arguments.at(name) : otherwise;
  }

  /// Where it is whole, this makes the sizes of the axes the run's mesh.
  void set_layout(double workers, const std::map<Axis, double>& sizes);
};

struct LogDialect {
  std::string_view source;
  bool (*is_spoken_in)(std::string_view text);
  bool (*begins_launch)(std::string_view line);
  void (*take)(std::string_view line, LoggedLaunch& launch);
  void (*describe)(LoggedLaunch& launch);  ///< Fills in the run's head, after the last line.
};

LogDialect megatron_dialect();
LogDialect torchtitan_dialect();

bool says(std::string_view line, std::string_view words);

/// The rest of the line after `label`, if that is in it.
std::optional<std::string_view> text_after(std::string_view line, std::string_view label);

/// The number that follows `label`, with or without commas between its thousands.
std::optional<double> number_after(std::string_view line, std::string_view label);

/// The first date and time in the line. A log does not give its zone, so it is taken for UTC.
std::optional<double> time_in(std::string_view line);

}  // namespace lockstep
