#include "core/files.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <fstream>
#include <random>

#include "core/error.hpp"

namespace lockstep {
namespace {

std::string read_at_most(std::istream& input, std::size_t count) {
  std::string bytes;
  std::array<char, 65536> piece;  // NOLINT(*-member-init): filled before it is read
  while (input && bytes.size() < count) {
    input.read(piece.data(), static_cast<std::streamsize>(std::min(piece.size(), count - bytes.size())));
    bytes.append(piece.data(), static_cast<std::size_t>(input.gcount()));
  }
  return bytes;
}

fs::path partial_name(const fs::path& path) {
  return path.parent_path() /
         fmt::format(".{}.{:08x}.partial", path.filename().string(), std::random_device()());
}

}  // namespace

std::string system_message() { return std::generic_category().message(errno); }

std::string read_file(const fs::path& path, std::size_t limit) {
  if (fs::is_directory(path)) throw InputError("{}: is a folder, not a file", path.string());
  std::ifstream input(path, std::ios::binary);
  if (!input) throw InputError("{}: cannot read it: {}", path.string(), system_message());
  const bool known_too_large = fs::is_regular_file(path) && fs::file_size(path) > limit;
  std::string bytes = known_too_large ? "" : read_at_most(input, limit + 1);
  if (known_too_large || bytes.size() > limit) {
    throw InputError("{}: larger than {} MiB, which is the limit for such a file", path.string(),
                     limit >> 20U);
  }
  if (input.bad()) throw InputError("{}: cannot read it: {}", path.string(), system_message());
  return bytes;
}

std::string read_start(const fs::path& path, std::size_t count) {
  std::ifstream input(path, std::ios::binary);
  return read_at_most(input, count);
}

bool is_litter(const fs::path& path) {
  return std::ranges::any_of(path, [](const fs::path& part) {
    const std::string& name = part.native();
    return name == "__MACOSX" || (name.starts_with('.') && name != "." && name != "..");
  });
}

std::vector<fs::path> list_folder(const fs::path& folder) {
  std::error_code error;
  std::vector<fs::path> entries;
  for (const auto& entry : fs::directory_iterator(folder, error)) {
    if (!is_litter(entry.path().filename())) entries.push_back(entry.path());
  }
  if (error) throw InputError("{}: cannot list it: {}", folder.string(), error.message());
  std::ranges::sort(entries);
  return entries;
}

void make_folder(const fs::path& folder) {
  std::error_code error;
  if (!folder.empty()) fs::create_directories(folder, error);
  if (error) {
    throw InputError("{}: cannot make this folder: {}. Choose another with --output", folder.string(),
                     error.message());
  }
}

fs::path program_folder() { return fs::read_symlink("/proc/self/exe").parent_path(); }

OutputFile::OutputFile(const fs::path& path, int flags, fs::path shown)
    : shown_(std::move(shown)),
      descriptor_(::open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | flags, 0666)) {
  if (descriptor_ < 0) fail();
}

OutputFile::~OutputFile() { ::close(descriptor_); }

void OutputFile::write(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) fail();
    if (written > 0) bytes.remove_prefix(static_cast<std::size_t>(written));
  }
}

void OutputFile::sync() const {
  if (::fsync(descriptor_) != 0 && errno != EINVAL) fail();
}

void OutputFile::fail() const {
  throw RunError("{}: cannot write it: {}", shown_.string(), system_message());
}

AtomicFile::AtomicFile(const fs::path& path)
    : path_(path), partial_(partial_name(path)), file_(partial_, O_EXCL, path) {}

AtomicFile::~AtomicFile() {
  std::error_code ignored;
  fs::remove(partial_, ignored);
}

void AtomicFile::commit() {
  file_.sync();
  std::error_code error;
  fs::rename(partial_, path_, error);
  if (error) throw RunError("{}: cannot write it: {}", path_.string(), error.message());
}

void write_file(const fs::path& path, std::string_view bytes) {
  make_folder(path.parent_path());
  // Renaming onto a device or a pipe, such as /dev/stdout, would replace it.
  if (fs::is_other(path)) return OutputFile(path, 0, path).write(bytes);
  AtomicFile file(path);
  file.write(bytes);
  file.commit();
}

}  // namespace lockstep
