#include "record/journal_claim.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "core/error.hpp"

namespace lockstep {
namespace {

/// A byte far beyond the journal's end, since on SMB a lock also stops others from reading what it covers.
struct flock claimed_byte() {
  return {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = off_t{1} << 50, .l_len = 1};
}

constexpr double heartbeat_s = 0.5;

/// Covers the heartbeat of a host that is busy, and file systems that keep times in whole seconds.
constexpr auto heartbeat_patience = std::chrono::seconds(4);

fs::path heartbeat_file(const fs::path& journal) {
  return journal.parent_path() / ("." + journal.filename().string() + ".running");
}

std::string this_boot() { return read_start("/proc/sys/kernel/random/boot_id", 64); }

/// Nothing on a file system without locks.
std::optional<bool> is_locked(const fs::path& journal) {
  const int descriptor = open(journal.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return false;
  struct flock lock = claimed_byte();
  const bool has_locks = fcntl(descriptor, F_OFD_GETLK, &lock) == 0;
  close(descriptor);
  return has_locks ? std::optional(lock.l_type != F_UNLCK) : std::nullopt;
}

/// Opening the file makes NFS ask its server, and not its cache. Nothing if the file is gone.
std::optional<fs::file_time_type> last_heartbeat(const fs::path& file) {
  read_start(file, 1);
  std::error_code absent;
  const fs::file_time_type time = fs::last_write_time(file, absent);
  return absent ? std::nullopt : std::optional(time);
}

/// Whether another launch holds the journal, as far as can be told at once. A lock proves nothing to another
/// host, since Lustre's `localflock` and NFS's `nolock` keep them within each.
std::optional<bool> is_claimed_now(const fs::path& journal) {
  const std::optional<bool> locked = is_locked(journal);
  const fs::path file = heartbeat_file(journal);
  if (locked == true || !last_heartbeat(file)) return locked == true;
  return locked && read_start(file, 64) == this_boot() ? locked : std::nullopt;
}

bool may_be_claimed(const fs::path& journal) { return is_claimed_now(journal).value_or(true); }

/// Watches the heartbeat if need be, and removes one that has stopped.
bool is_claimed(const fs::path& journal) {
  const std::optional<bool> claimed = is_claimed_now(journal);
  const fs::path file = heartbeat_file(journal);
  const std::optional<fs::file_time_type> first = last_heartbeat(file);
  for (const auto end = std::chrono::steady_clock::now() + heartbeat_patience;
       !claimed && std::chrono::steady_clock::now() < end;) {
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    if (const auto latest = last_heartbeat(file); latest != first) return latest.has_value();
  }
  std::error_code ignored;
  if (claimed != true && first) fs::remove(file, ignored);
  return claimed.value_or(false);
}

InputError still_running(const fs::path& journal) {
  return InputError(
      "this run is still going: another launch is writing {}. Wait for it, or stop it with SIGUSR1, before "
      "--resume",
      journal.string());
}

/// With the hidden ones, which list_folder leaves out.
std::vector<fs::path> all_entries(const fs::path& folder) {
  std::error_code absent;
  return {fs::directory_iterator(folder, absent), fs::directory_iterator()};
}

}  // namespace

JournalClaim::JournalClaim(fs::path path) : path_(std::move(path)) {
  if (is_claimed(path_)) throw still_running(path_);
  const fs::path file = heartbeat_file(path_);
  try {
    OutputFile(file, O_EXCL, path_).write(this_boot());
  } catch (const RunError&) {
    if (fs::exists(file) && fs::file_size(file) > 0) throw still_running(path_);
    throw;
  }
  descriptor_ = open(path_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
  if (descriptor_ < 0) throw RunError("{}: cannot write it: {}", path_.string(), system_message());
  struct flock lock = claimed_byte();
  fcntl(descriptor_, F_OFD_SETLK, &lock);
  heartbeat_.emplace(heartbeat_s, [file] { utimensat(AT_FDCWD, file.c_str(), nullptr, 0); });
  replaced_ = read_start(path_, std::string::npos);
}

JournalClaim::~JournalClaim() {
  end_heartbeat();
  close(descriptor_);
}

void JournalClaim::end_heartbeat() {
  std::error_code ignored;
  if (heartbeat_) fs::remove(heartbeat_file(path_), ignored);
  heartbeat_.reset();
}

// In place, since the lock belongs to this file and not to its name.
void JournalClaim::rewind_to(std::string_view bytes) { OutputFile(path_, O_TRUNC, path_).write(bytes); }

void JournalClaim::undo() {
  end_heartbeat();
  std::error_code ignored;
  if (replaced_.empty()) {
    fs::remove(path_, ignored);
  } else {
    rewind_to(replaced_);
  }
}

bool is_being_written(const fs::path& journal) {
  constexpr auto clocks_apart = std::chrono::seconds(20);  // The file server's and this host's.
  const std::optional<fs::file_time_type> heartbeat = last_heartbeat(heartbeat_file(journal));
  return is_claimed_now(journal).value_or(heartbeat > fs::file_time_type::clock::now() - clocks_apart);
}

void refuse_running_launch(const Layout& layout, int rank, const std::string& run_id) {
  for (const Layout& repeat : layout.repeats()) {
    if (is_claimed(repeat.journal(rank, run_id))) throw still_running(repeat.journal(rank, run_id));
  }
}

void remove_abandoned_files(const Layout& layout) {
  for (const Layout& repeat : layout.repeats()) {
    std::vector<fs::path> files = all_entries(repeat.journals());
    if (files.empty() || std::ranges::any_of(files, may_be_claimed)) continue;
    std::ranges::move(all_entries(repeat.folder()), std::back_inserter(files));
    for (const fs::path& file : files) {
      // Other back ends and worker counts share the folder.
      const bool ours = file.parent_path() == repeat.journals() ||
                        file.filename().string().find("_" + repeat.label + ".") != std::string::npos;
      std::error_code ignored;
      if (ours && is_litter(file.filename()) && file.extension() == ".partial") fs::remove(file, ignored);
    }
  }
}

}  // namespace lockstep
