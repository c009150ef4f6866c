#include "core/checksum.hpp"

#include <zlib.h>

namespace lockstep {

std::uint32_t crc32_of_bytes(std::span<const std::byte> bytes, std::uint32_t before) {
  // Given no buffer, zlib would start afresh.
  if (bytes.empty()) return before;
  return static_cast<std::uint32_t>(
      crc32_z(before, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()));
}

}  // namespace lockstep
