#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "core/files.hpp"
#include "trainer/config/config.hpp"

namespace lockstep {

/// A stream of tokens that can be read from any place.
class TokenStream {
 public:
  virtual ~TokenStream() = default;
  virtual std::int64_t size() const = 0;

  /// Fills `tokens` with those from `first` on. Throws an InputError for one that the vocabulary lacks.
  virtual void read(std::int64_t first, std::span<std::int64_t> tokens) const = 0;
};

enum class CorpusKind : std::uint8_t { synthetic, text, token_files };

/// A language model's data.
struct Corpus {
  CorpusKind kind = CorpusKind::synthetic;
  std::string name;
  std::string id = {};          ///< Identifies the data wherever it is kept. It samples a large file.
  std::string checksum = {};    ///< Of every byte, where `id` is not.
  std::int64_t vocabulary = 0;  ///< What the model must have. Every token is below it.
  std::unique_ptr<TokenStream> train = {};
  std::unique_ptr<TokenStream> test = {};
};

struct CorpusRequest {
  std::int64_t sequence_length = 0;
  std::int64_t vocabulary = 0;      ///< The model's.
  bool chooses_vocabulary = false;  ///< Whether a text or token files may give the model another.
};

/// What data.path names: a text file, or a folder with train.bin and val.bin. Without a path, the synthetic
/// stream. The training tokens fill at least one sequence, and there are at least two for testing.
Corpus load_corpus(const Config& config, const CorpusRequest& request);

/// The same for every seed, so that repeats train on one dataset. It takes no memory.
Corpus synthetic_corpus(std::int64_t train_tokens, std::int64_t test_tokens, std::int64_t vocabulary);

/// Each character is a token, numbered in the order of Unicode. The end of the text is for testing.
Corpus read_text_corpus(const fs::path& file, double test_fraction);

/// train.bin and val.bin, or shards with such names. Without a vocabulary, it is that of nanoGPT's
/// meta.pkl in the folder, or else GPT-2's.
Corpus open_token_files(const fs::path& folder, std::optional<std::int64_t> vocabulary);

}  // namespace lockstep
