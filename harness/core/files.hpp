#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

namespace fs = std::filesystem;

/// A whole file, refused when it is larger than `limit` bytes.
std::string read_file(const fs::path& path, std::size_t limit);

/// At most the first `count` bytes; nothing when the file cannot be read. Suits /proc and sniffing.
std::string read_start(const fs::path& path, std::size_t count);

/// A folder's entries by name, without what archivers and desktops leave behind.
std::vector<fs::path> list_folder(const fs::path& folder);
bool is_litter(const fs::path& path);

void make_folder(const fs::path& folder);

/// The folder that holds the running program.
fs::path program_folder();

/// What errno says.
std::string system_message();

/// An open file descriptor whose writes are whole or throw.
class OutputFile {
 public:
  /// `flags` are added to O_WRONLY | O_CREAT. Errors speak of `shown`.
  OutputFile(const fs::path& path, int flags, fs::path shown);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  void write(std::string_view bytes) const;
  void sync() const;

 private:
  [[noreturn]] void fail() const;

  fs::path shown_;
  int descriptor_;
};

/// A file that appears whole under its name on commit(), or not at all.
class AtomicFile {
 public:
  explicit AtomicFile(const fs::path& path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void write(std::string_view bytes) const { file_.write(bytes); }
  void commit();

 private:
  fs::path path_;
  fs::path partial_;
  OutputFile file_;
};

/// Writes atomically, making the folder if need be.
void write_file(const fs::path& path, std::string_view bytes);

}  // namespace lockstep
