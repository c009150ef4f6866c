#pragma once

#include <cstdint>
#include <span>

#include "trainer/data/token_format.hpp"

namespace lockstep {

/// One file of tokens, mapped into memory.
class TokenShard {
 public:
  TokenShard(fs::path path, std::int64_t vocabulary);
  TokenShard(const TokenShard&) = delete;
  TokenShard& operator=(const TokenShard&) = delete;

  /// The bytes in a token, if the file shows that.
  std::optional<std::size_t> evident_width() const { return format_.token_bytes; }

  /// Call it before the rest. `usual` is the width to take if the file does not show its own.
  void settle_width(std::optional<std::size_t> usual);

  std::int64_t size() const { return std::ssize(body()) / static_cast<std::int64_t>(width_); }
  bool is_large() const;

  /// Throws an InputError for a token that the vocabulary lacks.
  void read(std::int64_t first, std::span<std::int64_t> tokens) const;

  /// Reads and checks a small file whole, and evenly spaced pieces of a large one, its two ends among them.
  std::uint32_t sampled_checksum(std::uint32_t before) const;

  /// Of every byte. That of a large file is kept in the user's cache folder until the file changes.
  std::uint32_t whole_checksum() const;

  /// Of the time when the file was last written, which a copy may keep.
  std::uint32_t time_checksum() const;

 private:
  struct Mapping {
    explicit Mapping(const fs::path& path);
    Mapping(const Mapping&) = delete;
    Mapping& operator=(const Mapping&) = delete;
    ~Mapping();

    void* address = nullptr;
    std::size_t size = 0;
  };

  std::string_view bytes() const { return {static_cast<const char*>(mapping_.address), mapping_.size}; }
  std::string_view body() const { return bytes().substr(format_.header_bytes); }
  void advise(int advice) const;

  fs::path path_;
  std::int64_t vocabulary_;
  Mapping mapping_;
  TokenFormat format_;
  std::size_t width_ = 2;
};

}  // namespace lockstep
