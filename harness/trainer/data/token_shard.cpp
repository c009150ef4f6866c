#include "trainer/data/token_shard.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <fstream>

#include "core/checksum.hpp"
#include "core/error.hpp"
#include "core/home.hpp"
#include "core/limits.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

static_assert(std::endian::native == std::endian::little, "token files are mapped as they are");

/// Its name changes with the file: no program can write to one and keep its time of status change.
fs::path cached_checksum_file(const fs::path& file) {
  struct stat facts{};
  stat(file.c_str(), &facts);
  const char* cache = std::getenv("LOCKSTEP_CACHE");
  return fs::path(cache != nullptr ? cache : expand_home("~/.cache/lockstep")) / "checksums" /
         fmt::format("{}-{}-{}.{}", facts.st_ino, facts.st_size, facts.st_ctim.tv_sec, facts.st_ctim.tv_nsec);
}

}  // namespace

TokenShard::Mapping::Mapping(const fs::path& path) {
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) throw InputError("{}: cannot be read: {}", path.string(), system_message());
  size = std::max<off_t>(0, ::lseek(descriptor, 0, SEEK_END));
  if (size > 0) address = ::mmap(nullptr, size, PROT_READ, MAP_SHARED, descriptor, 0);
  const std::string cause = system_message();
  ::close(descriptor);  // There may be more shards than a process may have open.
  if (address == MAP_FAILED) {
    throw InputError(
        "{}: cannot be mapped into memory: {}; a limit on addresses (ulimit -v) must leave room for the "
        "whole file",
        path.string(), cause);
  }
}

TokenShard::Mapping::~Mapping() {
  if (size > 0) ::munmap(address, size);
}

TokenShard::TokenShard(fs::path path, std::int64_t vocabulary)
    : path_(std::move(path)), vocabulary_(vocabulary), mapping_(path_) {
  if (is_large()) advise(MADV_RANDOM);  // Or each sequence would bring megabytes of read-ahead.
  format_ = token_format(path_, bytes());
}

void TokenShard::settle_width(std::optional<std::size_t> usual) {
  if (format_.token_bytes) usual = format_.token_bytes;
  if (!usual) {
    throw InputError(
        "{}: has too few different tokens to show whether each takes 16, 32 or 64 bits; save it with "
        "numpy.save",
        path_.string());
  }
  width_ = *usual;
  if (body().size() % width_ != 0) {
    throw InputError(
        "{}: has an odd length of {} bytes, but each token takes {}; it was cut off, or is no file of tokens",
        path_.string(), mapping_.size, width_);
  }
}

bool TokenShard::is_large() const { return mapping_.size > 64 * limits::mebibyte; }

void TokenShard::advise(int advice) const { ::madvise(mapping_.address, mapping_.size, advice); }

void TokenShard::read(std::int64_t first, std::span<std::int64_t> tokens) const {
  // Touching a page beyond the end of the file would kill the process.
  if (std::error_code moved; fs::file_size(path_, moved) < mapping_.size)
    throw InputError("{}: has shrunk since the run began; leave it alone while training", path_.string());
  const char* next = body().data() + first * width_;
  for (std::int64_t& token : tokens) {
    token = 0;
    std::memcpy(&token, next, width_);
    if (token < 0 || token >= vocabulary_) {
      throw InputError(
          "{}: the token {} at position {} (byte {}) is out of range, since the model's vocabulary is {}; "
          "set "
          "transformer.vocabulary to that of the tokenizer, and check that the file holds little-endian "
          "{}-bit tokens",
          path_.string(), token, first + (&token - tokens.data()), next - bytes().data(), vocabulary_,
          8 * width_);
    }
    next += width_;
  }
  // The pages stay in the system's cache, but no longer count as this worker's memory.
  if (is_large()) advise(MADV_DONTNEED);
}

std::uint32_t TokenShard::sampled_checksum(std::uint32_t before) const {
  constexpr std::int64_t large_file_pieces = 256;
  const std::int64_t piece_tokens = is_large() ? 2048 : 65'536;
  const std::int64_t pieces = is_large() ? large_file_pieces : (size() + piece_tokens - 1) / piece_tokens;
  std::vector<std::int64_t> tokens;
  for (std::int64_t piece = 0; piece < pieces; ++piece) {
    const std::int64_t first =
        is_large() ? (size() - piece_tokens) * piece / (pieces - 1) : piece * piece_tokens;
    tokens.resize(std::min(piece_tokens, size() - first));
    read(first, tokens);
    before = crc32_of(body().substr(first * width_, tokens.size() * width_), before);
  }
  advise(MADV_DONTNEED);
  return before;
}

std::uint32_t TokenShard::time_checksum() const {
  return crc32_of(std::to_string(fs::last_write_time(path_).time_since_epoch().count()));
}

std::uint32_t TokenShard::whole_checksum() const {
  const fs::path cached = cached_checksum_file(path_);
  if (const std::optional<std::int64_t> known = parse_integer(read_start(cached, 16)))
    return static_cast<std::uint32_t>(*known);
  std::uint32_t checksum = 0;
  std::ifstream input(path_, std::ios::binary);
  std::vector<char> piece(limits::mebibyte);
  while (input.read(piece.data(), std::ssize(piece)).gcount() > 0)
    checksum = crc32_of(std::span(piece).first(static_cast<std::size_t>(input.gcount())), checksum);
  if (!input.eof()) throw InputError("{}: cannot be read: {}", path_.string(), system_message());
  try {
    if (is_large()) write_file(cached, std::to_string(checksum));
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the next run then reads the file again
  }
  return checksum;
}

}  // namespace lockstep
