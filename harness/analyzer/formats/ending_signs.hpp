#pragma once

#include "record/run.hpp"

namespace lockstep {

/// How a launch ended, from what Python, PyTorch, torchrun and Slurm print.
class EndingSigns {
 public:
  void take(std::string_view line);

  /// Whatever was printed before a step did not end the job, but for the notice of its end.
  void note_step();

  void describe(TrainingLog& log, Run& run) const;
  double ended_unix_s(double last_step_unix_s) const;

 private:
  using Ending = TrainingLog::Ending;

  bool note(Ending ending, std::string words);
  void take_lost_task(std::string_view line);
  void take_cancellation(std::string_view line);
  void take_exception(std::string_view line);
  void take_root_cause(std::string_view line);

  Ending ending_ = Ending::unknown;
  std::string words_;
  std::optional<int> rank_;
  std::string host_;
  std::optional<double> unix_s_;
  double waited_s_ = 0;
  bool is_from_srun_ = false;
  bool in_traceback_ = false;
  bool in_root_cause_ = false;
  std::optional<int> root_rank_;
  std::string root_host_;
};

}  // namespace lockstep
