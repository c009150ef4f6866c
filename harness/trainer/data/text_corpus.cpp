#include <algorithm>
#include <limits>

#include "core/checksum.hpp"
#include "core/limits.hpp"
#include "core/text.hpp"
#include "trainer/data/file_kind.hpp"
#include "trainer/data/tokens.hpp"

namespace lockstep {
namespace {

using Characters = std::vector<std::uint16_t>;

class CharacterStream : public TokenStream {
 public:
  CharacterStream(std::shared_ptr<const Characters> text, std::int64_t first, std::int64_t end)
      : text_(std::move(text)), first_(first), size_(end - first) {}

  std::int64_t size() const override { return size_; }

  void read(std::int64_t first, std::span<std::int64_t> tokens) const override {
    std::copy_n(text_->begin() + first_ + first, tokens.size(), tokens.begin());
  }

 private:
  std::shared_ptr<const Characters> text_;
  std::int64_t first_;
  std::int64_t size_;
};

/// All that four bytes of UTF-8 can hold.
constexpr std::uint32_t code_point_count = 1U << 21U;

template <class Visit>
void for_each_code_point(std::string_view text, Visit visit) {
  for (std::size_t at = 0; at < text.size();) {
    const auto lead = static_cast<unsigned char>(text[at++]);
    const unsigned more = lead >= 0xf0 ? 3 : lead >= 0xe0 ? 2 : lead >= 0xc0 ? 1 : 0;
    std::uint32_t code = more == 0 ? lead : lead & (0x3fU >> more);
    for (unsigned count = 0; count < more && at < text.size(); ++count)
      code = code << 6U | (static_cast<unsigned char>(text[at++]) & 0x3fU);
    visit(code);
  }
}

[[noreturn]] void refuse_as_text(const fs::path& file, const std::string& what) {
  throw InputError(
      "{}: is {}, but a language model trains on a text file, or on a folder with train.bin and val.bin",
      file.string(), what);
}

/// Binary data with small values is valid UTF-8, and shows only by its control characters.
bool looks_binary(std::string_view text) {
  const auto is_control = [](char byte) {
    return static_cast<unsigned char>(byte) < ' ' && (byte < '\t' || byte > '\r') && byte != '\x1b';
  };
  return std::ranges::count_if(text, is_control) * 100 > std::ssize(text);
}

std::string read_training_text(const fs::path& file) {
  // Small 16-bit tokens look just like UTF-16.
  if (file.extension() == ".bin")
    refuse_as_text(file, "one binary file (for token files, name their folder)");
  const std::string start = read_start(file, 4096);
  const FileKind kind = kind_of_bytes(start);
  if (kind.is_archive) refuse_as_text(file, kind.description + " (unpack it first)");
  if (is_web_page(start) && file.extension() != ".html" && file.extension() != ".htm")
    refuse_as_text(file, "a web page, as a failed download leaves");
  if (start.starts_with("version https://git-lfs"))
    refuse_as_text(file, "a Git LFS pointer (run git lfs pull)");
  if (fs::is_regular_file(file) && fs::file_size(file) > limits::dataset_file_bytes) {
    throw InputError(
        "{}: a text is held in memory, and may have {} MiB at most; tokenize it into train.bin and "
        "val.bin, which may have any size",
        file.string(), limits::dataset_file_bytes / limits::mebibyte);
  }
  if (!kind.description.empty() && looks_binary(decode_fragment(start)))
    refuse_as_text(file, kind.description);
  std::string text = decode_text(read_file(file, limits::dataset_file_bytes), file.string());
  if (looks_binary(text)) refuse_as_text(file, "binary data");
  return text;
}

}  // namespace

Corpus read_text_corpus(const fs::path& file, double test_fraction) {
  const std::string text = read_training_text(file);
  std::vector<std::uint16_t> token_of;
  std::size_t length = 0;
  for_each_code_point(text, [&](std::uint32_t code) {
    if (code >= token_of.size()) token_of.resize(std::min(2 * code + 1, code_point_count));
    token_of[code] = 1;
    ++length;
  });
  const std::int64_t vocabulary = std::ranges::count(token_of, 1);
  if (vocabulary < 2 || vocabulary > std::numeric_limits<std::uint16_t>::max()) {
    throw InputError("{}: has {}, and a text to train on needs from 2 to 65,535", file.string(),
                     count_of(vocabulary, "different character"));
  }
  std::uint16_t next = 0;
  for (std::uint16_t& token : token_of) token = token == 1 ? next++ : 0;

  const auto tokens = std::make_shared<Characters>();
  tokens->reserve(length);
  for_each_code_point(text, [&](std::uint32_t code) { tokens->push_back(token_of[code]); });
  const std::int64_t size = std::ssize(*tokens);
  const auto cut = static_cast<std::int64_t>(static_cast<double>(size) * (1 - test_fraction));
  return {.kind = CorpusKind::text,
          .name = "text",
          .id = fmt::format("{}+{}-{:08x}", cut, size - cut, crc32_of(*tokens)),
          .vocabulary = vocabulary,
          .train = std::make_unique<CharacterStream>(tokens, 0, cut),
          .test = std::make_unique<CharacterStream>(tokens, cut, size)};
}

}  // namespace lockstep
