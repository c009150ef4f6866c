#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace lockstep {

/// CRC-32, as zip has it. `before` is that of the bytes that came before these.
std::uint32_t crc32_of_bytes(std::span<const std::byte> bytes, std::uint32_t before = 0);

template <class Values>
std::uint32_t crc32_of(const Values& values, std::uint32_t before = 0) {
  return crc32_of_bytes(std::as_bytes(std::span(values)), before);
}

}  // namespace lockstep
