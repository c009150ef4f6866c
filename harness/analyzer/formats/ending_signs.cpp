#include "analyzer/formats/ending_signs.hpp"

#include <algorithm>

#include "analyzer/formats/training_log.hpp"
#include "core/limits.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

std::string name_after(std::string_view line, std::string_view label) {
  const std::string_view rest = trim(text_after(line, label).value_or(""));
  const auto* end = std::ranges::find_if(
      rest, [](unsigned char c) { return std::isalnum(c) == 0 && c != '-' && c != '.' && c != '_'; });
  return std::string(rest.substr(0, std::min<std::size_t>(end - rest.begin(), 64)));
}

std::optional<int> rank_after(std::string_view line, std::string_view label) {
  const std::optional<double> rank = number_after(line, label);
  return rank && rank < limits::workers ? std::optional(static_cast<int>(*rank)) : std::nullopt;
}

}  // namespace

void EndingSigns::take(std::string_view line) {
  if (says(line, "CANCELLED AT")) take_cancellation(line);
  if (says(line, "Watchdog caught collective operation timeout") &&
      note(Ending::hang, "NCCL's watchdog ended it after a collective timed out"))
    waited_s_ = number_after(line, " ran for ").value_or(0) / 1000;
  if (says(line, "srun: error: ")) take_lost_task(line);
  if (says(line, "oom-kill") || says(line, "oom_kill")) note(Ending::crash, "a host ran out of memory");
  if (says(line, "Traceback (most recent call last)")) in_traceback_ = true;
  if (in_traceback_ && (says(line, "Error") || says(line, "Exception"))) take_exception(line);
  in_root_cause_ = in_root_cause_ || says(line, "Root Cause (first observed failure)");
  if (in_root_cause_) take_root_cause(line);
}

void EndingSigns::note_step() {
  if (ending_ != Ending::stopped) *this = {};
}

void EndingSigns::describe(TrainingLog& log, Run& run) const {
  log.ending = ending_;
  log.failed_rank = rank_;
  log.failed_host = host_;
  run.error = words_;
}

double EndingSigns::ended_unix_s(double last_step_unix_s) const {
  return std::max(last_step_unix_s + waited_s_, unix_s_.value_or(0));
}

/// The first sign stands, since the later ones follow from it.
bool EndingSigns::note(Ending ending, std::string words) {
  if (ending_ != Ending::unknown) return false;
  ending_ = ending;
  words_ = std::move(words);
  return true;
}

/// "srun: error: gpu07: task 1: Killed". A task may be a launcher, so its number need not be a rank.
void EndingSigns::take_lost_task(std::string_view line) {
  for (const char* how :
       {"Segmentation fault", "Bus error", "Aborted", "Out Of Memory", "Killed", "Exited with exit code"}) {
    if (!says(line, ": task") || !says(line, how) ||
        !note(Ending::crash,
              fmt::format("srun reports \"{}\" for a task on {}", how, name_after(line, "srun: error:"))))
      continue;
    host_ = name_after(line, "srun: error:");
    is_from_srun_ = true;
  }
}

void EndingSigns::take_cancellation(std::string_view line) {
  if (is_from_srun_ && says(line, "DUE TO")) *this = {};  // Slurm itself had ended those tasks.
  unix_s_ = time_in(line);
  if (says(line, "NODE FAILURE")) {
    note(Ending::crash, "Slurm cancelled it because a node failed");
  } else {
    note(Ending::stopped, says(line, "TIME LIMIT")   ? "Slurm cancelled it at its time limit"
                          : says(line, "PREEMPTION") ? "Slurm preempted it"
                                                     : "Slurm cancelled it");
  }
}

void EndingSigns::take_exception(std::string_view line) {
  const std::size_t end = std::min(line.find("Error: "), line.find("Exception: "));
  if (end == std::string_view::npos || says(line, "raise ")) return;
  in_traceback_ = false;
  const std::size_t start = line.find_last_of(" .:]", end) + 1;
  const std::string type = name_after(line.substr(start), "");
  for (const char* symptom :
       {"ChildFailedError", "SignalException", "CalledProcessError", "DistNetworkError", "DistStoreError",
        "Connection closed", "Connection reset", "remote process exited", "communicator was aborted"}) {
    if (says(line, symptom)) return;
  }
  if (note(Ending::crash,
           says(line, "out of memory") ? "a GPU ran out of memory" : "the script raised " + type))
    rank_ = rank_after(line.substr(std::min(end, line.rfind("[rank", end))), "[rank");
}

/// torchrun ends with a few lines on the first process of its host that it saw fail.
void EndingSigns::take_root_cause(std::string_view line) {
  if (says(line, " host ")) root_host_ = name_after(line, ": ");
  if (says(line, " rank ")) root_rank_ = rank_after(text_after(line, " rank ").value_or(""), ": ");
  if (!says(line, " exitcode ")) return;
  in_root_cause_ = false;
  const std::optional<double> signal = number_after(line, ": -");
  const bool is_first =
      note(Ending::crash, signal ? fmt::format("a process was killed by signal {:.0f}", *signal)
                                 : "a process exited with an error");
  if (ending_ == Ending::crash && (is_first || !rank_)) rank_ = root_rank_;
  if (rank_ && rank_ == root_rank_) host_ = root_host_;
}

}  // namespace lockstep
