#include "trainer/data/token_format.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <fstream>
#include <map>

#include "core/error.hpp"
#include "core/text.hpp"
#include "trainer/data/file_kind.hpp"

namespace lockstep {
namespace {

/// 0 beyond the end.
template <class Word>
Word little_endian_at(std::string_view bytes, std::size_t offset) {
  Word word = 0;
  if (offset + sizeof word <= bytes.size()) std::memcpy(&word, bytes.data() + offset, sizeof word);
  return word;
}

TokenFormat checked_length(const fs::path& file, std::string_view bytes, std::size_t header,
                           std::size_t width, double tokens) {
  if (static_cast<double>(header) + tokens * static_cast<double>(width) !=
      static_cast<double>(bytes.size())) {
    throw InputError(
        "{}: should hold {:.0f} tokens of {} bytes after a header of {}, but has {} bytes; was the copy cut "
        "short?",
        file.string(), tokens, width, header, bytes.size());
  }
  return {header, width};
}

/// The header is a Python literal: {'descr': '<u2', 'fortran_order': False, 'shape': (3, 4), }.
TokenFormat numpy_format(const fs::path& file, std::string_view bytes) {
  const bool is_first_version = little_endian_at<std::uint8_t>(bytes, 6) == 1;
  const std::size_t length = is_first_version ? 10 + little_endian_at<std::uint16_t>(bytes, 8)
                                              : 12 + std::size_t{little_endian_at<std::uint32_t>(bytes, 8)};
  const std::string_view header = bytes.substr(0, length);
  const auto between = [&](std::string_view before, char after) {
    const std::size_t at = header.find(before);
    const std::string_view rest = at == std::string_view::npos ? "" : header.substr(at + before.size());
    return std::string(rest.substr(0, rest.find(after)));
  };
  const std::map<std::string, std::size_t> widths = {{"|u1", 1}, {"<u2", 2}, {"<i2", 2}, {"<u4", 4},
                                                     {"<i4", 4}, {"<u8", 8}, {"<i8", 8}};
  const std::string type = between("'descr': '", '\'');
  if (between("'fortran_order': ", ',') == "True")
    throw InputError("{}: is in Fortran order; save numpy.ascontiguousarray(tokens)", file.string());
  if (!widths.contains(type)) {
    throw InputError("{}: is a NumPy array of '{}', but tokens must be little-endian integers", file.string(),
                     printable(type.substr(0, 20)));
  }
  double tokens = 1;
  for (const std::string& size : split(between("'shape': (", ')'), ','))
    tokens *= parse_number(size).value_or(1);
  return checked_length(file, bytes, length, widths.at(type), tokens);
}

/// The index has a magic word, a version, the code of a type, two counts, and then each sequence's length.
TokenFormat megatron_format(const fs::path& file, std::string_view bytes, const fs::path& index_file) {
  constexpr std::size_t lengths_at = 34;
  const std::string index = read_start(index_file, lengths_at);
  const std::map<int, std::size_t> widths = {{1, 1}, {3, 2}, {4, 4}, {5, 8}, {8, 2}};
  const auto width = widths.find(little_endian_at<std::uint8_t>(index, 17));
  if (!index.starts_with("MMIDIDX") || width == widths.end())
    throw InputError("{}: is not the index of a Megatron dataset of integer tokens", index_file.string());
  const auto sequences = std::min(little_endian_at<std::uint64_t>(index, 18), fs::file_size(index_file));
  if (sequences == 0) return checked_length(file, bytes, 0, width->second, 0);
  // After the lengths come the sequences' offsets, so the last of each gives the file's size.
  std::ifstream input(index_file, std::ios::binary);
  const auto word_at = [&](std::size_t offset, std::size_t size) {
    std::uint64_t word = 0;
    input.seekg(static_cast<std::streamoff>(offset))
        .read(reinterpret_cast<char*>(&word), static_cast<std::streamsize>(size));
    return word;
  };
  const std::uint64_t tokens = word_at(lengths_at + 4 * (sequences - 1), 4) +
                               word_at(lengths_at + 4 * sequences + 8 * (sequences - 1), 8) / width->second;
  return checked_length(file, bytes, 0, width->second, static_cast<double>(tokens));
}

/// No vocabulary has more than 2^20 tokens. So the upper half of a 32-bit token is below 16, and the upper
/// half of a 64-bit one is 0, whereas narrower tokens are as large at odd places as at even ones.
std::optional<std::size_t> width_by_values(std::string_view bytes) {
  constexpr std::size_t pieces = 16;
  constexpr std::size_t piece_bytes = 4096;
  constexpr std::size_t enough = 32;
  std::array<std::size_t, 4> not_zero{};  // By the place of a 16-bit word within eight bytes.
  std::array<std::size_t, 4> large{};
  const std::size_t stride = std::max(piece_bytes, bytes.size() / pieces / 8 * 8);
  for (std::size_t first = 0; first < bytes.size(); first += stride) {
    for (std::size_t at = first; at < first + piece_bytes; at += 2) {
      const auto word = little_endian_at<std::uint16_t>(bytes, at);
      not_zero.at(at / 2 % 4) += word > 0 ? 1 : 0;
      large.at(at / 2 % 4) += word >= 16 ? 1 : 0;
    }
  }
  const std::size_t upper_halves = not_zero[1] + not_zero[3];
  if (large[1] + large[3] > 0 || (upper_halves >= enough && large[0] + large[2] == 0)) return 2;
  if ((upper_halves == 0 ? not_zero[0] + not_zero[2] : large[0] + large[2]) < enough) return std::nullopt;
  return not_zero[2] + not_zero[3] == 0 ? 8 : 4;
}

}  // namespace

TokenFormat token_format(const fs::path& file, std::string_view bytes) {
  constexpr std::uint32_t gpt2_magic = 20'240'520;
  constexpr std::uint32_t llama3_magic = 20'240'801;
  if (bytes.starts_with("\x93NUMPY")) return numpy_format(file, bytes);
  // llm.c's header is 256 integers: a magic number, a version and the count of tokens.
  if (const auto magic = little_endian_at<std::uint32_t>(bytes, 0);
      magic == gpt2_magic || magic == llama3_magic)
    return checked_length(file, bytes, 1024, magic == gpt2_magic ? 2 : 4,
                          little_endian_at<std::uint32_t>(bytes, 8));
  if (const fs::path index = fs::path(file).replace_extension(".idx"); fs::is_regular_file(index))
    return megatron_format(file, bytes, index);

  // Each of these would otherwise pass as tokens.
  const std::string_view start = bytes.substr(0, 8192);
  const auto refuse_if = [&](bool holds, std::string_view what) {
    if (holds)
      throw InputError(
          "{}: {}; it must hold tokens, as NumPy's tokens.astype('<u4').tofile(path) writes them",
          file.string(), what);
  };
  refuse_if(start.starts_with("PK\x03\x04"), "is a zip archive, as torch.save writes");
  refuse_if(start.starts_with("version https://git-lfs"), "is a Git LFS pointer (run git lfs pull)");
  refuse_if(is_web_page(start), "is a web page, as a failed download leaves");
  const auto is_text = [](char byte) {
    return (byte >= ' ' && byte <= '~') || (byte >= '\t' && byte <= '\r');
  };
  refuse_if(start.size() >= 256 && std::ranges::all_of(start, is_text), "is text");
  return {0, width_by_values(bytes)};
}

}  // namespace lockstep
