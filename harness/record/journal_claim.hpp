#pragma once

#include <optional>
#include <string>

#include "core/periodic.hpp"
#include "record/layout.hpp"

namespace lockstep {

/// One rank's hold on its journal file, by which other launches see that this one is still running. It is a
/// lock, which the kernel ends with the process, and a hidden file whose time is renewed, for where locks
/// fail.
class JournalClaim {
 public:
  /// Makes the file if need be. Throws an InputError if a running launch holds it.
  explicit JournalClaim(fs::path path);
  JournalClaim(const JournalClaim&) = delete;
  JournalClaim& operator=(const JournalClaim&) = delete;
  ~JournalClaim();

  /// Makes `bytes` the file's content, as a resume does.
  void rewind_to(std::string_view bytes);

  /// Puts back what was there before this launch, for one that is refused before its first step.
  void undo();

 private:
  void end_heartbeat();

  fs::path path_;
  int descriptor_ = -1;
  std::optional<Periodic> heartbeat_;
  std::string replaced_;
};

/// Whether a launch that is still running holds the journal. It answers at once, and changes nothing.
bool is_being_written(const fs::path& journal);

/// Throws an InputError if a running launch writes that rank's journal of the run, in any repeat's folder.
void refuse_running_launch(const Layout& layout, int rank, const std::string& run_id);

/// Removes the half-written files that killed launches left in the repeats' folders. Those of a launch that
/// is still running stay.
void remove_abandoned_files(const Layout& layout);

}  // namespace lockstep
